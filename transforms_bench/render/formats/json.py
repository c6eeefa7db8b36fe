"""JSON: all that a report says, for programs."""

import msgspec

from ...results.store import encode_json
from ..export import Report


def export(report: Report) -> list[str]:
    return [msgspec.json.format(encode_json(report.fields())).decode() + "\n"]
