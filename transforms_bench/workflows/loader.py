"""`loader`: a run, and then each variant in a real DataLoader, with decoding and collation."""

import contextlib
import itertools
import math
import multiprocessing
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil

from ..model.errors import InputError
from ..model.interfaces import Progress
from ..protocol.order import balanced_order
from ..results.schema import Benchmark, Epoch, Failure, LoaderRun
from ..runtime.user_files.loading import describe_error
from ..study.schema import Study
from ..study.validate import refuse_kernels, refuse_options
from .jobs import Job, Runners
from .run import Outcome, run_study

# Each is loaded for every variant, worker count and epoch.
_DEFAULT_SAMPLES = 256
# For each worker: enough to start it, and to fill its queue.
_WARM_UP_BATCHES = 3
# For each worker at least, or some would stand idle for much of the epoch.
_TIMED_BATCHES = 4


def run_loaders(study: Study, progress: Progress, command: str = "", in_memory: Any = None) -> Outcome:
    refuse_kernels(study, "loader")
    refuse_options(study, "loader", "python", "shard", "device", "budget", "loop")
    samples = study.data.num_samples or (None if study.data.samples else _DEFAULT_SAMPLES)
    # A warm heap would be inherited by forked workers, and count as their memory.
    study = study.replace(cold_heap=True, fail_on_regression=False, strict=False, num_samples=samples)
    study.loading.start_method = _start_method(study)
    if in_memory is not None and study.loading.start_method != "fork":
        raise InputError("variants in memory reach only forked workers. Put them in a .py file.")
    after_task = partial(_measure_loaders, study, progress)
    return run_study(study, progress, command, in_memory, after_task, check=lambda task: task.refuse_setup("loader"))


def _start_method(study: Study) -> str:
    available = multiprocessing.get_all_start_methods()
    threaded = max(study.process.threads) > 1
    # OpenMP's thread pool does not survive a fork: a worker would wait for it for ever.
    method = study.loading.start_method or ("spawn" if threaded else available[0])
    if method not in available or (method == "fork" and threaded):
        raise InputError(f"--start-method {method} cannot be used here, or with several --threads. Use spawn.")
    return method


def _measure_loaders(
    study: Study, progress: Progress, job: Job, runners: Runners, benchmark: Benchmark, checkpoint: Callable[[], None]
) -> None:
    from ..runtime.loaders.dataset import DEFAULT_BATCH_SIZE
    from ..runtime.loaders.epochs import VariantDataset
    from ..runtime.process.seeds import preserved_state

    runner: Any = runners[None]
    runner.select(job.spec)
    runner.restore_objects()
    options = study.loading
    variants = runner.variants
    count = len(job.source)
    sizes = [options.batch_size or (one.dataset and one.dataset.batch_size) or DEFAULT_BATCH_SIZE for one in variants]
    sizes = [
        size if not one.dataset or one.dataset.makes_batches else 1 for one, size in zip(variants, sizes, strict=True)
    ]
    most = max(options.workers)
    positions = list(range(count)) * (math.ceil(most * _TIMED_BATCHES * max(sizes) / count) if most > 1 else 1)
    run = benchmark.loader = benchmark.loader or LoaderRun(len(positions), batch_size=sizes[0])
    if run.batch_size != sizes[0]:
        raise InputError(
            f"cannot resume: it differs in batch_size ({run.batch_size} against {sizes[0]}). Repeat its command."
        )
    cells = [(n, workers) for n in benchmark.surviving() if n < len(variants) for workers in options.workers]
    done = Counter((epoch.variant, epoch.workers) for epoch in benchmark.epochs)
    missing = [
        cells[place]
        for number in range(options.loader_rounds if cells else 0)
        for place in balanced_order(len(cells), number, str(study.data.seed))
        if done[cells[place]] <= number
    ]
    _allow_many_open_files()
    run.finished = False
    with progress.stage(f"Loading {benchmark.task}", len(missing)) as advance:
        for index, workers in missing:
            if all(failure.variant != index for failure in run.failures):
                dataset = VariantDataset(
                    job.source, job.spec, index, runner.settings_of(variants[index]), runner.loaders[index]
                )
                try:
                    # Without workers the steps run in this process, which they must not change for the next variant.
                    with preserved_state():
                        measured = _time_epoch(dataset, positions, sizes[index], workers, study)
                    benchmark.epochs.append(Epoch(index, workers, *measured))
                except KeyboardInterrupt:
                    raise
                except BaseException as error:
                    checkpoint()  # Workers that a signal ended have not failed.
                    run.failures.append(Failure(index, f"with {workers} workers: {_last_words(error)}"))
            advance()
            checkpoint()
    run.finished = True


def _time_epoch(dataset: Any, positions: list[int], batch_size: int, workers: int, study: Study) -> tuple[float, int]:
    """Its seconds and peak memory. Fresh workers each time, so that the spread includes a process's own bias."""
    from torch.utils.data import DataLoader

    from ..runtime.loaders.epochs import VariantStream

    own = dataset.built.variant.dataset
    warm_up = max(workers, 1) * _WARM_UP_BATCHES
    epoch = positions[: warm_up * batch_size]
    order: dict[str, Any] = (
        {"dataset": VariantStream(dataset)} if own and own.is_stream else {"dataset": dataset, "sampler": epoch}
    )
    processes: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": study.loading.start_method}
    processes |= {"persistent_workers": True, "timeout": min(120 + study.process.time_limit * batch_size, 1e6)}
    with warnings.catch_warnings():
        # The report has its own warning, which also knows the cgroup's limit.
        warnings.filterwarnings("ignore", "This DataLoader will create")
        loader = DataLoader(
            batch_size=batch_size, collate_fn=dataset.collate, **order, **(processes if workers else {})
        )
        peak_bytes = max(_memory() for _ in itertools.islice(loader, warm_up))
        # A collate_fn such as timm's refuses a short batch, where the user's loader drops it.
        whole = own and getattr(own.loader, "drop_last", False) and len(positions) // batch_size * batch_size
        epoch[:] = positions[: whole or None]
        start = time.perf_counter()
        delivered = sum(count for count, _ in itertools.islice(loader, math.ceil(len(epoch) / batch_size)))
        return (time.perf_counter() - start) * len(positions) / delivered, peak_bytes


def _memory() -> int:
    """Of this process and its workers. The proportional size counts a page that they share once."""
    total = 0
    main = psutil.Process()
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


def _last_words(error: BaseException) -> str:
    """A worker's error arrives with its whole traceback."""
    return str(error).strip().rpartition("\n")[2] if "Original Traceback" in str(error) else describe_error(error)
