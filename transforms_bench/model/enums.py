"""The fixed words: kinds, verdicts and formats. Each value is what users type and what JSON holds."""

from collections.abc import Iterable
from enum import Enum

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
    def worst(found: Iterable["Agreement"]) -> "Agreement":
        return max(found, key=list(Agreement).index, default=Agreement.IDENTICAL)


class Tolerance(Word):
    """How far `tune` may move a pixel. What users call `close` here is far stricter than the audit's word."""

    EXACT = "exact"
    TWO_LEVELS = "close"
    EACH_STEP = "step"

    def within(self, other: "Tolerance") -> bool:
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
