"""`tune` from a variant to its table and its files, with a clock that only the original functions move."""

import json
import multiprocessing
import os
import random
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_clock import pixels, spend
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader, IterableDataset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import transforms_bench
from transforms_bench.runtime.model.tasks import TASKS, TaskSpec
from transforms_bench.runtime.variants.build import build_variants
from transforms_bench.tune import fixes, search, subject
from transforms_bench.tune.rewrites import FilePlan, module_text
from transforms_bench.tune.subject import pipeline_ending

FINISH = [T.ToTensor(), T.Normalize((0.5, 0.4, 0.3), (0.2, 0.2, 0.3))]
OWN = """
from torchvision import transforms as T

class Views:
    def __init__(self, base):
        self.base = base

    def __call__(self, image):
        return [self.base(image), self.base(image)]

def turn(image):
    return image.rotate(5)

steps = [turn, T.Resize(40), T.CenterCrop(32), T.ToTensor(), T.Normalize([0.5], [0.2])]
variants = {"views": Views(T.Compose(steps))}
"""
TRAIN = """
import sys
sys.modules["transforms_bench"] = None
from torch.utils.data import DataLoader
from torchvision.datasets import FakeData
from faster import pipeline

if __name__ == "__main__":
    loader = DataLoader(FakeData(2, transform=pipeline), 2, num_workers=1, multiprocessing_context="spawn")
    print([tuple(view.shape) for view in next(iter(loader))[0]])
"""


@pytest.fixture(autouse=True)
def imports(tunes_clock, monkeypatch):
    # A file's `pipeline` imports the user's file.
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("mine", "transforms", "pipeline"):
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]


class Photos:
    """Six JPEG files of 80 by 60 pixels."""

    def __init__(self, transform):
        self.transform = T.Compose(transform) if isinstance(transform, list) else transform
        for seed in range(6):
            Image.fromarray(np.random.default_rng(seed).integers(0, 256, (60, 80, 3), np.uint8)).save(f"{seed}.jpg")

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.transform(Image.open(f"{index}.jpg").convert("RGB"))


def tuning(what, **options):
    if not isinstance(what, str | DataLoader):
        what = DataLoader(Photos(what), 2, collate_fn=list)
    return transforms_bench.tune(what, progress=False, num_samples=6, **options)


def tune(what, **options):
    return tuning(what, **options).summary()["tuned"][0]


def run_file(path):
    """By its whole path, as an import does. Its hooks on a class outlive the test's working directory."""
    return runpy.run_path(str(Path(path).absolute()))


def rows(tuned):
    return {(fix["kind"], fix["outputs"]): fix for fix in tuned["fixes"]}


def reasons(tuned, name):
    return " ".join(one["reason"] for one in tuned["rejected"] if one["name"] == name)


def costly(image):
    spend(20 * pixels(image))
    return image.rotate(3)


def test_each_row_has_the_whole_loaders_gain_and_each_file_is_written():
    found = tuning([T.Resize((30, 40)), T.RandomHorizontalFlip(), *FINISH], output="faster.py")
    (tuned,) = found.summary()["tuned"]
    # For each pixel of the output: decoding takes 16, resizing 16, ToTensor 4 and Normalize 2.
    gains = {key: fix["speed_up"] for key, fix in rows(tuned).items()}
    assert gains == pytest.approx(
        {
            ("steps", "same"): 38 / 32,
            ("steps", "close"): 38 / 16,
            ("keep-decoded", "same"): 38 / 16,
            ("cache-steps", "same"): 38 / 6,
            ("uint8", "different"): 38 / 32,
        },
        rel=0.01,
    )
    assert list(gains.values()) == sorted(gains.values(), reverse=True)
    files = {Path(fix["file"]).name: fix["options"] for fix in tuned["fixes"] if fix["file"]}
    assert files.keys() == {path.name for path in Path("results/tune-1").iterdir()} and len(files) == 3
    assert files["keep_decoded.py"] == ["--tolerance", "exact", "--also", "keep-decoded"]
    assert Path("faster.py").read_text() == tuned["code"] == Path("results/tune-1/exact.py").read_text()
    assert (tuned["ratio"], tuned["end_to_end"]["ratio"]) == pytest.approx((16 / 22, 32 / 38), rel=0.01)
    assert tuned["together"]["speed_up"] > max(gains.values())
    assert "results/tune-1/close.py" in found.report() and len(found.report().splitlines()) <= 30


