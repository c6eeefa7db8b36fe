import gc
import importlib
import inspect
import itertools
import random
import re
import signal
import sys

import numpy as np
import pytest
import torch
from support import ROOT, need_library, write
from torchvision.transforms import v2

import transforms_bench
from transforms_bench import InputError

FLIP = {"flip": v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip()])}


def test_a_result_prints_saves_loads_and_gives_its_arrays(tmp_path):
    result = transforms_bench.run(FLIP, num_samples=3)
    assert not list(tmp_path.iterdir()) and "Results computed for 3 samples" in repr(result)
    times = result.times()["flip"]
    assert list(times) == ["ToImage", "RandomHorizontalFlip", "Total"] and result.sample_ids() == [1, 2, 3]
    assert np.allclose(times["ToImage"] + times["RandomHorizontalFlip"], times["Total"])
    assert "image/jpeg" in result.report("html")
    result.save("run.json")
    assert str(transforms_bench.load("run.json")) == str(result)
    with pytest.raises(InputError, match="exists"):
        result.save("run.json")


def test_several_tasks_share_one_result():
    result = transforms_bench.run(["detection-hflip", "classification-eval"], num_samples=2, api_versions="v1")
    assert list(result.times("classification-eval")) == ["Tensor, v1", "PIL, v1"]
    with pytest.raises(InputError, match="several tasks"):
        result.times()


@pytest.mark.parametrize("collecting", [True, False])
def test_the_callers_state_is_kept(collecting):
    def state():
        streams = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)]
        return streams, torch.get_num_threads(), gc.isenabled(), handlers, list(sys.path)

    torch.set_num_threads(3)
    (gc.enable if collecting else gc.disable)()
    try:
        before = state()
        transforms_bench.run({**FLIP, "broken": [lambda _: 1 / 0]}, num_samples=2)
        assert state() == before
    finally:
        gc.enable()


def test_ctrl_c_returns_what_is_done():
    def interrupt(image, calls=itertools.count()):  # noqa: B008
        return image if next(calls) < 12 else signal.raise_signal(signal.SIGINT)

    result = transforms_bench.run({"a": [interrupt]}, num_samples=20, audit_samples=0)
    assert result.summary()["partial"] and 0 < len(result.sample_ids()) < 20


@pytest.mark.parametrize(
    ("what", "options", "said"),
    [
        (FLIP, {"num_sample": 3}, "Did you mean 'num_samples'"),
        (FLIP, {"python": {"a": "python"}}, ".py file"),
        (FLIP, {"shard": "0/2"}, ".py file"),
        (None, {}, "a dict of variants"),
        (3, {}, "3 is not callable"),
        ({}, {"num_samples": 1}, "must be a dict"),
    ],
)
def test_bad_input(what, options, said):
    with pytest.raises(InputError, match=said):
        transforms_bench.run(what, **options)


def test_the_manuals_own_comparison_runs_as_written(cli):
    code = re.search(r"```python\n(# mine\.py\n.*?)```", (ROOT / "docs/pipelines.md").read_text("utf-8"), re.S)[1]
    assert len(code.splitlines()) < 15
    found = cli(write("mine.py", code), "--num-samples", 3, "--format", "json").benchmark
    assert [(one["variant"], one["baseline"]) for one in found["comparisons"]] == [("after", "before")]


def test_one_pipeline_alone_in_a_notebook():
    need_library("pandas")
    result = transforms_bench.run(FLIP["flip"], num_samples=3)
    assert result._repr_html_().startswith('<iframe sandbox srcdoc="&lt;!doctype html')
    frame = result.to_dataframe()
    assert frame.groupby("step").time_us.sum()["ToImage"] == pytest.approx(result.times()["Compose"]["ToImage"].sum())


def test_without_pandas_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InputError, match="pip install pandas"):
        transforms_bench.run(FLIP, num_samples=1).to_dataframe()


def test_profile_and_compare():
    steps = transforms_bench.profile(FLIP, num_samples=2).summary()["variants"][0]["steps"]
    assert [step["name"] for step in steps] == ["ToImage", "RandomHorizontalFlip"]
    result = transforms_bench.run(FLIP, num_samples=3, output="run.json")
    (found,) = transforms_bench.compare("run.json", result, threshold=1).summary()["benchmarks"][0]["comparisons"]
    assert (found["ratio"], found["end_to_end"]["ratio"], found["outputs"]) == (1, 1, "identical")


def test_a_sweeps_sizes_may_be_tuples():
    seen = set()
    variants = {"a": [lambda image: seen.add(image.size) or image]}
    transforms_bench.run(variants, sweep={"image_size": [(64, 48), (32,)]}, num_samples=2, progress=False).report()
    assert seen == {(48, 64), (32, 32)}


def test_a_commands_folder_does_not_hide_its_function():
    for name in ("loader", "profile", "tune", "watch"):
        importlib.import_module(f"transforms_bench.{name}")
        assert inspect.isfunction(getattr(transforms_bench, name))
