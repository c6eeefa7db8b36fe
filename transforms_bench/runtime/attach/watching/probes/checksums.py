"""Checksums of the first samples that a worker takes from a stream."""

from __future__ import annotations

import numbers
import zlib
from typing import Any

import numpy as np
import torch

from .....model.watching import WorkerTrace
from ....timing.images import is_pil_image, is_undecoded
from ....timing.leaves import is_numbers, leaves

_SAMPLES = 32
# Of a larger array, only so many values count, from all over it.
_MOST_VALUES = 16_384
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
    """None where a part cannot be read without changing it, or without waiting for a GPU."""
    parts = []
    for _, leaf in leaves(sample):
        part = _as_bytes(leaf)
        if part is None:
            return None
        parts.append(part)
    data = b"".join(parts)
    return zlib.crc32(data) if len(data) >= least_bytes else None


def _as_bytes(leaf: Any) -> bytes | None:
    if is_pil_image(leaf):
        return _image_as_bytes(leaf)
    if isinstance(leaf, torch.Tensor):
        if leaf.device.type != "cpu" or leaf.layout != torch.strided or leaf.is_quantized or leaf.is_nested:
            return None
        values = _thinned(leaf.detach().as_subclass(torch.Tensor).reshape(-1))
        # NumPy lacks some of torch's types.
        return values.to(torch.complex128 if values.is_complex() else torch.float64).numpy(force=True).tobytes()
    if isinstance(leaf, np.ndarray):
        return _thinned(leaf.reshape(-1)).tobytes()
    if isinstance(leaf, bytes):
        return leaf
    if isinstance(leaf, (list, tuple, dict)) and not leaf:
        return b""
    if leaf is None or isinstance(leaf, (str, numbers.Number, np.generic)) or is_numbers(leaf):
        return repr(leaf).encode()
    return None


def _image_as_bytes(image: Any) -> bytes | None:
    if not is_undecoded(image):
        return bytes(image.tobytes())
    name = getattr(image, "filename", "")
    return repr(name).encode() if name else None


def _thinned(values: Any) -> Any:
    # An odd stride does not stay in one column of an image.
    stride = (len(values) // _MOST_VALUES) | 1
    return values[::stride]
