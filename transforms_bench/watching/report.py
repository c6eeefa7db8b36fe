"""The report of a watched run: its loaders, then any findings and warnings, and the answer."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..model.ids import NO_TRANSFORM, distinct_names
from ..render.blocks import Block, Bullets, Details, Illustrations, Paragraph, Table
from ..render.context import environment_details, problem_lines
from ..render.export import Answer, Report
from ..render.numbers import amount, count, duration
from ..render.tables import quantile_table, span_details, stage_table
from ..results.schema import Record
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
    from ..render.charts import waiting_chart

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
