"""Each variant in a real DataLoader, with decoding and collation."""

import contextlib
import math
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from ..model.errors import InputError
from ..model.progress import Progress
from ..protocol.order import balanced_order, sample_seed
from ..results.schema import Benchmark, Failure, LoaderCell, LoaderRun
from ..runtime.bench import layout_change
from ..runtime.pipelines.build import build_variants
from ..runtime.pipelines.inputs import Inputs
from ..runtime.pipelines.user_file import describe_error
from ..runtime.pipelines.variant import Variant
from ..runtime.state import seed_all, use_threads
from ..runtime.timer import time_steps
from ..sources.sample_file import SampleFile, Samples
from ..study.schema import Study
from .jobs import Job

# For each worker: enough to start it, and to fill its queue.
_WARM_UP_BATCHES = 3
# For each worker at least, or some would stand idle for much of the round.
_TIMED_BATCHES = 4


@dataclass
class LoaderOptions:
    workers: list[int]
    batch_size: int
    rounds: int
    start_method: str | None = None
    target_rate: float | None = None


class VariantDataset(Dataset[tuple[Any, ...]]):
    """Draws as the timed run does. A spawned worker gets the plain data, and builds its own variant."""

    def __init__(self, study: Study, job: Job, index: int, variant: Variant) -> None:
        self._study, self._spec, self._path, self._index = study, job.spec, job.samples.file.path, index
        self._variant: Variant | None = variant
        self._opened: dict[int, Samples] = {os.getpid(): job.samples}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_variant": None, "_opened": {}}

    def __getitem__(self, position: int) -> tuple[Any, ...]:
        variant = self._variant = self._variant or build_variants(self._spec)[0][self._index]
        # Forked workers would share one position in the file.
        if (process := os.getpid()) not in self._opened:
            file, study = SampleFile(Path(self._path)), self._study
            self._opened[process] = Samples(file, self._spec.kind, study.num_samples, study.like_for_like)
        sample = self._opened[process][position]
        use_threads(variant.threads)
        seed_all(variant, sample_seed(self._study.seed, sample.id))
        calls = [step.call for step in variant.steps]
        return time_steps(calls, Inputs(sample).fresh(variant, copy=False), [], int, layout_change(variant))


def collate(batch: list[tuple[Any, ...]]) -> list[Any]:
    """Stacks what has one shape, as for classification; keeps the rest as lists, as for detection."""
    columns = list(zip(*batch, strict=True))
    shapes = [{getattr(item, "shape", None) for item in column} for column in columns]
    if all(len(found) == 1 and None not in found for found in shapes):
        plain = [
            [item.as_subclass(torch.Tensor) if torch.is_tensor(item) else item for item in column] for column in columns
        ]
        return [default_collate(column) for column in plain]
    return columns


def measure_loaders(
    study: Study,
    options: LoaderOptions,
    job: Job,
    benchmark: Benchmark,
    progress: Progress,
    checkpoint: Callable[[], None],
) -> None:
    if benchmark.loader and benchmark.loader.finished:
        return
    variants, count = build_variants(job.spec)[0], len(job.samples)
    alive = [index for index in benchmark.surviving() if index < len(variants)]
    passes = (
        math.ceil(max(options.workers) * _TIMED_BATCHES * options.batch_size / count) if max(options.workers) > 1 else 1
    )
    positions = list(range(count)) * passes
    decode_ns = _decode_time(job, variants[0])
    run = LoaderRun(options.batch_size, _start_method(options, study), len(positions), decode_ns, options.target_rate)
    cells = [(index, LoaderCell(variants[index].name, workers)) for index in alive for workers in options.workers]
    run.cells, benchmark.loader = [cell for _, cell in cells], run
    _allow_many_open_files()
    with progress.stage(f"Loading {benchmark.task}", len(cells) * options.rounds) as advance:
        for turn in range(options.rounds if cells else 0):
            for index, cell in (cells[place] for place in balanced_order(len(cells), turn, str(study.seed))):
                if all(failure.variant != cell.variant for failure in run.failures):
                    try:
                        _measure_round(VariantDataset(study, job, index, variants[index]), positions, run, cell, study)
                    except Exception as error:
                        checkpoint()  # Workers that a signal ended have not failed.
                        run.failures.append(Failure(cell.variant, f"with {cell.workers} workers: {_last_words(error)}"))
                advance()
                checkpoint()
    run.finished = True


def _start_method(options: LoaderOptions, study: Study) -> str:
    available = multiprocessing.get_all_start_methods()
    # OpenMP's thread pool does not survive a fork: a worker would wait for it for ever.
    method = options.start_method or ("spawn" if max(study.threads) > 1 else available[0])
    if method not in available or (method == "fork" and max(study.threads) > 1):
        raise InputError(f"--start-method {method} cannot be used here, or with several --threads. Use spawn.")
    return method


def _decode_time(job: Job, variant: Variant) -> float:
    start = time.perf_counter_ns()
    for position in range(len(job.samples)):
        Inputs(job.samples[position]).fresh(variant, copy=False)
    return (time.perf_counter_ns() - start) / len(job.samples)


def _measure_round(
    dataset: VariantDataset, positions: list[int], run: LoaderRun, cell: LoaderCell, study: Study
) -> None:
    """Fresh workers each round, so that the spread includes a process's own bias."""
    epoch = positions[: max(cell.workers, 1) * _WARM_UP_BATCHES * run.batch_size]
    workers: dict[str, Any] = {
        "multiprocessing_context": run.start_method,
        "persistent_workers": True,
        "timeout": min(120 + study.time_limit * run.batch_size, 1e6),
    }
    with warnings.catch_warnings():
        # The report has its own warning, which also knows the cgroup's limit.
        warnings.filterwarnings("ignore", "This DataLoader will create")
        loader = DataLoader(
            dataset,
            run.batch_size,
            sampler=epoch,
            num_workers=cell.workers,
            collate_fn=collate,
            **(workers if cell.workers else {}),
        )
        for _ in loader:
            cell.peak_bytes = max(cell.peak_bytes, _memory())
        epoch[:] = positions
        start = time.perf_counter()
        for _ in loader:
            pass
        cell.seconds.append(time.perf_counter() - start)


def _memory() -> int:
    """Of this process and its workers. The proportional size counts a page that they share once."""
    total, main = 0, psutil.Process()
    for process in [main, *main.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss
    return total


def _allow_many_open_files() -> None:
    """Each tensor that a worker hands over holds a file descriptor."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else min(hard, 65536)), hard))


def _last_words(error: Exception) -> str:
    """A worker's error arrives with its whole traceback."""
    return str(error).strip().rpartition("\n")[2] if "Original Traceback" in str(error) else describe_error(error)
