"""Looking inside one variant's steps, for `profile`.

A probe runs the variant on one sample several times: on the clock, under tracemalloc, under cProfile and under torch's
profiler. Each instrument gets a run of its own, so that none measures another.
"""

from __future__ import annotations

import cProfile
import os
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from .model.files import copy_file
from .model.messages import Timing
from .timing.outputs import layout_of
from .user_code import is_ours, short_path

Run = Callable[..., Any]
# What was seen of one step on one sample.
Seen = dict[str, Any]
# CUPTI's kinds of overhead. Before 2.14, torch lists them as operators, with the kernels of the one they interrupt.
_PROFILERS_OWN = {
    "Activity Buffer Request",
    "Buffer Flush",
    "Command Buffer Full",
    "Driver Compiler",
    "Instrumentation",
    "Lazy Function Loading",
    "Resource",
    "Runtime Triggered Module Loading",
    "UVM Activity Init",
    "Unknown",
    "Unrecognized",
}


def probe(run: Run, device: str) -> list[Seen]:
    """`run` runs the variant on the loaded sample, with any wrap that it is given around each step."""
    run()  # To warm up.
    steps = [_blank(nanoseconds) for nanoseconds in run()[0].steps_ns]
    if device != "cpu":
        steps = [{**seen, "device_us": 0, "device_bytes": 0, "device_operators": []} for seen in steps]
    _instrument(steps, run, device)
    return steps


def probe_whole(timing: Timing, fetch: Run) -> Seen:
    """All that a Dataset does for the sample. `fetch` does that, with a wrap around it as its one step."""
    whole = _blank(sum(timing.steps_ns) + (timing.load_ns or 0) + timing.other_ns)
    _instrument([whole], fetch)
    return whole


def probe_collate(with_batch: Run, clock: Callable[[], int]) -> Seen:
    """For one sample of a small batch. `with_batch` makes that anew, and calls a function on it."""

    def timed(batch: Any) -> tuple[int, float]:
        start = clock()
        batch.collate_fn(batch.samples)
        return clock() - start, batch.size

    with_batch(timed)  # To warm up.
    time_ns, size = with_batch(timed)
    seen = _blank(time_ns)
    _instrument([seen], lambda around: with_batch(lambda batch: around(0, batch.collate_fn, batch.samples)))
    for key, value in seen.items():
        if isinstance(value, list):
            seen[key] = [(name, self_us / size, calls / size) for name, self_us, calls in value]
        elif not isinstance(value, str):
            seen[key] = value / size
    return seen


def _blank(nanoseconds: int) -> Seen:
    """Inside a Dataset, a step may run twice or not at all."""
    numbers = dict.fromkeys(("profiled_us", "in_operators_us", "operator_calls", "allocated_bytes"), 0)
    texts = dict.fromkeys(("input", "output", "layout_change"), "")
    return {"time_us": nanoseconds / 1000, "operators": [], "functions": [], **numbers, **texts}


def _instrument(steps: list[Seen], run: Run, device: str = "cpu") -> None:
    def with_instrument(instrument: Run, index: int, /, *call: Any, **named: Any) -> Any:
        return instrument(steps[index], *call, **named)

    run(partial(with_instrument, _observe))
    run(partial(with_instrument, _profile_functions))
    labels = [f"transforms_bench step {index}" for index in range(len(steps))]
    step_by_label = dict(zip(labels, steps))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        with torch.profiler.profile(activities=_activities(device), profile_memory=True) as profiler:
            run(lambda index, *call, **named: _labelled(labels[index], *call, **named))
    for event in profiler.events() or []:
        # On a GPU, each label comes again as a stretch of the device's own time line.
        if event.name in step_by_label and event.device_type == torch.autograd.DeviceType.CPU:
            _count_operators(step_by_label[event.name], event)


def _activities(device: str) -> list[Any]:
    return [getattr(torch.profiler.ProfilerActivity, name) for name in {"CPU", device.upper()}]


class Trace:
    """A recording by torch's profiler, with a label on each variant and step."""

    def __init__(self, device: str) -> None:
        self._profiler = torch.profiler.profile(activities=_activities(device))
        self._profiler.start()

    def add(self, run: Run, title: str, step_names: list[str]) -> None:
        def labelled(index: int, *call: Any, **named: Any) -> Any:
            return _labelled(step_names[index], *call, **named)

        _labelled(title, run, labelled)

    def save(self, path: str) -> None:
        self._profiler.stop()
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder, "trace.json.gz" if path.endswith(".gz") else "trace.json")
            self._profiler.export_chrome_trace(str(scratch))
            copy_file(scratch, Path(path), "Choose another --trace, or free some space.")


