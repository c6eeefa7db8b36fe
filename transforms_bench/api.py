"""The Python API: what measures, what opens a result, and what they give.

Each function takes the command line's flags as keywords, and makes the same `Study` of them. So both have one set of
checks and defaults. Nothing is printed but progress, and nothing is saved unless `output` says so.
"""

import contextlib
import html
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .bench.statistics import steps_us, used_attempts
from .dispatch import comparison_of, measure, report_of, run_any
from .loader import run_loaders
from .options.parse import check_keys, listed
from .options.schema import Loading, Study, options_of
from .options.study import check_brief, parse_values, resolve_study
from .profile import ProfileChoice, profile_report, profile_study
from .report.blocks import Report
from .report.formats import export
from .report.progress import progress_on_stderr
from .results.schema import Benchmark, Record
from .results.store import Outcome, check_output, read_any_record, write_record
from .runtime.model.messages import Progress
from .runtime.model.names import TOTAL, Format, InputError
from .tune.report import tuning_report

StrPath = str | os.PathLike[str]
# A task, a file, several of those, a dict of variants, or one pipeline, Dataset or DataLoader.
What = Any


class Findings:
    """What `profile`, `tune` and `compare` give. It prints as the text report, and shows as HTML in a notebook."""

    def __init__(self, make_report: Callable[[], Report]) -> None:
        self._make_report = make_report

    def __repr__(self) -> str:
        return self.report()

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles stay out of the notebook.
        page = html.escape(self.report("html"))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 40rem; border: 0"></iframe>'

    def report(self, format: str = "text", brief: bool = False, verbose: bool = False) -> str:
        """The report as text, markdown, csv, json or html. `brief` gives only the answer, and `verbose` all details."""
        check_keys([format], Format, "format")
        check_brief(brief, verbose, Format(format))
        return "".join(export(self._make_report().shown(brief, verbose), Format(format)))

    def summary(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return self._make_report().fields()

    def to_dataframe(self) -> Any:
        """The rows of `--format csv`, as a pandas DataFrame."""
        try:
            import pandas
        except ImportError:
            raise InputError("to_dataframe() needs pandas. Install it with: pip install pandas") from None
        header, *rows = self._make_report().rows()
        return pandas.DataFrame(rows, columns=header)


class Result(Findings):
    """Every raw time of a run. Get one from `run`, `loader`, `watch` or `load`."""

    def __init__(self, record: Record) -> None:
        make_report = partial(report_of, record)
        # A block of `watch` fills its record in later.
        super().__init__(make_report if record.watched else cache(make_report))
        self._record = record

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._record,)

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        check_output(Path(path), overwrite)
        write_record(self._record, Path(path))

    def times(self, task: str | None = None) -> dict[str, dict[str, np.ndarray]]:
        """Raw times in µs, as `times[variant][step]`, with "Total" as the last step.

        The arrays line up with `sample_ids`. A variant that failed has NaN from there on.
        """
        benchmark = self._benchmark(task)
        times = {}
        for variant, (rows, attempts) in zip(benchmark.variants, used_attempts(benchmark), strict=True):
            if variant.id.twin:
                continue
            steps = np.full((len(benchmark.rows), len(variant.steps)), np.nan)
            steps[list(rows)] = steps_us(attempts, len(variant.steps))
            by_step = dict(zip(variant.step_names(), steps.T, strict=True))
            by_step[TOTAL] = steps.sum(axis=1)
            times[str(variant.id)] = by_step
        return times

    def sample_ids(self, task: str | None = None) -> list[int | str]:
        """The sample of each measurement. With `precision`, an id comes once in each pass."""
        return [row.sample_id for row in self._benchmark(task).rows]

    def _benchmark(self, task: str | None) -> Benchmark:
        benchmarks = {benchmark.task: benchmark for benchmark in self._record.benchmarks}
        if task is None and len(benchmarks) > 1:
            raise InputError(f"this result has several tasks. Name one of: {', '.join(benchmarks)}.")
        if not benchmarks:
            raise InputError("this result has no timed steps. Watch a run that iterates a DataLoader.")
        if not task:
            return next(iter(benchmarks.values()))
        check_keys([task], benchmarks, "task")
        return benchmarks[task]


def run(task_or_variants: What = None, *, progress: bool = True, **options: Any) -> Result:
    """Time a task, a list of tasks, a .py or .toml file, a `script=` or `command=`, a dict of variants, or one alone.

    A variant is a Compose, a list of callables, a Dataset or a DataLoader.

    `options` are the command line's flags with underscores, such as `coco="~/coco", num_samples=200`; a dict of
    variants also takes `kind`. The result is saved only where `output` says. Ctrl-C returns what is done so far.
    Bad input raises `InputError`.
    """
    if unused := options.keys() & options_of(Loading):
        raise InputError(f"{min(unused)}= is an option of loader(). Call that, or leave it out.")
    return _measure("run", run_any, task_or_variants, progress, options)


