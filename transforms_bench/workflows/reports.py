"""The report of a result or of two, with the rows and the pictures that only their raw times can give."""

from dataclasses import replace
from functools import cache

from ..analysis.summary import BenchmarkSummary, Summary
from ..analysis.times import distributions
from ..render import rows
from ..render.blocks import Block, Gallery, Heading
from ..render.export import Report
from ..render.run import run_report
from ..results.schema import Record


def result_report(record: Record, summary: Summary, replay: bool = False) -> Report:
    @cache
    def galleries() -> dict[str, Gallery]:
        from .previews import replayed_galleries, saved_galleries

        return replayed_galleries(record) if replay else saved_galleries(record)

    def illustrate(benchmark: BenchmarkSummary) -> list[Block]:
        from ..render.charts import distribution_chart

        blocks = _charts(benchmark, summary)
        if found := distributions(next(one for one in record.benchmarks if one.task == benchmark.task)):
            blocks.append(distribution_chart(found))
        if gallery := galleries().get(benchmark.task):
            blocks += [Heading("Samples as each variant returns them"), gallery]
        return blocks

    table = rows.epoch_rows if any(one.loader for one in record.benchmarks) else rows.time_rows
    return replace(run_report(summary, illustrate), rows=table(record))


def changes_report(summary: Summary) -> Report:
    return replace(run_report(summary, lambda benchmark: _charts(benchmark, summary)), rows=rows.change_rows(summary))


def _charts(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    # Only now, since Matplotlib takes long to import.
    from ..render.charts import task_charts

    return [*task_charts(benchmark, summary.threshold)]
