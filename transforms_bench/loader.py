"""`loader`: how many samples a second each variant delivers from a real DataLoader.

It is a run with epochs added. A cell is one variant with one number of workers, and the cells take turns, epoch by
epoch. Each epoch is a plain loop in the runner's process, in `runtime/epochs.py`. The run's own times then predict each
rate, which shows what the steps do not explain.
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import psutil

from .bench.answer import (
    NOTHING,
    SPLIT_STREAM,
    after_changes,
    claim,
    look_inside,
    make_faster,
    outputs_sentence,
    subject,
    times_as_long,
    variant_bars,
)
from .bench.context import place_of
from .bench.jobs import Checkout, TaskVariants
from .bench.report import Layout, Rows
from .bench.run import TaskRun, run_study
from .bench.schedule import balanced_order
from .bench.statistics import threshold_of, unpaired_ratio, verdict
from .bench.summarise import summarise
from .options.schema import Study
from .report.blocks import Answer, Block, Bullets, Details, Next, Paragraph, Table
from .report.words import amount, count
from .results.schema import Benchmark, Epoch, Failure, LoaderRun, Record
from .results.store import Outcome
from .results.summary import (
    BenchmarkSummary,
    LoaderComparison,
    LoaderRate,
    LoaderSummary,
    Ratio,
    Summary,
    VariantSummary,
    WorkersNeeded,
)
from .runtime.model.messages import Cell, LoaderSetup, OwnLoader, Progress, StepFailed, WorkerLost, whole_epoch
from .runtime.model.names import DEFAULT_BATCH_SIZE, EpochKind, InputError, VariantId, Verdict, sample_seed
from .runtime.process import has_started_cuda

# Unless the DataLoader is the user's own, each is loaded for every variant, worker count and epoch.
_DEFAULT_SAMPLES = 256


def run_loaders(
    study: Study, progress: Progress, command: str = "", in_memory: Any = None, checkout: Checkout | None = None
) -> Outcome:
    samples = study.data.num_samples or (None if study.data.samples else _DEFAULT_SAMPLES)
    # A warm heap would be inherited by forked workers, and count as their memory.
    study = study.replace(cold_heap=True, fail_on_regression=False, strict=False, num_samples=samples)
    start_method = asked_start_method(study, in_memory is not None)
    if not study.what.runs_script():
        if study.process.python and study.process.against is None:
            raise InputError("without --script, --command or --against, loader cannot use --python. Leave it out.")
        study.loading.start_method = start_method or default_start_method()
    if in_memory is not None and study.loading.start_method != "fork":
        raise InputError("variants in memory reach only forked workers. Put them in a .py file.")
    measure_task = partial(_measure_task, study, start_method, progress)
    # The workers must not inherit what a sample opens.
    return run_study(
        study,
        progress,
        command,
        in_memory,
        checkout,
        measure_task,
        check=lambda task: task.refuse_setup("loader"),
        observes=False,
    )


def _measure_task(study: Study, start_method: str | None, progress: Progress, task: TaskRun) -> None:
    cells = plan_cells(study, start_method, task.variants, len(task.job.source))
    epochs = EpochTimer(study, task, cells)
    if any(planned.is_own_loader for planned in cells):
        # Timing the steps fetches samples in the process from which the workers are forked, so it comes second.
        epochs.measure(progress)
        task.measure_steps()
    else:
        task.measure_steps()
        if not start_method and has_started_cuda():
            epochs.use_start_method("spawn")
        epochs.measure(progress)


class EpochTimer:
    """Adds the epochs that a task's benchmark lacks."""

    def __init__(self, study: Study, task: TaskRun, cells: list[PlannedCell]) -> None:
        self._study = study
        self._task = task
        self._benchmark = task.benchmark
        self._cells = cells
        self._peak_bytes: dict[PlannedCell, int] = {}
        self._failed: set[PlannedCell] = set()
        first = next((planned for planned in cells if planned.workers), cells[0]).cell
        fresh = LoaderRun(first.samples, batch_size=first.setup.batch_size or 0, start_method=first.setup.start_method)
        self._run = task.benchmark.loader = task.benchmark.loader or fresh
        if self._run.batch_size != fresh.batch_size:
            sizes = f"{self._run.batch_size} against {fresh.batch_size}"
            raise InputError(f"cannot resume: it differs in batch_size ({sizes}). Repeat its command.")
        for planned in cells:
            earlier = self._epochs_of(planned)
            if planned.is_own_loader and self._missing(planned) and not all(epoch.samples for epoch in earlier):
                raise InputError("cannot resume: its epochs left the DataLoader's start-up out. Use another --output.")

    def use_start_method(self, start_method: str) -> None:
        self._cells = plan_cells(self._study, start_method, self._task.variants, len(self._task.job.source))
        self._run.start_method = start_method

    def measure(self, progress: Progress) -> None:
        self._task.variants.select()
        self._note_fixed_batch_sizes()
        surviving = self._benchmark.surviving()
        cells = [planned for planned in self._cells if planned.variant in surviving]
        self._run.finished = False
        with progress.stage(f"Loading {self._benchmark.task}", sum(map(self._missing, cells))) as advance:
            for turn in filter(None, in_turns(cells)):
                self._measure_turn(turn, advance)
        self._run.finished = True

    def _measure_turn(self, turn: list[PlannedCell], advance: Callable[[], object]) -> None:
        for number in range(self._study.loading.loader_rounds):
            for place in balanced_order(len(turn), number, str(self._study.data.seed)):
                planned = turn[place]
                if len(self._epochs_of(planned)) <= number:
                    self._try(planned, partial(self._add_epoch, planned))
                    advance()
                    self._task.checkpoint()
        for planned in turn:
            self._try(planned, partial(self._runner_of(planned).close_loader, planned.cell))

    def _add_epoch(self, planned: PlannedCell) -> None:
        runner = self._runner_of(planned)
        cell = planned.cell
        seed = sample_seed(self._study.data.seed, self._order_of(planned))
        limit_s = self._study.loading.epoch_limit
        if planned.is_own_loader:
            if planned not in self._peak_bytes:
                self._peak_bytes[planned] = _memory(runner.warm_up_loader(cell, None))
                runner.close_loader(cell)
            timing = runner.time_epoch(cell, seed, limit_s)
            epoch = Epoch(planned.variant, planned.workers, timing.seconds, self._peak_bytes[planned], timing.samples)
        else:
            # Fresh workers each time, so that the spread includes a process's own bias.
            peak_bytes = _memory(runner.warm_up_loader(cell, self._task.job.source))
            timing = runner.time_epoch(cell, seed, limit_s)
            runner.close_loader(cell)
            seconds = timing.seconds * self._run.samples / timing.samples
            epoch = Epoch(planned.variant, planned.workers, seconds, peak_bytes)
        epoch.batch_size = cell.setup.batch_size or round(timing.samples / timing.batches)
        epoch.as_configured = planned.as_configured
        epoch.cut = timing.cut
        epoch.has_one_time_start = timing.has_one_time_start
        self._benchmark.epochs.append(epoch)

    def _order_of(self, planned: PlannedCell) -> int:
        """A number for the order of its next epoch. Another each time, or a cut epoch would find its files cached."""
        return len(self._benchmark.epochs)

    def _try(self, planned: PlannedCell, work: Callable[[], None]) -> None:
        """Does nothing for a cell that has failed."""
        if planned in self._failed:
            return
        has_failed = any(failure.variant == planned.variant for failure in self._run.failures)
        try:
            if not has_failed:
                work()
        except StepFailed as failure:
            self._fail(planned, failure.message)
            self._runner_of(planned).close_loader(planned.cell)
        except WorkerLost as lost:
            self._fail(planned, str(lost))
            self._task.variants.select()

    def _fail(self, planned: PlannedCell, problem: str) -> None:
        self._task.checkpoint()  # Workers that a signal ended have not failed.
        self._failed.add(planned)
        message = f"with {count(planned.workers, 'worker')}: {problem}"
        if planned.may_fail:
            self._note(f"'{self._benchmark.names()[planned.variant]}' has no rate {message}")
        else:
            self._run.failures.append(Failure(planned.variant, message))

    def _note_fixed_batch_sizes(self) -> None:
        for name, own in zip(self._task.variants.names, self._task.variants.own_loaders, strict=True):
            if self._study.loading.batch_size and own and not own.can_change_batch_size:
                self._note(
                    f"--batch-size does not apply to '{name}', whose Dataset or batch sampler makes the batches."
                )

    def _note(self, incident: str) -> None:
        if incident not in self._benchmark.incidents:
            self._benchmark.incidents.append(incident)

    def _runner_of(self, planned: PlannedCell) -> Any:
        return self._task.variants.placements[planned.variant].runner

    def _epochs_of(self, planned: PlannedCell) -> list[Epoch]:
        key = planned.variant, planned.workers, planned.as_configured
        return [epoch for epoch in self._benchmark.epochs if (epoch.variant, epoch.workers, epoch.as_configured) == key]

    def _missing(self, planned: PlannedCell) -> int:
        return max(self._study.loading.loader_rounds - len(self._epochs_of(planned)), 0)


