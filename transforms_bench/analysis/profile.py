"""What `profile` reports, in µs for one sample. `--format json` prints it as it is."""

from collections import Counter
from typing import Any

import msgspec

from ..model.ids import SampleId
from ..model.loaders import ScriptLoaders
from ..results.schema import Environment
from .summary import FailureSummary
from .wording import Notice

# A Dataset has these two after its steps.
WHOLE_SAMPLE = "(the whole sample)"
COLLATE = "(collate_fn)"
_LISTED_COSTS = 5
# A step is said to make many tiny operations from so many calls on, if each takes less than this.
_MANY_CALLS = 100
_TINY_CALL_US = 10


class Cost(msgspec.Struct):
    """The time that a step spent in one operator or function itself."""

    name: str
    self_us: float
    calls: float


class DeviceProfile(msgspec.Struct):
    """What a step did on the GPU."""

    time_us: float
    allocated_bytes: float
    # By the time of the kernels that each launched.
    operators: list[Cost]


class StepProfile(msgspec.Struct):
    """Where one step's time and memory went."""

    name: str
    # Without a profiler.
    time_us: float
    python_share: float
    operator_calls: float
    allocated_bytes: float
    operators: list[Cost]
    functions: list[Cost]
    # Of the first sample.
    input: str
    output: str
    # On how many samples, and how, the step changed the memory layout.
    layout_changes: dict[str, int]
    remarks: list[str] = []
    device: DeviceProfile | None = None

    def costs(self) -> dict[str, list[Cost]]:
        return {
            "operator": self.operators,
            "function": self.functions,
            "on the GPU": self.device.operators if self.device else [],
        }


class VariantProfile(msgspec.Struct):
    """The profiles of one variant's steps."""

    task: str
    name: str
    sample_ids: list[SampleId]
    steps: list[StepProfile]


class Profile(msgspec.Struct):
    """All that one run of `profile` found."""

    source: str
    variants: list[VariantProfile]
    failures: list[FailureSummary]
    environment: Environment
    interpreters: dict[str, Environment] = {}
    warnings: list[Notice] = []
    loaders: list[ScriptLoaders] = []


def step_profile(name: str, probes: list[dict[str, Any]]) -> StepProfile:
    """From what `runtime.probes` saw of the step on each sample."""

    def mean(key: str) -> float:
        return float(sum(probe[key] for probe in probes) / len(probes))

    def costliest(key: str) -> list[Cost]:
        costs: dict[str, Cost] = {}
        for probe in probes:
            for called, self_us, calls in probe[key]:
                cost = costs.setdefault(called, Cost(called, self_us=0, calls=0))
                cost.self_us += self_us / len(probes)
                cost.calls += calls / len(probes)
        return sorted(costs.values(), key=lambda cost: -cost.self_us)[:_LISTED_COSTS]

    operator_share = mean("in_operators_us") / max(mean("profiled_us"), 1e-9)
    layout_changes = Counter(probe["layout_change"] for probe in probes if probe["layout_change"])
    step = StepProfile(
        name=name,
        time_us=mean("time_us"),
        python_share=max(0.0, 1 - operator_share),
        operator_calls=mean("operator_calls"),
        allocated_bytes=mean("allocated_bytes"),
        operators=costliest("operators"),
        functions=costliest("functions"),
        input=probes[0]["input"],
        output=probes[0]["output"],
        layout_changes=dict(layout_changes),
    )
    if "device_us" in probes[0]:
        step.device = DeviceProfile(
            time_us=mean("device_us"), allocated_bytes=mean("device_bytes"), operators=costliest("device_operators")
        )
    for how, count in step.layout_changes.items():
        step.remarks.append(f"changes the memory layout {how}, on {count} of {len(probes)} samples")
    if step.operator_calls >= _MANY_CALLS:
        call_us = step.time_us / step.operator_calls
        if call_us < _TINY_CALL_US:
            step.remarks.append(
                f"spends its time on many tiny operations: {step.operator_calls:,.0f} operator calls a sample, "
                f"{call_us:.1f} µs each with the Python around them"
            )
    return step