class AsIfSpawned(multiprocessing.context.ForkContext):
    """Forked workers share the fake clock."""

    _name = "spawn"


def test_workers_that_are_slow_to_start_do_so_once_for_each_row_and_count_in_each_epoch(monkeypatch):
    def start(_):
        spend(38 * 6 * 30 * 40)
        with open("starts", "a") as file:
            file.write(".")

    monkeypatch.setattr(fixes, "usable_cpus", lambda: 1)
    photos = Photos([T.Resize((30, 40)), T.RandomHorizontalFlip(), *FINISH])
    tuned = tune(DataLoader(photos, 2, num_workers=1, worker_init_fn=start, multiprocessing_context=AsIfSpawned()))
    assert rows(tuned)["persistent-workers", "other-draws"]["speed_up"] == pytest.approx(2, rel=0.01)
    assert rows(tuned)["steps", "close"]["speed_up"] == pytest.approx((38 + 38) / (38 + 16), rel=0.01)
    assert len(Path("starts").read_text()) <= len(tuned["fixes"]) + 4


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"tolerance": "step"}, "close"),
        ({"tolerance": "close", "also": "keep-decoded"}, "keep_decoded"),
    ],
)
def test_the_options_select_a_file_whose_header_has_the_reports_promise(options, name):
    found = tuning([T.Resize((30, 40)), costly, *FINISH], output="faster.py", **options)
    text = Path("faster.py").read_text()
    assert text == Path(f"results/tune-1/{name}.py").read_text()
    promise = found.summary()["answer"]["cause"][-1].partition("). ")[2]
    assert promise and promise in " ".join(text.split())


def test_reduced_decoding_is_offered_only_where_the_picture_stays():
    assert "on average" in reasons(tune([T.Resize((30, 40)), *FINISH]), "reduced-decoding")
    photos = Photos([T.Resize((30, 40)), *FINISH])
    for index in range(6):
        Image.open(f"{index}.jpg").resize((5, 4)).resize((80, 60)).save(f"{index}.jpg")
    tuned = tune(DataLoader(photos, 2), also="keep-decoded,reduced-decoding")
    assert {"reduced_decoding.py", "keep_decoded_and_reduced_decoding.py"} <= set(os.listdir("results/tune-2"))
    assert "reduced-decoding" in [one["name"] for one in tuned["rewrites"]] and tuned["difference"]["most"] > 0


def test_a_file_is_short_and_has_only_what_it_needs():
    text = tune([T.RandomResizedCrop(20), *FINISH], tolerance="step")["code"]
    assert len(text.splitlines()) < 280 and torch.__version__ in text
    assert not [word for word in ("transforms_bench", "mock", "_getframe", "hue", "Order", "cv2") if word in text]
    Path("faster.py").write_text(text)
    assert (
        subprocess.run(
            [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "E9,F", "faster.py"]
        ).returncode
        == 0
    )


def test_what_is_not_surely_faster_gets_no_row_and_no_file():
    def slow(image):
        spend(10**9)
        return image

    found = tuning([T.RandomHorizontalFlip(), slow, T.ToTensor()], output="faster.py")
    assert (found.summary()["answer"]["kind"], found.summary()["tuned"][0]["fixes"]) == ("same", [])
    assert "slow" in found.report() and "not surely faster" in found.report(verbose=True)
    assert not Path("faster.py").exists() and not Path("results").exists()


def test_noise_that_hides_a_gain_leaves_it_without_a_row(monkeypatch):
    noise = random.Random(0)
    own = fixes.whole_epoch
    monkeypatch.setattr(fixes, "whole_epoch", lambda samples, *rest: own(samples * noise.lognormvariate(0, 1), *rest))
    monkeypatch.setattr(fixes, "_MOST_TURNS", 6)
    tuned = tune([T.CenterCrop(30), T.ToTensor()])
    assert ("steps", "same") not in rows(tuned) and "not surely faster" in reasons(tuned, "steps")