def _memory(process_id: int) -> int:
    """Of a process and its workers. The proportional size counts a page that they share once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        main = psutil.Process(process_id)
        for process in [main, *main.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss
    return total


# --- Which rates `loader` measures, and in which order.

# For each worker at least, or some would stand idle for much of the epoch.
_TIMED_BATCHES = 4


@dataclass(frozen=True)
class PlannedCell:
    """A cell, with what the result says of it."""

    # Its variant's place in the benchmark.
    variant: int
    cell: Cell
    is_own_loader: bool
    as_configured: bool = False
    # It tries a script's loader with a setup that the script does not use, which need not work.
    may_fail: bool = False

    @property
    def workers(self) -> int:
        return self.cell.setup.workers


def asked_start_method(study: Study, is_in_memory: bool) -> str | None:
    """None leaves it to the DataLoader, or to the platform."""
    is_threaded = max(study.process.threads) > 1
    # OpenMP's thread pool does not survive a fork: a worker would wait for it for ever.
    method = study.loading.start_method or ("spawn" if is_threaded else None)
    # From Python 3.14 on, that is no longer Linux's default.
    if not method and is_in_memory and sys.platform == "linux":
        method = "fork"
    if method and (method not in multiprocessing.get_all_start_methods() or (method == "fork" and is_threaded)):
        raise InputError(f"--start-method {method} cannot be used here, or with several --threads. Use spawn.")
    return method


def default_start_method() -> str:
    return multiprocessing.get_all_start_methods()[0]


def plan_cells(study: Study, start_method: str | None, variants: TaskVariants, samples: int) -> list[PlannedCell]:
    """For each variant, one for each of --workers. A script's own setup comes on top."""
    options = study.loading
    built = LoaderSetup(0, DEFAULT_BATCH_SIZE, default_start_method())
    most = max(options.workers)
    if most > 1:
        samples *= math.ceil(most * _TIMED_BATCHES * (options.batch_size or DEFAULT_BATCH_SIZE) / samples)
    is_script = study.what.runs_script()
    keeps_threads = is_script and study.process.threads == [1]
    planned = []
    for variant, own in enumerate(variants.own_loaders):
        index = variants.placements[variant].index
        loader = own or OwnLoader(built, can_change_batch_size=True)
        setups = [_setup(loader, workers, options.batch_size, start_method) for workers in options.workers]
        cells = [Cell(index, setup, samples, keeps_threads) for setup in setups]
        # A decoder or a thread count that a sweep sets is not the script's.
        if own and is_script and not variants.variants[variant].id.point:
            configured = Cell(index, own.setup, samples, keeps_threads=True)
            planned += [PlannedCell(variant, cell, True, may_fail=True) for cell in cells if cell != configured]
            planned.append(PlannedCell(variant, configured, True, as_configured=True))
        else:
            planned += [PlannedCell(variant, cell, own is not None) for cell in cells]
    return planned


