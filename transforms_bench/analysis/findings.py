"""From the audit's observations to a few lines, one for each cause."""

from dataclasses import dataclass, field

import msgspec

from ..model.enums import Agreement, AuditFindingKind, RemarkKind
from ..model.ids import SampleId
from ..results.schema import AuditedSample, Benchmark, Observation
from .equality import format_shape
from .stages import records_of
from .summary import Finding
from .wrong_samples import WrongSample, wrong_samples

_MOST_NAMES = 4
_SAME_STEPS = "Make the steps agree, or read the ratio as between different jobs."
_SAME_TARGETS = "The ratio includes that work: use --like-for-like or --target-keys to build the same targets."
_CARRY_TARGETS = "A step changes the image or the boxes without the other targets: mend it, or use --like-for-like."
_REMOVE_CROWDS = "If crowds or slivers are the cause, --like-for-like removes them."
_BUILD_ADVICE = "A change in time may come from this change in output: check that it is meant."
# What is the case, and what to do.
_WORDING = {
    "masks": ("masks are built", _SAME_TARGETS),
    "boxes": ("boxes are built", _SAME_TARGETS),
    "labels": ("labels are built", _SAME_TARGETS),
    "parts": ("further parts are returned", "The ratio includes that work: return the same parts from each variant."),
    "leaf-type": ("the type of a value differs", "End each variant with the same conversions."),
    "leaf-values": ("a value differs", _SAME_STEPS),
    "mask-pixels": ("the masks differ", "Check that each step moves the masks with the image."),
    "dtype": ("the image's type differs", "End each variant with the same conversion."),
    "range": ("the range of values differs", "One side is left at 0 to 255: convert with scale=True."),
    "shape": ("the image's shape differs", _SAME_STEPS),
    "values": ("the pixels differ", _SAME_STEPS),
    "branch": ("the pixels differ, and the draws with them", "A rare branch does other work: make the steps agree."),
    "box-count": ("the number of boxes differs", _REMOVE_CROWDS),
    "box-places": ("the boxes lie elsewhere", "Check each step's handling of boxes, and their clamping."),
    "box-labels": ("the boxes have other labels", "Check that boxes and labels are filtered together."),
    "mask-size": ("the masks do not fit the image", _CARRY_TARGETS),
    "counts": ("the counts of boxes, labels and masks disagree", _CARRY_TARGETS),
    "checksum": ("the output's checksum changed", _BUILD_ADVICE),
    "draws": ("the random draws differ", "There only distributions compare: trust the means, over many samples."),
}


@dataclass
class _Cause:
    """The observations of one cause, over all audited samples."""

    first: Observation
    variants: set[int] = field(default_factory=set)
    against: set[int] = field(default_factory=set)
    samples: set[SampleId] = field(default_factory=set)
    effects: set[str] = field(default_factory=set)

    def accepts(self, seen: Observation) -> bool:
        first = self.first
        if _topic(seen) != _topic(first):
            return False
        return not seen.against or seen.across_builds or bool(self.variants & {*seen.variants})


def _topic(seen: Observation) -> tuple[object, ...]:
    """Values at two places are two findings, but not two items of one list."""
    return seen.kind, seen.cause, seen.across_builds, seen.place


def agreement_of(benchmark: Benchmark, a: int, b: int) -> Agreement:
    """Of two variants, over all audited samples."""
    pair = (min(a, b), max(a, b))
    found = [_agreement_on(audited, pair) for audited in benchmark.audit]
    doubts = (RemarkKind.UNSEEDED, RemarkKind.UNSCREENED)
    if not found or any(remark.kind in doubts and remark.variant in pair for remark in benchmark.remarks):
        found.append(Agreement.UNCHECKED)
    return Agreement.worst(found)


def _agreement_on(audited: AuditedSample, pair: tuple[int, int]) -> Agreement:
    listed = [agreement for agreement, pairs in audited.pairs.items() if pair in pairs]
    return Agreement.worst(listed or [Agreement.UNCHECKED])


def overall_agreement(benchmark: Benchmark) -> Agreement:
    pairs = {pair for audited in benchmark.audit for listed in audited.pairs.values() for pair in listed}
    surviving = set(benchmark.surviving())
    found = [agreement_of(benchmark, *pair) for pair in pairs if surviving.issuperset(pair)]
    return Agreement.worst(found or [Agreement.UNCHECKED])


def list_findings(benchmark: Benchmark, like_for_like: bool) -> list[Finding]:
    groups: list[_Cause] = []
    observations = [(audited.sample_id, seen) for audited in benchmark.audit for seen in audited.observations]
    for sample_id, seen in observations + _fixed_shapes(benchmark):
        group = next((group for group in groups if group.accepts(seen)), None)
        if group is None:
            group = _Cause(seen)
            groups.append(group)
        group.variants.update(seen.variants)
        group.against.update(seen.against)
        group.samples.add(sample_id)
        group.effects.add(seen.effect)
    first_samples = {audited.sample_id for audited in benchmark.audit if not audited.added}
    for group in groups:
        # Draws that part on few samples, and leave the size alone, are those of a rare branch.
        if group.effects == {"values"} and len(group.samples & first_samples) <= len(first_samples) / 10:
            group.first = msgspec.structs.replace(group.first, kind=AuditFindingKind.PIXELS, cause="branch")
    # Two signs of one fault, in the same variants, make one line.
    lines: dict[object, list[_Cause]] = {}
    for group in _without_effects_of_draws(groups, len(benchmark.audit)):
        lines.setdefault((group.first.kind, group.first.across_builds, frozenset(group.variants)), []).append(group)
    findings = [_finding(line, benchmark.names(), len(benchmark.audit), like_for_like) for line in lines.values()]
    findings.sort(key=lambda finding: -finding.samples)
    return sorted(_wrong_samples(benchmark) + findings, key=lambda finding: not finding.across_builds)