class OwnBranch:
    def __call__(self, image):
        return image.point(lambda level: 255 * (level > 128)) if random.random() < 1e-6 else image


@pytest.mark.parametrize(
    ("later", "reason"), [(T.RandomSolarize(110, p=1e-6), "could magnify"), (OwnBranch(), "cannot be forced")]
)
def test_a_rare_branch_leaves_step_but_not_close_and_costs_the_exact_ones_nothing(later, reason):
    tuned = tune([T.Resize((23, 37)), later, *FINISH], tolerance="close")
    assert {outputs for kind, outputs in rows(tuned) if kind == "steps"} == {"same", "step"}
    assert reason in reasons(tuned, "uint8-resize") and tuned["outputs"] == "identical"
    assert {one["name"] for one in tuned["rewrites"]} == {"convert-once", "normalize-rows"}


@pytest.mark.parametrize("colours", ["few", "many"])
def test_a_mask_in_rgb_keeps_its_bits(colours):
    def with_mask(image):
        mask = Image.new("RGB", image.size)
        ImageDraw.Draw(mask).ellipse((5, 5, 40, 33), fill=(200, 30, 7))
        if colours == "many":
            mask.paste(image.crop((0, 0, 12, 12)), (60, 40))
        return [T.functional.to_tensor(one.resize((51, 37))) for one in (image, mask)]

    tuned = tune(with_mask, tolerance="step", output="faster.py")
    assert [one["name"] for one in tuned["rewrites"]] == ["convert-once"]
    assert "target at [1]" in reasons(tuned, "uint8-resize")
    faster = run_file("faster.py")["speed_up"](Photos(with_mask))
    assert all(torch.equal(faster[index][1], Photos(with_mask)[index][1]) for index in range(6))


def test_two_views_are_both_images():
    view = T.Compose([T.RandomResizedCrop(30), *FINISH])
    assert rows(tune(lambda image: (view(image), view(image))))["steps", "close"]["difference"]["paths"] == [
        "[0]",
        "[1]",
    ]


def test_a_target_is_held_even_where_the_image_does_not_repeat():
    def noisy(image):
        image, mask = (T.functional.to_tensor(image.resize((51, 37))) for _ in range(2))
        return {"image": image + np.random.default_rng().random(), "mask": mask}

    assert "target" in reasons(tune(noisy), "uint8-resize")


def test_caching_is_not_offered_for_an_input_that_was_drawn():
    steps = T.Compose([costly, T.RandomHorizontalFlip(), *FINISH])
    assert ("cache-steps", "same") in rows(tune(steps))
    assert ("cache-steps", "same") not in rows(tune(lambda image: steps(image.rotate(90 * random.random()))))


def test_keep_decoded_is_told_for_the_part_that_fits():
    whole, half = (tune([T.ToTensor()], decoded_limit=limit) for limit in (1, 61e-6))
    assert rows(whole)["keep-decoded", "same"]["speed_up"] > 100 > rows(half)["keep-decoded", "same"]["speed_up"] == 4


def test_an_output_that_was_not_written_is_told():
    found = tuning([T.Resize((30, 40))], output="faster.py")
    assert "faster.py was not written" in found.report() and not Path("faster.py").exists()


@pytest.mark.parametrize(("wrong", "reason"), [("+ 9", "moves a pixel"), ("+ 1", "moves the mean")])
def test_the_trial_finds_a_function_that_is_off(monkeypatch, wrong, reason):
    def text(*arguments):
        return module_text(*arguments).replace(
            "permute(1, 2, 0).numpy())", f"permute(1, 2, 0).numpy().clip(0, 240) {wrong})"
        )

    monkeypatch.setattr(import_module("transforms_bench.tune.rewrites"), "module_text", text)
    tuned = tune([T.Resize((49, 49)), T.ToTensor()], tolerance="step")
    assert reason in reasons(tuned, "uint8-resize") and [one["name"] for one in tuned["rewrites"]] == ["convert-once"]


def test_samples_that_do_not_repeat_get_step_but_not_close():
    generator = np.random.default_rng()
    tuned = tune([T.Resize((23, 37)), *FINISH, lambda image: image + generator.random()])
    assert set(rows(tuned)) == {("steps", "same"), ("steps", "step"), ("keep-decoded", "same")} and tuned["notes"]


