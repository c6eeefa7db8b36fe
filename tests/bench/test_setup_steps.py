"""Set-up steps, the dtype axis and --loop, with a clock that only the steps move."""

import json
from pathlib import Path

import pytest
import torch
from support import DIALECTS, TINY, read_samples, write
from torchvision.transforms import v2

import transforms_bench
from transforms_bench import InputError, untimed
from transforms_bench.runtime.model.messages import StepFailed
from transforms_bench.runtime.model.names import Kind
from transforms_bench.runtime.model.tasks import TaskSpec
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.timing.timer import Usage
from transforms_bench.runtime.variants.makers import MOST_CALLS

DATA = {"annotations": DIALECTS / "clean/annotations.json", "images": DIALECTS / "clean/images"}


class Stage:
    """A LocalRunner whose steps say how long they took."""

    def __init__(self):
        self.now, self.seen = 0, []

    def step(self, *nanoseconds, does=lambda image: image):
        """Its calls take these times in turn, and then the last."""
        waiting = list(nanoseconds)

        def timed(image):
            self.now += waiting.pop(0) if waiting[1:] else waiting[0]
            return does(image)

        return timed

    def note(self, image):
        self.seen.append((image.sum().item(), torch.rand(1).item()))
        return image

    def run(self, steps, index=0, calls=0, **spec):
        bench = LocalRunner(10, {"a": steps}, lambda: self.now, Usage)
        bench.select(TaskSpec("", "mine", Kind.CLASSIFICATION, **spec))
        bench.load(read_samples(**DATA)[0][1])
        return bench.run(index, 5, calls=calls)


def test_set_up_steps_run_but_are_not_timed():
    stage = Stage()
    timing, output = stage.run([untimed(stage.step(900, does=v2.ToImage())), stage.step(7), stage.step(8)])
    assert (timing.steps_ns, timing.load_ns, output.shape) == ([7, 8], None, (3, 64, 96))


def test_the_timed_steps_draw_alike_however_they_were_set_up():
    stage, drawing = Stage(), Stage()
    stage.run([v2.ToImage(), stage.note])
    stage.run([untimed(v2.ToImage(), drawing.note), stage.note])
    assert stage.seen[0] == stage.seen[1] and drawing.seen[0][1] != stage.seen[0][1]


@pytest.mark.parametrize(
    ("nanoseconds", "calls", "kept"),
    [([10**9, 9000, 3000], MOST_CALLS, 3000), ([1, 500_000, 200_000, 400_000], 3, 400_000), ([1, 10**8], 1, 10**8)],
)
def test_a_loop_warms_up_and_keeps_the_median_of_as_many_calls_as_fit(nanoseconds, calls, kept):
    stage = Stage()
    timing, _ = stage.run([untimed(v2.ToImage()), stage.step(*nanoseconds, does=stage.note)], loop=True)
    assert (timing.steps_ns, len(stage.seen), len(set(stage.seen))) == ([kept], 1 + calls, 1)


@pytest.mark.parametrize(("nanoseconds", "calls"), [(80_000, 10), (130_000, 10), (10**6, 4), (10_000, 25)])
def test_a_loop_keeps_to_the_count_of_the_first_unless_its_time_is_far_from_that(nanoseconds, calls):
    stage = Stage()
    assert stage.run([stage.step(nanoseconds)], calls=10, loop=True)[0].calls == calls


@pytest.mark.parametrize("in_place", [False, True])
def test_a_loop_gives_a_fresh_input_only_to_a_step_that_works_in_place(in_place):
    stage, set_up = Stage(), Stage()
    halve = stage.step(5, does=lambda image: (torch.Tensor.mul_ if in_place else torch.mul)(stage.note(image), 0.5))
    _, output = stage.run([untimed(v2.ToImage(), v2.ToDtype(torch.float32), set_up.note), halve], loop=True)
    assert len(set(stage.seen)) == 1 and output.sum() == stage.seen[0][0] / 2
    assert len(set_up.seen) == (1 + MOST_CALLS if in_place else 1)


