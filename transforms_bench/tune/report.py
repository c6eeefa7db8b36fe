"""What `tune` is asked, what it found, and its report.

`--format json` prints a `Tuning` as it is. The report is one table of fixes, the greatest speed-up first, and the way
to take the best. This file does not import torch.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from ..bench.answer import go_on
from ..bench.context import bars_of, environment_details, loader_blocks, problem_lines
from ..options.commands import follow_up
from ..report.blocks import Answer, Block, Bullets, Details, Heading, Next, Paragraph, Report, Table
from ..report.words import amount, count, duration, name_list, size
from ..results.schema import Environment
from ..results.summary import JudgedRatio, Notice
from ..runtime.model.messages import ScriptLoaders
from ..runtime.model.names import Agreement, Also, Tolerance, Verdict, Word, title_of


class Wishes(msgspec.Struct):
    """Which file --output gets, and where keep-decoded puts its pixels."""

    tolerance: Tolerance
    also: list[Also]
    decoded_dir: str
    # In GB.
    decoded_limit: float


class FixKind(Word):
    """A way to make a loader faster."""

    WORKERS = "workers"
    PERSISTENT_WORKERS = "persistent-workers"
    THREADS = "threads"
    STEPS = "steps"
    KEEP_DECODED = "keep-decoded"
    REDUCED_DECODING = "reduced-decoding"
    UINT8 = "uint8"
    CROP_FIRST = "crop-first"
    CACHE_STEPS = "cache-steps"
    TOGETHER = "together"


class Outputs(Word):
    """What a fix does to the samples, from the least to the most."""

    SAME = "same"
    CLOSE = "close"
    STEP = "step"
    OTHER_DRAWS = "other-draws"
    DIFFERENT = "different"


class PixelDifference(msgspec.Struct):
    """Between two images, in levels of 255."""

    most: float = 0
    mean: float = 0
    # The mean with its sign.
    drift: float = 0
    # Where the images lie in a sample that have moved.
    paths: list[str] = []


class Fix(msgspec.Struct):
    """One row of the table."""

    kind: FixKind
    text: str
    outputs: Outputs
    # The loader's rate with it over its rate without, and the 95% interval of that.
    speed_up: float = 1
    low: float | None = None
    high: float | None = None
    # The flags with which --output gets its file.
    options: list[str] = []
    # Whether those that were given select it.
    is_selected: bool = False
    file: str | None = None
    # What to write, and where, as FILE:NUMBER. For a file, these adopt it.
    edit: str | None = None
    line: str | None = None
    # The names of those in its file.
    rewrites: list[str] = []
    # At the end of the pipeline, over the samples that were checked.
    difference: PixelDifference | None = None
    # Where it has a better order of steps: that order, as an edit that needs no file.
    order: str | None = None


class Kept(msgspec.Struct):
    """A faster function or order that is part of a file."""

    name: str
    description: str
    # Its time over that of what it replaces. None where it was timed only in the whole loader.
    ratio: float | None = None


class Rejected(msgspec.Struct):
    """A rewrite or a fix that was left out, with the reason."""

    name: str
    reason: str


class DiskNeed(msgspec.Struct):
    """What keep-decoded takes."""

    sample_mb: float
    # Of the whole Dataset, where that is known.
    samples: int | None
    folder: str
    # The most that its file will ever keep there.
    limit_gb: float
    # What the disk has free for it.
    room_gb: float

    @property
    def share_that_fits(self) -> float:
        return min(1000 * min(self.limit_gb, self.room_gb) / (self.samples * self.sample_mb), 1) if self.samples else 1


class LoaderGain(msgspec.Struct):
    """The samples a second of the user's own DataLoader as it is configured, or else of one with a worker."""

    workers: int
    original: float
    tuned: float


class Tuned(msgspec.Struct):
    """What tuning one variant gave. From `outputs` on, the fields are of the file that the options select."""

    task: str
    variant: str
    # Those that are surely faster, the greatest speed-up first.
    fixes: list[Fix] = []
    together: Fix | None = None
    rejected: list[Rejected] = []
    notes: list[str] = []
    disk: DiskNeed | None = None
    # The original's mean time in each step and stage.
    times_us: dict[str, float] = {}
    # Whether a script's own samples were compared with and without each file.
    checked_on_script: bool = False
    outputs: Agreement = Agreement.IDENTICAL
    # The time of the steps with it over that without. With no file, all ratios are 1.
    ratio: float = 1.0
    low: float | None = 1.0
    high: float | None = 1.0
    # The same for the whole loader.
    end_to_end: JudgedRatio = msgspec.field(default_factory=lambda: JudgedRatio(1.0, 1.0, 1.0, Verdict.SAME))
    loader: LoaderGain | None = None
    rewrites: list[Kept] = []
    difference: PixelDifference | None = None
    # The whole module, and where --output has written it.
    code: str | None = None
    file: str | None = None
    # The two lines that adopt it, and where the second goes.
    edit: str | None = None
    edit_place: str | None = None


