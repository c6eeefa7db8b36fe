"""One conversion, then Normalize in place.

Exact: the conversion from 8 bits always makes a new tensor, which nothing else holds, and the same float32 operations
follow in the same order.
"""

from collections.abc import Iterator
from itertools import pairwise

from ....runtime.speed_up.steps.converting import ToNormalizedTensor, ToTensorByPlanes, in_place
from ..parts import Change, Form, Part, Rewrite, is_conversion


def _apply(parts: list[Part]) -> Iterator[Change]:
    for index, (convert, normalize) in enumerate(pairwise(parts)):
        if not is_conversion(convert) or not normalize.is_a("Normalize"):
            continue
        if convert.is_a("ToTensor") and convert.given.alone:
            fused = convert.becomes(ToNormalizedTensor, normalize).noted("ToTensor and Normalize in one tensor.")
            yield Change(index, index + 2, [fused])
        elif not normalize.step.inplace:
            changed = normalize.becomes(in_place, normalize).noted("Normalized in place, since the tensor is new.")
            yield Change(index, index + 2, [convert, changed])
    for index, part in enumerate(parts):
        if part.is_a("ToTensor") and part.form == Form.PIL and part.given.alone:
            yield Change(index, index + 1, [part.becomes(ToTensorByPlanes).noted("Converted one channel at a time.")])


REWRITE = Rewrite("convert-once", "The image is converted once, and any Normalize works in place", _apply)
