"""From made-up times to the answer and the findings. scripts/benchmarks/watch.py runs the real cases."""

import re
from dataclasses import replace

import pytest
import torch
from support import shares, warning_kinds
from watched_results import MB, MS, process, result_of

from transforms_bench.runtime.model.records import MemoryReading, OutsideWait, ThreadUse, WorkerTrace
from transforms_bench.runtime.watch.workers import checksum
from transforms_bench.watch.gathering import joint_wait_ns


def loader_of(**changes):
    return result_of(process(**changes)).summary()["watched"]["loaders"][0]


def answer(*processes):
    return result_of(*processes).summary()["answer"]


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


def test_the_bars_are_of_the_innermost_steps_and_the_stages():
    found = shares(answer(process()))
    assert next(iter(found)) == "Blur" and (found["Blur"], sum(found.values())) == pytest.approx((0.4, 1))
    assert loader_of()["stages"] == {"load": 1000, "transform": 3500, "other": 250, "collate": 250}


@pytest.mark.parametrize(
    ("changes", "needed", "step"),
    [
        ({"wait_ns": 30 * MS, "body_ns": 6000 * MS}, 1, "nothing"),
        ({"wait_ns": 400 * MS, "body_ns": 6000 * MS}, 1, "nothing"),
        ({"facts": {"workers": 0}, "wait_ns": 4000 * MS}, 4, "num_workers=4"),
        ({"processors": 2}, 4, "num_workers=2"),
        ({"processors": 1}, 4, "tune"),
        ({"facts": {"workers": 2}, "batch": {"queued_ns": 20 * MS}}, 2, "tune"),
        ({"sampler_ns": 2000 * MS}, None, "slow-sampler"),
        ({"start_ns": 2000 * MS}, None, "start"),
        ({"work_ns": 100 * MS}, None, "handover"),
        ({"body_ns": 5000 * MS}, None, "prefetch"),
        ({"first_work_ns": 2000 * MS}, None, "first-batch"),
        ({"work_ns": 8000 * MS}, 8, "num_workers=8"),
        ({"work_ns": 100 * MS, "facts": {"workers": 0}}, None, "handover"),
        ({"body_ns": 3000 * MS, "stall_ns": 5000 * MS}, 4, "num_workers=4"),
        ({"stall_ns": 100 * MS, "work_ns": 3900 * MS}, 1, "nothing"),
        # An epoch's two batches keep only two of the four workers busy.
        ({"facts": {"workers": 4}, "epochs": 50, "work_ns": 5900 * MS}, 4, "tune"),
    ],
)
def test_what_would_end_the_wait(changes, needed, step):
    found = answer(process(busy=0.5, **changes))
    assert loader_of(**changes)["workers_needed"] == needed
    assert (found["kind"] == "waits") == (step != "nothing")
    assert [step] == (re.findall(r"num_workers=\d+", found["next"]["text"]) or [found["next"]["kind"]])


def test_a_command_that_fails_before_its_first_step_gets_no_figure_and_no_cause():
    failed = process(batches=1)
    failed.training = None
    found = result_of(failed, exit_status=2).summary()["answer"]
    assert found["result"] == "The command ended with status 2. No training step was seen before that."
    assert (found["kind"], found["cause"], found["next"]["kind"]) == ("incomplete", [], "failure")


def figures(text):
    return re.findall(r"[\d.]+%|\d+\.\d+", text)


@pytest.mark.parametrize("training", [{"overlaps_with": "mps"}, {"coarse_ns": 400 * MS}])
def test_a_share_that_is_only_a_bound_promises_no_gain(training):
    assert figures(answer(process())["result"]) == ["75%", "4.00"]
    assert figures(answer(process(training=training))["result"]) == ["75%"]


def test_a_models_warm_up_does_not_hide_the_wait():
    compiled = process(busy=0.5, body_ns=121_000 * MS)
    compiled.training.first_bodies_ns = compiled.loaders[0].first_bodies_ns = [120_010 * MS] + [10 * MS] * 7
    found = answer(compiled)
    assert figures(found["result"]) == ["2%", "75%", "4.00"] and "num_workers=4" in found["next"]["text"]