def _setup(loader: OwnLoader, workers: int, batch_size: int | None, start_method: str | None) -> LoaderSetup:
    setup = replace(loader.setup, workers=workers)
    if batch_size and loader.can_change_batch_size:
        setup = replace(setup, batch_size=batch_size)
    if start_method and workers:
        setup = replace(setup, start_method=start_method)
    return setup


def in_turns(cells: list[PlannedCell]) -> list[list[PlannedCell]]:
    """The cells of one turn alternate, epoch by epoch.

    A user's own loader may keep its workers, so it has one setup at a time. Loading without workers comes last: it
    opens files and fills caches in the very process from which workers are forked.
    """
    if not any(planned.is_own_loader for planned in cells):
        return [cells]
    configured = [planned for planned in cells if planned.as_configured]
    others = [planned for planned in cells if not planned.as_configured]
    counts = sorted({planned.workers for planned in others if planned.workers})
    with_workers = [[planned for planned in others if planned.workers == count] for count in counts]
    without_workers = [planned for planned in others if not planned.workers]
    if all(planned.workers for planned in configured):
        return [configured, *with_workers, without_workers]
    return [*with_workers, configured, without_workers]


# --- What a DataLoader delivered, against what the per-step times predict.


def summarise_loaders(record: Record) -> Summary:
    summary = summarise(record)
    for benchmark, own in zip(record.benchmarks, summary.benchmarks, strict=True):
        if benchmark.loader:
            ranks = max((loaders.processes for loaders in benchmark.dataset.loaders), default=1)
            processors = float(record.environment.get("cpus", 1)) / max(record.study.process.threads) / max(ranks, 1)
            own.loader = _summarise_loader(benchmark, benchmark.loader, record.study, own.variants, processors)
    return summary


