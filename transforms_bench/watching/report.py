"""The report of a watched run: the answer, the findings, each loader, and the steps of those that matter."""

import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from ..analysis.summary import Stages
from ..model.ids import NO_TRANSFORM, distinct_names
from ..render.blocks import Block, Bullets, Code, Details, Heading, Paragraph, Table
from ..render.context import problem_blocks
from ..render.export import Report
from ..render.numbers import amount, count
from ..render.pictures import Picture
from ..render.stages import inner_span_blocks
from ..render.tables import quantile_table
from ..results.schema import Record
from .answer import answer_sentences, ending_sentences, loader_to_blame
from .summarise import summarise_watch
from .summary import Bottleneck, WatchedLoaderSummary, WatchSummary, leading_loader

_COLUMNS = ("name", "rank", "trains", "batches", "samples", "workers", "samples_per_second", "wait_share")
_VERSIONS = {"python": "Python", "torch": "torch", "torchvision": "torchvision", "pillow": "Pillow"}
_MOST_RANKS_NAMED = 8
_MOST_TIMELINES = 8


def watch_report(record: Record) -> Report:
    summary = summarise_watch(record)
    blocks = _blocks(summary, shlex.join(record.study.what.command))
    return Report(summary, _rows(summary), "watch", blocks, _answer(summary), charts=lambda: _charts(record))


def _charts(record: Record) -> list[Picture]:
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


def _answer(summary: WatchSummary) -> list[Block]:
    is_block = not summary.command
    sentences = ending_sentences(summary.watched, is_block) + answer_sentences(summary.watched, is_block)
    blocks: list[Block] = [Heading("Answer"), Paragraph(" ".join(sentences))]
    if findings := _findings(summary.watched.loaders):
        blocks += [Heading("Findings"), Bullets(findings)]
    return blocks + problem_blocks([], summary.warnings)


def _blocks(summary: WatchSummary, command: str) -> list[Block]:
    """`command` is the one that trained, and is empty for a block of Python."""
    loaders = summary.watched.loaders
    leading = leading_loader(loaders, summary.watched.slowest_rank)
    if leading is None:
        return [Details("Environment", _environment(summary))] if summary.watched.training else []
    of_rank = [loader for loader in loaders if loader.rank == leading.rank]
    blocks: list[Block] = [Heading("Loaders"), _loader_table(loaders), Bullets([_describe(one) for one in of_rank])]
    blocks += _stage_blocks(of_rank)
    for loader in of_rank:
        if loader is leading or loader.trains:
            blocks += _step_blocks(loader)
    if loader_to_blame(summary.watched) and leading.bottleneck == Bottleneck.SAMPLES and command:
        blocks += _next_steps(leading, command, summary.watched.apply)
    return [*blocks, Details("Environment", _environment(summary))]


def _next_steps(loader: WatchedLoaderSummary, command: str, applied: str | None) -> list[Block]:
    if loader.costliest and not loader.costliest.is_step and loader.costliest.name in ("other", "collate"):
        aim = "To see which lines of yours, or which functions, take that time:"
        first = "run --brief"
    else:
        aim = "To look for faster transforms, or inside the steps:"
        first = "tune"
    profile = f"profile --apply {shlex.quote(applied)}" if applied else "profile"
    lines = [f"transforms-bench {name} --command -- {command}" for name in (first, profile)]
    return [Paragraph(aim), Code("\n".join(lines))]


def _rows(summary: WatchSummary) -> Iterator[tuple[Any, ...]]:
    yield *_COLUMNS, "workers_needed", "findings"
    for loader in summary.watched.loaders:
        kinds = " ".join(finding.kind for finding in loader.findings)
        yield *(getattr(loader, column) for column in _COLUMNS), loader.workers_needed, kinds


def _findings(loaders: list[WatchedLoaderSummary]) -> list[str]:
    """Ranks that have the same finding share one entry, with the figures of the first."""
    has_ranks = len({loader.rank for loader in loaders}) > 1
    ranks: dict[tuple[str, str], list[int]] = {}
    texts: dict[tuple[str, str], str] = {}
    for loader in loaders:
        for finding in loader.findings:
            key = finding.kind, loader.name
            ranks.setdefault(key, []).append(loader.rank)
            texts.setdefault(key, f"{finding.text}\nRemedy: {finding.remedy}")
    entries = []
    for (kind, name), text in texts.items():
        where = f" on {_name_ranks(ranks[kind, name])}" if has_ranks else ""
        entries.append(f"{kind}, in '{name}'{where}: {text}")
    return entries


def _name_ranks(ranks: list[int]) -> str:
    if len(ranks) > _MOST_RANKS_NAMED:
        return count(len(ranks), "rank")
    return f"rank{'s' if ranks[1:] else ''} {', '.join(map(str, ranks))}"


def _loader_table(loaders: list[WatchedLoaderSummary]) -> Table:
    headers = ["loader", "rank", "trains", "workers", "batches", "samples", "seconds", "samples/s", "waiting"]
    rows = [
        [
            loader.name,
            str(loader.rank),
            "yes" if loader.trains else "no",
            str(loader.workers),
            f"{loader.batches:,}",
            f"{loader.samples:,}",
            amount(loader.seconds),
            amount(loader.samples_per_second),
            f"{loader.wait_share:.0%}",
        ]
        for loader in loaders
    ]
    return Table(headers, rows, align="lrlrrrrrr")


def _describe(loader: WatchedLoaderSummary) -> str:
    size = f" in batches of {loader.batch_size}" if loader.batch_size else ""
    left_out = ""
    if loader.other_batches:
        left_out = f", without the batches of epochs that did not train ({loader.other_batches:,})"
    return (
        f"{loader.name}: {count(loader.epochs, 'epoch')} of a {loader.loader_class}{size}{left_out}, at {loader.line}"
    )


def _stage_blocks(loaders: list[WatchedLoaderSummary]) -> list[Block]:
    rows = []
    for loader in loaders:
        if stages := loader.stages:
            times = [*msgspec.structs.astuple(stages), stages.whole]
            rows.append([loader.name, *map(amount, times), f"{loader.timed_samples:,}"])
    headers = ["loader", *Stages.__struct_fields__, "whole", "samples timed"]
    blocks: list[Block] = []
    if rows:
        blocks += [Heading("From file to batch, during the training (mean µs for one sample)")]
        blocks += [Table(headers, rows, align="l" + "r" * (len(headers) - 1))]
    if untimed := [f"'{loader.name}'" for loader in loaders if loader.batches and not loader.stages]:
        blocks.append(
            Paragraph(
                f"No steps were timed for {', '.join(untimed)}. That needs torch's own iterator, and workers that "
                "start while it is watched or else the main thread."
            )
        )
    return blocks


def _step_blocks(loader: WatchedLoaderSummary) -> list[Block]:
    if loader.total is None or [step.name for step in loader.steps] == [NO_TRANSFORM]:
        return []
    table = quantile_table(loader.steps, loader.total)
    return [Heading(f"The steps of {loader.name} (µs)"), table, *inner_span_blocks(loader.name, loader.steps)]


def _environment(summary: WatchSummary) -> list[Block]:
    environment = summary.environment
    versions = ", ".join(f"{title} {environment[key]}" for key, title in _VERSIONS.items() if key in environment)
    machine = f"{environment.get('cpu')} ({environment.get('cpus')} usable), {environment.get('host')}"
    return [Bullets([versions, f"{machine}, {environment.get('os')}", summary.command or "A block of Python"])]
