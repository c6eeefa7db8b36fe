"""Which rates `loader` measures, and in which order."""

import math
import multiprocessing
import sys
from dataclasses import dataclass, replace

from ...model.enums import DEFAULT_BATCH_SIZE
from ...model.errors import InputError
from ...model.loaders import Cell, LoaderSetup, OwnLoader
from ...study.schema import Study
from ..jobs import TaskVariants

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
