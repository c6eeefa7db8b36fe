import gc
import os
import platform
import signal
import subprocess
import sys
import time

import pytest
import torch
from support import TINY, need, read_samples, write
from torchvision.transforms import v2

from transforms_bench.results.schema import Attempt
from transforms_bench.runtime.model.tasks import TaskSpec
from transforms_bench.runtime.process import usable_cpus
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.timing.timer import Usage, time_steps, usage_reader
from transforms_bench.runtime.variants.variant import Step, with_transfer


def recorder(events):
    def event(name, value=None):
        return lambda *inputs: events.append(name) or value or inputs[-1]

    return event


def test_only_the_step_is_on_the_clock():
    event = recorder(events := [])
    time_steps([event("one"), event("two")], ("image",), [], event("clock", 1), event("between"))
    assert events == ["clock", "one", "clock", "between", "clock", "two", "clock", "between"]


def test_a_gpu_is_synchronised_before_the_clock_starts_and_before_it_stops():
    event = recorder(events := [])
    time_steps([event("step")] * 2, ("image",), [], event("clock", 1), synchronize=event("sync", 1))
    assert events == ["sync", "clock", "step", "sync", "clock"] * 2


def test_a_cuda_variant_gets_the_synchronisation(monkeypatch):
    event = recorder(events := [])
    monkeypatch.setattr(torch.cuda, "synchronize", event("sync", 1))
    bench = LocalRunner(60, {"a": [event("step")]})
    bench.select(TaskSpec("", "mine", "classification"))
    bench.load(read_samples(num_samples=1)[0][1])
    bench.variants[0].device = "cuda"
    bench.time(0, 0)
    assert events == ["sync", "step", "sync"]


def test_a_gpus_work_counts_for_the_inner_span_that_queued_it(monkeypatch):
    now, queued = [0], []

    def synchronize():
        now[0] += sum(queued)
        queued.clear()

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    launches = [v2.Lambda(lambda image, cost=cost: queued.append(cost) or image) for cost in (700, 30)]
    bench = LocalRunner(60, {"a": [v2.RandomApply(launches, p=1)]}, clock=lambda: now[0])
    bench.select(TaskSpec("", "mine", "classification"))
    bench.load(read_samples(num_samples=1)[0][1])
    bench.variants[0].device = "cuda"
    timing = bench.time(0, 0)
    bench.close()
    assert (timing.steps_ns, timing.inner_ns[0], timing.inner_ns[-1]) == ([730], 700, 30)


def test_the_transfer_is_a_step_after_the_conversion():
    _, steps = with_transfer([], [Step("Wrap", abs), Step("ToImage", abs), Step("Resize", abs)], "meta")
    assert [step.name for step in steps] == ["Wrap", "ToImage", "ToDevice", "Resize"]
    image, target = steps[2].call(torch.zeros(1), {"boxes": torch.zeros(1), "image_id": 3})
    assert image.is_meta and target["boxes"].is_meta and target["image_id"] == 3
    assert all(view.is_meta for view in steps[2].call({"views": [torch.zeros(1), torch.zeros(1)]})["views"])
    assert steps[2].call(type("Target", (dict,), {})(boxes=torch.zeros(1)))["boxes"].is_meta


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_clear_error(refused):
    assert "--device cpu" in refused("detection-ssdlite", *TINY, "--device", "cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("task", ["detection-ssdlite", "detection-lsj", "classification-complex", "segmentation"])
def test_tasks_run_on_a_gpu(cli, task):
    variants = cli(task, *TINY, "--device", "cuda", "--format", "json").benchmark["variants"]
    assert all("ToDevice" in [step["name"] for step in variant["steps"]] for variant in variants)


def test_no_garbage_is_collected_on_the_clock():
    seen = []
    bench = LocalRunner(60, {"a": [lambda image: seen.append((gc.isenabled(), torch.get_num_threads())) or image]})
    bench.select(TaskSpec("", "mine", "classification"))
    bench.load(read_samples(num_samples=1)[0][1])
    bench.time(0, 0)
    assert seen == [(False, 1)] and gc.isenabled()


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_during_which_the_process_was_suspended_does_not_count(fails):
    now, costs = [0], iter([10**12, 7])

    def step(image):
        now[0] += (cost := next(costs))
        if cost > 7:
            signal.raise_signal(signal.SIGCONT)
            assert not fails
        return image

    bench = LocalRunner(60, {"a": [step]}, clock=lambda: now[0])
    bench.select(TaskSpec("", "mine", "classification"))
    bench.load(read_samples(num_samples=1)[0][1])
    assert bench.time(0, 0).steps_ns == [7]


def test_a_sample_may_have_any_number_of_parts():
    assert time_steps([lambda a, b, c: [c, a, b]] * 2, (1, {"x": 2}, "three"), [], int) == ({"x": 2}, "three", 1)


def test_lost_time_is_not_sleep():
    assert Usage(wall_ns=900, cpu_ns=300).since(Usage()).lost_ns == 600
    assert Usage(wall_ns=900, cpu_ns=300, waits=1, queued_ns=20).since(Usage()).lost_ns == 20


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "25000", "cpu/cpu.cfs_period_us": "100000"}, 0.25),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_usable_processors(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 4, 5}, raising=False)
    for name, text in files.items():
        write(name, text)
    assert usable_cpus(tmp_path, write("membership", "0::/job/step")) == expected


@pytest.mark.slow
def test_a_warm_heap_takes_no_page_faults():
    need(platform.libc_ver()[0] == "glibc", "the warm heap is for glibc")
    code = """
import resource, sys
from transforms_bench.runtime.state import warm_heap
kept = warm_heap() if sys.argv[1] == "warm" else None
before = resource.getrusage(0).ru_minflt
for _ in range(3):
    bytearray(b"1") * 50_000_000
print(resource.getrusage(0).ru_minflt - before)
"""
    warm, cold = (int(subprocess.check_output([sys.executable, "-c", code, mode])) for mode in ("warm", "cold"))
    assert warm * 20 < cold


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a test choose its processor")
def test_the_real_reader_tells_a_lost_processor_from_a_sleep():
    """It is imported before conftest.py fakes it. Whatever else runs can only add to the time that is lost."""
    read = usage_reader()
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    busy = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        before = read()
        while read().since(before).cpu_ns < 100_000_000:
            pass
        shared = read().since(before)
    finally:
        busy.kill(), busy.wait()
        os.sched_setaffinity(0, allowed)
    assert shared.lost_ns > shared.cpu_ns / 4
    assert Attempt(0, (shared.wall_ns,), shared.lost_ns).is_disturbed()
    before = read()
    time.sleep(0.05)
    slept = read().since(before)
    assert slept.waits and slept.wall_ns - slept.lost_ns >= 45_000_000
