"""Runs every command and snippet of the README, the docs and --help, on a few small images."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import DIALECTS, LATEST_RELEASE, ROOT, write

from transforms_bench.cli.parsers import COMMANDS, HELP, make_parser
from transforms_bench.runtime.model.tasks import TASKS

PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# This is what runs the tests, in the environment that it makes.
SET_UP = {"scripts/test", "source .venv/bin/activate"}
# Each needs what the one before it made.
CLUSTER = ["submit", "status", "merge"]
# The exit status that each verdict of a gate calls for.
GATE_STATUSES = {"regressed": 1, "no-regression": 0, "inconclusive": 0, "cut-short": 3, "not-judged": 3}
GATE_STATUSES["likely-regressed"] = 3


def text_of(page):
    return PAGES[page].read_text("utf-8")


def file_named_in(code):
    return match[1] if (match := re.match(r"# (\S+\.(py|toml))\n", code)) else None


@pytest.fixture
def home(tmp_path, photos, tunes_clock, monkeypatch, forked):
    """What the pages take a reader to have."""
    monkeypatch.setenv("HOME", str(tmp_path))
    # A page clears it.
    monkeypatch.setenv("TRANSFORMS_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COCO_ROOT", str(shutil.copytree(DIALECTS / "clean", tmp_path / "coco")))
    Path("examples").mkdir()
    for name in ("train.py", "make_photos.py"):
        shutil.copy(ROOT / "examples" / name, "examples"), shutil.copy(ROOT / "examples" / name, ".")
    shutil.copy("train.py", "edited.py")
    for name in ("run", "old", "new"):
        shutil.copy(LATEST_RELEASE / "plain.json", f"{name}.json")
    for name in ("old", "new"):
        write(f"envs/{name}/bin/python", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write("mine.py", next(code for _, code in FENCE.findall(text_of("pipelines.md")) if file_named_in(code)))
    for words in (["init"], ["add", "mine.py", "train.py"], ["commit", "--message", "Begin"]):
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=", *words], check=True, capture_output=True)
    yield
    sys.modules.pop("faster", None)


def smaller(program, words):
    """Options that cut the work down. The data is small already."""
    if program == "scripts/bench":
        return ["--synthetic", "--num-samples", 3]
    if "watch" in words:
        return []
    if "submit" in words:
        return ["--executor", "local", "--shards", 1]
    if "kernels" in words and "profile" not in words:
        return ["--budget", 0.5] + ["--only", "Identity"] * ("--only" not in words)
    # Of a built-in task's five variants, two are enough to compare.
    is_whole_task = set(words) & set(TASKS) and not {"--variant", "--input-types", "--baseline"} & set(words)
    fewer = ["--input-types", "Tensor"] if is_whole_task and words[0] not in ("cache", "tune") else []
    if "profile" in words:
        return fewer + ["--num-samples", 1] * ("--sample" not in words)
    if "loader" in words:
        return [*fewer, "--epochs", 1, "--batch-size", 2]
    return fewer + ["--rounds", 2] * ("--python" in words or "--against" in words or words.count("--script") > 1)


def check_gate(outcome, words):
    """Noise may change the verdict between identical builds, but the status must follow it."""
    assert GATE_STATUSES[outcome.answer["kind"]] == outcome.status, outcome
    assert not any(finding["across_builds"] for finding in outcome.benchmark["findings"]), outcome
    if "compare" in words:
        # Both files hold the same times.
        assert outcome.status == 0, outcome
    if outcome.status == 3 and outcome.answer["kind"] != "likely-regressed":
        # Only the budget that `smaller` adds may keep a gate from judging, and the report must say so.
        assert "kernels" in words and "--budget" in outcome.answer["next"]["text"], outcome


def run_command(cli, monkeypatch, line):
    """Asserts that it succeeds."""
    program, *words = (str(Path(word).expanduser()) if word[:1] == "~" else word for word in shlex.split(line, True))
    if shlex.join([program, *words]) in SET_UP:
        return
    if program == "cd":
        monkeypatch.chdir(*words), monkeypatch.syspath_prepend(".")
        return
    if program == "python":
        monkeypatch.setattr(sys, "argv", [*words, "--count", "4"])
        runpy.run_path(words[0], run_name="__main__")
        return
    assert program in ("transforms-bench", "scripts/bench"), f"nothing runs: {line}"
    cut = words.index("--") if "--" in words else len(words)
    is_gate = "--fail-on-regression" in words
    outcome = cli(*words[:cut], *smaller(program, words), *["--format", "json"] * is_gate, *words[cut:], status=None)
    assert "error:" not in outcome.err and not re.search("FAILED|[1-9] failed", outcome.out), (line, outcome)
    if is_gate:
        check_gate(outcome, words)
    else:
        assert outcome.status == 0, (line, outcome)


def commands_in(code):
    return [line for line in code.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


@pytest.mark.parametrize("page", [page for page in PAGES if re.search("```(?!text)\\w", text_of(page))])
@pytest.mark.slow
def test_a_pages_commands_and_snippets_run(cli, home, monkeypatch, page):
    for language, code in FENCE.findall(text_of(page)):
        if language == "sh":
            for line in commands_in(code):
                run_command(cli, monkeypatch, line)
        elif language == "toml" or (language == "python" and "\nvariants = " in code):
            cli(write(file_named_in(code), code), "--num-samples", 2, "--audit-samples", 1)
        elif language == "python":
            runpy.run_path(str(write("snippet.py", code)))


@pytest.mark.parametrize("topics", [CLUSTER, *([topic] for topic in HELP if topic not in CLUSTER)], ids=" ".join)
@pytest.mark.slow
def test_the_examples_in_help_run(cli, home, monkeypatch, topics):
    for topic in topics:
        for line in HELP[topic].examples:
            run_command(cli, monkeypatch, f"transforms-bench {line}")


@pytest.mark.parametrize("page", PAGES)
def test_each_block_says_what_it_is(page):
    """Or it would not be run."""
    assert {language for language, _ in FENCE.findall(text_of(page))} <= {"sh", "python", "toml", "text"}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", text_of(page))):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings], (target, anchor)


def test_the_pages_name_only_flags_that_exist():
    flags = {flag for command in COMMANDS for action in make_parser(command)._actions for flag in action.option_strings}
    named = {
        flag
        for page in PAGES.keys() - {"CHANGELOG.md"}
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]+", text_of(page))
    }
    # These are of the benchmarks, of the tests and of scripts/check-install.
    assert named - flags == {"--all", "--real", "--runs", "--cases", "--pythons", "--oldest", "--renew-reports"}


def test_the_tutorial_shows_the_examples_own_pipeline():
    shown = re.search(r"^transform = .*?^\)$", text_of("tutorial.md"), re.MULTILINE | re.DOTALL)[0]
    assert shown in (ROOT / "examples/train.py").read_text("utf-8")


def test_the_architecture_page_names_only_files_that_exist():
    paths = [str(path) for top in ("transforms_bench", "tests", "scripts") for path in (ROOT / top).rglob("*")]
    for name in re.findall(r"`([\w/]+(?:\.py|/))`", text_of("architecture.md")):
        assert any(f"/{name}" in f"{path}/" for path in paths), name
