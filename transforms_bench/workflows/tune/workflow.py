"""From a study to what `tune` reports, and the file that it writes."""

import sys
import types
from pathlib import Path
from typing import Any

import msgspec

from ...analysis.notices import hints_on_data, notices_on_loaders
from ...analysis.tuning import Rejected, Tuned, Tuning, tuned_title
from ...model.enums import Agreement, Tolerance
from ...model.errors import InputError
from ...model.files import atomic_write, glimpse, refuse_source
from ...model.ids import find_variant
from ...model.interfaces import Progress, StepFailed
from ...model.spec import Spec
from ...model.tasks import TASKS
from ...render.progress import LogProgress
from ...results.store import check_writable, encode_json
from ...runtime.process.seeds import preserved_state
from ...runtime.process.settings import apply_settings, read_settings
from ...runtime.user_files.loading import describe_error, last_loaded, users_line
from ...study.schema import Study
from ...study.validate import refuse_kernels, refuse_options
from ..jobs import Job, TaskVariants, job_on_own_samples, open_study
from ..scripts.runner import ScriptRunner
from .check import Mismatch, check
from .ideas import measure_ideas
from .original import DatasetPipeline, OriginalPipeline, StepsPipeline
from .parts import MOST_LEVELS
from .search import RewriteSearch, why_not_faster
from .trials import FRESH, Trials
from .writing import Module, UserModule

_DEFAULT_SAMPLES = 400
_LEAST_SAMPLES = 4
_DEFAULT_VARIANT = "Tensor, v2"
_CHECKED_SAMPLES = 40
_FINAL_S = 6.0
# In the comment that opens each file which it writes.
_SIGNATURE = "written by `transforms-bench tune`"


class _Request(msgspec.Struct):
    """What `tune` is asked beside the study."""

    variant: str | None
    tolerance: Tolerance
    # As it was given, and where the file is or would be written. A script may change the working directory.
    output: str | None
    path: str


def tune_study(
    study: Study,
    variant: str | None,
    tolerance: Tolerance,
    output: str | None,
    progress: Progress,
    in_memory: Any = None,
) -> Tuning:
    refuse_kernels(study, "tune")
    refuse_options(study, "tune", "python", "shard", "device", "sweep", "decoders", "loop")
    if len(study.process.threads) > 1 or len(study.what.target_keys) > 1:
        raise InputError("tune works on one pipeline at a time. Give one value for --threads and --target-keys.")
    if len(study.what.scripts()) > 1:
        raise InputError("tune works on one script at a time. Give --script once.")
    path = Path(output).absolute() if output else None
    if path:
        _check_output(path, study)
    study = study.replace(num_samples=study.data.num_samples or _DEFAULT_SAMPLES)
    request = _Request(variant, tolerance, output, str(path or Path("faster.py").absolute()))
    with open_study(study, progress, in_memory, whole_batches=False) as (jobs, (runner,)):
        if isinstance(runner, ScriptRunner):
            tuned = _tune_remotely(runner, study, request, progress)
        else:
            tuned = _tune_jobs(runner, jobs, study, request, progress)
        return Tuning(
            tuned,
            tolerance,
            "; ".join(f"{job.data.kind} ({job.data.source})" for job in jobs),
            runner.environment(study.process.threads, "cpu"),
            loaders=[loaders for job in jobs for loaders in job.data.loaders],
            warnings=[notice for job in jobs for notice in notices_on_loaders(job.data)],
        )


def _tune_remotely(runner: ScriptRunner, study: Study, request: _Request, progress: Progress) -> list[Tuned]:
    """The search works on the user's objects, so it runs where they are."""
    is_shown = isinstance(progress, LogProgress)
    arguments = runner.spec, encode_json(study), encode_json(request), is_shown
    return msgspec.json.decode(runner.call(f"{__name__}:tune_in_script", *arguments), type=list[Tuned])


def tune_in_script(runner: Any, spec: Spec, study_json: bytes, request_json: bytes, is_shown: bool) -> bytes:
    study = Study(**msgspec.json.decode(study_json))
    request = msgspec.json.decode(request_json, type=_Request)
    jobs = [job_on_own_samples(spec, [runner])]
    return encode_json(_tune_jobs(runner, jobs, study, request, LogProgress() if is_shown else Progress()))


