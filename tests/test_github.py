"""The workflows in configs/github: actionlint, and their own scripts against a stand-in for GitHub on loopback."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from support import ROOT, need, write

from transforms_bench.cli.parsers import make_parser, study_from

FOLDER = ROOT / "configs" / "github"
BOT = {"login": "github-actions[bot]"}


def run_step(file, name, **variables):
    (job,) = yaml.safe_load((FOLDER / file).read_text())["jobs"].values()
    (script,) = (step["run"] for step in job["steps"] if step.get("name") == name)
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=os.environ | variables).returncode


def test_actionlint_accepts_the_workflows():
    need(shutil.which("actionlint") and shutil.which("shellcheck"), "actionlint or shellcheck is not on PATH")
    checked = subprocess.run(["actionlint", *FOLDER.glob("*.yml")], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


def test_the_workflow_that_runs_a_forks_code_can_only_read_and_the_other_runs_none_of_it():
    gate, comment = (yaml.safe_load((FOLDER / name).read_text()) for name in ("kernels.yml", "kernels-comment.yml"))
    # YAML reads the key `on` as true.
    assert list(gate[True]) == ["pull_request"] and gate["permissions"] == {"contents": "read"}
    assert comment[True]["workflow_run"]["workflows"] == [gate["name"]]
    assert [step["uses"].partition("@")[0] for step in comment["jobs"]["comment"]["steps"] if "uses" in step] == [
        "actions/download-artifact"
    ]


@pytest.mark.parametrize(("changed", "builds"), [("torchvision/a.py", "old new"), ("csrc/a.cu", "base change")])
def test_the_gate_chooses_its_builds_and_keeps_its_report_and_its_status(changed, builds):
    git = ["git", "-C", "change", "-c", "user.name=test", "-c", "user.email="]
    for file in ("README", changed):
        write(f"change/{file}", "")
        for words in (["init"], ["add", file], ["commit", "--message", file]):
            subprocess.run([*git, *words], check=True, capture_output=True)
    assert run_step("kernels.yml", "Choose the builds", GITHUB_ENV="variables") == 0
    sides = Path("variables").read_text().strip().removeprefix("SIDES=")
    assert Path("base").exists() == ("base" in builds)
    write("envs/bench/bin/transforms-bench", '#!/bin/sh\necho "$@"\nexit 1').chmod(0o755)
    assert run_step("kernels.yml", "Compare them", GITHUB_STEP_SUMMARY="../summary", SIDES=sides) == 1
    words = Path("summary").read_text()
    assert words == Path("report/comment.md").read_text()
    study = study_from(make_parser("run").parse_args(words.split()))
    assert study.judging.fail_on_regression and list(study.process.builds()) == builds.split()


def test_the_gate_of_a_users_project_keeps_its_report_and_its_status():
    write("mine.py", ""), write("bin/transforms-bench", '#!/bin/sh\necho "$@"\nexit 3').chmod(0o755)
    path = f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}"
    assert run_step("against.yml", "Compare with the base", GITHUB_STEP_SUMMARY="summary", PATH=path) == 3
    study = study_from(make_parser("run").parse_args(Path("summary").read_text().split()))
    assert study.judging.fail_on_regression and study.process.against == "HEAD^1"


class GitHub(BaseHTTPRequestHandler):
    """One pull request, from a fork. It lists one comment on each page."""

    def do_GET(self):
        url, comments = urlsplit(self.path), self.server.comments
        query = parse_qs(url.query)
        if url.path == "/repos/o/r/pulls":
            return self.reply([{"number": 7, "head": {"sha": "abc"}}] * (query["head"] == ["fork:a&b$(false)"]))
        assert url.path == "/repos/o/r/issues/7/comments"
        page = int(query.get("page", [1])[0])
        link = f'<http://127.0.0.1:{self.server.server_port}{url.path}?page={page + 1}>; rel="next"'
        self.reply(comments[page - 1 : page], link * (page < len(comments)))

    def do_POST(self):
        assert self.path == "/repos/o/r/issues/7/comments"
        self.server.comments.append({"id": len(self.server.comments), "user": BOT, **self.received()})
        self.reply({})

    def do_PATCH(self):
        self.server.comments[int(self.path.removeprefix("/repos/o/r/issues/comments/"))] |= self.received()
        self.reply({})

    def received(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def reply(self, value, link=""):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Link", link)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


@pytest.fixture
def github():
    need(shutil.which("gh"), "GitHub's gh is not on PATH")
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_one_comment_is_posted_and_then_updated(github, tmp_path):
    def post(commit="abc"):
        variables = {"GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}", "GITHUB_REPOSITORY": "o/r"}
        variables |= {"GH_TOKEN": "none", "BRANCH": "fork:a&b$(false)", "COMMIT": commit, "RUN_URL": "link"}
        variables |= {"HOME": str(tmp_path), "GH_NO_UPDATE_NOTIFIER": "1", "DO_NOT_TRACK": "1"}
        assert run_step("kernels-comment.yml", "Post the comment", **variables) == 0
        assert github.comments[:2] == others
        return [comment["body"] for comment in github.comments[2:]]

    quoted = {"id": 0, "user": {"login": "someone"}, "body": "<!-- transforms_bench kernels --> quoted"}
    others = [quoted, {"id": 1, "user": BOT, "body": "of another workflow"}]
    github.comments = [dict(comment) for comment in others]
    (first,) = post()
    assert "The run gave no report." in first
    write("report/comment.md", "### Regressed: 5 µs $HOME")
    (second,) = post()
    assert "\n### Regressed: 5 µs $HOME\nFor abc" in second
    write("report/comment.md", "stale")
    assert post("an earlier commit") == [second]