def _summarise_loader(
    benchmark: Benchmark, run: LoaderRun, study: Study, variants: list[VariantSummary], processors: float
) -> LoaderSummary:
    """`processors` is how many workers can run at once."""
    options = study.loading
    failed = {failure.variant for failure in run.failures}
    cells = [epochs for epochs in benchmark.epochs_by_cell() if epochs[0].variant not in failed]
    alone = {variant.name: _rate_of_one_process(variant, run) for variant in variants}
    rates = []
    needed = []
    for index, name in enumerate(benchmark.names()):
        own = [_rate(name, epochs, run) for epochs in cells if epochs[0].variant == index]
        for rate in own:
            if name in alone:
                rate.predicted = alone[name] * max(1, min(rate.workers, processors))
        scaling = _differing_only_in_workers(own)
        parallel = [rate for rate in scaling if rate.workers]
        for rate in parallel:
            rate.efficiency = _per_worker(rate) / _per_worker(parallel[0])
        rates += own
        if scaling and options.target_rate:
            needed.append(_workers_needed(scaling, options.target_rate, processors))
    return LoaderSummary(
        batch_size=run.batch_size or next((rate.batch_size for rate in rates), 0),
        start_method=run.start_method,
        rounds=min(map(len, benchmark.epochs_by_cell()), default=0),
        rates=rates,
        target_rate=options.target_rate,
        workers_needed=needed,
        comparisons=_comparisons(cells, benchmark, run, threshold_of(study.judging, by_step=False)),
    )


def _rate_of_one_process(variant: VariantSummary, run: LoaderRun) -> float:
    """In samples a second, as the mean times predict it."""
    sample_us = variant.stages.whole if variant.stages else run.decode_ns / 1000 + variant.total.mean
    return 1e6 / max(sample_us, 1e-6)


def _samples_and_seconds(epoch: Epoch, run: LoaderRun) -> tuple[float, float]:
    return whole_epoch(epoch.samples or run.samples, epoch.seconds, epoch.cut)