def test_a_better_order_and_cropping_first_are_shown_as_edits():
    tuned = tune([T.RandomHorizontalFlip(), costly, T.CenterCrop(20), *FINISH])
    assert rows(tuned)["crop-first", "different"]["edit"] == "move CenterCrop ahead of RandomHorizontalFlip."
    assert rows(tuned)["crop-first", "different"]["speed_up"] == pytest.approx((24 * 12 + 6) / (4 * 12 + 26), rel=0.01)


def test_an_order_is_in_the_file_and_in_the_report(monkeypatch):
    monkeypatch.setattr(search, "faster_functions", list)
    fix = rows(tune([*FINISH, T.RandomCrop(20)]))["steps", "same"]
    assert fix["order"] == "[RandomCrop, ToTensor, Normalize]" and "new=[2, 0, 1]" in Path(fix["file"]).read_text()


def test_uint8_is_not_offered_where_a_later_step_needs_floats():
    assert "needs floats" in reasons(tune([T.ToTensor(), lambda image: image * 9]), "uint8")


def test_the_loaders_settings_are_tried(monkeypatch):
    monkeypatch.setattr(fixes, "usable_cpus", lambda: 2)
    loader = DataLoader(Photos([T.ToTensor()]), 2, num_workers=1, worker_init_fn=lambda _: spend(10**6))
    tuned = tune(loader)
    assert rows(tuned)["persistent-workers", "other-draws"]["speed_up"] > 4
    # Each worker's start moves the one clock.
    assert "2 workers is not surely faster" in reasons(tuned, "workers")
    assert (loader.num_workers, loader.persistent_workers, loader._iterator) == (1, False, None)


@pytest.mark.slow
def test_a_stream_is_tuned_but_gets_no_more_workers(monkeypatch):
    # Its worker runs ahead on the clock that they share, which is noise.
    monkeypatch.setattr(fixes, "_MOST_TURNS", 40)
    photos = Photos(FINISH)

    class Stream(IterableDataset):
        def __iter__(self):
            return map(photos.__getitem__, range(6))

    tuned = tune(DataLoader(Stream(), 2, num_workers=1))
    assert ("steps", "same") in rows(tuned) and not reasons(tuned, "workers") and tuned["disk"]["samples"] is None


def test_the_users_objects_and_classes_are_as_before(photos):
    dataset = ImageFolder(photos, T.Compose([T.Resize((80, 80)), *FINISH]))
    before = dict(vars(dataset)), dict(vars(ImageFolder)), list(dataset.transform.transforms)
    assert tune(DataLoader(dataset, 4))["rewrites"]
    assert (vars(dataset), dict(vars(ImageFolder)), dataset.transform.transforms) == before


def test_keep_decoded_takes_no_more_than_it_has_told_and_cache_clears_it(cli):
    tuned = tune([T.PILToTensor()], also="keep-decoded", output="faster.py")
    disk, folder = tuned["disk"], Path(tuned["disk"]["folder"])
    assert not list(folder.parent.iterdir()) and disk["limit_gb"] * 1000 == pytest.approx(1.25 * 6 * disk["sample_mb"])
    dataset = run_file("faster.py")["speed_up"](Photos([T.PILToTensor()]))
    for index in range(20):
        Image.new("RGB", (80, 60), index * 9).save("0.jpg")
        dataset[0]
    assert len(list(folder.glob("*/*"))) == 7 and folder.name in cli("cache", "--list").out
    assert "Freed" in cli("cache", "--clear").out and not folder.exists()


def test_a_task_is_tuned_exactly_and_gives_a_pipeline(cli):
    (tuned,) = json.loads(cli("tune", "detection-ssdlite", "--num-samples", 6, "--format", "json").out)["tuned"]
    assert (tuned["variant"], tuned["outputs"]) == ("Tensor, v2", "identical")
    assert [one["name"] for one in tuned["rewrites"]] == ["batched-iou-crop"]
    assert "_speed_up" in vars(run_file("results/tune-1/exact.py")["pipeline"])


