"""Gathering what a report of a result, a comparison, a profile, a tuning or a watched run needs, for any format."""

import shlex

from ..analysis.profile import Profile
from ..analysis.summary import Summary
from ..analysis.times import distributions
from ..analysis.tuning import Tuning
from ..analysis.watching.summarise import summarise_watch
from ..render import rows
from ..render.export import Illustrations, Report
from ..render.pictures import Picture
from ..render.profile import profile_blocks
from ..render.tuning import tuning_blocks
from ..render.watch import watch_answer, watch_blocks, watch_rows
from ..results.schema import Record

_MOST_TIMELINES = 8


def result_report(record: Record, summary: Summary, replay: bool = False) -> Report:
    def illustrations() -> Illustrations:
        from .previews import replayed_galleries, saved_galleries

        galleries = replayed_galleries(record) if replay else saved_galleries(record)
        return {one.task: distributions(one) for one in record.benchmarks}, galleries

    table = rows.epoch_rows if any(one.loader for one in record.benchmarks) else rows.time_rows
    return Report(summary, table(record), illustrations=illustrations)


def changes_report(summary: Summary) -> Report:
    return Report(summary, rows.change_rows(summary))


def profile_report(profile: Profile) -> Report:
    return Report(profile, rows.profile_rows(profile), "profile", profile_blocks(profile))


def tuning_report(tuning: Tuning) -> Report:
    return Report(tuning, rows.tuning_rows(tuning), "tune", tuning_blocks(tuning))


def watch_report(record: Record) -> Report:
    summary = summarise_watch(record)
    blocks = watch_blocks(summary, shlex.join(record.study.what.command))
    return Report(summary, watch_rows(summary), "watch", blocks, watch_answer(summary), charts=lambda: _waiting(record))


def _waiting(record: Record) -> list[Picture]:
    """Of many loaders, those that are waited for longest are drawn."""
    from ..render.charts import waiting_chart

    processes = record.watched.processes if record.watched else []
    has_ranks = len({process.rank for process in processes}) > 1
    loaders = {
        f"{loader.name}, rank {process.rank}" if has_ranks else loader.name: loader
        for process in processes
        for loader in process.loaders
        if loader.timeline.wait_ns and loader.timeline.body_ns
    }
    longest = sorted(loaders, key=lambda name: -loaders[name].tally.wait_ns)[:_MOST_TIMELINES]
    timelines = {name: loader.timeline for name, loader in loaders.items() if name in longest}
    return [waiting_chart(timelines)] if timelines else []