def _kind(epochs: list[Epoch]) -> EpochKind:
    cuts = [epoch.cut for epoch in epochs if epoch.cut]
    if not cuts:
        return EpochKind.WHOLE if epochs[0].samples else EpochKind.WARM
    return EpochKind.SCALED if all(cut.whole_samples for cut in cuts) else EpochKind.STEADY


def _rate(variant: str, epochs: list[Epoch], run: LoaderRun) -> LoaderRate:
    wholes = [_samples_and_seconds(epoch, run) for epoch in epochs]
    each = [samples / seconds for samples, seconds in wholes]
    return LoaderRate(
        variant=variant,
        workers=epochs[0].workers,
        samples_per_second=sum(samples for samples, _ in wholes) / sum(seconds for _, seconds in wholes),
        slowest_round=min(each),
        fastest_round=max(each),
        predicted=None,
        efficiency=None,
        peak_memory_mb=max(epoch.peak_bytes for epoch in epochs) / 1e6,
        as_configured=epochs[0].as_configured,
        batch_size=epochs[0].batch_size or run.batch_size,
        epochs=_kind(epochs),
    )


def _differing_only_in_workers(rates: list[LoaderRate]) -> list[LoaderRate]:
    """The fewest workers first. A script's own rate is not among them where an option has changed the others."""
    asked = [rate for rate in rates if not rate.as_configured]

    def fits(own: LoaderRate) -> bool:
        return all(rate.workers != own.workers and rate.batch_size == own.batch_size for rate in asked)

    configured = [rate for rate in rates if rate.as_configured and fits(rate)]
    return sorted(asked + configured, key=lambda rate: rate.workers)


def _pairs_of(cells: list[list[Epoch]], benchmark: Benchmark) -> list[tuple[list[Epoch], list[Epoch]]]:
    """Scripts as they are configured; or else each variant in two builds, with the most workers."""
    if configured := [epochs for epochs in cells if epochs[0].as_configured]:
        return [(epochs, configured[0]) for epochs in configured[1:]]
    most = max((epochs[0].workers for epochs in cells), default=0)
    by_variant: dict[VariantId, list[list[Epoch]]] = {}
    for epochs in (epochs for epochs in cells if epochs[0].workers == most):
        by_variant.setdefault(benchmark.variants[epochs[0].variant].id.without_build(), []).append(epochs)
    return [(epochs, first) for first, *later in by_variant.values() for epochs in later]


def _comparisons(
    cells: list[list[Epoch]], benchmark: Benchmark, run: LoaderRun, threshold: float
) -> list[LoaderComparison]:
    names = benchmark.names()
    found = []
    for epochs, baseline in _pairs_of(cells, benchmark):
        new = microseconds_a_sample(epochs, run)
        old = microseconds_a_sample(baseline, run)
        ratio = unpaired_ratio(new, old, (np.arange(len(new)), np.arange(len(old))))
        if (_kind(epochs) == EpochKind.STEADY) != (_kind(baseline) == EpochKind.STEADY):
            # Only one of them counts its start-up.
            ratio = Ratio(ratio.ratio, None, None)
        comparison = LoaderComparison(
            ratio.ratio,
            ratio.low,
            ratio.high,
            verdict(ratio, threshold),
            variant=names[epochs[0].variant],
            baseline=names[baseline[0].variant],
            without_first_epoch=len(new) + len(old) < len(epochs) + len(baseline),
        )
        found.append(comparison)
    return found


def microseconds_a_sample(epochs: list[Epoch], run: LoaderRun) -> np.ndarray:
    """In each epoch that is like those of a long training."""
    usual = [epoch for epoch in epochs if not epoch.has_one_time_start] or epochs
    wholes = [_samples_and_seconds(epoch, run) for epoch in usual]
    return np.array([1e6 * seconds / samples for samples, seconds in wholes])


def _per_worker(rate: LoaderRate) -> float:
    return rate.samples_per_second / max(rate.workers, 1)