@pytest.mark.parametrize("batches", [1, 2, 3])
def test_no_cause_is_drawn_from_one_or_two_batches(batches):
    short = process(batch={"collate_ns": 100 * MS}, work_ns=13_800 * MS)
    del short.loaders[0].sampled[batches:]
    summary = result_of(short).summary()
    assert bool(summary["answer"]["bars"]) == bool(summary["watched"]["findings"]) == (batches == 3)


@pytest.mark.parametrize(
    ("changes", "is_told"),
    [
        ({}, False),
        ({"processors": 1}, True),
        ({"batch": {"queued_ns": 20 * MS}, "facts": {"workers": 0}}, True),
        ({"batch": {"queued_ns": 20 * MS}}, True),
        ({"batch": {"queued_ns": 20 * MS}, "wait_ns": 30 * MS, "body_ns": 6000 * MS}, True),
        ({"batch": {"queued_ns": 20 * MS}, "sampler_ns": 2000 * MS}, True),
    ],
)
def test_a_shortage_of_processors_is_told_whatever_else_the_answer_says(changes, is_told):
    assert ("processors" in " ".join(answer(process(**changes))["cause"])) == is_told


def test_more_workers_are_advised_for_a_stream_only_if_it_is_split():
    for is_stream in (False, True):
        assert ("split" in answer(process(busy=0.5, facts={"is_stream": is_stream}))["next"]["text"]) == is_stream


@pytest.mark.parametrize(("wait_s", "step"), [(0.1, "nothing"), (20, "validation")])
def test_a_long_wait_of_validation_is_not_called_nothing(wait_s, step):
    whole = process(wait_ns=30 * MS, body_ns=6000 * MS)
    whole.loaders.append(replace(process(wait_ns=round(wait_s * 1e9)).loaders[0], trains=False))
    assert (answer(whole)["kind"], answer(whole)["next"]["kind"]) == ("does-not-wait", step)


@pytest.mark.parametrize(("status", "step"), [(1, "failure"), (130, "few-workers")])
def test_a_crash_comes_before_speed_but_ctrl_c_is_no_crash(status, step):
    result = result_of(process(busy=0.5))
    result._record.watched.exit_status = status
    assert result.summary()["answer"]["next"]["kind"] == step


def test_loaders_are_called_by_their_use():
    whole = process()
    whole.loaders += [replace(process().loaders[0], trains=False) for _ in range(2)]
    uses = [loader["use"] for loader in result_of(whole).summary()["watched"]["loaders"]]
    assert uses == ["training", "validation 1", "validation 2"]


def test_validation_that_is_little_of_the_run_gets_no_finding():
    whole = process(wait_ns=0, body_ns=300_000 * MS)
    whole.loaders += process(epochs=4, starts=4, start_ns=2000 * MS).loaders
    assert result_of(whole).summary()["watched"]["findings"] == []


def test_the_slowest_rank_is_the_one_that_waits_most():
    ranks = [process(0, wait_ns=100 * MS, body_ns=3900 * MS), process(1), process(2, wait_ns=0, body_ns=4000 * MS)]
    found = result_of(*ranks).summary()["watched"]
    assert (found["wait_share"], found["slowest_rank"]) == (0.75, 1)


def test_a_rank_that_was_not_seen_is_told():
    assert warning_kinds(result_of(replace(process(), ranks=4)).summary()) == ["missing-ranks"]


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
    found = answer(process(wait_ns=10 * MS, body_ns=3990 * MS, stall_ns=3000 * MS, training=outside))
    assert (found["next"]["kind"], found["bars"]) == ("outside", None) and "mix (train.py, line 9)" in found["cause"][0]


def test_a_training_whose_feed_is_not_seen_gets_no_figure():
    result = result_of(replace(process(wait_ns=MS), loaders=[]))
    found = result.summary()["watched"]
    assert (found["wait_share"], found["most_gain"]) == (None, None)
    assert result.summary()["answer"]["next"]["kind"] == "name-feed"


def test_the_findings_of_all_loaders_stand_together():
    found = result_of(process(sampler_ns=2000 * MS), process(1, traces=GROWING)).summary()["watched"]
    assert [one["kind"] for one in found["findings"]] == ["slow-sampler", "memory-growth"]


def test_a_sparse_sample_is_not_made_dense_for_its_checksum():
    assert checksum(torch.eye(8)) is not None and checksum(torch.eye(8).to_sparse()) is None
