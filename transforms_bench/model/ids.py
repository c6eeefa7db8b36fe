"""What identifies a variant, a span and a sample's random draws."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Union

from .errors import InputError, suggest

SampleId = Union[int, str]
TOTAL = "Total"
END_TO_END = "End to end"
# The one step of a Dataset in which none was found, so that it still has a Total.
NO_TRANSFORM = "(no transform found)"
# The stages of a sample beside its steps, as sentences name them.
STAGE_WORDS = {"load": "reading and decoding", "other": "the Dataset's own code", "collate": "collating and sending"}
# The key, among a variant's labels, of the names of its set-up steps.
SETUP_LABEL = "setup"


@dataclass(frozen=True)
class VariantId:
    """What tells a variant apart from all others of its task."""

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
        twin = " (control)" if self.twin else ""
        return self.name + point + build + twin

    def without_build(self) -> VariantId:
        return replace(self, build=None)


@dataclass(frozen=True)
class Group:
    """The job that some variants have in common. They run one right after the other, and are compared among themselves.

    Most runs have one group, which needs no name. Several groups are the cells of a table.
    """

    row: str = ""
    column: str = ""

    def __str__(self) -> str:
        return f"{self.row}, {self.column}" if self.row else ""


def format_point(point: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple((axis, value if isinstance(value, str) else json.dumps(value)) for axis, value in point.items())


@dataclass
class Span:
    """A named, timed part of a call. A step is a span at the top."""

    name: str
    children: list[Span] = field(default_factory=list)
    # Where its name has a number, to tell two of a kind apart: the name without that.
    transform: str | None = None

    def descendants(self) -> Iterator[Span]:
        """Each before its own children."""
        for child in self.children:
            yield child
            yield from child.descendants()


def distinct_names(names: Iterable[str]) -> list[str]:
    """Resize, Resize #2. "Total" is taken by the tables."""
    taken = {TOTAL, END_TO_END}
    result = []
    for name in names:
        candidate = name
        number = 1
        while candidate in taken:
            number += 1
            candidate = f"{name} #{number}"
        taken.add(candidate)
        result.append(candidate)
    return result


def sample_seed(seed: int, sample_id: SampleId, pass_index: int = 0) -> int:
    """Depends on the sample alone, not on its place in a run or a shard."""
    digest = hashlib.blake2b(f"{seed}/{sample_id}/{pass_index}".encode(), digest_size=4).digest()
    return int.from_bytes(digest, "big")


def letter(index: int) -> str:
    """a to z, then aa, ab, and so on."""
    before = letter(index // 26 - 1) if index >= 26 else ""
    return before + chr(ord("a") + index % 26)


def find_variant(wanted: str | None, names: list[str], option: str, task: str) -> int:
    """The index of a variant given by its name or its letter; the first by default."""
    if wanted is None:
        return 0
    if wanted in names:
        return names.index(wanted)
    loose = wanted.lower().replace(" ", "")
    loose_names = [name.lower().replace(" ", "") for name in names]
    if loose in loose_names:
        return loose_names.index(loose)
    letters = [letter(index) for index in range(len(names))]
    if loose.strip("[]") in letters:
        return letters.index(loose.strip("[]"))
    raise InputError(f"{option}: {task} has no variant {wanted!r}. {suggest(wanted, names)} A letter works too.")


def title_of(task: str, variant: str) -> str:
    """A script is both the task and its only variant, and is named once."""
    return task if task == variant else f"{task}: {variant}"
