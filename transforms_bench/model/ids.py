"""What identifies a variant, a span and a sample's random draws."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Union

from .errors import InputError, suggest

SampleId = Union[int, str]
TOTAL = "Total"
END_TO_END = "End to end"
# Keys of a variant's labels: the names of its set-up steps; and in `kernels`, its row and its column.
SETUP_LABEL = "setup"
TRANSFORM_LABEL = "transform"
INPUT_LABEL = "input"


@dataclass(frozen=True)
class VariantId:
    name: str
    # Each axis of a sweep, with its value as it is printed.
    point: tuple[tuple[str, str], ...] = ()
    # The name of its --python.
    build: str | None = None
    # The hidden copy that --control adds.
    twin: bool = False

    def __str__(self) -> str:
        point = f" ({', '.join(map('='.join, self.point))})" if self.point else ""
        build = "" if self.build is None else f" @ {self.build}"
        return self.name + point + build + (" (control)" if self.twin else "")


def kernel_name(transform: str, kind_of_input: str) -> str:
    return f"{transform}, {kind_of_input}"


def format_point(point: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple((axis, value if isinstance(value, str) else json.dumps(value)) for axis, value in point.items())


@dataclass
class Span:
    """A named, timed part of a call. A step is a span at the top."""

    name: str
    children: list[Span] = field(default_factory=list)

    def descendants(self) -> Iterator[Span]:
        """Each before its own children."""
        for child in self.children:
            yield child
            yield from child.descendants()


def sample_seed(seed: int, sample_id: SampleId, pass_index: int = 0) -> int:
    """Depends on the sample alone, not on its place in a run or a shard."""
    digest = hashlib.blake2b(f"{seed}/{sample_id}/{pass_index}".encode(), digest_size=4).digest()
    return int.from_bytes(digest, "big")


def letter(index: int) -> str:
    """a to z, then aa, ab, and so on."""
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("a") + index % 26)


def find_variant(wanted: str | None, names: list[str], option: str, task: str) -> int:
    """The index of a variant given by its name or its letter; the first by default."""
    if wanted is None:
        return 0
    if wanted in names:
        return names.index(wanted)
    loose = wanted.lower().replace(" ", "")
    letters = [letter(index) for index in range(len(names))]
    for keys, key in (([name.lower().replace(" ", "") for name in names], loose), (letters, loose.strip("[]"))):
        if key in keys:
            return keys.index(key)
    raise InputError(f"{option}: {task} has no variant {wanted!r}. {suggest(wanted, names)} A letter works too.")
