"""The Python API: `run`, `loader`, `load` and their `Result`."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from .analysis.summarise import summarise
from .analysis.summary import Summary
from .analysis.times import steps_us, used_attempts
from .model.enums import Format
from .model.errors import InputError
from .model.ids import TOTAL
from .model.interfaces import Progress
from .render.export import export
from .render.progress import progress_on_stderr
from .results.schema import Benchmark, Record
from .results.store import check_output, read_record, write_record
from .study.file import resolve_study
from .study.option import check_keys
from .study.schema import Loading, options_of
from .workflows.loader import run_loaders
from .workflows.reports import result_report
from .workflows.run import Outcome, run_study

StrPath = str | os.PathLike[str]
What = StrPath | Sequence[StrPath] | Mapping[str, Any]


class Result:
    """Every raw time of a run. It prints as the text report. Get one from `run` or `load`."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @cached_property
    def _summary(self) -> Summary:
        return summarise(self._record)

    def __repr__(self) -> str:
        return self.report()

    def report(self, format: str = "text") -> str:
        """The report as text, markdown, csv, json or html."""
        check_keys([format], Format, "format")
        return "".join(export(result_report(self._record, self._summary), Format(format)))

    def summary(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return dict(msgspec.to_builtins(self._summary))

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        check_output(Path(path), overwrite)
        write_record(self._record, Path(path))

    def times(self, task: str | None = None) -> dict[str, dict[str, np.ndarray]]:
        """Raw times in µs, as `times[variant][step]`, with "Total" as the last step.

        The arrays line up with `sample_ids`. A variant that failed has NaN from there on.
        """
        benchmark, times = self._benchmark(task), {}
        for variant, (rows, attempts) in zip(benchmark.variants, used_attempts(benchmark), strict=True):
            if not variant.id.twin:
                steps = np.full((len(benchmark.rows), len(variant.steps)), np.nan)
                steps[list(rows)] = steps_us(attempts, len(variant.steps))
                times[str(variant.id)] = dict(zip(variant.step_names(), steps.T, strict=True)) | {TOTAL: steps.sum(1)}
        return times

    def sample_ids(self, task: str | None = None) -> list[int | str]:
        """The sample of each measurement. With `precision`, an id comes once in each pass."""
        return [row.sample_id for row in self._benchmark(task).rows]

    def _benchmark(self, task: str | None) -> Benchmark:
        benchmarks = {benchmark.task: benchmark for benchmark in self._record.benchmarks}
        if task is None and len(benchmarks) > 1:
            raise InputError(f"this result has several tasks. Name one of: {', '.join(benchmarks)}.")
        check_keys([task] if task else [], benchmarks, "task")
        return benchmarks[task or next(iter(benchmarks))]


def run(task_or_variants: What, *, progress: bool = True, **options: Any) -> Result:
    """Time a task, a list of tasks, a .py or .toml file, or a dict from a name to a Compose or a list of callables.

    `options` are the command line's flags with underscores, such as `coco="~/coco", num_samples=200`; a dict of
    variants also takes `kind`. The result is saved only where `output` says. Ctrl-C returns what is done so far.
    Bad input raises `InputError`.
    """
    if unused := options.keys() & options_of(Loading):
        raise InputError(f"{min(unused)}= is an option of loader(). Call that, or leave it out.")
    return _measure(run_study, task_or_variants, progress, options)


def loader(task_or_variants: What, *, progress: bool = True, **options: Any) -> Result:
    """As `run`, and then in a real DataLoader. It also takes `workers`, `batch_size` and `loader`'s other flags."""
    if "rounds" in options:
        options["loader_rounds"] = options.pop("rounds")
    return _measure(run_loaders, task_or_variants, progress, options)


def _measure(
    workflow: Callable[..., Outcome], task_or_variants: What, progress: bool, options: dict[str, Any]
) -> Result:
    in_memory, what = None, []
    if isinstance(task_or_variants, Mapping):
        in_memory = task_or_variants
        # The first would need the code itself; the others, to know that it is the same code as before.
        for option in ("python", "resume", "shard"):
            if options.get(option):
                raise InputError(f"{option}= does not work with variants in memory. Put them in a .py file.")
    else:
        items: Sequence[Any] = task_or_variants if isinstance(task_or_variants, list | tuple) else [task_or_variants]
        if not items or not all(isinstance(item, str | os.PathLike) for item in items):
            raise InputError('run() takes a task, a file, or a dict of variants such as {"mine": Compose([...])}.')
        what = [os.fspath(item) for item in items]
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in options.items()}
    study = resolve_study(what, plain)
    shown = progress_on_stderr() if progress else Progress()
    outcome = workflow(study, shown, in_memory=in_memory)
    if study.saving.output and outcome.saved_to and outcome.saved_to != Path(study.saving.output):
        shown.say(f"Result saved to {outcome.saved_to}")
    return Result(outcome.record)


def load(path: StrPath) -> Result:
    """Open a saved result."""
    return Result(read_record(Path(path)))
