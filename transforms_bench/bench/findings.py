"""Findings of the audit: outputs that differ between variants, and samples that are wrong in one.

The audit saves an observation for each difference on each sample. Here those of one cause become one line, with a
remedy. That happens when a report is made, so older results get today's wording.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from ..report.words import name_list
from ..results.schema import AuditedSample, Benchmark, Observation
from ..results.summary import Finding
from ..runtime.model.names import Agreement, AuditFindingKind, RemarkKind, SampleId
from ..runtime.model.records import ImageFacts, SampleRecord, StepCall
from .equality import format_shape
from .stages import records_of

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


# --- Samples that are silently wrong, as the records of a few show. Both `watch` and the audit of a run ask here.
#
# A false finding is worse than a missed one, so each asks for evidence that a sound pipeline does not give.

_LEAST_RECORDS = 4
# Of an 8-bit image, the levels that it must span to show how it was scaled.
_LEAST_LEVELS = 64
# Scaled twice, an image spans 1/255, or four times that once it is normalised.
_TINY_SPREAD = 0.03
# Normalised from 0 to 255, with a mean of up to 1 and a deviation of 0.1 to 0.56.
_UNSCALED_LOW = -5
_UNSCALED_HIGHS = (450, 2600)
# Padding adds one class.
_LEAST_NEW_CLASSES = 2

CHECKS = "unused augmentation, masks that are drawn apart or blended, or an odd range"


class WrongSample(NamedTuple):
    """What is wrong, with one sentence on what to do."""

    kind: AuditFindingKind
    text: str
    remedy: str
    # In how many of the records it shows.
    samples: int
    line: str = ""


def wrong_samples(records: list[SampleRecord]) -> list[WrongSample]:
    inspected = [record for record in records if record.is_inspected]
    found = _unused_augmentation(records), _drawn_apart(inspected), _blended_labels(inspected), _odd_range(inspected)
    return [fault for fault in found if fault]


def _unused_augmentation(records: list[SampleRecord]) -> WrongSample | None:
    if len(records) < _LEAST_RECORDS or not all(record.unused_steps for record in records):
        return None
    return WrongSample(
        AuditFindingKind.UNUSED_AUGMENTATION,
        f"The Dataset holds {', '.join(records[0].unused_steps[:3])}, but no random step ever runs.",
        "Give training its own Dataset that calls them: the parts of a random_split share one transform.",
        len(records),
    )


def _drawn_apart(records: list[SampleRecord]) -> WrongSample | None:
    calls = [call for record in records if (call := next(_masks_drawn_apart(record), None))]
    if not calls:
        return None
    return WrongSample(
        AuditFindingKind.DRAWN_APART,
        f"An image and its mask go through {calls[0].step} with other random draws, so they no longer match.",
        "Pass both in one call, with the mask as a tv_tensors.Mask for v2, or as mask= for Albumentations.",
        len(calls),
        calls[0].line,
    )


def _masks_drawn_apart(record: SampleRecord) -> Iterator[StepCall]:
    """Each call that changed a lone mask, with draws that no call on an image of that size had."""
    # A mask that is stored at another size, as the holes for inpainting are, is not that image's.
    stored = [one for one in record.loaded if one.is_mask]
    if stored and not any(_is_image_of(image, mask) for image in record.sources for mask in stored):
        return
    drawing = [call for call in record.calls if call.random_state is not None and len(call.inputs) == 1]
    on_masks = [call for call in drawing if call.inputs[0].is_mask]
    # Nor is one with random steps of its own.
    if {call.step for call in on_masks} - {call.step for call in drawing if not call.inputs[0].is_mask}:
        return
    for call in on_masks if any(map(_has_few_values, record.outputs[1:])) else ():
        (mask,) = call.inputs
        if call.outputs[:1] == [mask]:
            continue
        on_images = [one for one in drawing if one.step == call.step and _is_image_of(one.inputs[0], mask)]
        if on_images and all(one.random_state != call.random_state for one in on_images):
            yield call


def _has_few_values(image: ImageFacts) -> bool:
    return bool(image.values and image.values.distinct)


def _is_image_of(image: ImageFacts, mask: ImageFacts) -> bool:
    is_picture = image.values is not None and not image.is_mask and image.values.spread > 0
    return is_picture and (image.width, image.height) == (mask.width, mask.height)


def _blended_labels(records: list[SampleRecord]) -> WrongSample | None:
    found = [one for record in records if (one := next(_blendings(record), None))]
    if not found:
        return None
    before, after, call = found[0]
    return WrongSample(
        AuditFindingKind.BLENDED_LABELS,
        f"{call.step if call else 'The Dataset'} interpolates a mask, whose {before} class numbers become {after}.",
        "Use nearest interpolation for the mask.",
        len(found),
        call.line if call else "",
    )


def _blendings(record: SampleRecord) -> Iterator[tuple[int, int, StepCall | None]]:
    """The classes before and after, and the step if there is one. One that ends as floats may be a soft mask."""
    masks = [image for image in record.loaded + [one for call in record.calls for one in call.inputs] if image.is_mask]
    for output in record.outputs[1:]:
        if output.is_float or not output.values:
            continue
        # A mask may be made of others, so its classes count as known if any of those has them.
        for mask in masks if not any(_has_classes_of(output, one) for one in masks if _is_source(one, record)) else ():
            if _is_blended(mask, output):
                calls = [one for one in record.calls if not one.has_inner_steps and mask in one.inputs]
                call = next((one for one in calls if any(_is_blended(mask, made) for made in one.outputs)), None)
                assert mask.values
                yield len(mask.values.distinct), len(output.values.distinct), call


def _is_source(mask: ImageFacts, record: SampleRecord) -> bool:
    return not any(mask in call.outputs for call in record.calls)


def _has_classes_of(output: ImageFacts, mask: ImageFacts) -> bool:
    return bool(output.values and mask.values and set(output.values.distinct) <= set(mask.values.distinct))


def _is_blended(mask: ImageFacts, made: ImageFacts) -> bool:
    """It keeps classes of the mask, and has new ones between them, on fewer pixels: those along the edges."""
    if not (mask.values and made.values):
        return False
    classes = set(mask.values.distinct)
    # As bytes, that may be a matte.
    if classes == {0, 255} and made.dtype == "uint8":
        return False
    counts = dict(zip(made.values.distinct, made.values.counts, strict=True))
    new = [value for value in counts if min(classes) < value < max(classes) and value not in classes]
    kept = sorted(counts[value] for value in classes & counts.keys())
    # A table that renumbers the classes makes no more of them.
    has_more = len(new) >= _LEAST_NEW_CLASSES and len(counts) > len(classes)
    return has_more and sum(map(counts.__getitem__, new)) < sum(kept[:-1])


def _odd_range(records: list[SampleRecord]) -> WrongSample | None:
    """Of the first image of each sample, if it was made from an ordinary 8-bit one with as many channels."""
    values = [
        image.values
        for record in records
        for image in record.outputs[:1]
        if image.is_float and image.values and image.channels in {1, 3} & _channels_of_8_bit_sources(record)
    ]
    if len(values) < _LEAST_RECORDS:
        return None
    low, high = min(one.low for one in values), max(one.high for one in values)
    span = f"Images come out with values from {low:.3g} to {high:,.4g}"
    if 0 < max(one.spread for one in values) <= _TINY_SPREAD:
        text = f"{span}, and hardly any contrast: they are scaled twice."
        remedy = "Divide by 255 once: ToTensor and ToDtype(scale=True) do so already."
    elif low >= _UNSCALED_LOW and _UNSCALED_HIGHS[0] < high < _UNSCALED_HIGHS[1]:
        text = f"{span}: they are normalised without being scaled to 0 to 1."
        remedy = "Scale them before Normalize, as with ToDtype(torch.float32, scale=True)."
    else:
        return None
    return WrongSample(AuditFindingKind.ODD_RANGE, text, remedy, len(values), _line_of_last_change(records[0]))


def has_8_bit_source(record: SampleRecord) -> bool:
    return bool(_channels_of_8_bit_sources(record))


def _channels_of_8_bit_sources(record: SampleRecord) -> set[int]:
    sources = [image for image in record.sources if image.dtype == "uint8" and not image.is_mask]
    return {image.channels for image in sources if image.values and image.values.spread >= _LEAST_LEVELS}


def _line_of_last_change(record: SampleRecord) -> str:
    changes = [call for call in record.calls if not call.has_inner_steps and call.inputs != call.outputs]
    return changes[-1].line if changes else ""