def loader(task_or_variants: What = None, *, progress: bool = True, **options: Any) -> Result:
    """As `run`, and then in a real DataLoader. It also takes `workers`, `batch_size` and `loader`'s other flags."""
    if options.get("rounds"):
        raise InputError("loader() times whole epochs, and has no rounds=. Give epochs=.")
    if "epochs" in options:
        options["loader_rounds"] = options.pop("epochs")
    return _measure("loader", run_loaders, task_or_variants, progress, options)


@contextlib.contextmanager
def watch(
    *, batches: int | None = None, output: StrPath | None = None, overwrite: bool = False, progress: bool = True
) -> Iterator[Result]:
    """Watch the training in a `with` block, as the command `watch` does. The result is filled in when the block ends.

    `batches` leaves the block after so many training batches. Unless `progress` is off, the answer goes to stderr.
    """
    from .watch.workflow import watch_block

    study = Study(**parse_values({"output": output, "overwrite": overwrite}))
    shown = _progress(progress)
    with watch_block(
        study, batches, shown, on_end=lambda record: shown.say(Result(record).report(brief=True))
    ) as record:
        yield Result(record)


def profile(
    task_or_variants: What = None,
    *,
    variant: str | None = None,
    sample: int | str | None = None,
    pass_number: int = 1,
    trace: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> Findings:
    """Look inside each step, as the command `profile` does."""
    study, in_memory = _study("profile", task_or_variants, options)
    chosen = ProfileChoice(
        variant=variant,
        sample=None if sample is None else str(sample),
        pass_number=pass_number,
        trace=os.fspath(trace) if trace else None,
        samples=options.get("num_samples"),
    )
    found = measure(profile_study, study, chosen, _progress(progress), in_memory)
    return Findings(lambda: profile_report(found))


def tune(
    task_or_variants: What = None,
    *,
    variant: str | None = None,
    tolerance: str = "exact",
    also: str | list[str] | None = None,
    decoded_dir: StrPath | None = None,
    decoded_limit: float | None = None,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> Findings:
    """Measure every fix, as `tune` does. `output` is the .py file that gets the one which the options select."""
    from .tune.workflow import tune_study, wishes_from

    study, in_memory = _study("tune", task_or_variants, options)
    path = os.fspath(output) if output else None
    wishes = wishes_from(tolerance, also, decoded_dir, decoded_limit, study.data.cache_dir)
    found = tune_study(study, variant, wishes, path, _progress(progress), in_memory)
    return Findings(lambda: tuning_report(found))


def compare(
    old: Result | StrPath,
    new: Result | StrPath,
    *,
    threshold: float | None = None,
    old_build: str | None = None,
    new_build: str | None = None,
) -> Findings:
    """Each step of one result against another's, as the command `compare` does."""
    old_record = _record_of(old)
    new_record = _record_of(new)
    if (old_record.watched or new_record.watched) and (threshold is not None or old_build or new_build):
        raise InputError("results of `watch` have one ratio, with no threshold or builds. Leave those out.")
    judging = Study(**parse_values({"threshold": threshold})).judging
    report = comparison_of(old_record, new_record, judging, old_build, new_build)
    return Findings(lambda: report)


def _record_of(result: Result | StrPath) -> Record:
    return (result if isinstance(result, Result) else load(result))._record


def _progress(shown: bool) -> Progress:
    return progress_on_stderr() if shown else Progress()


def _study(command: str, what: What, options: dict[str, Any]) -> tuple[Study, Any]:
    """With it come the variants, if they are in memory."""
    for name in ("brief", "verbose"):
        if options.get(name):
            raise InputError(f"{name}= is an option of the report. Leave it out, and call result.report({name}=True).")
    items = [] if what is None else listed(what)
    in_memory = None
    if not all(isinstance(item, str | os.PathLike) for item in items):
        in_memory = what if isinstance(what, Mapping) else {type(what).__name__: what}
        items = []
        # Another interpreter would need the code itself; the others, to know that it is the same code as before.
        for option in ("python", "against", "resume", "shard", "script", "command"):
            if options.get(option):
                raise InputError(f"{option}= does not work with variants in memory. Put them in a .py file.")
    elif not items and not options.get("script") and not options.get("command"):
        raise InputError(
            'name what to measure: a task, a file, script=, or a dict of variants such as {"mine": Compose([...])}.'
        )
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in options.items()}
    return resolve_study([os.fspath(item) for item in items], plain, command), in_memory


def _measure(
    command: str, workflow: Callable[..., Outcome], what: What, progress: bool, options: dict[str, Any]
) -> Result:
    study, in_memory = _study(command, what, options)
    shown = _progress(progress)
    outcome = measure(workflow, study, shown, in_memory=in_memory)
    if study.saving.output and outcome.saved_to and outcome.saved_to != Path(study.saving.output):
        shown.say(f"Result saved to {outcome.saved_to}")
    return Result(outcome.record)


def load(path: StrPath) -> Result:
    """Open a saved result."""
    return Result(read_any_record(Path(path)))
