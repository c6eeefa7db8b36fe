"""Helpers that several test files share."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from transforms_bench.model.progress import Progress
from transforms_bench.results.schema import Benchmark, Dataset, Record, Row, VariantInfo
from transforms_bench.study.file import resolve_study
from transforms_bench.study.schema import Study
from transforms_bench.workflows.jobs import open_jobs

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
DIALECTS = FIXTURES / "coco-dialects"
RELEASE = FIXTURES / "release-e2e2788"
COCO_SAMPLE = ROOT.parent / "shared" / "coco-sample"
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


def saved_ids(path):
    return [row["sample_id"] for row in read_json(path)["benchmarks"][0]["rows"]]


def read_samples(task="detection-ssdlite", **options):
    """The samples that a run would get, by id, and the notes on them."""
    with open_jobs(resolve_study([task], options), Progress()) as (job,):
        samples = [job.samples[position] for position in range(len(job.samples))]
        return {sample.id: sample for sample in samples}, job.samples.notes(None)


def start(*arguments, **options):
    command = [*PROGRAM, *map(str, arguments)]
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
        variants.append(VariantInfo(name, {"variant": local}, names, local, local, interpreter=interpreter or None))
    rows = [
        Row(number, number, 0, 1, [[round(time * 1000) for time in row] for row in sample], round=number % 8)
        for number, sample in enumerate(zip(*rows_us.values(), strict=True))
    ]
    dataset = Dataset("synthetic", "made up", "absent.samples", "fingerprint", len(rows))
    return Record(
        tool_version="0",
        created="2026-01-01T00:00:00+00:00",
        command="transforms-bench mine.py",
        study=Study(**options),
        task_paths=["mine.py"],
        environment={"torchvision": "0.29.1", "cpu": "Some CPU", "host": "one", "cpus": 4},
        benchmarks=[Benchmark("mine.py", "classification", "", dataset, variants, len(rows), True, rows=rows)],
    )
