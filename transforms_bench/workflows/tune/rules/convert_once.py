"""One conversion, then Normalize in place.

Exact: the conversion from 8 bits always makes a new tensor, which nothing else holds, and the same float32 operations
follow in the same order.
"""

from collections.abc import Iterator
from itertools import pairwise

from ....runtime.speed_up.steps.converting import ToNormalizedTensor, in_place
from ..parts import Change, Part, Rewrite, is_conversion


def normalized_in_place(normalize: Part) -> Part:
    return normalize.becomes(in_place, normalize).noted("Normalized in place, since the tensor is new.")


def _apply(parts: list[Part]) -> Iterator[Change]:
    for index, (convert, normalize) in enumerate(pairwise(parts)):
        if not is_conversion(convert) or not normalize.is_a("Normalize"):
            continue
        if convert.is_a("ToTensor") and convert.given.alone:
            fused = convert.becomes(ToNormalizedTensor, normalize).noted("ToTensor and Normalize in one tensor.")
            yield Change(index, index + 2, [fused])
        elif not normalize.step.inplace:
            yield Change(index, index + 2, [convert, normalized_in_place(normalize)])


REWRITE = Rewrite("convert-once", "The image is converted once, and Normalize works in place", _apply)