def test_dtype_is_set_with_its_range_and_layout_once_the_image_is_a_tensor():
    stage, sweep = Stage(), {"dtype": ["uint8", "float32"], "memory_layout": ["contiguous"]}
    bytes_, floats = (stage.run([v2.ToImage(), stage.step(1)], index, sweep=sweep)[1] for index in (0, 1))
    assert (bytes_.dtype, floats.dtype, floats.is_contiguous()) == (torch.uint8, torch.float32, True)
    assert torch.allclose(floats, bytes_ / 255)
    with pytest.raises(StepFailed, match="no step makes a tensor"):
        stage.run([v2.Resize(8)], sweep=sweep)


def test_a_set_up_step_cannot_undo_a_sweep():
    stage, sweep = Stage(), {"dtype": ["uint8"], "memory_layout": ["channels_last"]}
    steps = [untimed(v2.ToImage(), v2.ToDtype(torch.float32, scale=True), torch.Tensor.contiguous), stage.step(1)]
    output = stage.run(steps, sweep=sweep)[1]
    assert (output.dtype, output.stride(0)) == (torch.uint8, 1)
    assert stage.run([v2.ToImage()], sweep=sweep)[0].load_ns is None


def test_a_change_in_place_that_is_too_small_for_a_sketch_is_seen():
    def spoil(image):
        stage.note(image)[:, 1, 1] += 1
        return image

    (stage := Stage()).run([untimed(v2.Resize(512), v2.PILToTensor()), spoil], loop=True)
    assert len(set(stage.seen)) == 1


def test_a_study_has_set_up_steps_for_all_variants_and_for_one(cli):
    write(
        "study.toml",
        """
        kind = "detection"
        setup = ["ToImage"]
        sweep = { dtype = ["uint8", "float32"] }
        [[variants]]
        name = "whole"
        steps = [{ transform = "Resize", size = 16 }]
        [[variants]]
        name = "cropped"
        setup = [{ transform = "CenterCrop", size = 32 }]
        steps = [{ transform = "Resize", size = 16 }]
        """,
    )
    found = cli("study.toml", *TINY, "--loop", "--format", "json", "--output", "run.json").benchmark
    assert [[step["name"] for step in variant["steps"]] for variant in found["variants"]] == [["Resize"]] * 4
    untimed = "WrapCocoSampleForTransforms, ToImage, CenterCrop, the conversion to its dtype"
    assert found["variants"][3]["labels"]["setup"] == untimed
    assert {one["stages"] for one in found["variants"]} | {one["end_to_end"] for one in found["comparisons"]} == {None}
    assert [sweep["axis"] for sweep in found["sweeps"]] == ["dtype"] * 2
    assert "Off the clock in 'cropped (dtype=uint8)' and" in cli("report", "run.json", "--brief").words


def test_a_set_up_step_that_fails_is_named():
    def broken(_):
        raise ValueError("no")

    summary = transforms_bench.run({"a": [untimed(broken), abs]}, **DATA).summary()
    assert summary["benchmarks"][0]["failures"][0]["step"] == "broken"


def test_untimed_is_never_timed():
    with pytest.raises(InputError, match="Move it to the start"):
        transforms_bench.run({"a": [v2.ToImage(), untimed(abs), abs]}, **DATA)
    with pytest.raises(InputError, match="no steps to time"):
        transforms_bench.run({"a": [untimed(abs)]}, **DATA)
    with pytest.raises(InputError, match="untimed"):
        transforms_bench.run({"a": [abs]}, setup=[v2.ToImage()], **DATA)
    inside = transforms_bench.run({"a": [v2.RandomApply([untimed(abs)], 1)]}, **DATA)
    assert "works only at the start" in json.loads(inside.report("json"))["benchmarks"][0]["failures"][0]["message"]


def test_what_times_whole_samples_refuses_set_up_steps(refused):
    write("mine.py", "from transforms_bench import untimed\nvariants = {'a': [untimed(lambda x: x), lambda x: x]}")
    assert all("has set-up steps" in refused(command, "mine.py", *TINY) for command in ("loader", "tune"))
    assert "--decoders compares whole samples" in refused("mine.py", *TINY, "--decoders", "pil")
    assert not Path("results").exists() or not list(Path("results").glob("*.json"))
