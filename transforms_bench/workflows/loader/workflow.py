"""From a study to the epochs of each task."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil

from ...model.errors import InputError
from ...model.ids import sample_seed
from ...model.interfaces import Progress, StepFailed, WorkerLost
from ...protocol.order import balanced_order
from ...render.numbers import count
from ...results.schema import Epoch, Failure, LoaderRun
from ...runtime.process.machine import has_started_cuda
from ...study.schema import Study
from ..jobs import Checkout
from ..outcome import Outcome
from ..run import TaskRun, run_study
from .cells import PlannedCell, asked_start_method, default_start_method, in_turns, plan_cells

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
        task.time_steps()
    else:
        task.time_steps()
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
