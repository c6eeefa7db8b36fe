"""The gain that counts: what a real DataLoader delivers with the written file, taking turns with the original."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.intervals import paired_ratio, verdict
from ...analysis.pairs import threshold_of
from ...analysis.sameness import Mismatch
from ...analysis.summary import JudgedRatio
from ...analysis.throughput import microseconds_a_sample
from ...analysis.tuning import LoaderGain, Tuned
from ...model.enums import DEFAULT_BATCH_SIZE
from ...model.ids import sample_seed
from ...model.interfaces import Progress
from ...study.schema import Study
from ..loader.cells import PlannedCell, has_started_cuda, plan_cells
from ..loader.workflow import Epochs
from ..run import TaskRun, run_study

# Many short epochs, since a machine's speed drifts within seconds.
TIMING = {"cold_heap": True, "loader_rounds": 16, "epoch_limit": 0.5}
# Where even the shortest epochs are long, they end after this time, but not before so many rounds.
_LONGEST_S = 30
_LEAST_ROUNDS = 5
# The steps were surely faster, so the noise of a loader that gains little must not withdraw them.
_SURELY_SLOWER = 1.02
# An epoch that fills the disk with pixels. A later one goes further in the same time, so it is far longer.
_FILLING_S = 6
# An epoch has at least three batches, so slow samples get small ones, or few rounds would fit.
_BATCH_US = 150_000
_LEAST_BATCH_SIZE = 4


class _PairedEpochs(Epochs):
    """Both sides of a round have the same order and the same draws."""

    keeps_pixels = False

    def _order_of(self, planned: PlannedCell) -> int:
        # A script's loader may shuffle, and only the samples that an earlier epoch has met are kept.
        must_repeat = self.keeps_pixels and self._study.what.runs_script()
        return 0 if must_repeat else len(self._epochs_of(planned))

    def _add_epoch(self, planned: PlannedCell) -> None:
        done = len(self._epochs_of(planned))
        epochs = self._benchmark.epochs
        if self.keeps_pixels and not epochs:
            tuned = self._cells[-1]
            self._runner_of(tuned).time_epoch(tuned.cell, sample_seed(self._study.data.seed, 0), _FILLING_S)
        has_time = done < _LEAST_ROUNDS or sum(epoch.seconds for epoch in epochs) < _LONGEST_S
        ends_a_round = len(epochs) > 2 * done
        if has_time or ends_a_round:
            super()._add_epoch(planned)


def add_loader_gain(tuned: Tuned, task: TaskRun, study: Study, progress: Progress) -> None:
    """The task has the original, and then the tuned variant. It raises Mismatch where that fails or is slower."""
    cells = plan_cells(study, study.loading.start_method, task.variants, len(task.job.source))
    cells = [replace(one, as_configured=True) for one in cells if one.as_configured or not study.what.runs_script()]
    epochs = _PairedEpochs(study, task, cells)
    epochs.keeps_pixels = tuned.keeps_decoded
    epochs.measure(progress)
    run = task.benchmark.loader
    assert run
    if failures := {failure.variant: failure.message for failure in run.failures}:
        if 0 not in failures:
            raise Mismatch(f"the loader fails {failures[1]}")
        tuned.notes.append(f"The loader could not be timed, since it fails {failures[0]}")
        return
    before, after = (microseconds_a_sample(one, run) for one in task.benchmark.epochs_by_cell())
    gain = paired_ratio(after, before, np.arange(len(after)))
    if gain.low is not None and gain.low > _SURELY_SLOWER:
        raise Mismatch(f"the whole loader takes {gain.ratio:.2f} of the time")
    judged = verdict(gain, threshold_of(study.judging, by_step=False))
    tuned.end_to_end = JudgedRatio(gain.ratio, gain.low, gain.high, judged)
    tuned.loader = LoaderGain(cells[0].workers, 1e6 / float(before.mean()), 1e6 / float(after.mean()))


def add_gain_of_one_worker(
    tuned: Tuned, variants: dict[str, Any], sample_us: float, study: Study, progress: Progress
) -> None:
    """For objects in this process. They reach only a forked worker, which needs Linux, one thread and no CUDA."""
    if sys.platform != "linux" or study.process.threads != [1] or has_started_cuda():
        return
    progress.say("Timing a DataLoader with and without the changes ...")
    options = {"seed": study.data.seed, "time_limit": study.process.time_limit, "num_samples": 16}
    batch_size = int(np.clip(_BATCH_US / sample_us, _LEAST_BATCH_SIZE, DEFAULT_BATCH_SIZE))
    study = Study(**options, **TIMING, workers=[1], batch_size=batch_size, start_method="fork")

    def measure(task: TaskRun) -> None:
        add_loader_gain(tuned, task, study, Progress())

    if run_study(study, Progress(), in_memory=variants, measure_task=measure, whole_batches=False).interrupted:
        raise KeyboardInterrupt
