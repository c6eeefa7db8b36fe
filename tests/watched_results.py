"""Results of `watch` with made-up times."""

from dataclasses import replace

from transforms_bench.api import Result
from transforms_bench.options.schema import Study
from transforms_bench.results.schema import Record, Watched
from transforms_bench.runtime.model.messages import Timing
from transforms_bench.runtime.model.names import Span
from transforms_bench.runtime.model.records import (
    LoaderFacts,
    SampledBatch,
    Tally,
    Training,
    WatchedLoader,
    WatchedProcess,
)
from transforms_bench.watch.gathering import put_processes

MS = 10**6
MB = 10**6
FACTS = LoaderFacts("DataLoader", "Photos", 800, 8, 1, False, False, "Sampler", "collate", *["train.py, line 1"] * 5)
STEPS = [Span("Augment", [Span("Blur"), Span("Flip")]), Span("ToTensor")]


ENVIRONMENT = {"python": "3.11.0", "torch": "2.3.0", "cpu": "Some CPU", "host": "one", "cpus": 8}


def process(rank=0, facts=None, batch=None, traces=(), training=None, processors=8, busy=None, **changes):
    """One worker takes 40 ms for each of 100 batches, and a step takes 10 ms."""
    timing = Timing([3 * MS, MS // 2], inner_ns=[2 * MS, MS // 10], load_ns=MS, other_ns=MS // 4)
    usual = SampledBatch(8, 5 * MB, False, 38 * MS, 0, 0, 2 * MS, 0, STEPS, [timing] * 8)
    tally = replace(Tally(1, 100, 800, wait_ns=3000 * MS, body_ns=1000 * MS, work_ns=4000 * MS, starts=1), **changes)
    tally.stall_ns = changes.get("stall_ns", tally.wait_ns)
    loader = WatchedLoader(
        "Photos",
        replace(FACTS, **facts or {}),
        "train.py, line 2",
        True,
        tally,
        Tally(),
        sampled=[replace(usual, **batch or {}) for _ in range(10)],
        traces=list(traces),
    )
    whole = Training(100, tally.wait_ns + tally.body_ns, tally.stall_ns, **training or {})
    return WatchedProcess(
        rank,
        1,
        processors,
        busy_processors=busy,
        training=whole,
        loaders=[loader],
        has_ended=True,
        environment=ENVIRONMENT,
    )


def result_of(*processes, joint_wait_ns=None, exit_status=0):
    record = Record(
        tool_version="",
        created="",
        command="transforms-bench watch -- python train.py",
        study=Study(command=["python", "train.py"]),
        task_paths=[],
        environment=ENVIRONMENT,
        benchmarks=[],
    )
    record.watched = Watched("exited", exit_status, joint_wait_ns=joint_wait_ns)
    put_processes(record, list(processes))
    return Result(record)
