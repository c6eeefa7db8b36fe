"""Slowing a call down by a known share."""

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
