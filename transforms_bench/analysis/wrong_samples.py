"""Samples that are silently wrong, as the records of a few show. Both `watch` and the audit of a run ask here.

A false finding is worse than a missed one, so each asks for evidence that a sound pipeline does not give.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..model.calls import ImageFacts, SampleRecord, StepCall
from ..model.enums import AuditFindingKind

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
