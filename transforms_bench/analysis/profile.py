"""What `profile` reports, in µs for one sample. `--format json` prints it as it is."""

import msgspec

from ..results.schema import Environment, Failure, SampleId


class Cost(msgspec.Struct):
    name: str
    self_us: float
    calls: float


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


class VariantProfile(msgspec.Struct):
    task: str
    name: str
    sample_ids: list[SampleId]
    steps: list[StepProfile]


class Profile(msgspec.Struct):
    source: str
    variants: list[VariantProfile]
    failures: list[Failure]
    environment: Environment


def remarks_on(step: StepProfile, samples: int) -> list[str]:
    remarks = [
        f"changes the memory layout {how}, on {n} of {samples} samples" for how, n in step.layout_changes.items()
    ]
    if step.operator_calls >= 100 and (each := step.time_us / step.operator_calls) < 10:
        remarks.append(
            f"spends its time on many tiny operations: {step.operator_calls:,.0f} operator calls a sample, "
            f"{each:.1f} µs each with the Python around them"
        )
    return remarks
