"""From a study to what `tune` reports, and the files that it writes.

The work is done in the process that has the user's objects. The files are written only after a script has ended, each
into a new folder under results/.
"""

import contextlib
import functools
import itertools
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import PIL
import torch
import torchvision

from ..bench.jobs import Job, TaskVariants, job_on_own_samples, open_study
from ..bench.scripts import ScriptRunner
from ..bench.statistics import threshold_of, verdict
from ..bench.summarise import hints_on_data, notices_on_loaders
from ..data.storage import DECODED, cache_folder
from ..options.parse import check_keys, words
from ..options.schema import Study
from ..report.progress import LogProgress
from ..results.store import check_writable
from ..results.summary import JudgedRatio, Ratio
from ..runtime.model.files import atomic_write, refuse_source
from ..runtime.model.messages import Progress
from ..runtime.model.names import (
    DEFAULT_DECODED_LIMIT_GB,
    Agreement,
    Also,
    InputError,
    Tolerance,
    find_variant,
    title_of,
)
from ..runtime.model.tasks import TASKS, TaskSpec
from ..runtime.state import preserved_state
from ..runtime.timing.timer import Clock
from ..runtime.timing.tree import Tree
from ..runtime.tune.entry import MARK
from ..runtime.user_code import SPEED_UP_VARIABLE, TUNES_SIGNATURE, is_written_by_tune, variable_set
from ..runtime.variants.datasets import UserDataset, batch_size_of
from .check import SeededSamples
from .fixes import FixTimer, setting_rows, together
from .report import Fix, FixKind, LoaderGain, Outputs, Rejected, Tuned, Tuning, Wishes, disk_sentence, promise_of
from .rewrites import module_text
from .search import ANYWHERE, Candidate, Found, Search, adoption_in_script
from .subject import Subject, pipeline_ending

_DEFAULT_SAMPLES = 400
_LEAST_SAMPLES = 4
_DEFAULT_VARIANT = "Tensor, v2"
_RESULTS = "results"


class _Request(msgspec.Struct):
    """What `tune` is asked beside the study. The paths are absolute, since a script may change its folder."""

    variant: str | None
    wishes: Wishes
    output: str | None
    results: str
    ranks: int = 1


# With the text of each fix's file, by its name.
_Found = list[tuple[Tuned, dict[str, str]]]


def wishes_from(tolerance: str, also: Any, decoded_dir: Any, decoded_limit: Any, cache_dir: str | None) -> Wishes:
    check_keys([tolerance], Tolerance, "tolerance")
    names = words(also or [])
    check_keys(names, Also, "--also")
    limit = DEFAULT_DECODED_LIMIT_GB if decoded_limit is None else decoded_limit
    if not isinstance(limit, int | float) or not 0 < limit < math.inf:
        raise InputError(f"--decoded-limit {limit}: give a finite number of GB above 0.")
    folder = Path(os.path.expanduser(decoded_dir)).absolute() if decoded_dir else cache_folder(cache_dir) / DECODED
    if decoded_dir or Also.KEEP_DECODED in names:
        check_writable(folder / "an image", "--decoded-dir")
    return Wishes(Tolerance(tolerance), list(map(Also, names)), str(folder), limit)


def tune_study(
    study: Study, variant: str | None, wishes: Wishes, output: str | None, progress: Progress, in_memory: Any = None
) -> Tuning:
    if len(study.process.threads) > 1 or len(study.what.target_keys) > 1:
        raise InputError("tune works on one pipeline at a time. Give one value for --threads and --target-keys.")
    if len(study.what.script) > 1:
        raise InputError("tune works on one script at a time. Give --script once.")
    request = _Request(variant, wishes, output and os.path.abspath(output), os.path.abspath(_RESULTS))
    if request.output:
        _check_output(Path(request.output), study)
    if not os.access(request.results if os.path.isdir(request.results) else os.curdir, os.W_OK):
        raise InputError(f"tune writes its files into {request.results}, but cannot. Run it from another folder.")
    study = study.replace(num_samples=study.data.num_samples or _DEFAULT_SAMPLES)
    # Code that calls the speed_up of an earlier file is tuned as if it did not.
    with variable_set(SPEED_UP_VARIABLE, "0"), open_study(study, progress, in_memory, False) as (jobs, (runner,)):
        if isinstance(runner, ScriptRunner) and runner.script_loaders:
            request.ranks = runner.script_loaders.processes
            found = runner.call(_tune_in_script, runner.spec, study, request, type(progress) is not Progress)
        else:
            found = _tune_jobs(runner, jobs, study, request, progress)
        environment = runner.environment(study.process.threads, "cpu")
    # Only now that the script has ended, which could else take the folder for one of its own.
    for tuned, texts in found:
        _write_files(tuned, texts, request, output)
    return Tuning(
        [tuned for tuned, _ in found],
        wishes.tolerance,
        "; ".join(f"{job.data.kind} ({job.data.source})" for job in jobs),
        environment,
        loaders=[loaders for job in jobs for loaders in job.data.loaders],
        warnings=[notice for job in jobs for notice in notices_on_loaders(job.data)],
    )


