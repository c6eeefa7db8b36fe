"""Checksums of the first samples that a worker takes from a stream."""

from __future__ import annotations

from typing import Any

import torch

from .....model.snapshot import Role
from .....model.watching import WorkerTrace
from ....timing.images import is_undecoded
from ....timing.leaves import leaves
from ....timing.snapshot import take_snapshot

_SAMPLES = 32
# A smaller input may be a label, which different samples share.
_LEAST_INPUT_BYTES = 16


class Checksums:
    """A sample's output differs between workers where it is augmented, so its first step's input counts too."""

    def __init__(self, trace: WorkerTrace) -> None:
        self._trace = trace
        self._input: int | None = None
        self._told = 0
        self.is_full = False

    def note_input(self, given: Any) -> None:
        """The last call counts: a stream may transform the other workers' samples too, and only then drop them."""
        self._input = None if self.is_full else checksum(given, _LEAST_INPUT_BYTES)

    def add_output(self, sample: Any, file: str | None) -> None:
        """Where no step was seen, the file that was read stands for the input."""
        if not self.is_full:
            if self._input is None and file:
                self._input = checksum(file)
            self._trace.outputs.append(checksum(sample))
            self._trace.inputs.append(self._input)
            self._input = None
            self.is_full = len(self._trace.outputs) >= _SAMPLES

    def look(self, batches: int, samples: int) -> bool:
        has_grown = len(self._trace.outputs) > self._told
        self._told = len(self._trace.outputs)
        return has_grown


def checksum(sample: Any, least_bytes: int = 0) -> int | None:
    """None where a part cannot be read, or only by waiting for a GPU. An undecoded image goes by its file."""
    parts = [getattr(leaf, "filename", "") or object() if is_undecoded(leaf) else leaf for _, leaf in leaves(sample)]
    if any(isinstance(part, torch.Tensor) and part.device.type != "cpu" for part in parts):
        return None
    sketch = take_snapshot(parts, whole=False)
    size = sum(len(leaf.text) if leaf.values is None else leaf.values.nbytes for leaf in sketch.leaves.values())
    return sketch.checksum() if size >= least_bytes and not sketch.first(Role.OPAQUE) else None
