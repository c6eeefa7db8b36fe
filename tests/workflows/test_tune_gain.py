"""The gain that `tune` reports, from the real engine on a fake clock."""

from functools import partial

import pytest
from torchvision import transforms as T

import transforms_bench
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.timing.timer import Usage


@pytest.fixture
def costs_us(monkeypatch):
    """The clock moves only inside these steps. The rewrite that joins ToTensor and Normalize calls neither."""
    now_ns = [0]
    costs = {T.CenterCrop: 3000, T.ToTensor: 400, T.Normalize: 600}

    def with_cost(kind, call):
        def costly(self, image):
            now_ns[0] += 1000 * costs[kind]
            return call(self, image)

        return costly

    for kind in costs:
        method = "forward" if hasattr(kind, "forward") else "__call__"
        monkeypatch.setattr(kind, method, with_cost(kind, getattr(kind, method)))
    runner = partial(LocalRunner, clock=lambda: now_ns[0], usage=Usage)
    monkeypatch.setattr("transforms_bench.runtime.runner.LocalRunner", runner)
    return costs


def tune():
    pipeline = T.Compose([T.CenterCrop(8), T.ToTensor(), T.Normalize([0.5], [0.2])])
    return transforms_bench.tune({"mine": pipeline}, num_samples=6, progress=False)


def test_the_gain_is_the_tuned_pipelines_time_over_the_originals(costs_us):
    found = tune()
    (tuned,) = found.summary()["tuned"]
    assert [(one["name"], one["ratio"]) for one in tuned["rewrites"]] == [("convert-once", pytest.approx(0.75))]
    assert [tuned[key] for key in ("ratio", "low", "high")] == pytest.approx([0.75] * 3)
    assert {idea["name"]: idea["ratio"] for idea in tuned["ideas"]}["uint8-output"] == pytest.approx(0.75)
    assert "the steps are 1.33 times as fast" in " ".join(str(found).split())


def test_a_rewrite_that_saves_nothing_is_not_kept(costs_us):
    costs_us |= {T.ToTensor: 0, T.Normalize: 0}
    assert "Nothing worth changing" in str(tune())
