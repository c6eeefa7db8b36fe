"""The report of `tune`: one table of fixes, and an answer that is the best of them."""

import os
from collections.abc import Iterator
from typing import Any

from ..analysis.findings import name_list
from ..model.enums import Also, Verdict
from ..model.ids import title_of
from ..render.advice import go_on
from ..render.blocks import Block, Bullets, Details, Heading, Paragraph, Table
from ..render.context import environment_details, loader_blocks, problem_lines
from ..render.export import Answer, Next, Report
from ..render.numbers import amount, count, duration, size
from ..render.shares import bars_of
from ..study.commands import follow_up
from .summary import DiskNeed, Fix, FixKind, Outputs, Tuned, Tuning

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
    rows = [[fix.text, f"{fix.speed_up:.2f}", _output_of(fix), _to_take(fix)] for fix in tuned.fixes]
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
