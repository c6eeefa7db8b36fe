"""Looking inside one variant's steps. Each instrument gets a run of its own, so that none measures another."""

import cProfile
import os
import tracemalloc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..analysis.profile import Cost, StepProfile, remarks_on
from .bench import Bench
from .pipelines.variant import Variant

Call = Callable[..., Any]

_TOP = 5
_LABEL = "transforms_bench step "


@dataclass
class _Tally:
    """One step's sums over the samples."""

    time_us: float = 0
    profiled_us: float = 0
    in_operators_us: float = 0
    top_level_calls: int = 0
    allocated: int = 0
    operator_us: Counter[str] = field(default_factory=Counter)
    operator_calls: Counter[str] = field(default_factory=Counter)
    functions: cProfile.Profile = field(default_factory=cProfile.Profile)
    layout_changes: Counter[str] = field(default_factory=Counter)
    input: str = ""
    output: str = ""


class Probe:
    def __init__(self, bench: Bench, variant: Variant) -> None:
        self._bench, self._variant = bench, variant
        self._tallies = [_Tally() for _ in variant.steps]
        self._samples = 0

    def add_sample(self, seed: int) -> None:
        """On the sample that the bench has loaded."""
        run = partial(self._bench.run, self._variant, seed)
        steps = list(zip(self._tallies, (step.call for step in self._variant.steps), strict=True))
        run()  # To warm up.
        for tally, nanoseconds in zip(self._tallies, run()[0].times_ns, strict=True):
            tally.time_us += nanoseconds / 1000
        run([partial(_observe, tally, call) for tally, call in steps])
        run([partial(tally.functions.runcall, call) for tally, call in steps])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Profiler clears events")
            with torch.profiler.profile(
                activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
            ) as profiler:
                run(labelled_calls(self._variant, [f"{_LABEL}{index}" for index in range(len(steps))]))
        for event in profiler.events() or []:
            if event.name.startswith(_LABEL):
                _count_operators(self._tallies[int(event.name.removeprefix(_LABEL))], event)
        self._samples += 1

    def steps(self) -> list[StepProfile]:
        return [self._step(step.name, tally) for step, tally in zip(self._variant.steps, self._tallies, strict=True)]

    def _step(self, name: str, tally: _Tally) -> StepProfile:
        def hottest(costs: list[tuple[str, float, float]]) -> list[Cost]:
            costs.sort(key=lambda cost: -cost[1])
            return [Cost(name, time / self._samples, calls / self._samples) for name, time, calls in costs[:_TOP]]

        functions = [
            (_function_name(one.code), one.inlinetime * 1e6, one.callcount) for one in tally.functions.getstats()
        ]
        step = StepProfile(
            name=name,
            time_us=tally.time_us / self._samples,
            python_share=max(0.0, 1 - tally.in_operators_us / max(tally.profiled_us, 1e-9)),
            operator_calls=tally.top_level_calls / self._samples,
            allocated_bytes=tally.allocated / self._samples,
            operators=hottest([(key, time, tally.operator_calls[key]) for key, time in tally.operator_us.items()]),
            functions=hottest([function for function in functions if "_lsprof" not in function[0]]),
            input=tally.input,
            output=tally.output,
            layout_changes=dict(tally.layout_changes),
        )
        step.remarks = remarks_on(step, self._samples)
        return step


def labelled_calls(variant: Variant, labels: list[str]) -> list[Call]:
    def labelled(label: str, call: Call, *inputs: Any) -> Any:
        with torch.profiler.record_function(label):
            return call(*inputs)

    return [partial(labelled, label, step.call) for label, step in zip(labels, variant.steps, strict=True)]


def _count_operators(tally: _Tally, step: Any) -> None:
    def below(event: Any) -> Iterator[Any]:
        for child in event.cpu_children:
            yield child
            yield from below(child)

    tally.profiled_us += step.cpu_time_total
    tally.in_operators_us += sum(child.cpu_time_total for child in step.cpu_children)
    tally.top_level_calls += len(step.cpu_children)
    for event in below(step):
        tally.operator_us[event.name] += event.self_cpu_time_total
        tally.operator_calls[event.name] += 1
        tally.allocated += max(event.self_cpu_memory_usage, 0)


def _observe(tally: _Tally, call: Call, *inputs: Any) -> Any:
    """What goes in and comes out, and the memory that torch's profiler cannot see."""
    tally.input = tally.input or describe(inputs)
    before = layout_of(inputs[0])
    tracemalloc.start()
    try:
        output = call(*inputs)
        tally.allocated += tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    outputs = tuple(output) if len(inputs) == 2 else (output,)
    tally.output = tally.output or describe(outputs)
    if isinstance(image := outputs[0], Image.Image) and image is not inputs[0]:
        # Pillow has its own allocator, and keeps a colour pixel in four bytes.
        tally.allocated += image.width * image.height * (1 if image.mode in ("1", "L", "P") else 4)
    if before and (after := layout_of(image)) and after != before:
        tally.layout_changes[f"from {before} to {after}"] += 1
    return output


def layout_of(value: Any) -> str | None:
    """By the order of the strides, so that a cropped view keeps its image's layout."""
    if not torch.is_tensor(value) or value.ndim < 3 or min(value.shape[-3:]) < 2:
        return None
    return "channels_last" if value.stride(-3) < value.stride(-1) else "contiguous"


def describe(value: Any) -> str:
    if isinstance(value, tuple):
        layout = layout_of(value[0])
        dense = layout and (value[0].movedim(-3, -1) if layout == "channels_last" else value[0]).is_contiguous()
        suffix = f", {layout}" if dense else f", a strided view of {layout}" if layout else ""
        return "; ".join([describe(value[0]) + suffix, *map(describe, value[1:])])
    if isinstance(value, Image.Image):
        return f"PIL image {value.mode} {value.height}x{value.width}"
    if torch.is_tensor(value) or isinstance(value, np.ndarray):
        place = f" on {value.device}" if torch.is_tensor(value) and value.device.type != "cpu" else ""
        shape = "x".join(map(str, value.shape)) or "scalar"
        return f"{type(value).__name__} {str(value.dtype).removeprefix('torch.')} {shape}{place}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {describe(inner)}" for key, inner in value.items())
    return f"list of {len(value)}" if isinstance(value, list) else type(value).__name__


def _function_name(code: Any) -> str:
    if isinstance(code, str):
        return code
    place = os.sep.join(code.co_filename.split(os.sep)[-2:])
    return f"{code.co_name} ({place}:{code.co_firstlineno})"