def _workers_needed(rates: list[LoaderRate], target: float, processors: float) -> WorkersNeeded:
    for rate in rates:
        if rate.samples_per_second >= target:
            return WorkersNeeded(rate.variant, rate.workers, estimate=False)
    # Workers that had to share a processor say nothing about workers that have their own.
    unshared = [rate for rate in rates if rate.workers <= processors]
    basis = unshared[-1] if unshared else rates[0]
    return WorkersNeeded(basis.variant, math.ceil(target / _per_worker(basis)), estimate=True)


# --- What `loader` measured: its table of rates, and its answer.

_CUT_EPOCHS = {
    EpochKind.SCALED: "epochs that were cut short at --epoch-limit, and scaled to their whole length with one start-up",
    EpochKind.STEADY: "epochs of unknown length that were cut short at --epoch-limit, without their start-up",
}


class LoaderLayout(Layout):
    """The rates take the place of the ratios. A run that was interrupted may lack them for some task."""

    def answer(self, benchmark: BenchmarkSummary, summary: Summary) -> Answer:
        has_rates = benchmark.loader and benchmark.loader.rates
        return _loader_answer(benchmark, summary) if has_rates else super().answer(benchmark, summary)

    def deciding_blocks(self, benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
        return _rate_blocks(benchmark) if benchmark.loader else super().deciding_blocks(benchmark, summary)

    def rows(self, record: Record) -> Rows:
        return _epoch_rows(record)


def _loader_answer(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    """It is about the first script as it is configured, or else about the fastest variant."""
    loader = benchmark.loader
    assert loader
    ranked = sorted(loader.rates, key=lambda rate: -rate.samples_per_second)
    own = (loader.configured_rates() or ranked)[0]
    # Without workers a loader may be faster by itself, but it cannot work while the model does.
    best = next((rate for rate in ranked if rate.variant == own.variant and rate.workers), None)
    result = (
        f"{subject(own.variant, benchmark)} delivers {'' if own.as_configured else 'at best '}{_rate_in_words(own)}."
    )
    answer = Answer(result, NOTHING, ["Its steps were not timed."])
    if variant := next((one for one in benchmark.variants if one.name == own.variant), None):
        answer = Answer(result, make_faster(variant, benchmark, summary), bars=variant_bars(variant, benchmark))
    if best and best.slowest_round > own.fastest_round and best.batch_size == own.batch_size:
        answer.result += f" It could deliver {_rate_in_words(best)}."
        taken = next((one.taken for one in benchmark.dataset.loaders if one.script == own.variant), None)
        where = f" at {place_of(taken.made_line)}" if taken and taken.made_line else ""
        caveat = SPLIT_STREAM if taken and taken.is_stream else ""
        answer.next = Next("workers", f"set num_workers={best.workers}{where}{caveat}.")
    for needed in loader.workers_needed:
        if needed.variant == own.variant:
            answer.next = Next("workers", f"to reach {loader.target_rate:,g} samples/s, use {_workers(needed)}.")
    if loader.comparisons:
        _compare(answer, loader.comparisons, benchmark, summary)
    return answer


def _compare(
    answer: Answer, comparisons: list[LoaderComparison], benchmark: BenchmarkSummary, summary: Summary
) -> None:
    found, *others = sorted(comparisons, key=lambda one: one.ratio, reverse=bool(benchmark.changes))
    answer.kind = found.verdict
    answer.result = (
        f"{claim(found.verdict, found.variant, found.baseline, summary.threshold)}: its loader takes "
        f"{times_as_long(found)} for a sample."
    )
    answer.cause += [
        f"{claim(one.verdict, one.variant, one.baseline, summary.threshold)}: {times_as_long(one)}." for one in others
    ]
    if benchmark.comparisons:
        answer.cause.append(outputs_sentence(one.outputs for one in benchmark.comparisons))
    if found.verdict == Verdict.UNCLEAR:
        answer.next = Next("measure-more", "raise --epochs, to narrow the interval.")
    elif summary.against:
        is_slower = found.verdict == Verdict.SLOWER
        answer.next = look_inside(found.variant, benchmark, summary) if is_slower else after_changes(benchmark, summary)
    elif found.verdict != Verdict.SAME:
        answer.next = Next("adopt", f"use '{found.variant if found.verdict == Verdict.FASTER else found.baseline}'.")


def _rate_in_words(rate: LoaderRate) -> str:
    return f"{amount(rate.samples_per_second)} samples/s with {count(rate.workers, 'worker')}"


def _workers(needed: WorkersNeeded) -> str:
    workers = count(needed.workers, "worker")
    return f"about {workers}, each with a processor of its own (an estimate)" if needed.estimate else workers


def _rate_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    loader = benchmark.loader
    assert loader
    sentences = [f"{count(loader.rounds, 'epoch')} each, in batches of {loader.batch_size}, by {loader.start_method}."]
    for kind, counted in _CUT_EPOCHS.items():
        if rates := [rate for rate in loader.rates if rate.epochs == kind]:
            which = ", ".join(f"'{rate.variant}' with {count(rate.workers, 'worker')}" for rate in rates)
            sentences.append(f"The rates{'' if rates == loader.rates else f' of {which}'} count {counted}.")
    if any(found.without_first_epoch for found in loader.comparisons):
        sentences.append("The ratio leaves out the epoch in which persistent workers start.")
    if loader.comparisons:
        sentences.append("They are from one start of each side, and another start may differ by a few percent.")
    has_stages = any(variant.stages for variant in benchmark.variants)
    legend = [
        "Spread is from the slowest epoch to the fastest.",
        "Predicted is the workers, up to the usable processors, divided by the time of a sample's "
        f"{'four stages' if has_stages else 'decoding and steps'}. It leaves out the sampler and the workers' start.",
        "Efficiency is the rate for each worker, against that of the fewest workers.",
    ]
    blocks: list[Block] = [_rates_table(loader), Paragraph(" ".join(sentences))]
    if loader.workers_needed[1:]:
        lines = [f"{needed.variant}: {_workers(needed)}" for needed in loader.workers_needed]
        blocks += [Paragraph(f"To reach {loader.target_rate:,g} samples/s:"), Bullets(lines)]
    return [*blocks, Details("The columns", [Bullets(legend)])]


def _rates_table(loader: LoaderSummary) -> Table:
    def title(rate: LoaderRate) -> str:
        configured = ", as configured" if rate.as_configured else ""
        batches = f" (batches of {rate.batch_size})" if rate.batch_size != loader.batch_size else ""
        return rate.variant + configured + batches

    rows = [
        [
            title(rate),
            str(rate.workers),
            amount(rate.samples_per_second),
            f"{amount(rate.slowest_round)} to {amount(rate.fastest_round)}",
            "" if rate.predicted is None else amount(rate.predicted),
            "" if rate.efficiency is None else f"{rate.efficiency:.0%}",
            f"{rate.peak_memory_mb:,.0f}",
        ]
        for rate in loader.rates
    ]
    return Table(["variant", "workers", "samples/s", "spread", "predicted", "efficiency", "peak MB"], rows, "lrrlrrr")


def _epoch_rows(record: Record) -> Rows:
    """The last column is there only where it is ever true."""
    has_configured = any(epoch.as_configured for benchmark in record.benchmarks for epoch in benchmark.epochs)
    columns = None if has_configured else -1
    yield ("task", "variant", "workers", "round", "samples", "seconds", "peak_bytes", "as_configured")[:columns]
    for benchmark in record.benchmarks:
        for epochs in benchmark.epochs_by_cell():
            name = str(benchmark.variants[epochs[0].variant].id)
            peak = max(epoch.peak_bytes for epoch in epochs)
            for number, epoch in enumerate(epochs):
                samples = epoch.samples or (benchmark.loader.samples if benchmark.loader else None)
                row = benchmark.task, name, epoch.workers, number, samples, epoch.seconds, peak, epoch.as_configured
                yield row[:columns]