def _tune_in_script(runner: Any, spec: TaskSpec, study: Study, request: _Request, is_shown: bool) -> _Found:
    """The user's objects cannot leave their process, so the work comes to them."""
    jobs = [job_on_own_samples(spec, [runner])]
    return _tune_jobs(runner, jobs, study, request, LogProgress() if is_shown else Progress())


def _tune_jobs(runner: Any, jobs: list[Job], study: Study, request: _Request, progress: Progress) -> _Found:
    chosen = [(job, index) for job in jobs for index in _variants(job, TaskVariants(job, [runner]), request.variant)]
    if request.output and len(chosen) > 1:
        raise InputError("--output takes one pipeline. Name one task, and choose with --variant NAME.")
    if any(len(job.source) < _LEAST_SAMPLES for job in jobs):
        raise InputError(f"tune needs at least {_LEAST_SAMPLES} samples to check on. Give it more.")
    found = []
    # Each makes a sample first, so that one which fails does not lose the work on the others.
    for is_trial, (job, index) in itertools.product([True] * (len(chosen) > 1) + [False], chosen):
        runner.select(job.spec)
        subject = Subject(runner, index, job.spec, job.source, request.ranks)
        try:
            with preserved_state(), runner.makers[index].generators.restored():
                if is_trial:
                    subject.in_worker(functools.partial(_make_one, study.process.time_limit, subject.clock))
                else:
                    found.append(_Tuner(subject, job.spec, study, request, progress).run())
        except InputError as error:
            hints = "".join(f"\n{hint.message}" for hint in hints_on_data(job.data))
            hints += "\nMend it, or choose another with --variant NAME." * (len(runner.variants) > 1)
            raise InputError(f"'{subject.name}' cannot be tuned: {error}{hints}") from None
    return found


def _make_one(limit_s: float, clock: Clock, own: UserDataset) -> None:
    SeededSamples(own, limit_s, clock).check_first()


def _search(limit_s: float, clock: Clock, arguments: tuple[Any, ...], own: UserDataset) -> Found:
    return Search(SeededSamples(own, limit_s, clock), *arguments).run()


@dataclass
class _Tuner:
    """Tunes one variant, in the process that has its objects."""

    subject: Subject
    spec: TaskSpec
    study: Study
    request: _Request
    progress: Progress

    def run(self) -> tuple[Tuned, dict[str, str]]:
        subject, wishes = self.subject, self.request.wishes
        if any(MARK in getattr(one, "__dict__", ()) for one in Tree(subject.loader.dataset).objects):
            raise InputError("speed_up has changed it already. Give tune the original.")
        self.progress.say(f"Tuning {title_of(self.spec.name, subject.name)} ...")
        arguments = wishes, subject.length, subject.pipeline is None, self.progress
        found = subject.in_worker(functools.partial(_search, self.study.process.time_limit, subject.clock, arguments))
        self.adoption = adoption_in_script(subject.loader) if self.spec.script else ANYWHERE
        self.tuned = Tuned(self.spec.name, subject.name, notes=found.notes, disk=found.disk, times_us=found.times_us)
        self.tuned.checked_on_script = found.is_checked and self.spec.script
        rows, both = self._measure(found)
        self.tuned.fixes = [row.fix for row in rows]
        texts: dict[str, str] = {}
        for row in rows:
            row.fix.line = row.fix.line or self.adoption.line
            self._add_file(row.fix, row, texts)
        if both:
            self.tuned.together = both.fix
            if both.part:
                same = (row for row in rows if both.part and row.plan == both.part.plan)
                self._add_file(both.fix, next(same, replace(both.part, file_name="together")), texts)
        allowed = (row for row in rows if row.file_name and row.tolerance.within(wishes.tolerance))
        if selected := next((row for row in allowed if {*row.also} <= {*wishes.also}), None):
            self._select(selected)
        elif self.request.output:
            name = os.path.basename(self.request.output)
            self.tuned.notes.append(f"{name} was not written: no file that the options allow is surely faster.")
        return self.tuned, texts

    def _measure(self, found: Found) -> tuple[list[Candidate], Candidate | None]:
        """The sure rows, the best first, and those together."""
        subject, tuned = self.subject, self.tuned
        settings = list(setting_rows(subject)) if subject.has_own_loader else []
        epochs = FixTimer(subject, found, self.request.wishes.decoded_dir, self.progress)
        with contextlib.closing(epochs):
            rows = _without_needless(epochs.measure(found.rows + settings), epochs.rejected)
            both = together(rows, found.keeping)
            both = both if both and epochs.measure([both]) else None
        tuned.rejected = found.rejected + epochs.rejected
        tuned.loader = LoaderGain(epochs.setup.workers, epochs.rate, epochs.rate) if epochs.rate else None
        if subject.has_own_loader and epochs.setup.batch_size != batch_size_of(subject.loader):
            tuned.notes.append(f"Its batches take long, so it was timed with batches of {epochs.setup.batch_size}.")
        return rows, both

    def _add_file(self, fix: Fix, row: Candidate, texts: dict[str, str]) -> None:
        if row.file_name:
            fix.file, fix.options, fix.edit = f"{row.file_name}.py", row.fix.options, self._adopting("faster")
            fix.rewrites = [one.name for one in row.kept]
            texts[fix.file] = self._text(row, Path(self.request.results, "tune", fix.file))
            self.tuned.edit_place = self.adoption.place

    def _adopting(self, module: str) -> str:
        line = (
            f"from {module} import speed_up" if module.isidentifier() else f"speed_up = __import__({module!r}).speed_up"
        )
        return f"{line}\n{self.adoption.call}"

    def _select(self, row: Candidate) -> None:
        tuned, fix = self.tuned, row.fix
        assert tuned.loader and fix.low and fix.high
        whole = Ratio(1 / fix.speed_up, 1 / fix.high, 1 / fix.low)
        judged = verdict(whole, threshold_of(self.study.judging, by_step=False))
        tuned.end_to_end = JudgedRatio(whole.ratio, whole.low, whole.high, judged)
        if row.steps:
            tuned.ratio, tuned.low, tuned.high = row.steps.ratio, row.steps.low, row.steps.high
        tuned.loader.tuned *= fix.speed_up
        tuned.outputs = Agreement.IDENTICAL if fix.outputs == Outputs.SAME else Agreement.CLOSE
        fix.is_selected = True
        tuned.rewrites, tuned.difference = row.kept, fix.difference
        output = Path(self.request.output or Path(self.request.results, "tune", str(fix.file)))
        tuned.code = self._text(row, output)
        tuned.edit = self._adopting(output.stem)

    def _text(self, row: Candidate, path: Path) -> str:
        assert row.plan
        versions = f"torch {torch.__version__}, torchvision {torchvision.__version__} and Pillow {PIL.__version__}"
        changes = "; ".join(dict.fromkeys(one.description for one in row.kept))
        paragraphs = [
            f"Faster loading for {title_of(self.spec.name, self.subject.name)}, {TUNES_SIGNATURE}.",
            "Call speed_up() on the training DataLoader, its Dataset or its transform. While that object makes a "
            f"sample, the functions below stand in for slower ones: {changes}. {promise_of(row.fix)}",
            *([disk_sentence(self.tuned.disk)] if self.tuned.disk and row.plan.disk else []),
            f"It was checked with {versions}. Tune again after an upgrade, or after a change to the steps. "
            f"{SPEED_UP_VARIABLE}=0 turns it off.",
        ]
        return module_text(row.plan, paragraphs, pipeline_ending(self.subject, self.spec, path))