@pytest.mark.parametrize("task", TASKS)
def test_a_built_in_tasks_steps_can_be_written_as_a_pipeline(task):
    spec = TaskSpec(task, task, TASKS[task].kind, input_types=["Tensor"], api_versions=["v2"])
    ((variant,), _) = build_variants(spec)
    tuned = type("Subject", (), {"pipeline": subject._as_compose(variant)})
    names = {}
    exec(module_text(FilePlan(), ending=pipeline_ending(tuned, spec, Path("faster.py"))), names)
    assert repr(names["pipeline"]) == repr(tuned.pipeline)


@pytest.mark.slow
def test_a_files_pipeline_is_its_own_object_and_runs_in_spawned_workers_without_us(forked_python):
    Path("own").mkdir()
    Path("own/mine.py").write_text(OWN)
    tuned = tune("own/mine.py", tolerance="close", output="faster.py")
    assert "uint8-resize" in [one["name"] for one in tuned["rewrites"]] and "rotate" not in tuned["code"]
    for file in ("faster.py", "results/tune-1/close.py"):
        assert type(run_file(file)["pipeline"]).__name__ == "Views"
    Path("train.py").write_text(TRAIN)
    done = subprocess.run([forked_python.path, "train.py"], capture_output=True, text=True)
    assert done.stdout.strip() == "[(2, 3, 32, 32), (2, 3, 32, 32)]", done.stderr


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("transforms", "[T.Resize((8, 8)), [T.ToTensor(), N]]"),
        ("pipeline", "DataLoader(Subset(FakeData(8, transform=STEPS), range(8)), 2)"),
    ],
)
@pytest.mark.slow
def test_a_list_and_a_loader_in_a_file_of_any_name_give_a_pipeline_too(name, variant):
    Path(f"{name}.py").write_text(
        "from torch.utils.data import *\nfrom torchvision import transforms as T\nfrom torchvision.datasets import *\n"
        "N = T.Normalize([0.5], [0.2])\nSTEPS = T.Compose([T.Resize((8, 8)), T.ToTensor(), N])\n"
        f"variants = {{'mine': {variant}}}"
    )
    tune(f"{name}.py", tolerance="close", output="a-b.py")
    pipeline = run_file("a-b.py")["pipeline"]
    assert "_speed_up" in vars(pipeline) and pipeline(Image.new("RGB", (9, 9))).shape == (3, 8, 8)


def test_no_file_of_the_users_is_overwritten():
    Path("mine.py").write_text(OWN)
    Path("other.py").write_text("")
    for output, words in (("mine.py", "being tuned"), ("other.py", "source file"), ("out.json", ".py file")):
        with pytest.raises(transforms_bench.InputError, match=words):
            tune("mine.py", output=output, overwrite=True)
    tune(FINISH, output="faster.py")
    with pytest.raises(transforms_bench.InputError, match="add --overwrite"):
        tune(FINISH, output="faster.py")
    assert tune(FINISH, output="faster.py", overwrite=True)["file"] == "faster.py"
    assert sorted(path.name for path in Path("results").iterdir()) == ["tune-1", "tune-2"]


def test_a_name_stays_text_in_the_file():
    name = '"""; raise SystemExit; """\\'
    (tuned,) = transforms_bench.tune({name: Photos(FINISH)}, progress=False).summary()["tuned"]
    assert name in run_file(tuned["fixes"][0]["file"])["__doc__"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_variant_that_fails_is_refused_before_any_other_is_tuned(workers):
    variants = {"good": Photos(FINISH), "bad": Photos([T.Normalize([0], [1])])}
    with pytest.raises(transforms_bench.InputError, match=r"(?s)'bad' cannot be tuned.*TypeError.*--variant"):
        transforms_bench.tune({name: DataLoader(one, num_workers=workers) for name, one in variants.items()})
    assert not Path("results").exists()


def test_what_is_faster_already_is_refused():
    speed_up = run_file(tune(FINISH)["fixes"][0]["file"])["speed_up"]
    with pytest.raises(transforms_bench.InputError, match="Give tune the original"):
        tune(speed_up(DataLoader(Photos(FINISH))))


@pytest.mark.parametrize(
    ("options", "words"),
    [({"tolerance": "near"}, "exact"), ({"also": "keep"}, "keep-decoded"), ({"decoded_limit": 0}, "above 0")],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(transforms_bench.InputError, match=words):
        tune(FINISH, **options)
