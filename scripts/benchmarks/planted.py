"""Slowing a call down by a known share, and a pipeline to try that on."""

import time
from collections.abc import Callable
from typing import Any


def slowed(call: Callable[..., Any], share: float) -> Callable[..., Any]:
    def slower(*arguments: Any) -> Any:
        start = time.perf_counter_ns()
        output = call(*arguments)
        end = start + (time.perf_counter_ns() - start) * (1 + share)
        while time.perf_counter_ns() < end:
            pass
        return output

    return slower


def ssdlite_steps() -> list[Any]:
    """Those of detection-ssdlite's `Tensor, v2`, after the wrap step."""
    import torch
    from torchvision.transforms import v2

    crop, flip = v2.RandomIoUCrop(), v2.RandomHorizontalFlip()
    return [v2.PILToTensor(), crop, flip, v2.ToDtype(torch.float32, scale=True), v2.SanitizeBoundingBoxes()]