def _without_needless(rows: list[Candidate], rejected: list[Rejected]) -> list[Candidate]:
    """A file that changes more than another, and gains no more, is no choice."""

    def is_needless(row: Candidate) -> bool:
        better = [one for one in rows if one.fix.kind == FixKind.STEPS and one.fix.speed_up >= row.fix.speed_up]
        return bool(row.file_name) and any(one is not row and one.tolerance.within(row.tolerance) for one in better)

    for row in filter(is_needless, rows):
        rejected.append(Rejected(row.fix.kind, f"{' '.join(row.fix.options)} gains no more than a plainer file"))
    return [row for row in rows if not is_needless(row)]


def _write_files(tuned: Tuned, texts: dict[str, str], request: _Request, output: str | None) -> None:
    files = {}
    if texts:
        folder = _new_folder(Path(request.results))
        files = {folder / name: text for name, text in texts.items()}
        for fix in filter(None, [*tuned.fixes, tuned.together]):
            fix.file = fix.file and os.path.join(_RESULTS, folder.name, fix.file)
    if request.output and tuned.code:
        files[Path(request.output)] = tuned.code
        tuned.file = output
    for path, text in files.items():
        with atomic_write(path) as file:
            file.write(text.encode())


def _new_folder(results: Path) -> Path:
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (results / f"tune-{number}").mkdir(parents=True)
            break
    return results / f"tune-{number}"


def _check_output(path: Path, study: Study) -> None:
    if path.suffix != ".py":
        raise InputError(
            f"--output {path.name} is the faster pipeline, a .py file. For the report, use --format and >."
        )
    own = [Path(task) for task in (*study.what.tasks, *study.what.script) if task not in TASKS]
    if path.exists() and any(path.samefile(file) for file in own):
        raise InputError(f"--output {path.name} is the file that is being tuned. Name another.")
    if not is_written_by_tune(path):
        refuse_source(path)
    elif not study.saving.overwrite:
        raise InputError(f"{path} exists. Choose another --output, or add --overwrite to replace it.")
    check_writable(path)


def _variants(job: Job, variants: TaskVariants, wanted: str | None) -> list[int]:
    variants.refuse_setup("tune")
    names = variants.names
    wanted = wanted or (_DEFAULT_VARIANT if job.spec.task in TASKS and _DEFAULT_VARIANT in names else None)
    return [find_variant(wanted, names, "--variant", job.spec.name)] if wanted else list(range(len(names)))
