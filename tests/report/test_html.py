import shutil
from pathlib import Path

import numpy as np
import pytest
from support import TINY, make_record, need, with_loader, write

import transforms_bench
from transforms_bench.api import Result

HOSTILE = "<script>alert(1)</script>"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    need(chromium := shutil.which("chromium"), "Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page at a phone's width, and checks what must hold for every page."""

    def visit(html):
        address = write("page.html", html).absolute().as_uri()
        page, events = browser.new_page(viewport={"width": 380, "height": 800}), []
        page.on("request", lambda request: request.url.startswith(("data:", address)) or events.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.goto(address)
        assert events == [] and page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        return page

    return visit


def charts(page):
    """Without the first, which must be the bars."""
    bars, *others = page.locator(".bars, img.chart").all()
    assert bars.locator(".track span").first.bounding_box()["width"] > 10
    return [image.get_attribute("alt") for image in others]


def test_the_main_job(cli, visit):
    page = visit(cli("detection-ssdlite", *TINY, "--format", "html").out)
    assert charts(page) == ["Each variant against its baseline", "Time by step", "Distribution of the Totals"]
    assert page.locator("td[style]").count() == 25 and page.locator(".gallery img").count() in (10, 15)
    assert page.locator("pre").last.text_content().startswith("transforms-bench detection-ssdlite --annotations")


def test_names_stay_text(cli, visit):
    write("mine.py", f"variants = {{name: [lambda image: image] for name in [{HOSTILE!r}, '$\\\\x$ \"\\0 _猫']}}")
    page = visit(cli("mine.py", *TINY, "--threads", "1,2", "--format", "html").out)
    assert HOSTILE in page.text_content("body") and "Cost along threads" in charts(page)


def test_builds_and_workers_get_their_charts(visit):
    record = make_record({"a @ old": [1, 2, 3], "a @ new": [2, 3, 4]}, python={"old": "x", "new": "y"})
    assert "The largest changes of new against old" in charts(visit(Result(record).report("html")))
    record = with_loader(make_record({"a": [1]}), {1: [1.0]})
    assert charts(visit(Result(record).report("html")))[0].startswith("DataLoader rate")


def test_the_page_stays_small():
    times = np.random.default_rng(0).lognormal(7, 1, (11, 10_000, 6)).tolist()
    page = Result(make_record({f"variant {number}": rows for number, rows in enumerate(times)})).report("html")
    # Leaves room for the pictures of samples.
    assert len(page) < 1_000_000


def test_a_report_runs_no_code_unless_it_is_asked_to(cli):
    write("mine.py", "open('ran', 'w')\nvariants = {'a': [lambda image: image]}")
    cli("mine.py", *TINY, "--output", "run.json")
    cli("mine.py", *TINY, "--output", "bare.json", "--audit-samples", 0)
    Path("ran").unlink()
    assert "image/jpeg" in cli("report", "run.json", "--format", "html").out
    assert "--replay" in cli("report", "bare.json", "--format", "html").out
    assert "image/jpeg" in transforms_bench.load("run.json").report("html") and not Path("ran").exists()
    assert "image/jpeg" in cli("report", "bare.json", "--format", "html", "--replay").out and Path("ran").exists()


def test_a_replay_does_not_run_a_file_that_has_changed(cli):
    cli(write("mine.py", "variants = {'a': [lambda image: image]}"), *TINY, "--output", "run.json")
    write("mine.py", "open('ran', 'w')")
    assert "mine.py has moved or changed" in cli("report", "run.json", "--format", "html", "--replay").out
    assert not Path("ran").exists()
