"""`compare` for two results of `watch`: one ratio, of the time that training takes for a sample.

Each result is one run, so nothing tells how much another would differ. There is no interval, and so no verdict.
"""

from collections.abc import Iterator

import msgspec

from ..analysis.wording import Notice, NoticeKind
from ..model.errors import InputError
from ..render.context import problem_lines
from ..render.export import Answer, Report
from ..render.numbers import amount
from ..results.identity import environment_differences
from ..results.schema import Record
from .answer import watch_answer
from .summarise import summarise_watch
from .summary import WatchedSummary

# The start of a run weighs differently in two whose lengths differ by this factor.
_MOST_LENGTH_FACTOR = 2


class ComparedRun(msgspec.Struct):
    """One of the two trainings."""

    # In the unit of the comparison, for each second.
    rate: float
    wait_share: float | None
    batches: int


class WatchedChange(msgspec.Struct):
    """`ratio` is the new training's time for one unit over the old one's, as in any comparison."""

    ratio: float
    # "samples", or "batches" where the samples of either are not known.
    unit: str
    old: ComparedRun
    new: ComparedRun


class WatchComparison(msgspec.Struct):
    """All that the report says."""

    watched: WatchedChange
    warnings: list[Notice]


def compare_watched(old: Record, new: Record) -> Report:
    if not (old.watched and new.watched):
        raise InputError("only one of the results is from `watch`. Compare two of `watch`, or two of other commands.")
    summaries = {"OLD": summarise_watch(old), "NEW": summarise_watch(new)}
    for name, summary in summaries.items():
        if summary.watched.training is None:
            raise InputError(f"{name} has no training step, so it has no rate. Watch a run that trains.")
    trainings = [summary.watched.training for summary in summaries.values()]
    unit = "samples" if all(one and one.samples_per_second for one in trainings) else "batches"
    before, after = (_side(summary.watched, unit) for summary in summaries.values())
    change = WatchedChange(before.rate / after.rate, unit, before, after)
    warnings = list(_notices(old, new, change))
    for name, summary in summaries.items():
        warnings += [Notice(one.kind, f"In {name}: {one.message}") for one in summary.warnings]
    answer = _answer(change, watch_answer(summaries["NEW"].watched, new.study.what.command))
    rows = [
        ("unit", "old_rate", "new_rate", "ratio", "old_wait_share", "new_wait_share"),
        (unit, before.rate, after.rate, change.ratio, before.wait_share, after.wait_share),
    ]
    return Report(
        "compare", answer, problem_lines([], warnings, answer.next), [], WatchComparison(change, warnings), lambda: rows
    )


def _side(watched: WatchedSummary, unit: str) -> ComparedRun:
    training = watched.training
    assert training
    batches_per_second = training.ranks * max(training.batches, 1) / training.seconds
    rate = training.samples_per_second if unit == "samples" else batches_per_second
    assert rate
    return ComparedRun(rate, watched.wait_share, training.batches)


def _notices(old: Record, new: Record, change: WatchedChange) -> Iterator[Notice]:
    if differences := environment_differences(old.environment, new.environment, machine=True):
        yield NoticeKind.OTHER_MACHINE.notice("; ".join(differences))
    shorter, longer = sorted((change.old.batches, change.new.batches))
    if longer > _MOST_LENGTH_FACTOR * shorter:
        yield NoticeKind.OTHER_LENGTH.notice(change.old.batches, change.new.batches)


def _answer(change: WatchedChange, of_new: Answer) -> Answer:
    """What is left to do is the same as after the new run."""
    old, new = change.old, change.new
    speed = (
        f"is {1 / change.ratio:.2f} times as fast" if change.ratio <= 1 else f"takes {change.ratio:.2f} times as long"
    )
    result = f"The new training {speed} as the old: {amount(new.rate)} {change.unit}/s against {amount(old.rate)}."
    if old.wait_share is not None and new.wait_share is not None:
        result += f" It waits for data {new.wait_share:.0%} of the time, against {old.wait_share:.0%}."
    doubt = "These are single runs. Watch the old one again to see how much the machine alone moves the rate."
    return Answer(result, of_new.next, [doubt, *of_new.cause], of_new.bars)
