"""Helpers that several test files share."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from transforms_bench.bench.audit import Auditor
from transforms_bench.bench.jobs import open_jobs
from transforms_bench.bench.loop import Loop
from transforms_bench.bench.schedule import Budget, schedule_of
from transforms_bench.bench.workers import Placement, RunnerPool
from transforms_bench.kernels.screening import screening_rule
from transforms_bench.options.schema import Study
from transforms_bench.options.study import resolve_study
from transforms_bench.results.schema import Attempt, Benchmark, DataInfo, Epoch, LoaderRun, Record, Row, make_plan
from transforms_bench.results.store import read_record
from transforms_bench.runtime.model.messages import Positions, Progress, Timing, VariantInfo
from transforms_bench.runtime.model.names import DataKind, Group, Kind, Span, VariantId

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
DIALECTS = FIXTURES / "coco-dialects"
RELEASES = [FIXTURES / "release-e2e2788", FIXTURES / "release-2ebadf3", FIXTURES / "release-ca6ed70"]
FIRST_RELEASE, SECOND_RELEASE, LATEST_RELEASE = RELEASES
COCO_SAMPLE = ROOT.parent / "shared" / "coco-sample"
CASES = ROOT.parent / "shared" / "cases" / "scripts"
PROGRAM = [sys.executable, "-m", "transforms_bench"]


def data_of(folder):
    return ["--annotations", folder / "annotations.json", "--images", folder / "images"]


# Four images of 96 by 64 pixels.
TINY = data_of(DIALECTS / "clean")


def need(present, reason):
    if not present:
        (pytest.fail if os.environ.get("TRANSFORMS_BENCH_REQUIRE_ALL") else pytest.skip)(reason)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
    return path


def read_json(path):
    return json.loads(Path(path).read_bytes())


def warning_kinds(summary):
    return [one["kind"] for part in [*summary.get("benchmarks", []), summary] for one in part["warnings"]]


def shares(answer):
    """Those of an answer's bars, by their names."""
    return {bar["name"]: bar["share"] for bar in answer["bars"]["parts"]}


def saved(path):
    return read_record(Path(path)).benchmarks[0]


def saved_ids(path):
    return [row.sample_id for row in saved(path).rows]


def read_samples(task="detection-ssdlite", **options):
    """The samples that a run would get, by id, and the notes on them."""
    with open_jobs(resolve_study([task], options), Progress()) as (job,):
        samples = [job.source[position] for position in range(len(job.source))]
        return {sample.id: sample for sample in samples}, [note for note in job.data.notes if "asked for" not in note]


def start(*arguments, **options):
    """The program in a process of its own: a fresh interpreter, unless the test uses the fixture `forked`."""
    command = [sys.executable, *PROGRAM[1:], *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)


def gated_pipeline(path="gated.py"):
    """A pipeline that stands still on its seventh image, after touching `waiting`, for as long as `hold` exists.

    With --audit-samples 0, six samples are done by then. The sixth takes as many seconds as `hold` says.
    """
    return write(
        path,
        f"""
        import pathlib, time

        here, seen = pathlib.Path({str(Path.cwd())!r}), set()

        def gate(image):
            seen.add(hash(image.tobytes()))
            held = (here / "hold").exists()
            if len(seen) == 6 and held:
                time.sleep(float((here / "hold").read_text() or 0))
            if len(seen) == 7 and held:
                (here / "waiting").touch()
                while (here / "hold").exists():
                    time.sleep(0.05)
            return image

        variants = {{"gated": [gate]}}
        """,
    )


def make_record(times_us, steps=None, **options):
    """A finished result from {variant: a list with each sample's Total, or with its steps' times}."""
    rows_us = {name: [row if isinstance(row, list) else [row] for row in rows] for name, rows in times_us.items()}
    variants = []
    for name, rows in rows_us.items():
        local, _, interpreter = name.partition(" @ ")
        names = (steps or {}).get(name) or [f"step{number}" for number in range(len(rows[0]))]
        variants.append(
            VariantInfo(VariantId(local, build=interpreter or None), {"variant": local}, list(map(Span, names)))
        )
    rows = [
        Row(
            number,
            number,
            1,
            tuple(Attempt(n, tuple(round(us * 1000) for us in one)) for n, one in enumerate(sample)),
            0,
            number % 8,
        )
        for number, sample in enumerate(zip(*rows_us.values(), strict=True))
    ]
    dataset = DataInfo(DataKind.SYNTHETIC, "made up", "absent.samples", "fingerprint", len(rows))
    return Record(
        tool_version="0",
        created="2026-01-01T00:00:00+00:00",
        command="transforms-bench mine.py",
        study=Study(**options),
        task_paths=["mine.py"],
        environment={"torchvision": "0.29.1", "cpu": "Some CPU", "host": "one", "cpus": 4},
        benchmarks=[
            Benchmark(
                "mine.py", Kind.CLASSIFICATION, "", dataset, len(rows), variants=variants, finished=True, rows=rows
            )
        ],
    )


def with_loader(record, seconds_by_workers, **options):
    """The first variant gets epochs of 100 samples, which take 2 ms each to decode."""
    record.study = record.study.replace(workers=list(seconds_by_workers), start_method="fork", **options)
    benchmark = record.benchmarks[0]
    benchmark.loader = LoaderRun(100, 2e6, finished=True, batch_size=4)
    benchmark.epochs = [Epoch(0, workers, one) for workers, seconds in seconds_by_workers.items() for one in seconds]
    return record


def need_library(name):
    need(importlib.util.find_spec(name), f"{name} is not installed: it is in the libraries extra")


def kernels_record(cost_us, transforms=2, rows=(), **options):
    """`kernels` between two made-up builds, by the real loop and rules.

    `cost_us` gets the case's name, the build, and the numbers of the row and the round.
    """
    study = resolve_study(["kernels"], {"python": {"old": "a", "new": "b"}, **options})
    record = make_record({"a": [1] * study.data.num_samples})
    record.study, record.task_paths, (benchmark,) = study, ["kernels"], record.benchmarks
    record.interpreters = {build: record.environment | {"torchvision": build} for build in ("old", "new")}
    benchmark.task, benchmark.rows, rounds = "kernels", list(rows), []
    benchmark.variants = [
        VariantInfo(VariantId(f"T{n}, {one}", build=build), {}, [Span(f"T{n}")], Group(f"T{n}", one))
        for build in record.interpreters
        for one in ("PIL 64", "uint8 64")
        for n in range(transforms)
    ]

    class Runner:
        def load(self, _):
            pass

        def time(self, index, *_):
            one = benchmark.variants[index].id
            return Timing([round(1000 * cost_us(one.name, one.build, len(benchmark.rows), len(rounds)))], load_ns=None)

    runner, source = Runner(), Positions(list(range(benchmark.planned)))
    pool = RunnerPool({index: Placement(runner, index) for index in range(len(benchmark.variants))}, rounds.append)
    benchmark.plan = make_plan(benchmark.variants, benchmark.dataset.kind)
    rules = schedule_of(study, benchmark.plan, len(source)), screening_rule(study, benchmark.plan, 1, Budget())
    Loop(benchmark, source, pool, *rules, Auditor(benchmark, pool, 0)).measure()
    return record
