"""From a study to what `tune` reports, and the file that it writes."""

from pathlib import Path
from typing import Any

import msgspec

from ...analysis.notices import hints_on_data, notices_on_loaders
from ...analysis.sameness import Mismatch, PixelLimit
from ...analysis.tuning import Tuned, Tuning, Wishes, tuned_title
from ...model.errors import InputError
from ...model.files import atomic_write, glimpse, refuse_source
from ...model.ids import find_variant
from ...model.interfaces import Progress, StepFailed
from ...model.spec import Spec
from ...model.tasks import TASKS
from ...render.progress import LogProgress
from ...render.tuning import promise_of
from ...results.store import check_writable, encode_json
from ...runtime.attach.applying import SPEED_UP_VARIABLE, variable_set
from ...runtime.process.seeds import preserved_state
from ...runtime.process.settings import apply_settings, read_settings
from ...runtime.user_files.loading import describe_error, users_line
from ...study.schema import Study
from ...study.validate import refuse_kernels, refuse_options
from ..jobs import Job, TaskVariants, job_on_own_samples, open_study
from ..scripts.runner import ScriptRunner
from .adoption import place_in_script
from .changes import Changes
from .original import Original
from .pipeline import pipeline_ending
from .real_script import check_real_script
from .trials import Trials
from .variant import tune_variant, withdrawn
from .writing import module_text

_DEFAULT_SAMPLES = 400
_LEAST_SAMPLES = 4
_DEFAULT_VARIANT = "Tensor, v2"
# In the comment that opens each file which it writes.
_SIGNATURE = "written by `transforms-bench tune`"


class _Request(msgspec.Struct):
    """What `tune` is asked beside the study."""

    variant: str | None
    wishes: Wishes
    # Where the file is or would be written. A script may change the working directory.
    path: str
    has_output: bool


# With what the check of a script needs.
_Found = list[tuple[Tuned, PixelLimit]]


def tune_study(
    study: Study,
    variant: str | None,
    wishes: Wishes,
    output: str | None,
    progress: Progress,
    in_memory: Any = None,
) -> Tuning:
    refuse_kernels(study, "tune")
    refuse_options(study, "tune", "python", "shard", "device", "sweep", "decoders", "loop", "apply")
    if len(study.process.threads) > 1 or len(study.what.target_keys) > 1:
        raise InputError("tune works on one pipeline at a time. Give one value for --threads and --target-keys.")
    if len(study.what.script) > 1:
        raise InputError("tune works on one script at a time. Give --script once.")
    path = Path(output or "faster.py").absolute()
    if output:
        _check_output(path, study)
    study = study.replace(num_samples=study.data.num_samples or _DEFAULT_SAMPLES)
    # Code that calls the speed_up of an earlier file is tuned as if it did not.
    with variable_set(SPEED_UP_VARIABLE, "0"):
        tuning = _tune(study, _Request(variant, wishes, str(path), bool(output)), progress, in_memory)
    for tuned in tuning.tuned:
        if output and tuned.code:
            with atomic_write(path) as file:
                file.write(tuned.code.encode())
            tuned.file = output
    return tuning


def _tune(study: Study, request: _Request, progress: Progress, in_memory: Any) -> Tuning:
    with open_study(study, progress, in_memory, whole_batches=False) as (jobs, (runner,)):
        place = "x = speed_up(x)", "wherever `x` is the transform, or a Dataset or a DataLoader that has it:"
        if isinstance(runner, ScriptRunner):
            found = _tune_remotely(runner, study, request, progress)
            place = place_in_script(runner)
        else:
            found = _tune_jobs(runner, jobs, study, request, progress)
        tuning = Tuning(
            [],
            request.wishes.tolerance,
            "; ".join(f"{job.data.kind} ({job.data.source})" for job in jobs),
            runner.environment(study.process.threads, "cpu"),
            loaders=[loaders for job in jobs for loaders in job.data.loaders],
            warnings=[notice for job in jobs for notice in notices_on_loaders(job.data)],
        )
    for tuned, limit in found:
        if tuned.code:
            call, tuned.edit_place = place
            tuned.edit = f"{_import_line(Path(request.path).stem)}\n{call}"
        try:
            if tuned.code and study.what.runs_script():
                check_real_script(study, tuned, limit, progress)
        except Mismatch as mismatch:
            tuned = withdrawn(tuned, f"in a fresh run of the script, {mismatch}")
        tuning.tuned.append(tuned)
    return tuning


def _import_line(module: str) -> str:
    return f"from {module} import speed_up" if module.isidentifier() else f"speed_up = __import__({module!r}).speed_up"


