"""Running variants on one sample in this process. A worker in another interpreter serves this same class."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ..model.ids import Span
from ..model.interfaces import StepFailed, Timing
from ..model.sample import StoredImage
from ..model.spec import Spec
from . import probes, timer
from .environment import collect_env, describe_environment
from .heap import warm_heap
from .pipelines.build import build_variants
from .pipelines.inputs import Inputs, with_layout
from .pipelines.user_file import describe_error
from .pipelines.variant import Variant
from .snapshot import Snapshot, take_snapshot
from .state import draws_made, seed_all, use_threads


class Bench:
    environment, full_environment = staticmethod(describe_environment), staticmethod(collect_env)

    def __init__(self, limit_s: float, in_memory: Any = None, clock: Any = time.perf_counter_ns, usage: Any = None):
        self._limit_s, self._in_memory = limit_s, in_memory
        self._clock, self._usage = clock, usage or timer.usage_reader()
        self._selected, self._digest = "", ""
        self._heap: object = None
        self._cold_heap = False
        self.variants: list[Variant] = []

    def select(self, spec: Spec) -> dict[str, Any]:
        """Make this task's variants the current ones, and describe them."""
        # Built again after another task, so that imports inside a user's steps find that file's own neighbours.
        if spec.name != self._selected:
            self.variants, self._digest = build_variants(spec, self._in_memory)
            self._selected = spec.name
        self._cold_heap = spec.cold_heap
        variants = [{"id": v.id, "labels": v.labels, "steps": [Span(s.name) for s in v.steps]} for v in self.variants]
        return {"variants": variants, "digest": self._digest}

    def load(self, sample: StoredImage) -> None:
        if self._heap is None and not self._cold_heap:
            self._heap = warm_heap()
        self._inputs, self._sample_id = Inputs(sample), sample.id

    def time(self, index: int, seed: int) -> Timing:
        return self.run(self.variants[index], seed)[0]

    def snapshot(self, index: int, seed: int) -> Snapshot:
        variant = self.variants[index]
        outputs = self.run(variant, seed)[1]
        return take_snapshot(outputs, draws_made(variant))

    def probe(self, index: int, seed: int) -> list[dict[str, Any]]:
        return probes.probe(partial(self.run, self.variants[index], seed), self.variants[index])

    def start_trace(self, device: str) -> None:
        self._trace = probes.Trace(device)

    def trace(self, index: int, seed: int) -> None:
        self._trace.add(partial(self.run, self.variants[index], seed), self.variants[index], self._sample_id)

    def save_trace(self, path: str) -> None:
        self._trace.save(path)

    def run(
        self, variant: Variant, seed: int, calls: Sequence[Callable[..., Any]] | None = None
    ) -> tuple[Timing, tuple[Any, ...]]:
        """`calls` stand in for the steps' own, for a caller that wraps them."""
        calls = calls or [step.call for step in variant.steps]
        between = layout_change(variant)
        synchronize = torch.cuda.synchronize if variant.device == "cuda" else None
        use_threads(variant.threads)
        while True:
            inputs = self._inputs.fresh(variant)
            times: list[int] = []
            suspensions: list[int] = []
            try:
                with timer.guarded(self._limit_s, suspensions):
                    seed_all(variant, seed)
                    before = self._usage()
                    # Copying the input has pushed the timer's own code out of the processor's caches.
                    timer.time_steps([_nothing], inputs[:1], [], self._clock)
                    outputs = timer.time_steps(calls, inputs, times, self._clock, between, synchronize)
                    lost = self._usage().lost_since(before)
                if not suspensions:
                    return Timing(times, lost), outputs
            except (timer.OutOfTime, Exception, SystemExit) as error:
                if not suspensions:
                    step = variant.steps[min(len(times), len(calls) - 1)]
                    raise StepFailed(step.name, self._describe(error)) from None

    def _describe(self, error: BaseException) -> str:
        if not isinstance(error, timer.OutOfTime):
            return describe_error(error)
        where = describe_error(error).partition("\n")[2]
        return f"it did not return within {self._limit_s:g} s (--time-limit)\n{where}".strip()


def _nothing(image: Any) -> Any:
    return image


def layout_change(variant: Variant) -> timer.Between | None:
    """Puts the image in the variant's memory layout as soon as it has become a tensor."""
    if (layout := variant.memory_layout) is None:
        return None

    def change(inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if torch.is_tensor(inputs[0]) or not torch.is_tensor(outputs[0]) or outputs[0].ndim < 3:
            return outputs
        return with_layout(outputs[0], layout), *outputs[1:]

    return change
