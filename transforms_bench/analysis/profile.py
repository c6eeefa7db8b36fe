"""What `profile` reports, in µs for one sample. `--format json` prints it as it is."""

from collections import Counter
from typing import Any

import msgspec

from ..model.ids import SampleId
from ..results.schema import Environment
from .summary import FailureSummary
from .wording import Notice

_TOP = 5


class Cost(msgspec.Struct):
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
    task: str
    name: str
    sample_ids: list[SampleId]
    steps: list[StepProfile]


class Profile(msgspec.Struct):
    source: str
    variants: list[VariantProfile]
    failures: list[FailureSummary]
    environment: Environment
    interpreters: dict[str, Environment] = {}
    warnings: list[Notice] = []


def step_profile(name: str, probes: list[dict[str, Any]]) -> StepProfile:
    """From what `runtime.probes` saw of the step on each sample."""

    def mean(key: str) -> float:
        return float(sum(probe[key] for probe in probes) / len(probes))

    def hottest(key: str) -> list[Cost]:
        costs: dict[str, Cost] = {}
        for called, self_us, calls in (entry for probe in probes for entry in probe[key]):
            cost = costs.setdefault(called, Cost(called, 0, 0))
            cost.self_us = cost.self_us + self_us / len(probes)
            cost.calls = cost.calls + calls / len(probes)
        return sorted(costs.values(), key=lambda cost: -cost.self_us)[:_TOP]

    python_share = max(0.0, 1 - mean("in_operators_us") / max(mean("profiled_us"), 1e-9))
    figures = mean("time_us"), python_share, mean("operator_calls"), mean("allocated_bytes")
    changes = dict(Counter(probe["layout_change"] for probe in probes if probe["layout_change"]))
    costs = (hottest("operators"), hottest("functions"))
    forms = (probes[0]["input"], probes[0]["output"])
    step = StepProfile(name, *figures, *costs, *forms, changes)
    if "device_us" in probes[0]:
        step.device = DeviceProfile(mean("device_us"), mean("device_bytes"), hottest("device_operators"))
    for how, count in step.layout_changes.items():
        step.remarks.append(f"changes the memory layout {how}, on {count} of {len(probes)} samples")
    if step.operator_calls >= 100 and (each := step.time_us / step.operator_calls) < 10:
        step.remarks.append(
            f"spends its time on many tiny operations: {step.operator_calls:,.0f} operator calls a sample, "
            f"{each:.1f} µs each with the Python around them"
        )
    return step