class Tuning(msgspec.Struct):
    """All that one run of `tune` found."""

    tuned: list[Tuned]
    tolerance: Tolerance
    source: str
    environment: Environment
    loaders: list[ScriptLoaders] = []
    warnings: list[Notice] = []


# --- The report of `tune`: one table of fixes, and an answer that is the best of them.

_IN_SHORT = {
    Outputs.SAME: "the same",
    Outputs.CLOSE: "within 2 levels",
    Outputs.STEP: "4 levels a step",
    Outputs.OTHER_DRAWS: "other draws",
    Outputs.DIFFERENT: "other pixels",
}
_PROMISES = {
    Outputs.SAME: "The output is the same, bit for bit.",
    Outputs.CLOSE: "The output is within 2 levels of 255, from the same random draws.",
    Outputs.STEP: "Each replaced step is within 4 levels of 255, from the same random draws.",
    Outputs.OTHER_DRAWS: "With it, the samples are as before, but from other random draws.",
    Outputs.DIFFERENT: "The images are not the same, so check that the model trains as well.",
}
# For a Dataset of an unknown size.
_SOME_SAMPLES = 100_000


def tuning_report(tuning: Tuning, command: str = "") -> Report:
    """Of several variants, the answer is that of the one which gains most."""
    answers = [_answer(tuned, bool(tuning.loaders), command) for tuned in tuning.tuned]
    gains = [max((fix.speed_up for fix in tuned.fixes), default=1) for tuned in tuning.tuned]
    answer = answers[gains.index(max(gains))]
    body = loader_blocks(tuning.loaders)
    for tuned, own in zip(tuning.tuned, answers, strict=True):
        if tuning.tuned[1:]:
            body.append(Heading(title_of(tuned.task, tuned.variant)))
            own.result = f"'{tuned.variant}': {own.result}"
        body += _fixes(tuned, own.next, command)
        if own is not answer:
            body += [Paragraph(own.result), *own.cause_blocks()]
    body += [Details("The data", [Bullets([tuning.source])]), environment_details(tuning.environment, command)]
    return Report(
        "tune", answer, problem_lines([], tuning.warnings, answer.next), body, tuning, lambda: _csv_rows(tuning)
    )


def _fixes(tuned: Tuned, step: Next, command: str) -> list[Block]:
    rows = [[fix.text, _speed_up_of(fix), _output_of(fix), _to_take(fix)] for fix in tuned.fixes]
    blocks: list[Block] = [Table(["fix", "faster", "output", "to take it"], rows, "lrll", ranked=True)] if rows else []
    notes = [
        f"{fix.text.capitalize()}: {str(fix.edit).rstrip('.')}."
        for fix in tuned.fixes
        if not fix.file and fix.kind != step.kind
    ]
    reducing = [fix for fix in tuned.fixes[1:] if fix.kind == FixKind.REDUCED_DECODING]
    notes += [f"Decoding at a smaller scale: {go_on(promise_of(fix))}" for fix in reducing]
    orders = dict.fromkeys(fix.order for fix in tuned.fixes if fix.order)
    notes += [f"The better order needs no file, if you write it yourself: {order}." for order in orders]
    if tuned.disk and any(FixKind.KEEP_DECODED in fix.rewrites for fix in filter(None, [*tuned.fixes, tuned.together])):
        notes.append(disk_sentence(tuned.disk))
    # Whoever has asked for one is told why it is missing.
    asked_for = [one for one in tuned.rejected if one.name in list(Also) and one.name in command]
    notes += [f"No {one.name}: {one.reason}." for one in asked_for]
    contents = [f"{os.path.basename(fix.file)}: {', '.join(fix.rewrites)}." for fix in tuned.fixes if fix.file]
    reasons = [f"{one.name}: {one.reason}." for one in tuned.rejected if one not in asked_for]
    return [
        *blocks,
        *([Bullets(notes)] if notes else []),
        Details("What the files have", [Bullets(contents)] if contents else []),
        Details("Tried, and left out", [Bullets(reasons)] if reasons else []),
    ]