def _labelled(label: str, call: Run, /, *inputs: Any, **named: Any) -> Any:
    # The profiler writes names into its JSON without escaping them.
    safe = "".join(letter if letter.isprintable() and letter not in '"\\' else "_" for letter in label)
    with torch.profiler.record_function(safe):
        return call(*inputs, **named)


def _profile_functions(seen: Seen, call: Run, /, *inputs: Any, **named: Any) -> Any:
    profiler = cProfile.Profile()
    output = profiler.runcall(call, *inputs, **named)
    for one in profiler.getstats():
        if _is_measured_code(one.code):
            seen["functions"].append((_function_name(one.code), one.inlinetime * 1e6, one.callcount))
    return output


def _is_measured_code(code: Any) -> bool:
    """The harness's own functions are not, but the built-in pipelines' are."""
    if isinstance(code, str):
        return "_lsprof" not in code
    return not is_ours(code.co_filename) or Path(code.co_filename).parent.name in ("tasks", "tune")


def _count_operators(seen: Seen, step: Any) -> None:
    events = list(_below(step))
    overhead_us = sum(event.self_cpu_time_total for event in events if event.name in _PROFILERS_OWN)
    operators = [event for event in events if event.name not in _PROFILERS_OWN]
    seen["profiled_us"] += step.cpu_time_total - overhead_us
    seen["operator_calls"] += sum(child.name not in _PROFILERS_OWN for child in step.cpu_children)
    seen["in_operators_us"] += sum(child.cpu_time_total for child in step.cpu_children) - overhead_us
    seen["operators"] += [(event.name, event.self_cpu_time_total, 1) for event in operators]
    seen["allocated_bytes"] += sum(max(event.self_cpu_memory_usage, 0) for event in operators)
    if "device_us" in seen:
        # Before torch 2.4, these say cuda.
        word = "device" if hasattr(step, "device_time_total") else "cuda"
        own_us = [(event.name, getattr(event, f"self_{word}_time_total"), 1) for event in operators]
        seen["device_us"] += getattr(step, f"self_{word}_time_total") + sum(time_us for _, time_us, _ in own_us)
        seen["device_operators"] += [cost for cost in own_us if cost[1]]
        seen["device_bytes"] += sum(max(getattr(event, f"self_{word}_memory_usage"), 0) for event in operators)


def _below(event: Any) -> Iterator[Any]:
    for child in event.cpu_children:
        yield child
        yield from _below(child)


def _observe(seen: Seen, call: Run, /, *inputs: Any, **named: Any) -> Any:
    """What goes in and comes out, and the memory that torch's profiler cannot see."""
    given = inputs or (named or 0,)
    seen["input"] = describe(given)
    before = layout_of(given[0])
    tracemalloc.start()
    try:
        output = call(*inputs, **named)
        seen["allocated_bytes"] += tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    outputs = tuple(output) if isinstance(output, tuple) and output else (output,)
    seen["output"] = describe(outputs)
    image = outputs[0]
    if isinstance(image, Image.Image) and image is not given[0]:
        # Pillow has its own allocator, and keeps a colour pixel in four bytes.
        seen["allocated_bytes"] += image.width * image.height * (1 if image.mode in ("1", "L", "P") else 4)
    after = layout_of(image)
    seen["layout_change"] = f"from {before} to {after}" if before and after and after != before else ""
    return output


def _describe_layout(value: Any) -> str:
    layout = layout_of(value)
    if not layout:
        return ""
    in_memory_order = value.movedim(-3, -1) if layout == "channels_last" else value
    return f", {layout}" if in_memory_order.is_contiguous() else f", a strided view of {layout}"


def describe(value: Any) -> str:
    if isinstance(value, tuple):
        first = describe(value[0]) + _describe_layout(value[0])
        return "; ".join([first, *map(describe, value[1:])])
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
    # The folder tells the standard library's many __init__.py apart.
    file = code.co_filename
    place = short_path(file) if "site-packages" in file else os.sep.join(file.split(os.sep)[-2:])
    return f"{code.co_name} ({place}:{code.co_firstlineno})"
