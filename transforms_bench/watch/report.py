"""The report of a watched run, and of two against each other.

The answer ends it. The loaders, their steps and the findings stand before that, and a page adds a chart of the waiting
over time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ..bench.context import environment_details, problem_lines
from ..bench.report import quantile_table, span_details, stage_table
from ..report.blocks import Answer, Block, Bullets, Details, Illustrations, Paragraph, Report, Table
from ..report.words import amount, count, duration
from ..results.merge import environment_differences
from ..results.schema import Record
from ..results.summary import Notice, NoticeKind
from ..runtime.model.names import NO_TRANSFORM, InputError, distinct_names
from .answer import ending_sentence, finding_in_short, leading_finding, watch_answer
from .summarise import summarise_watch
from .summary import LoaderFinding, TrainingSummary, WatchedLoaderSummary, WatchedSummary, WatchSummary, leading_loader

_COLUMNS = ("name", "rank", "trains", "batches", "samples", "workers", "samples_per_second", "wait_share")
_MOST_LOADERS = 4
_MOST_RANKS_NAMED = 8
_MOST_TIMELINES = 8
# Validation that takes less of the training's time is not worth a word.
_LEAST_TOLD_SHARE = 0.02


def watch_report(record: Record) -> Report:
    summary = summarise_watch(record)
    watched = summary.watched
    command = record.study.what.command
    answer = watch_answer(watched, command)
    ending = ending_sentence(watched, command)
    problems = [ending] if ending and ending not in answer.result else []
    problems += _findings(watched, answer) + problem_lines([], summary.warnings, answer.next)
    body: list[Block] = [*_loaders(watched), *_training(watched), Illustrations(lambda: _charts(record))]
    if watched.training or watched.loaders:
        body += [*_details(watched), environment_details(summary.environment, summary.command, summary.created)]
    return Report("watch", answer, problems, body, summary, lambda: _rows(summary))


def _of_slowest_rank(watched: WatchedSummary) -> list[WatchedLoaderSummary]:
    leading = leading_loader(watched.loaders, watched.slowest_rank)
    return [loader for loader in watched.loaders if leading and loader.rank == leading.rank]


def _loaders(watched: WatchedSummary) -> list[Block]:
    """Those of one rank that take longest, and the others among the details."""
    longest = sorted(_of_slowest_rank(watched), key=lambda loader: (not loader.trains, -loader.seconds))[:_MOST_LOADERS]
    if len(longest) == len(watched.loaders):
        return [_loader_table(longest)] if longest else []
    return [_loader_table(longest), Details("All loaders", [_loader_table(watched.loaders, with_ranks=True)])]


def _loader_table(loaders: list[WatchedLoaderSummary], with_ranks: bool = False) -> Table:
    rows = [
        [
            f"{loader.use}, rank {loader.rank}" if with_ranks else loader.use,
            loader.name,
            str(loader.workers),
            f"{loader.batches:,}",
            duration(1e6 * loader.seconds),
            amount(loader.samples_per_second),
            f"{loader.wait_share:.0%}",
        ]
        for loader in loaders
    ]
    return Table(["loader", "Dataset", "workers", "batches", "time", "samples/s", "wait in it"], rows, align="llrrrrr")


def _training(watched: WatchedSummary) -> list[Block]:
    """What the table of loaders does not tell."""
    training = watched.training
    sentences = []
    if applied := dict.fromkeys(one.use for one in watched.loaders if one.applied):
        sentences.append(f"{watched.apply} was applied to {' and '.join(applied)}.")
    if training:
        loaders = [loader for loader in _of_slowest_rank(watched) if loader.trains]
        if training.ranks > 1 or len(loaders) != 1:
            sentences.append(_rate(training))
        if training.ranks > 1:
            sentences.append(_ranks(training))
        if training.validation_seconds >= _LEAST_TOLD_SHARE * training.seconds:
            sentences.append(
                f"Validation took {duration(1e6 * training.validation_seconds)}, which is not counted below."
            )
    return [Paragraph(" ".join(sentences))] if sentences else []


def _rate(training: TrainingSummary) -> str:
    batches_per_second = training.ranks * training.batches / training.seconds
    rate = training.samples_per_second
    return (
        f"The whole training does {f'{amount(rate)} samples' if rate else f'{amount(batches_per_second)} batches'}/s."
    )


def _ranks(training: TrainingSummary) -> str:
    slowest = f"rank {training.rank}, the slowest of {training.ranks}"
    if not training.ranks_wait_for_each_other:
        return f"The share is that of {slowest}."
    return (
        f"The ranks wait for each other, so the longest wait of each step counts. By itself, {slowest}, waits "
        f"{training.own_wait_share:.0%} of the time."
    )


def _details(watched: WatchedSummary) -> list[Block]:
    loaders = _of_slowest_rank(watched)
    blocks: list[Block] = [
        Details("Each loader", [Bullets(list(map(_describe, loaders)))] if loaders else []),
        Details("From file to batch", stage_table("loader", {loader.use: loader.stages for loader in loaders})),
    ]
    lines = [
        f"{one.use}, {stage}: {line}" for one in loaders for stage in one.slow_lines for line in one.slow_lines[stage]
    ]
    blocks.append(Details("The slowest lines", [Bullets(lines)] if lines else []))
    for loader in loaders:
        if loader.total and [step.name for step in loader.steps] != [NO_TRANSFORM]:
            blocks.append(Details(f"The steps of {loader.use} (µs)", [quantile_table(loader.steps, loader.total)]))
            blocks.append(span_details(loader.use, loader.steps))
    return blocks


def _describe(loader: WatchedLoaderSummary) -> str:
    facts = [f"{count(loader.samples, 'sample')} in {count(loader.epochs, 'epoch')} of a {loader.loader_class}"]
    if loader.other_batches:
        facts.append(f"without {count(loader.other_batches, 'batch')} that did not train")
    if loader.workers_needed:
        facts.append(f"needs about {count(loader.workers_needed, 'worker')} with a processor each")
    facts.append(f"{count(loader.timed_samples, 'sample')} of {count(loader.timed_batches, 'batch')} timed in detail")
    return f"{loader.use}: {'; '.join(facts)}; at {loader.line}"


def _charts(record: Record) -> list[Block]:
    """Of many timelines, those with the most waiting are drawn."""
    from ..report.charts import waiting_chart

    processes = record.watched.processes if record.watched else []
    has_ranks = len({process.rank for process in processes}) > 1
    named = [
        (f"{name}, rank {process.rank}" if has_ranks else name, timeline)
        for process in processes
        for name, timeline in process.timelines.items()
        if timeline.wait_ns and timeline.body_ns
    ]
    timelines = dict(zip(distinct_names(name for name, _ in named), (one for _, one in named), strict=True))
    longest = sorted(timelines, key=lambda name: -sum(timelines[name].wait_ns))[:_MOST_TIMELINES]
    return [waiting_chart({name: one for name, one in timelines.items() if name in longest})] if timelines else []


def _rows(summary: WatchSummary) -> Iterator[tuple[Any, ...]]:
    yield *_COLUMNS, "workers_needed", "findings"
    for loader in summary.watched.loaders:
        kinds = " ".join(finding.kind for finding in loader.findings)
        yield *(getattr(loader, column) for column in _COLUMNS), loader.workers_needed, kinds


def _findings(watched: WatchedSummary, answer: Answer) -> list[str]:
    """Without the one that the answer tells. Ranks that have the same one share an entry, with the first's figures."""
    leading = leading_finding(watched)
    alike: dict[tuple[str, str], list[tuple[int, LoaderFinding]]] = {}
    for loader in watched.loaders:
        for finding in loader.findings:
            alike.setdefault((finding.kind, loader.use), []).append((loader.rank, finding))
    has_ranks = len({loader.rank for loader in watched.loaders}) > 1
    entries = []
    for (kind, use), found in alike.items():
        ranks, findings = zip(*found, strict=True)
        if kind != answer.next.kind or not any(finding is leading for finding in findings):
            where = f" on {_name_ranks(ranks)}" if has_ranks else ""
            entries.append(f"{kind}, in {use}{where}: {' '.join(finding_in_short(findings[0]))}")
    return entries


def _name_ranks(ranks: Sequence[int]) -> str:
    if len(ranks) > _MOST_RANKS_NAMED:
        return count(len(ranks), "rank")
    return f"rank{'s' if ranks[1:] else ''} {', '.join(map(str, ranks))}"


# --- `compare` for two results of `watch`: one ratio, of the time that training takes for a sample.
#
# Each result is one run, so nothing tells how much another would differ. There is no interval, and so no verdict.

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
