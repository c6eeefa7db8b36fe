import contextlib
import json
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import TINY, read_json, write
from torch.autograd.profiler_util import FunctionEvent


def steps(outcome):
    return {step["name"]: step for step in json.loads(outcome.out)["variants"][0]["steps"]}


@pytest.mark.slow
def test_random_iou_crop_is_many_tiny_operations(cli):
    arguments = ["detection-ssdlite", "--variant", "Tensor, v2", "--num-samples", 8, "--format", "json"]
    found = steps(cli("profile", *arguments, "--trace", "trace.json"))
    crop, convert = found["RandomIoUCrop"], found["ToDtype"]
    assert crop["operator_calls"] > 100 > convert["operator_calls"] and 0 < crop["python_share"] < 1
    assert any("_geometry.py" in function["name"] for function in crop["functions"])
    assert "Tensor uint8 3x" in convert["input"] and "Tensor float32 3x" in convert["output"]
    assert {"RandomIoUCrop", "aten::rand"} <= {event.get("name") for event in read_json("trace.json")["traceEvents"]}


def test_a_planted_change_of_layout_and_its_bytes(cli):
    write(
        "mine.py",
        """
        from torchvision.transforms import v2
        def planted(image):
            return image.contiguous()
        variants = {'a"b': [v2.PILToTensor(), v2.CenterCrop(50), planted, v2.RandomHorizontalFlip(1)]}
        """,
    )
    found = steps(cli("profile", "mine.py", *TINY, "--format", "json", "--trace", "trace.json"))
    changes = {name: step["layout_changes"] for name, step in found.items() if step["layout_changes"]}
    assert changes == {"planted": {"from channels_last to contiguous": 4}}
    assert found["planted"]["allocated_bytes"] == pytest.approx(3 * 50 * 50, abs=1000)
    assert read_json("trace.json")["traceEvents"]


def test_a_sample_is_replayed_with_the_runs_draws(cli, refused):
    write(
        "mine.py",
        """
        import torch
        def draw(image):
            open("draws", "a").write(f"{image.tobytes().hex()[:3000]} {torch.rand(1).item()}\\n")
            return image
        variants = {"a": [draw]}
        """,
    )
    slowest = cli("mine.py", *TINY, "--format", "json").benchmark["slowest"][0]["sample_id"]
    timed = set(Path("draws").read_text().splitlines())
    Path("draws").unlink()
    assert f"on sample {slowest}" in cli("profile", "mine.py", *TINY, "--sample", slowest).out
    (replayed,) = set(Path("draws").read_text().splitlines())
    assert replayed in timed
    assert "--sample 99 is not among" in refused("profile", "mine.py", *TINY, "--sample", 99)


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "html"])
def test_formats(cli, format):
    assert "aten::" in cli("profile", "classification-eval", *TINY, "--variant", "b", "--format", format).out


def test_a_failing_variant_leaves_the_others(cli):
    write("mine.py", "variants = {'bad': [lambda _: 1 / 0], 'good': [lambda image: image]}")
    words = cli("profile", "mine.py", *TINY, status=3).words
    assert "FAILED: 'bad'" in words and "mine.py: good" in words


@pytest.mark.usefixtures("forked")
def test_each_build_is_profiled_in_its_own_interpreter(cli):
    write(
        "mine.py",
        """
        import os, torch
        from torchvision.transforms import v2
        from transforms_bench import untimed
        def step(image):
            return image.flip(-1) if "NEW" in os.environ else image.clone()
        variants = {"other": [abs], "mine": [untimed(v2.PILToTensor()), step]}
        """,
    )
    write("new.sh", f'#!/bin/sh\nNEW=1 exec {sys.executable} "$@"').chmod(0o755)
    sides = "--python", f"old={sys.executable}", "--python", "new/1=./new.sh"
    found = json.loads(
        cli("profile", "mine.py", *TINY, *sides, "--variant", "mine", "--format", "json", "--trace", "t.json").out
    )
    flips = {one["name"]: "aten::flip" in str(one["steps"][0]["operators"]) for one in found["variants"]}
    assert flips == {"mine @ old": False, "mine @ new/1": True} and list(found["interpreters"]) == ["old", "new/1"]
    assert ["aten::flip" in Path(f"t.{name}.json").read_text() for name in ("old", "new%2F1")] == [False, True]


