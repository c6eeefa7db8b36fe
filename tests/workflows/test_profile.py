import json
from pathlib import Path

import pytest
from support import TINY, read_json, write


def steps(outcome):
    return {step["name"]: step for step in json.loads(outcome.out)["variants"][0]["steps"]}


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
