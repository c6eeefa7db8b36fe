"""From a result, a comparison or a profile to its report in any format."""

from collections.abc import Iterable
from typing import Any

import msgspec

from ..analysis.distributions import distributions
from ..analysis.profile import Profile
from ..analysis.summary import Summary
from ..render import csv
from ..render.markdown import blocks_as_markdown, render_markdown
from ..render.profile import profile_blocks
from ..render.text import blocks_as_text, render_text
from ..results.schema import Record
from ..results.store import encode_json

# A report in pieces, to be written one after the other.
Report = Iterable[str]


def result_report(record: Record, summary: Summary, format: str, in_memory: Any = None) -> Report:
    if format == "csv":
        return csv.loader_csv(record) if any(one.loader for one in record.benchmarks) else csv.times_csv(record)
    if format == "html":
        from ..render.html import render_html
        from .previews import galleries

        found = {benchmark.task: distributions(benchmark) for benchmark in record.benchmarks}
        return [render_html(summary, found, galleries(record, in_memory))]
    return summary_report(summary, format)


def summary_report(summary: Summary, format: str) -> Report:
    if format == "csv":
        return csv.changes_csv(summary)
    if format == "html":
        from ..render.html import render_html

        return [render_html(summary, {}, {})]
    return [{"text": render_text, "markdown": render_markdown, "json": _json}[format](summary)]


def profile_report(profile: Profile, format: str) -> Report:
    if format == "csv":
        return csv.profile_csv(profile)
    if format == "json":
        return [_json(profile)]
    if format == "html":
        from ..render.html import page

        return [page("profile", "", profile_blocks(profile))]
    return [(blocks_as_text if format == "text" else blocks_as_markdown)(profile_blocks(profile))]


def _json(value: Any) -> str:
    return msgspec.json.format(encode_json(value)).decode() + "\n"