def _tune_remotely(runner: ScriptRunner, study: Study, request: _Request, progress: Progress) -> _Found:
    """The search works on the user's objects, so it runs where they are."""
    is_shown = isinstance(progress, LogProgress)
    arguments = runner.spec, encode_json(study), encode_json(request), is_shown
    return msgspec.json.decode(runner.call(f"{__name__}:tune_in_script", *arguments), type=_Found)


def tune_in_script(runner: Any, spec: Spec, study_json: bytes, request_json: bytes, is_shown: bool) -> bytes:
    study = Study(**msgspec.json.decode(study_json))
    request = msgspec.json.decode(request_json, type=_Request)
    jobs = [job_on_own_samples(spec, [runner])]
    return encode_json(_tune_jobs(runner, jobs, study, request, LogProgress() if is_shown else Progress()))


def _tune_jobs(runner: Any, jobs: list[Job], study: Study, request: _Request, progress: Progress) -> _Found:
    chosen = [(job, index) for job in jobs for index in _variants(job, TaskVariants(job, [runner]), request.variant)]
    if request.has_output and len(chosen) > 1:
        raise InputError("--output takes one pipeline. Name one task, and choose with --variant NAME.")
    # All are tried first, so that one which fails does not lose the work on the others.
    for job, index in chosen:
        if len(job.source) < _LEAST_SAMPLES:
            raise InputError(
                f"tune needs at least {_LEAST_SAMPLES} samples, half to search and half to check. Give it more."
            )
        runner.select(job.spec)
        _try_original(runner, job, index)
    found = []
    for job, index in chosen:
        runner.select(job.spec)
        loader = runner.loaders[index]
        progress.say(f"Tuning {tuned_title(job.spec.name, str(loader.variant.id))} ...")
        with preserved_state(), loader.objects_restored():
            apply_settings(runner.guarded.settings_of(loader.variant), read_settings())
            found.append(_tune_one(loader, Trials(study, job), request, progress))
    return found


def _tune_one(loader: Any, trials: Trials, request: _Request, progress: Progress) -> tuple[Tuned, PixelLimit]:
    spec = trials.job.spec
    name = str(loader.variant.id)
    original = Original(loader, trials.job.source)

    def write(changes: Changes) -> str:
        title = (
            f"Faster steps for {tuned_title(spec.name, name)}, {_SIGNATURE}. Call speed_up() on the transform, the "
            f"Dataset or the DataLoader. {promise_of(request.wishes.tolerance, changes.reduces_images)}"
        )
        ending = pipeline_ending(
            original.root if original.pipeline is None else original.pipeline, changes.sites, spec, name, request.path
        )
        return module_text(original.root, changes, title, ending)

    try:
        return tune_variant(original, trials, request.wishes, write, progress)
    except InputError:
        raise
    except Exception as error:
        if not users_line(error):
            raise
        raise InputError(f"'{name}' fails on some samples, so it cannot be tuned. {describe_error(error)}") from None


def _check_output(path: Path, study: Study) -> None:
    if path.suffix != ".py":
        raise InputError(
            f"--output {path.name} is the faster pipeline, a .py file. For the report, use --format and >."
        )
    own = [Path(task) for task in (*study.what.tasks, *study.what.script) if task not in TASKS]
    if path.exists() and any(path.samefile(file) for file in own):
        raise InputError(f"--output {path.name} is the file that is being tuned. Name another.")
    if not _was_written_by_tune(path):
        refuse_source(path)
    elif not study.saving.overwrite:
        raise InputError(f"{path} exists. Choose another --output, or add --overwrite to replace it.")
    check_writable(path)


def _was_written_by_tune(path: Path) -> bool:
    opening_comment, _, _ = glimpse(path).partition(b"\n\n")
    return opening_comment.startswith(b"# ") and _SIGNATURE.encode() in opening_comment.replace(b"\n# ", b" ")


def _variants(job: Job, variants: TaskVariants, wanted: str | None) -> list[int]:
    variants.refuse_setup("tune")
    names = variants.names
    wanted = wanted or (_DEFAULT_VARIANT if job.spec.task in TASKS and _DEFAULT_VARIANT in names else None)
    return [find_variant(wanted, names, "--variant", job.spec.name)] if wanted else list(range(len(names)))


def _try_original(runner: Any, job: Job, index: int) -> None:
    try:
        runner.load(job.source[0])
        runner.run(index, 0)
    except StepFailed as failure:
        where = f" in {failure.step}" if failure.step else ""
        hints = "".join(f"\n{hint.message}" for hint in hints_on_data(job.data))
        if len(runner.variants) > 1:
            hints += "\nMend it, or choose another with --variant NAME."
        raise InputError(
            f"'{runner.variants[index].id}' fails{where}, so it cannot be tuned. {failure.message}{hints}"
        ) from None
    finally:
        runner.restore_objects()
