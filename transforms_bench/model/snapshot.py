"""What a variant returned, leaf by leaf, as NumPy arrays and text that can be compared or sent on."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field

import numpy as np

from .calls import SampleRecord
from .enums import Word


class Role(Word):
    """What a leaf means, which decides how near two must be."""

    PIXELS = "pixels"
    BOXES = "boxes"
    POINTS = "points"
    MASKS = "masks"
    NUMBERS = "numbers"
    TEXT = "text"
    # It cannot be compared.
    OPAQUE = "opaque"


# The form of Python's own numbers, alone or in a list. They have no dtype that could differ.
PLAIN = "numbers"


@dataclass
class Leaf:
    """One tensor, image, number or text of an output."""

    role: Role
    # "float32" for a tensor; else "PIL image", "NumPy uint8", PLAIN, or the name of its type.
    form: str
    # Pixels have their channels first, and boxes are corners. In a sketch, a large array is thinned to a grid.
    values: np.ndarray | None = None
    # As the variant returned it.
    shape: list[int] = field(default_factory=list)
    # The value of text; or the format of boxes, which may differ without changing their meaning.
    text: str = ""
    # Of the image that boxes or points lie in, where they know it.
    canvas: list[int] = field(default_factory=list)
    layout: str | None = None
    # A stack of instance masks may take gigabytes, so its `values` are packed as bits. This counts those on each pixel.
    cover: np.ndarray | None = None
    # The indices and keys that lead to it.
    keys: list[int | str] = field(default_factory=list)


@dataclass
class Snapshot:
    """One output. A sketch is a snapshot whose large leaves are thinned."""

    # By path, such as [1]["boxes"]. The path of a lone output is empty.
    leaves: dict[str, Leaf]
    # By path, a checksum of the leaf's sketch.
    checksums: dict[str, int]
    # Equal for two variants that have drawn equally much.
    draws: str = ""
    # Of how it was made, unless that was by a built-in task.
    record: SampleRecord | None = None

    def first(self, role: Role) -> Leaf | None:
        return next((leaf for leaf in self.leaves.values() if leaf.role == role), None)

    def checksum(self) -> int:
        """Of the sketches of all leaves, so a sketch has the same as the whole snapshot."""
        return zlib.crc32(ascii(sorted(self.checksums.items())).encode())

    def checksum_of_values(self) -> int:
        """It goes on over every value, which a sketch thins out. It is all that `compare` has of an output."""
        checksum = self.checksum()
        for _, leaf in sorted(self.leaves.items()):
            if leaf.values is not None:
                checksum = zlib.crc32(leaf.values.tobytes(), checksum)
        return checksum

    def scene(self) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
        """What a picture of it shows: the first image, the first boxes, and the first masks as one plane."""
        image = self.first(Role.PIXELS)
        boxes = self.first(Role.BOXES)
        masks = self.first(Role.MASKS)
        plane = None
        if masks and masks.values is not None:
            plane = masks.values.squeeze() if masks.cover is None else masks.cover
        return image.values if image else None, boxes.values if boxes else None, plane
