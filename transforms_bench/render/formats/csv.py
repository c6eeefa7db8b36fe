"""CSV: raw rows, for a spreadsheet or a data frame."""

import csv
import io
import itertools
from collections.abc import Iterator
from typing import Any

from ..export import Report

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_IN_PIECE = 10_000


def export(report: Report) -> Iterator[str]:
    """In pieces, since a merged result may have millions of rows."""
    rows = iter(report.rows())
    while batch := list(itertools.islice(rows, _ROWS_IN_PIECE)):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in batch)
        yield text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a name such as =A1 as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
