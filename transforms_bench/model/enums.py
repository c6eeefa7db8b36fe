"""The fixed words: kinds, verdicts and formats. Each value is what users type and what JSON holds."""

from __future__ import annotations

from enum import Enum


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
    COCO = "coco"
    FOLDER = "folder"
    SYNTHETIC = "synthetic"


class Verdict(Word):
    SLOWER = "slower"
    FASTER = "faster"
    UNCLEAR = "unclear"
    SAME = "same"


class FindingKind(Word):
    TARGETS = "different-targets"
    PIXELS = "different-pixels"
    BOXES = "different-boxes"
    DRAWS = "different-draws"
    INCONSISTENT = "inconsistent-sample"


class NoticeKind(Word):
    BASELINE_FAILED = "baseline-failed"
    BUSY_MACHINE = "busy-machine"
    DIFFERENT_DATA = "different-data"
    DIFFERENT_MACHINE = "different-machine"
    DIFFERENT_NODES = "different-nodes"
    DIFFERENT_STUDY = "different-study"
    FEW_SAMPLES = "few-samples"
    INCIDENT = "incident"
    KIND = "kind"
    MISSING_SHARDS = "missing-shards"
    MOSTLY_UNCLEAR = "mostly-unclear"
    NOISY_CONTROL = "noisy-control"
    NOT_AUDITED = "not-audited"
    OVERSUBSCRIBED = "oversubscribed"
    PARTIAL = "partial"
    PRECISION_MISSED = "precision-missed"
    SEPARATE_RUNS = "separate-runs"
    SHARD = "shard"
    SHARED_SAMPLES = "shared-samples"


class Format(Word):
    TEXT = "text"
    MARKDOWN = "markdown"
    CSV = "csv"
    JSON = "json"
    HTML = "html"


FORMAT_BY_SUFFIX = {f".{one}": one for one in (Format.HTML, Format.CSV, Format.JSON)}
FORMAT_BY_SUFFIX |= {".htm": Format.HTML, ".md": Format.MARKDOWN, ".txt": Format.TEXT}