def _wrong_samples(benchmark: Benchmark) -> list[Finding]:
    """Variants with one kind of fault share a finding, with the figures of the first."""
    alike: dict[AuditFindingKind, list[tuple[str, WrongSample]]] = {}
    for index, name in enumerate(benchmark.names()):
        for fault in wrong_samples(records_of(benchmark, index)):
            alike.setdefault(fault.kind, []).append((name, fault))
    findings = []
    for kind, found in alike.items():
        names, fault = [name for name, _ in found], found[0][1]
        where = f", at {fault.line.partition(': ')[0]}" if fault.line else ""
        message = f"In {name_list(names)}{where}: {fault.text} {fault.remedy}"
        findings.append(Finding(kind, names, [], fault.samples, message, causes=[kind]))
    return findings


def _without_effects_of_draws(groups: list[_Cause], audited: int) -> list[_Cause]:
    """Streams that often part sometimes end at the same place by chance. What differs then is the draws too."""
    parted = [group for group in groups if group.first.cause == "draws" and len(group.samples) >= audited / 4]
    kept = []
    for group in groups:
        own = group.variants, group.first.across_builds
        causes = [one for one in parted if (one.variants, one.first.across_builds) == own]
        causes = [one for one in causes if len(group.samples) < len(one.samples)]
        if causes and group.first.cause in ("shape", "values", "box-count", "box-places", "box-labels"):
            causes[0].samples |= group.samples
        else:
            kept.append(group)
    return kept


def _finding(line: list[_Cause], names: list[str], audited: int, like_for_like: bool) -> Finding:
    first = line[0].first
    odd_ones = line[0].variants
    others = {index for group in line for index in group.against} - odd_ones
    variants = [names[index] for index in sorted(odd_ones)]
    against = [names[index] for index in sorted(others)]
    samples = len({sample for group in line for sample in group.samples})
    distinct = {_topic(group.first): group.first for group in line}
    facts = " and ".join(map(_fact, distinct.values()))
    advice = _BUILD_ADVICE if first.across_builds else _WORDING.get(first.cause, ("", _SAME_STEPS))[1]
    if like_for_like and advice in (_SAME_TARGETS, _CARRY_TARGETS, _REMOVE_CROWDS):
        advice = _SAME_STEPS
    unlike = f", unlike in {name_list(against)}" if against else ""
    message = f"In {name_list(variants)}, {facts}{unlike}, on {samples} of {audited} audited samples. {advice}"
    paths = list(dict.fromkeys(path for group in line for path in group.first.paths))
    causes = list(dict.fromkeys(seen.cause for seen in distinct.values()))
    return Finding(first.kind, variants, against, samples, message, first.across_builds, paths, causes)


def cause_in_words(cause: str) -> str:
    return _WORDING[cause][0] if cause in _WORDING else cause


def _fact(seen: Observation) -> str:
    named = [path for path in seen.paths if path]
    notes = []
    if named:
        also = f", also {', '.join(named[1:])}" if named[1:] else ""
        notes.append(f"at {named[0]}{also}")
    if seen.detail:
        notes.append(f"first: {seen.detail}")
    fact = cause_in_words(seen.cause)
    return f"{fact} ({'; '.join(notes)})" if notes else fact


def name_list(names: list[str]) -> str:
    quoted = [f"'{name}'" for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        quoted.append(f"{len(names) - _MOST_NAMES} more")
    *others, last = quoted
    return f"{', '.join(others)} and {last}" if others else last


def _fixed_shapes(benchmark: Benchmark) -> list[tuple[SampleId, Observation]]:
    """Two variants that each always return one shape, but not the same, differ whatever they drew."""
    if len(benchmark.audit) <= 2:
        return []
    shapes: dict[tuple[str, int], set[str]] = {}
    for audited in benchmark.audit:
        for variant, output in audited.outputs.items():
            if output.shape:
                shapes.setdefault((output.group, variant), set()).add(format_shape(output.shape))
    said = [seen for audited in benchmark.audit for seen in audited.observations if seen.cause == "shape"]
    named_already = {variant for seen in said for variant in seen.variants + seen.against}
    # In each group, the first variant that has one shape, with that shape.
    references: dict[str, tuple[int, str]] = {}
    found = []
    for (group, variant), own_shapes in shapes.items():
        if len(own_shapes) > 1 or variant in named_already:
            continue
        (shape,) = own_shapes
        reference, expected = references.setdefault(group, (variant, shape))
        if shape != expected:
            seen = Observation(AuditFindingKind.PIXELS, "shape", [variant], [reference], f"{shape} against {expected}")
            found += [(audited.sample_id, seen) for audited in benchmark.audit]
    return found
