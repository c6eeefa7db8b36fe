"""The faults that `watch` finds, each in a file with a function `find`. A false finding is worse than a missed one."""

from ...analysis.wrong_samples import wrong_samples
from ...model.enums import AuditFindingKind
from ..evidence import Evidence, finding
from ..summary import LoaderFinding
from . import (
    epoch_start,
    memory_growth,
    oversubscribed,
    repeated_draws,
    repeated_samples,
    slow_collate,
    slow_sampler,
    slow_storage,
    waste,
)

# Wrong data comes before slow data.
_KINDS = (
    repeated_samples,
    repeated_draws,
    epoch_start,
    slow_sampler,
    slow_collate,
    slow_storage,
    oversubscribed,
    memory_growth,
)


def list_findings(evidence: Evidence) -> list[LoaderFinding]:
    loader = evidence.loader
    wrong = [
        finding(fault.kind, fault.text, fault.line or evidence.own_line, fault.remedy)
        for fault in wrong_samples(loader.records)
        if loader.trains or fault.kind != AuditFindingKind.UNUSED_AUGMENTATION
    ]
    return [*wrong, *(found for kind in _KINDS if (found := kind.find(evidence))), *waste.find(evidence)]
