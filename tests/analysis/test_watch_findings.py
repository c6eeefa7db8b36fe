"""From made-up times to the answer and the findings. scripts/benchmarks/watch.py runs the real cases."""

from dataclasses import replace

import pytest

from transforms_bench.api import Result
from transforms_bench.model.ids import Span
from transforms_bench.model.interfaces import Timing
from transforms_bench.model.watching import (
    LoaderFacts,
    MemoryReading,
    OutsideWait,
    SampledBatch,
    Tally,
    ThreadUse,
    Training,
    WatchedLoader,
    WatchedProcess,
    WorkerTrace,
)
from transforms_bench.results.schema import Record, Watched
from transforms_bench.results.watching import joint_wait_ns, put_processes
from transforms_bench.study.schema import Study

MS = 10**6
MB = 10**6
FACTS = LoaderFacts("DataLoader", "Photos", 800, 8, 1, False, False, "Sampler", "collate", *["train.py, line 1"] * 5)
STEPS = [Span("Augment", [Span("Blur"), Span("Flip")]), Span("ToTensor")]


def process(rank=0, facts=None, batch=None, traces=(), training=None, processors=8, **changes):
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
    return WatchedProcess(rank, 1, processors, training=whole, loaders=[loader], has_ended=True)


def result_of(*processes, joint_wait_ns=None):
    record = Record(
        tool_version="", created="", command="x", study=Study(), task_paths=[], environment={}, benchmarks=[]
    )
    record.watched = Watched("exited", 0, joint_wait_ns=joint_wait_ns)
    put_processes(record, list(processes))
    return Result(record)


def loader_of(**changes):
    return result_of(process(**changes)).summary()["watched"]["loaders"][0]


def answer(*processes):
    return " ".join(result_of(*processes).report(brief=True).split())


def memory(*megabytes):
    readings = [MemoryReading(8 * 2**n, own * MB, mapped * MB) for n, (own, mapped) in enumerate(megabytes)]
    return [WorkerTrace(0, 0, 0, memory=readings)]


def threads(helpers=7, helpers_ms=900, queued_ms=2000):
    use = ThreadUse(helpers, helpers_ms * MS, 1000 * MS, queued_ms * MS, {"torch": 1, "OpenCV": 8})
    return [WorkerTrace(0, 0, 0, threads=use)]


SLOW_COLLATE = {"fetch_ns": 5 * MS, "collate_ns": 35 * MS}
GROWING = memory((100, 400), (150, 400), (200, 400), (250, 400))
ALLOCATING = memory((100, 100), (300, 300), (600, 600), (999, 999))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("epoch-start", {"epochs": 4, "starts": 4, "start_ns": 2000 * MS}),
        ("slow-sampler", {"sampler_ns": 2000 * MS}),
        ("slow-collate", {"batch": SLOW_COLLATE}),
        ("slow-storage", {"batch": {"idle_ns": 30 * MS}}),
        ("memory-growth", {"traces": GROWING}),
        ("memory-growth", {"traces": ALLOCATING}),
        ("oversubscribed", {"traces": threads(), "processors": 2, "batch": {"idle_ns": 30 * MS}}),
    ],
)
def test_a_fault_gets_its_finding_and_no_other(kind, changes):
    (finding,) = loader_of(**changes)["findings"]
    assert finding["kind"] == kind and finding["remedy"] and finding["text"].endswith("train.py, line 1")


