"""Gathering what a report of a result, a comparison, a profile or a tuning needs, for any format."""

from ..analysis.profile import Profile
from ..analysis.summary import Summary
from ..analysis.times import distributions
from ..analysis.tuning import Tuning
from ..render import rows
from ..render.export import Illustrations, Report
from ..render.profile import profile_blocks
from ..render.tuning import tuning_blocks
from ..results.schema import Record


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
