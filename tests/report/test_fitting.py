"""Any Markdown report fits a pull-request comment."""

import random
import re

import pytest
from support import kernels_record, make_record

from transforms_bench import Result
from transforms_bench.report.blocks import Answer, Bullets, Code, Details, Heading, Next, Paragraph, Report, Table
from transforms_bench.report.formats import export


def report_of(blocks):
    return Report("", Answer("", Next("", "")), body=blocks)


def lines_in_view(text):
    depth, lines = 0, 0
    for line in text.splitlines():
        lines += depth == 0
        depth += line.startswith("<details>") - line.startswith("</details>")
    assert depth == 0
    return lines


def random_blocks(rng, words, depth=0):
    def text():
        return next(words) + "|*<" * rng.choice([0] * 60 + [100, 100, 30_000 * (rng.random() < 0.1)])

    def block():
        size = rng.choice([1, 2, 5, 30, 300 * (rng.random() < 0.3) + 1])
        return rng.choice(
            [
                lambda: Heading(text()),
                lambda: Paragraph(text()),
                lambda: Code("\n".join(text() for _ in range(size))),
                lambda: Bullets([text() for _ in range(size)]),
                lambda: Table([text()], [[text()] for _ in range(size)], "l", ranked=rng.random() < 0.5),
                lambda: Details(text(), random_blocks(rng, words, depth + 1) if depth < 2 else [Paragraph(text())]),
            ]
        )()

    return [block() for _ in range(rng.choice([1, 3, 8, 3 if depth else 40]))]


@pytest.mark.parametrize("seed", range(60))
def test_any_blocks_fit_and_nothing_goes_missing_unsaid(seed):
    words = iter(f"w{number}w" for number in range(10**6))
    (text,) = export(report_of(random_blocks(random.Random(seed), words)), "markdown")
    assert len(text) < 65_000 and lines_in_view(text) <= 58 and text.count("```") % 2 == 0
    assert len(set(re.findall(r"w\d+w", text))) == int(next(words).strip("w")) or "Left out, to fit" in text


@pytest.mark.slow
def test_a_large_comparison_of_builds_shows_its_largest_regressions_and_names_what_is_cut():
    times = {f"v{n} @ {build}": [[10 + n * (build == "new"), 10]] * 16 for n in range(120) for build in ("old", "new")}
    text = Result(make_record(times, python={"old": "a", "new": "b"})).report("markdown")
    shown = re.sub("(?s)<details>.*?</details>", "", text)
    assert len(text) < 65_000 and 35 <= lines_in_view(text) <= 58 and "| v119 | step0 |" in shown
    assert re.search(r"Left out.*'Slowdown matrix'", text) and "<summary>Environment" in text


def test_kernels_that_all_changed_still_fit():
    record = kernels_record(lambda _, build, *__: 100 if build == "old" else 200, transforms=300)
    text = Result(record).report("markdown")
    assert len(text) < 65_000 and 35 <= lines_in_view(text) <= 58


def test_a_long_table_does_not_push_out_what_follows_it():
    blocks = [Table(["a"], [["x" * 50]] * 5000, "l", ranked=True), Heading("Audit"), Bullets(["a finding"])]
    assert "- a finding" in next(export(report_of(blocks), "markdown"))


def test_a_short_report_is_left_as_it_is():
    text = Result(make_record({"a": [1, 2, 3], "b": [2, 3, 4]})).report("markdown")
    assert "rest" not in text and "Left out" not in text
