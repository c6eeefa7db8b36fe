"""What a worker finds out about itself, as evidence for the findings. Each check is a file."""

from __future__ import annotations

from typing import Any

from torch.utils.data import IterableDataset

from .....model.watching import WorkerTrace
from .checksums import Checksums
from .draws import GeneratorCheck
from .memory import MemoryCheck
from .threads import ThreadCheck


class WorkerChecks:
    """It is made before the worker's first batch, and fills the trace in."""

    def __init__(self, trace: WorkerTrace, dataset: Any, collate_fn: Any, workers: int) -> None:
        self.trace = trace
        is_stream = isinstance(dataset, IterableDataset)
        self.checksums = Checksums(trace) if is_stream and workers > 1 else None
        self._checks: list[Any] = [
            GeneratorCheck(trace, dataset, collate_fn, is_stream),
            MemoryCheck(trace),
            ThreadCheck(trace),
        ]
        if self.checksums:
            self._checks.append(self.checksums)

    def look(self, batches: int, samples: int) -> bool:
        """After each batch, with its number from 1 and its size. It says whether the trace has changed."""
        changes = [check.look(batches, samples) for check in self._checks]
        return any(changes)
