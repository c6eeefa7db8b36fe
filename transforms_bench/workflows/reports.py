"""Gathering what a report of a result, a comparison or a profile needs, for any format."""

from typing import Any

from ..analysis.profile import Profile
from ..analysis.summary import Summary
from ..analysis.times import distributions
from ..render import rows
from ..render.export import Illustrations, Report
from ..render.profile import profile_blocks
from ..results.schema import Record


def result_report(record: Record, summary: Summary, in_memory: Any = None) -> Report:
    def illustrations() -> Illustrations:
        from .previews import galleries

        return {one.task: distributions(one) for one in record.benchmarks}, galleries(record, in_memory)

    table = rows.epoch_rows if any(one.loader for one in record.benchmarks) else rows.time_rows
    return Report(summary, table(record), illustrations=illustrations)


def changes_report(summary: Summary) -> Report:
    return Report(summary, rows.change_rows(summary))


def profile_report(profile: Profile) -> Report:
    return Report(profile, rows.profile_rows(profile), "profile", profile_blocks(profile))
