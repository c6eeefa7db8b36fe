import csv
import io

import pytest
from support import make_record

from transforms_bench.api import Result
from transforms_bench.report.formats import escape


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a | b\nc", r"a \| b c"),
        ("<img src=x> & co", "&lt;img src=x&gt; &amp; co"),
        ("[x](y) *z* `c` $m$", r"\[x\](y) \*z\* \`c\` \$m\$"),
        ("_private_ snake_case", r"\_private\_ snake_case"),
        ("@someone #12 a @ b", "`@someone` `#12` a @ b"),
        ("# title", r"\# title"),
    ],
)
def test_markdown_escapes(text, expected):
    assert escape(text) == expected


def report(name, format):
    return Result(make_record({name: [1, 2], "plain": [30, 40]}, {name: [name]})).report(format)


@pytest.mark.parametrize(("name", "cell"), [("=1+1", "'=1+1"), ('a,"b"\nc', 'a,"b"\nc'), ("@x", "'@x")])
def test_csv_cells_stay_text(name, cell):
    row = list(csv.reader(io.StringIO(report(name, "csv"))))[1]
    assert row == ["mine.py", cell, "0", "0", cell, "1.0"]


def test_markdown_has_no_raw_tags_of_a_name():
    assert "<script>" not in report("</details><script>", "markdown")


def test_text_keeps_numbers_as_names_and_drops_terminal_codes():
    assert "\n1e3 " in report("1e3", "text") and "\x1b" not in report("\x1b[2J", "text")