def _speed_up_of(fix: Fix) -> str:
    """Time runs out before a noisy row is settled, so its digits alone would promise too much."""
    assert fix.low and fix.high
    return f"{fix.speed_up:.2f} ±{(fix.high - fix.low) / 2:.2f}"


def _output_of(fix: Fix) -> str:
    return "other type" if fix.kind == FixKind.UINT8 else _IN_SHORT[fix.outputs]


def _to_take(fix: Fix) -> str:
    return f"--apply {fix.file}" if fix.file else f"edit {fix.line or 'it'}"


def _answer(tuned: Tuned, is_script: bool, command: str) -> Answer:
    if not tuned.fixes:
        bars = bars_of(f"Where a sample's {duration(sum(tuned.times_us.values()))} go", tuned.times_us)
        step = Next("nothing", "see which functions take the time:", follow_up(command, "profile"))
        step = step if step.code else Next("nothing", "see which functions take the time, with `profile`.")
        return Answer("Nothing that tune can try is surely faster here.", step, list(tuned.notes), bars, Verdict.SAME)
    best = tuned.fixes[0]
    assert tuned.loader
    result = (
        f"The best fix, {best.text}, makes {'your' if is_script else 'a'} loader {_times(best)}, from "
        f"{amount(tuned.loader.original)} samples/s with {count(tuned.loader.workers, 'worker')}."
    )
    cause = [] if tuned.file or best.kind == FixKind.UINT8 else [promise_of(best)]
    if best.kind == FixKind.PERSISTENT_WORKERS and tuned.fixes[1:]:
        cause.append("The workers' start is a large part of each epoch. Once it is gone, the other fixes gain more.")
    if both := tuned.together:
        file = f" Their file is {both.file}, which has none of the edits." if both.file else ""
        cause.append(f"Together, these make it {_times(both)}: {both.text}.{file}")
    if tuned.file:
        (written,) = (fix for fix in tuned.fixes if fix.is_selected)
        cause.append(f"With {tuned.file} it is {_times(written)}. {promise_of(written)}")
        text = f"add these lines: the first to your imports, and the second {tuned.edit_place}"
        step = Next("adopt", _with_colon(text), tuned.edit or "")
    elif best.file:
        text = f"copy {best.file} to faster.py beside your code. Add the first line to your imports, and the second"
        step = Next("adopt", _with_colon(f"{text} {tuned.edit_place}"), best.edit or "")
    else:
        step = Next(best.kind, f"edit {best.line or 'your code'}: {str(best.edit).rstrip('.')}.")
    return Answer(result, step, cause + tuned.notes, kind=Verdict.FASTER)


def _with_colon(text: str) -> str:
    return text if text.endswith(":") else f"{text}:"


def _times(fix: Fix) -> str:
    return f"{fix.speed_up:.2f} times as fast ({fix.low:.2f} to {fix.high:.2f})"


def promise_of(fix: Fix) -> str:
    """For the report and the file alike."""
    promise = _PROMISES[fix.outputs]
    if fix.difference and fix.outputs != Outputs.SAME:
        apart = fix.difference
        promise += (
            f" At the end, pixels differed by {apart.mean:.2f} levels on average, and by {apart.most:.0f} at most."
        )
        if apart.paths[1:]:
            promise += f" The outputs that move are {name_list(apart.paths)}."
    return promise


def disk_sentence(disk: DiskNeed) -> str:
    samples = disk.samples or _SOME_SAMPLES
    whole_gb = samples * disk.sample_mb / 1000
    subject = f"All {count(samples, 'sample')}" if disk.samples else f"Each {samples:,} samples"
    sentence = (
        f"Kept images count from the second epoch. {subject} need up to about {size(whole_gb * 1e9)} in "
        f"{disk.folder}, which never gets more than {size(disk.limit_gb * 1e9)}."
    )
    if disk.share_that_fits < 1:
        sentence += f" Only {disk.share_that_fits:.0%} of them fit there, which the figure allows for."
    return sentence


def _csv_rows(tuning: Tuning) -> Iterator[tuple[Any, ...]]:
    yield "task", "variant", "kind", "name", "ratio", "text"
    for tuned in tuning.tuned:
        rows: list[tuple[Any, ...]] = [("whole", "", tuned.ratio, tuned.outputs)]
        rows += [("fix", fix.kind, 1 / fix.speed_up, fix.text) for fix in filter(None, [*tuned.fixes, tuned.together])]
        rows += [("rewrite", one.name, one.ratio, one.description) for one in tuned.rewrites]
        rows += [("rejected", one.name, None, one.reason) for one in tuned.rejected]
        yield from ((tuned.task, tuned.variant, *row) for row in rows)
