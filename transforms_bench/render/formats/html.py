"""The HTML report: one file that needs no network and runs no script."""

from importlib import resources

import jinja2

from ...model.enums import Format
from ..export import Report

_FASTER = "86, 180, 233"
_SLOWER = "230, 159, 0"


def _colour(tint: float) -> str:
    return f"rgba({_SLOWER if tint > 0 else _FASTER}, {min(abs(tint), 1):.2f})"


def export(report: Report) -> list[str]:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.undefined = jinja2.StrictUndefined
    environment.filters["kind"] = lambda part: type(part).__name__
    environment.filters["colour"] = _colour
    template = environment.from_string((resources.files(__package__) / "page.html.jinja").read_text("utf-8"))
    page = template.render(title=report.title, parts=report.blocks(Format.HTML))
    # Entities, so that the page is right whatever encoding it passes through.
    return [page.encode("ascii", "xmlcharrefreplace").decode() + "\n"]
