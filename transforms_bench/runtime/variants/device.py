"""Running variants on a GPU: the transfer is a step of its own."""

from dataclasses import dataclass
from typing import Any

import torch

from ...model.errors import InputError
from .variant import Step

_CONVERSIONS = {"PILToTensor", "ToImage", "ToTensor", "pil_to_tensor", "to_image", "to_tensor"}


@dataclass
class ToDevice:
    """The step that moves a sample's tensors to a device."""

    device: str

    def __call__(self, *inputs: Any) -> Any:
        return self._move(inputs if len(inputs) > 1 else inputs[0])

    def _move(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(self.device)
        if isinstance(value, dict):
            return {key: self._move(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._move, value))
        return tuple(map(self._move, value)) if isinstance(value, tuple) else value


def require_gpu() -> None:
    if not torch.cuda.is_available():
        why = "finds no usable GPU" if torch.version.cuda or torch.version.hip else "is a CPU-only build"
        remedy = "Run where there is one, or use --device cpu."
        raise InputError(f"--device cuda: torch {torch.__version__} {why}. {remedy}")


def with_transfer(setup: list[Step], steps: list[Step], device: str) -> tuple[list[Step], list[Step]]:
    """The transfer follows the first conversion, and so is off the clock where that is."""
    both = list(setup), list(steps)
    for chain in both:
        for index, step in enumerate(chain):
            if step.name in _CONVERSIONS:
                chain.insert(index + 1, Step("ToDevice", ToDevice(device)))
                return both
    raise InputError(f"--device {device} moves the sample after PILToTensor or ToImage. Add one of those steps.")
