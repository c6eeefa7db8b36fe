"""The names that all layers share: fixed words, ids, and the one error that users see.

Each value of an enum is what users type and what JSON holds, so it must not change.
"""

from __future__ import annotations

import difflib
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Union

INPUT_TYPES = ("Tensor", "PIL", "Datapoint")
API_VERSIONS = ("v1", "v2")
# Of an image that a study asks for.
LARGEST_SIDE = 8192
# For a variant that has no DataLoader of its own.
DEFAULT_BATCH_SIZE = 16
DEFAULT_DECODED_LIMIT_GB = 50
DECODERS = ("pil", "draft", "opencv", "torchvision", "torchcodec")
MEMORY_LAYOUTS = ("contiguous", "channels_last")
DTYPES = ("uint8", "float16", "bfloat16", "float32", "float64")
DEFAULT_TARGET_KEYS = ("image_id", "boxes", "labels")
TARGET_KEYS = (*DEFAULT_TARGET_KEYS, "masks", "segmentation", "area", "iscrowd", "bbox", "category_id")


class Word(str, Enum):
    """Prints as its value."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class Kind(Word):
    """What a task's steps are given."""

    CLASSIFICATION = "classification"
    DETECTION = "detection"
    SEGMENTATION = "segmentation"


class DataKind(Word):
    """Where a run's samples come from."""

    COCO = "coco"
    FOLDER = "folder"
    SYNTHETIC = "synthetic"
    # A Dataset or DataLoader of the user's.
    DATASET = "dataset"


class Verdict(Word):
    """What an interval says of a ratio."""

    SLOWER = "slower"
    FASTER = "faster"
    UNCLEAR = "unclear"
    SAME = "same"
    # A case of `kernels` that did not look changed, and so was not measured until it could be judged.
    SCREENED_OUT = "screened-out"


class AuditFindingKind(Word):
    """How the audit found outputs to differ, or to be wrong. `watch` finds the last four too."""

    TARGETS = "different-targets"
    PIXELS = "different-pixels"
    BOXES = "different-boxes"
    DRAWS = "different-draws"
    VALUES = "different-values"
    INCONSISTENT = "inconsistent-sample"
    UNUSED_AUGMENTATION = "unused-augmentation"
    DRAWN_APART = "drawn-apart"
    BLENDED_LABELS = "blended-labels"
    ODD_RANGE = "odd-range"


class Agreement(Word):
    """How well two outputs agree in the audit, from the best to the worst."""

    IDENTICAL = "identical"
    CLOSE = "close"
    UNCHECKED = "unchecked"
    DIFFERENT = "different"

    @staticmethod
    def worst(found: Iterable[Agreement]) -> Agreement:
        return max(found, key=list(Agreement).index, default=Agreement.IDENTICAL)


class Tolerance(Word):
    """How far `tune` may move a pixel. What users call `close` here is far stricter than the audit's word."""

    EXACT = "exact"
    TWO_LEVELS = "close"
    EACH_STEP = "step"

    def within(self, other: Tolerance) -> bool:
        return list(Tolerance).index(self) <= list(Tolerance).index(other)


class Also(Word):
    """A change to how images are read, which `tune` makes only when it is asked to."""

    KEEP_DECODED = "keep-decoded"
    REDUCED_DECODING = "reduced-decoding"


class RemarkKind(Word):
    """What a variant or the machine did that the report must tell of."""

    IGNORED_INPUT = "ignored-input"
    UNSEEDED = "unseeded"
    SETTING = "changed-setting"
    SHADOW = "shadowed-module"
    UNSCREENED = "unscreened"
    # No warning: the answer names it.
    SLOW_LINE = "slow-line"
    # These are of the whole run.
    SATURATED = "saturated-machine"
    # No run makes it; see results/migrations.py.
    ONE_SIDED = "one-sided-repeats"


class LoaderUse(Word):
    """What a script had done with a DataLoader when it was stopped."""

    WITH_GRADIENTS = "iterated with gradients on"
    WITHOUT_GRADIENTS = "iterated with gradients off"
    NOT_ITERATED = "not iterated yet"


class ChoiceReason(Word):
    """Why one of a script's DataLoaders was taken."""

    TRAINS = "trains"
    ASKED_FOR = "nth-loader"
    # With these, it does not look like training's.
    MANY_BATCHES = "many-batches"
    SCRIPT_ENDED = "script-ended"
    BACKWARD_PASS = "backward-pass"


class EpochKind(Word):
    """What a DataLoader's rate counts."""

    # A DataLoader that was built for the variant, whose workers start off the clock.
    WARM = "warm"
    WHOLE = "whole"
    # Cut short, and scaled up to the whole epoch, with its start-up counted once.
    SCALED = "scaled"
    # Cut short, and of unknown length, so that its start-up is left out.
    STEADY = "steady"


class DecidedBy(Word):
    """The time by which a comparison of two whole variants is judged."""

    TOTAL = "total"
    # Where variants differ outside their steps too, the steps alone would mislead.
    END_TO_END = "end-to-end"
    # Each variant is one step, so that its Total would say the same again.
    STEP = "step"


class EndedBy(Word):
    """The option that ended a measurement."""

    BUDGET = "budget"
    PRECISION = "precision"


class WatchEnding(Word):
    """How a watched run ended."""

    # Also where `watch` itself was killed.
    RUNNING = "running"
    EXITED = "exited"
    BATCHES = "batches"
    # With a limit of batches, before it would have changed a file that is older than the command.
    OLD_FILE = "old-file"


class WatchFindingKind(Word):
    """A kind of finding of `watch`."""

    EPOCH_START = "epoch-start"
    SLOW_SAMPLER = "slow-sampler"
    SLOW_COLLATE = "slow-collate"
    SLOW_STORAGE = "slow-storage"
    MEMORY_GROWTH = "memory-growth"
    OVERSUBSCRIBED = "oversubscribed"
    REPEATED_SAMPLES = "repeated-samples"
    REPEATED_DRAWS = "repeated-draws"
    FEW_WORKERS = "few-workers"
    WASTED_PIXELS = "wasted-pixels"
    REPEATED_WORK = "repeated-work"
    COSTLY_SENDING = "costly-sending"


class Format(Word):
    """The form of a report."""

    TEXT = "text"
    MARKDOWN = "markdown"
    CSV = "csv"
    JSON = "json"
    HTML = "html"


FORMAT_BY_SUFFIX = {f".{one}": one for one in (Format.HTML, Format.CSV, Format.JSON)}
FORMAT_BY_SUFFIX |= {".htm": Format.HTML, ".md": Format.MARKDOWN, ".txt": Format.TEXT}


# --- What identifies a variant, a span and a sample's random draws.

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


# --- The one error that users see, and helpers that word it.

_MOST_LISTED_CHOICES = 16

# A shell that has seen its child killed ends with this plus the signal's number.
SHELLS_SIGNAL_OFFSET = 128


class InputError(Exception):
    """Bad input. The message names the file or option, and the remedy."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest valid choice, and all of them if they are few."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    parts = [f"Did you mean {by_lower[nearest[0]]!r}?"] if nearest else []
    if len(by_lower) <= _MOST_LISTED_CHOICES or not nearest:
        parts.append(f"Choose from: {', '.join(map(repr, by_lower.values()))}.")
    return " ".join(parts)


def reason(error: BaseException) -> str:
    """Why a file operation failed, without the path that the caller already names."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