def _tune_jobs(runner: Any, jobs: list[Job], study: Study, request: _Request, progress: Progress) -> list[Tuned]:
    chosen = [(job, index) for job in jobs for index in _variants(job, TaskVariants(job, [runner]), request.variant)]
    if request.output and len(chosen) > 1:
        raise InputError("--output takes one pipeline. Name one task, and choose with --variant NAME.")
    found = []
    for job, index in chosen:
        if len(job.source) < _LEAST_SAMPLES:
            raise InputError(
                f"tune needs at least {_LEAST_SAMPLES} samples, half to search and half to check. Give it more."
            )
        runner.select(job.spec)
        _try_original(runner, job, index)
        built = runner.variants[index]
        loader = runner.loaders[index]
        original = DatasetPipeline(loader, job.source) if built.dataset else StepsPipeline(loader, job.source)
        user_module = UserModule(_users_module(job.spec), Path(request.path))
        progress.say(f"Tuning {tuned_title(job.spec.name, str(built.id))} ...")
        with preserved_state(), loader.objects_restored():
            apply_settings(runner.settings_of(built), read_settings())
            tuned, module = _tune(original, Trials(study, job), user_module, request.tolerance, progress)
        if module and request.output and not module.missing:
            with atomic_write(Path(request.path)) as file:
                file.write(module.text.encode())
            tuned.file = request.output
        found.append(tuned)
    return found


def _users_module(spec: Spec) -> types.ModuleType | None:
    if not spec.task or spec.task in TASKS:
        return None
    return sys.modules["__main__"] if spec.script else last_loaded()


def _check_output(path: Path, study: Study) -> None:
    if path.suffix != ".py":
        raise InputError(
            f"--output {path.name} is the faster pipeline, a .py file. For the report, use --format and >."
        )
    own = [Path(task) for task in (*study.what.tasks, *study.what.scripts()) if task not in TASKS]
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
        raise InputError(
            f"'{runner.variants[index].id}' fails{where}, so it cannot be tuned. {failure.message}{hints}"
        ) from None
    finally:
        runner.restore_objects()


def _tune(
    original: OriginalPipeline, trials: Trials, user_module: UserModule, tolerance: Tolerance, progress: Progress
) -> tuple[Tuned, Module | None]:
    task = trials.job.spec.name
    name = str(original.variant.id)
    tuned = Tuned(task, name)
    if original.pipeline is None or (
        original.variant.api_version == "v1" and original.variant.kind != "classification"
    ):
        tuned.notes.append("It has no list of torchvision's steps, which are the ones that tune knows.")
        return tuned, None
    if len(getattr(original, "candidates", ())) > 1:
        tuned.notes.append("The Dataset has several transforms. Only the first was tuned.")
    most_levels = MOST_LEVELS if tolerance == Tolerance.TWO_LEVELS else 0
    promise = f"to within {MOST_LEVELS} levels of 255" if most_levels else "bit for bit"
    what = "the pipeline" if name == task else repr(name)
    title = (
        f"A faster form of {what} in {task}, {_SIGNATURE}. "
        f"On inputs of the same type, it gives the original's output {promise}, from the same random draws."
    )
    try:
        positions = range(FRESH, len(original.source), 2)[:_CHECKED_SAMPLES]
        samples = [inputs for inputs in map(original.inputs, positions) if inputs]
        if not samples:
            tuned.notes.append("The Dataset did not call its transform with plain arguments.")
            return tuned, None
        try:
            check(original.pipeline, original.pipeline, samples[:4], 0, trials.study.process.time_limit, thorough=False)
        except Mismatch as mismatch:
            tuned.outputs = Agreement.UNCHECKED
            tuned.notes.append(
                f"No change could be checked, since the original fails the check against itself: {mismatch}."
            )
            return tuned, None
        search = RewriteSearch(original, trials, user_module, samples, most_levels, title, progress)
        module = search.best()
    except InputError:
        raise
    except Exception as error:
        if not users_line(error):
            raise
        raise InputError(f"'{name}' fails on some samples, so it cannot be tuned. {describe_error(error)}") from None
    tuned.rejected = search.rejected
    reason = _confirm(tuned, search, module) if module else None
    if reason:
        tuned.rejected += [Rejected(one.name, f"in the last run, on other samples, {reason}") for one in search.kept]
        module = None
    progress.say("Measuring changes that would alter the output ...")
    tuned.ideas = list(measure_ideas(original, trials))
    return tuned, module


def _confirm(tuned: Tuned, search: RewriteSearch, module: Module) -> str | None:
    """Checks the whole file and measures it afresh, since the best of several trials looks better than it is."""
    search.progress.say("Checking the result, and measuring it on other samples ...")
    original = search.original
    pipeline = module.load(search.user_module)
    try:
        outputs = check(
            original.pipeline, pipeline, search.samples, search.most_levels, search.trials.study.process.time_limit
        )
    except Mismatch as mismatch:
        return str(mismatch)
    variants = {"original": original.as_variant(original.pipeline), "tuned": original.as_variant(pipeline)}
    found = search.trials.decide(variants, FRESH, _FINAL_S)
    if reason := why_not_faster(found):
        return reason
    gain = found.comparisons[0]
    tuned.outputs = outputs
    tuned.ratio = gain.ratio
    tuned.low = gain.low
    tuned.high = gain.high
    tuned.end_to_end = gain.end_to_end
    tuned.rewrites = search.kept
    tuned.code = module.text
    tuned.not_importable = list(module.missing)
    tuned.edit = module.edit
    return None