def test_on_a_gpu_the_devices_time_and_memory_are_shown(cli, monkeypatch):
    """torch's own records of events, with a made-up kernel. The device is `meta`, which every machine has."""

    def event(name, start, end, **more):
        return FunctionEvent(0, name, 0, start, end, use_device="cuda", stack=[], **more)

    def events():
        found = []
        for index in range(2):
            step, outer = (
                event(f"transforms_bench step {index}", 0, 90),
                event("aten::outer", 5, 80, device_memory_usage=4096),
            )
            inner = event("aten::inner", 10, 20, device_memory_usage=4096)
            inner.append_kernel("kernel", 0, 250)
            step.append_cpu_child(outer), outer.append_cpu_child(inner)
            overhead = event("Activity Buffer Request", 30, 70)
            overhead.append_kernel("kernel", 0, 250)
            outer.append_cpu_child(overhead)
            found += [step, event(step.name, 0, 999, device_type=torch.autograd.DeviceType.CUDA)]
        return found

    def profiler(activities, **_):
        assert torch.profiler.ProfilerActivity.CUDA in activities
        return contextlib.nullcontext(SimpleNamespace(events=events))

    monkeypatch.setattr(torch.profiler, "profile", profiler)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr("transforms_bench.runtime.variants.build.require_gpu", lambda: None)
    monkeypatch.setattr("transforms_bench.runtime.variants.variant.ToDevice._move", lambda _, image: image.to("meta"))
    command = (
        "profile",
        write("mine.py", "from torchvision.transforms import v2\nvariants = {'a': [v2.ToImage()]}"),
        *TINY,
    )
    found = steps(cli(*command, "--device", "cuda", "--format", "json"))["ToDevice"]
    assert {one["name"]: one["self_us"] for one in found["operators"]} == {"aten::outer": 25, "aten::inner": 10}
    assert found["python_share"] == pytest.approx(15 / 50)
    assert found["device"] == {
        "time_us": 250,
        "allocated_bytes": 4096,
        "operators": [{"name": "aten::inner", "self_us": 250, "calls": 1}],
    }
    assert "250 µs 4.1 kB" in cli(*command, "--device", "cuda").words


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_real_gpu_shows_its_time_and_memory(cli):
    found = steps(
        cli("profile", "classification-eval", *TINY, "--variant", "b", "--device", "cuda", "--format", "json")
    )
    assert (
        found["ToDtype"]["device"]["time_us"] > 0 and found["ToDtype"]["device"]["allocated_bytes"] >= 3 * 224 * 224 * 4
    )


def test_the_collate_fn_is_profiled_and_packages_keep_their_names(cli):
    code = """
import torch, torchvision
def stack_slowly(samples):
    return torch.stack([torchvision.transforms.v2.functional.horizontal_flip(one) for one in samples])
variants = {"a": torch.utils.data.DataLoader(torch.utils.data.Subset(torch.rand(8, 3, 4, 4), range(8)), 4)}
variants["a"].collate_fn = stack_slowly
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_module("transforms_bench.profile"), "_LISTED_COSTS", 99)
        found = steps(cli("profile", write("mine.py", code), "--num-samples", 2, "--format", "json"))["(collate_fn)"]
    calls = {one["name"].rpartition(":")[0]: one["calls"] for one in found["functions"]}
    assert calls["horizontal_flip (torchvision/transforms/v2/functional/_geometry.py"] == 1


def test_a_long_profile_ends_unless_its_samples_were_asked_for(cli, monkeypatch):
    monkeypatch.setattr(import_module("transforms_bench.profile"), "LONGEST_S", -1)
    file = write("mine.py", "variants = {'a': [lambda image: image]}")
    assert "with 1 of 16 samples" in cli("profile", file).words
    assert "on 3 samples" in (words := cli("profile", file, "--num-samples", 3).words) and "ended" not in words