ORDINARY = {
    "plain": {},
    "one slow start": {"start_ns": 2500 * MS},
    "quick starts": {"epochs": 4, "starts": 4, "start_ns": 200 * MS},
    "torch's sampler, on many samples": {"sampler_ns": 1000 * MS, "samples": 10**6},
    "one shuffle of a huge dataset": {"sampler_ns": 1000 * MS, "facts": {"length": 10**7, "sampler_line": ""}},
    "stacking a large batch": {"batch": SLOW_COLLATE | {"bytes": 50 * MB}},
    "collating in the queue for a processor": {"batch": SLOW_COLLATE | {"collate_queued_ns": 33 * MS}},
    "slow collating that nobody waits for": {"batch": SLOW_COLLATE, "wait_ns": 50 * MS},
    "slow reads that nobody waits for": {"batch": {"idle_ns": 30 * MS}, "wait_ns": 50 * MS},
    "waiting for an inner loader": {"batch": {"idle_ns": 30 * MS}, "inner_wait_ns": 2900 * MS},
    "slow reads that a thread or a GPU hides": {"batch": {"idle_ns": 30 * MS}, "stall_ns": 50 * MS},
    "a busy machine": {"batch": {"queued_ns": 30 * MS}},
    "one garbage collection": {"traces": memory((100, 400), (101, 400), (300, 400), (301, 400))},
    "a shuffle buffer": {"traces": ALLOCATING, "facts": {"is_stream": True}},
    "threads that have processors": {"traces": threads()},
    "threads that do not queue": {"traces": threads(queued_ms=10), "processors": 2},
    "an unused pool of threads": {"traces": threads(helpers_ms=10), "processors": 2},
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_loader_gets_none(name):
    assert loader_of(**ORDINARY[name])["findings"] == []


def test_opencv_is_named_where_its_threads_are_the_many():
    (finding,) = loader_of(traces=threads(), processors=2)["findings"]
    assert "cv2.setNumThreads(0)" in finding["remedy"] and "torch" not in finding["remedy"]


def test_the_answer_has_the_share_the_leaf_the_workers_and_the_gain():
    assert answer(process()) == (
        "Answer Training waits for data 75% of the time, at 200 samples/s from 1 worker. What costs most is Blur, with "
        "40% of a sample's time. The transforms together take 70%. About 4 workers would end the wait. Faster "
        "loading could make it at most 4.00 times as fast."
    )
    assert loader_of()["stages"] == {"load": 1000, "transform": 3500, "other": 250, "collate": 250}


@pytest.mark.parametrize(
    ("changes", "needed", "words"),
    [
        ({"wait_ns": 30 * MS, "body_ns": 6000 * MS}, 1, "would gain next to nothing"),
        ({"wait_ns": 400 * MS, "body_ns": 6000 * MS}, 1, "would gain next to nothing"),
        ({"facts": {"workers": 0}, "wait_ns": 4000 * MS}, 4, "About 4 workers would end the wait."),
        ({"processors": 2}, 4, "but this job has 2 processors"),
        ({"facts": {"workers": 2}, "batch": {"queued_ns": 20 * MS}}, 2, "waits for a free one 50%"),
        ({"sampler_ns": 2000 * MS}, None, "The sampler costs most"),
        ({"start_ns": 2000 * MS}, None, "Starting and ending the workers costs most"),
        ({"work_ns": 100 * MS}, None, "The workers are mostly idle"),
        ({"body_ns": 5000 * MS}, None, "On average the workers keep up"),
        ({"first_work_ns": 2000 * MS}, None, "Making each epoch's first batch costs most"),
        ({"work_ns": 8000 * MS}, 8, "Rare slow samples or batches take 50% of the loader's work"),
        ({"work_ns": 100 * MS, "facts": {"workers": 0}}, None, "the DataLoader's own work on each batch"),
        ({"body_ns": 3000 * MS, "stall_ns": 5000 * MS}, 4, "waits for data 83% of the time"),
        ({"body_ns": 3000 * MS, "stall_ns": 5000 * MS}, 4, "at most 6.00 times as fast"),
        ({"training": {"overlaps_with": "mps"}}, 4, "at most 75% of the time, at 200 samples/s from 1 worker. That"),
        ({"training": {"coarse_ns": 400 * MS}}, 4, "waits for data at least 75%"),
        ({"training": {"device": "cuda"}}, 4, "the time in which the GPU stands idle"),
        ({"stall_ns": 100 * MS, "work_ns": 3900 * MS}, 1, "does not wait for data"),
    ],
)
def test_what_would_end_the_wait(changes, needed, words):
    assert loader_of(**changes)["workers_needed"] == needed and words in answer(process(**changes))


def test_a_models_warm_up_does_not_hide_the_wait():
    compiled = process(body_ns=121_000 * MS)
    compiled.training.first_bodies_ns = compiled.loaders[0].first_bodies_ns = [120_010 * MS] + [10 * MS] * 7
    words = answer(compiled)
    assert (
        "waits for data 2% of the time" in words and "120 s in which its first steps warmed up, it waits 75%" in words
    )
    assert "About 4 workers" in words and "at most 4.00 times" in words


def test_validation_that_is_little_of_the_run_gets_no_finding():
    whole = process(wait_ns=0, body_ns=300_000 * MS)
    whole.loaders += process(epochs=4, starts=4, start_ns=2000 * MS).loaders
    assert "epoch-start" not in answer(whole)


def test_the_slowest_rank_is_the_one_that_waits_most():
    ranks = [process(0, wait_ns=100 * MS, body_ns=3900 * MS), process(1), process(2, wait_ns=0, body_ns=4000 * MS)]
    assert "75% of the time" in (words := answer(*ranks)) and "rank 1, the slowest of 3" in words


def test_a_rank_that_was_not_seen_is_told():
    assert "Only 1 of 4 ranks were seen" in answer(replace(process(), ranks=4))


def test_ranks_that_wait_for_each_other_lose_the_longest_wait_of_each_step(tmp_path):
    files = [(rank, tmp_path / f"{number}.waits") for number, rank in enumerate([0, 1, 0, 2])]
    # Rank 0 has trained twice, and rank 2 has no process group.
    for (_, path), waits in zip(files, ["5\n0\n", "1\n7\n2\n", "9\n4\n"], strict=False):
        path.write_text(waits)
    assert joint_wait_ns(files) == 5 + 7 + 9 + 4 and joint_wait_ns(files[::2]) is None
    ranks = [process(rank, wait_ns=400 * MS, body_ns=3600 * MS) for rank in range(4)]
    found = result_of(*ranks, joint_wait_ns=1600 * MS).summary()["watched"]
    assert (found["wait_share"], found["training"]["own_wait_share"]) == pytest.approx((0.4, 0.1))
    assert found["training"]["samples_per_second"] == 800


def test_the_ranks_of_a_host_share_its_processors_unless_each_is_bound_to_its_own():
    places = [("one", 0), ("one", 0), ("two", 0), ("three", 1), ("three", 2)]
    ranks = [replace(process(n), environment={"host": one}, processor_set=own) for n, (one, own) in enumerate(places)]
    assert [one["processors"] for one in result_of(*ranks).summary()["watched"]["loaders"]] == [4, 4, 8, 8, 8]


def test_a_wait_outside_the_loader_is_named_and_the_loader_is_not_blamed():
    outside = {"outside": [OutsideWait("mix", "train.py, line 9", 2990 * MS)]}
    words = answer(process(wait_ns=10 * MS, body_ns=3990 * MS, stall_ns=3000 * MS, training=outside))
    assert "75% of the time, most of it in mix (train.py, line 9)" in words and "Blur" not in words


def test_a_training_whose_feed_is_not_seen_gets_no_figure():
    result = result_of(replace(process(wait_ns=MS), loaders=[]))
    found = result.summary()["watched"]
    assert (found["wait_share"], found["most_gain"]) == (None, None) and "is not known" in result.report()


def test_the_findings_of_all_loaders_stand_together():
    found = result_of(process(sampler_ns=2000 * MS), process(1, traces=GROWING)).summary()["watched"]
    assert [one["kind"] for one in found["findings"]] == ["slow-sampler", "memory-growth"]
