import json
import runpy
import subprocess
import sys
import time
import types
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from torchvision import transforms as T
from torchvision.datasets import FakeData, ImageFolder
from torchvision.transforms import v2

import transforms_bench
from transforms_bench.cli.main import main
from transforms_bench.model.spec import Spec
from transforms_bench.model.tasks import TARGET_STEPS, TASKS
from transforms_bench.runtime.speed_up.outline import texts_of
from transforms_bench.runtime.variants.build import build_variants
from transforms_bench.workflows.tune import rules
from transforms_bench.workflows.tune.changes import Changes
from transforms_bench.workflows.tune.parts import Change, Rewrite
from transforms_bench.workflows.tune.pipeline import pipeline_ending
from transforms_bench.workflows.tune.trials import FRESH, SEARCH, Trials
from transforms_bench.workflows.tune.writing import load, module_text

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
def ratios(trial_ratios, monkeypatch):
    # A file's `pipeline` imports the user's file.
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("mine", "transforms", "pipeline"):
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
    return trial_ratios


def tune(what, **options):
    what = {"mine": T.Compose(what)} if isinstance(what, list) else what
    return transforms_bench.tune(what, progress=False, num_samples=6, **options).summary()["tuned"][0]


def names(entries):
    """Without the one that any Dataset of JPEG files gets here."""
    return [one["name"] for one in entries if one["name"] != "direct-decoding"]


def test_a_task_is_tuned_exactly_and_the_gain_is_measured_afresh(capsys):
    assert main(["tune", "detection-ssdlite", "--num-samples", "6", "--output", "faster.py", "--format", "json"]) == 0
    (tuned,) = json.loads(capsys.readouterr().out)["tuned"]
    assert (tuned["variant"], tuned["outputs"], tuned["ratio"]) == ("Tensor, v2", "identical", 0.8)
    assert [(one["name"], one["ratio"]) for one in tuned["rewrites"]] == [("batched-iou-crop", 0.5)]
    text = Path("faster.py").read_text()
    assert "faster RandomIoUCrop" in repr(runpy.run_path("faster.py")["pipeline"])
    assert text == tuned["code"] and torch.__version__ in text and "transforms_bench" not in text


@pytest.mark.parametrize("half", [SEARCH, FRESH])
def test_what_is_not_surely_faster_writes_no_file(ratios, half):
    ratios[half] = 0.97
    found = transforms_bench.tune({"mine": FINISH}, output="faster.py", num_samples=4, progress=False)
    assert found.summary()["answer"]["kind"] == "same" and "not surely faster" in found.report(verbose=True)
    assert not Path("faster.py").exists()


def test_exact_says_what_close_would_allow_and_ideas_stay_apart():
    exact = tune([T.Resize(40), T.CenterCrop(32), *FINISH])
    assert names(exact["rewrites"]) == ["convert-once"] and "--tolerance close" in exact["rejected"][0]["reason"]
    assert names(exact["ideas"]) == ["close-tolerance", "uint8-output", "keep-decoded", "reduced-decoding"]
    assert "Reader(" not in exact["code"]


def test_a_step_that_magnifies_differences_stops_a_close_rewrite():
    tuned = tune([T.GaussianBlur(3), T.RandomSolarize(128, p=0.001), T.PILToTensor()], tolerance="close")
    assert not tuned["rewrites"] and "RandomSolarize comes after it" in tuned["rejected"][0]["reason"]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([T.Resize(20), T.RandomSolarize(128, p=1e-6)], "every branch taken"),
        ([T.CenterCrop(60), T.RandomInvert(1)], "tiny image"),
    ],
)
def test_the_check_rejects_a_planted_unsound_rule(monkeypatch, steps, reason):
    def swap(parts):
        if parts[0].step is steps[0]:
            yield Change(0, 2, [parts[1], parts[0]])

    monkeypatch.setattr(rules, "REWRITES", [Rewrite("swap", "Swapped", swap)])
    tuned = tune(steps, tolerance="close")
    assert not tuned["rewrites"] and reason in tuned["rejected"][0]["reason"]


def test_a_files_pipeline_is_its_own_object_and_runs_in_spawned_workers_without_us(forked_python):
    Path("own").mkdir()
    Path("own/mine.py").write_text(OWN)
    tuned = tune("own/mine.py", tolerance="close", output="faster.py")
    assert "uint8-resize" in names(tuned["rewrites"]) and "rotate" not in tuned["code"]
    assert type(runpy.run_path("faster.py")["pipeline"]).__name__ == "Views"
    Path("train.py").write_text(TRAIN)
    done = subprocess.run([forked_python.path, "train.py"], capture_output=True, text=True)
    assert done.stdout.strip() == "[(2, 3, 32, 32), (2, 3, 32, 32)]", done.stderr


def test_a_datasets_transform_is_as_before(photos):
    dataset = ImageFolder(photos, transform := T.Compose([T.Resize((8, 8)), *FINISH]))
    steps = list(transform.transforms)
    assert names(tune(dataset)["rewrites"]) == ["convert-once"]
    assert dataset.transform is transform and transform.transforms == steps
    assert (type(dataset), type(transform), dataset.transforms.transform) == (ImageFolder, T.Compose, transform)


def test_a_datasets_pipeline_that_reaches_the_end_untouched_may_move_pixels(photos):
    dataset = ImageFolder(photos, T.Compose([T.Resize(40), T.CenterCrop(32), *FINISH]))
    assert "uint8-resize" in names(tune(dataset, tolerance="close")["rewrites"])


def test_a_pipeline_that_cannot_be_repeated_is_left_alone():
    counter = iter(range(10**6))
    tuned = tune([*FINISH, lambda image: image + next(counter)])
    assert (tuned["outputs"], tuned["rewrites"]) == ("unchecked", [])


def test_no_file_of_the_users_is_overwritten():
    Path("mine.py").write_text(OWN)
    Path("other.py").write_text("")
    for output, words in (("mine.py", "being tuned"), ("other.py", "source file"), ("out.json", ".py file")):
        with pytest.raises(transforms_bench.InputError, match=words):
            tune("mine.py", output=output, overwrite=True)
    tune("mine.py", output="faster.py")
    with pytest.raises(transforms_bench.InputError, match="add --overwrite"):
        tune("mine.py", output="faster.py")
    assert tune("mine.py", output="faster.py", overwrite=True)["file"] == "faster.py"
    with pytest.raises(transforms_bench.InputError, match="fails in"):
        tune([v2.Normalize([0], [1])])


class Rarely:
    def __init__(self, base):
        self.base = base

    def __call__(self, image):
        image = self.base(image)
        return 1 / image if torch.rand(1) < 1e-6 else image


class Chained(Rarely):
    def __call__(self, image):
        return self.last(self.base(image))

    last = T.Compose([T.RandomSolarize(0.5, p=1e-6)])


@pytest.mark.parametrize("wrapper", [Rarely, Chained])
def test_a_rare_branch_in_a_wrapper_stops_a_close_rewrite(wrapper):
    tuned = tune({"mine": wrapper(T.Compose([T.Resize(40), T.CenterCrop(32), T.ToTensor()]))}, tolerance="close")
    assert tuned["outputs"] == "identical" and "your own code" in tuned["rejected"][0]["reason"]


def test_a_transform_that_a_function_calls_is_found(photos):
    steps = T.Compose([T.Resize((8, 8)), *FINISH])
    assert names(tune(ImageFolder(photos, lambda image: {"pixels": steps(image)}))["rewrites"]) == ["convert-once"]


@pytest.mark.parametrize("name", ["transforms", "pipeline"])
def test_the_users_file_may_have_a_name_that_the_written_one_uses(name):
    Path(f"{name}.py").write_text(OWN)
    tune(f"{name}.py", output="faster.py")
    assert type(runpy.run_path("faster.py")["pipeline"]).__module__ == name


@pytest.mark.parametrize(
    "variant",
    ["[T.Resize((8, 8)), [T.ToTensor(), N]]", "DataLoader(Subset(FakeData(8, transform=STEPS), range(8)), 2)"],
)
def test_a_list_and_a_loader_in_a_file_give_a_pipeline_too(variant):
    Path("mine.py").write_text(
        "from torch.utils.data import *\nfrom torchvision import transforms as T\nfrom torchvision.datasets import *\n"
        "N = T.Normalize([0.5], [0.2])\nSTEPS = T.Compose([T.Resize((8, 8)), T.ToTensor(), N])\n"
        f"variants = {{'mine': {variant}}}"
    )
    tune("mine.py", output="faster.py")
    pipeline = runpy.run_path("faster.py")["pipeline"]
    assert "faster ToTensor + Normalize" in repr(pipeline) and pipeline(Image.new("RGB", (9, 9))).shape == (3, 8, 8)


@pytest.mark.parametrize("task", TASKS)
def test_a_built_in_tasks_steps_can_be_written_as_a_pipeline(task):
    spec = Spec(task, task, TASKS[task].kind, input_types=["Tensor"], api_versions=["v2"])
    ((variant,), _) = build_variants(spec)
    root = v2.Compose([step.call for step in variant.steps if step.name not in TARGET_STEPS.values()])
    module = load(module_text(root, Changes({}), ending=pipeline_ending(root, {}, spec, "", "faster.py")))
    assert texts_of(module.pipeline) == texts_of(root)


class RandomChoice:
    def __init__(self):
        self.p = 0.5

    def __call__(self, image):
        return image.rotate(5) if torch.rand(1) < self.p else image


def test_a_step_of_the_users_may_be_named_as_a_choice():
    assert names(tune([RandomChoice(), T.RandomChoice([T.Resize(9), T.Resize(7)]), *FINISH])["rewrites"]) == [
        "convert-once"
    ]


def test_the_options_of_a_choice_are_not_joined():
    tuned = tune([T.RandomChoice([T.Resize(40), T.CenterCrop(32)]), T.ToTensor()], tolerance="close")
    assert "kept-window" not in names(tuned["rewrites"] + tuned["rejected"])


class Preset:
    def __init__(self):
        self.views = {"large": [T.Compose([T.Resize((9, 9)), *FINISH])]}

    def __call__(self, image):
        return self.views["large"][0](image)


def test_every_transform_of_a_dataset_is_tuned(photos):
    dataset = ImageFolder(photos, T.Compose([T.Resize((8, 8)), *FINISH]))
    preset = Preset()
    dataset.target_transform = lambda _: preset(Image.new("RGB", (20, 20)))
    assert tune(dataset)["code"].count("ToNormalizedTensor(normalize)") == 2


class Thresholded(ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] > 0


class LaterEpochs(ImageFolder):
    epoch = 0

    def __getitem__(self, index):
        image = self.transform(self.loader(self.samples[index][0]))
        if self.epoch:
            image = torch.sign(image)
        return image


class RarelySolarized(ImageFolder):
    strong = T.RandomSolarize(0.5, p=1e-6)

    def __getitem__(self, index):
        return self.strong(super().__getitem__(index)[0])


@pytest.mark.parametrize("kind", [Thresholded, LaterEpochs, RarelySolarized])
def test_a_dataset_that_may_work_on_the_output_gets_only_exact_rewrites(photos, kind):
    tuned = tune(kind(photos, T.Compose([T.Resize(40), T.CenterCrop(32), *FINISH])), tolerance="close")
    assert (names(tuned["rewrites"]), tuned["outputs"]) == (["convert-once"], "identical")


class Inspecting(ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)[0], type(self.transform) is T.Compose


def test_a_change_that_shows_only_in_the_whole_sample_is_withdrawn(photos):
    tuned = tune(Inspecting(photos, T.Compose([T.Resize((8, 8)), *FINISH])), output="faster.py")
    assert "the output at [1] differs" in tuned["rejected"][-1]["reason"] and not Path("faster.py").exists()


def test_what_is_faster_already_is_refused():
    pipeline = T.Compose(FINISH)
    load(tune({"mine": pipeline})["code"]).speed_up(pipeline)
    with pytest.raises(transforms_bench.InputError, match="Give tune the original"):
        tune(FakeData(6, transform=pipeline))


def test_a_promising_trial_that_is_unsure_runs_longer(ratios, monkeypatch):
    ratios[SEARCH], lengths, run = 0.96, [], Trials.run
    monkeypatch.setattr(Trials, "run", lambda *given, **options: lengths.append(given[3]) or run(*given, **options))
    assert not tune(FINISH)["rewrites"] and lengths[1] == 4 * lengths[0]


JITTERED = [T.RandomResizedCrop(24), T.RandomSolarize(128), *FINISH]


def test_step_allows_what_a_later_step_magnifies_and_tells_the_end():
    found = transforms_bench.tune({"mine": T.Compose(JITTERED)}, tolerance="step", num_samples=6, progress=False)
    (tuned,) = found.summary()["tuned"]
    assert "uint8-resize" in names(tuned["rewrites"]) and 0 < tuned["difference"]["mean"] < tuned["difference"]["most"]
    assert "Each replaced step is within 4 levels" in " ".join(str(found).split())


def test_a_stricter_tolerance_says_what_the_wider_one_gains():
    idea = tune(JITTERED)["ideas"][0]
    assert (idea["name"], idea["ratio"]) == ("step-tolerance", 0.8) and "uint8-resize" in idea["description"]


def brighter_by(levels):
    def apply(parts):
        if not parts[0].is_replacement:
            yield Change(
                0,
                1,
                [replace(parts[0], code=f"lambda image: {parts[0].code}(image).point(lambda value: value + {levels})")],
            )

    return Rewrite("brighter", "Brighter", apply)


@pytest.mark.parametrize(("levels", "reason"), [(5, "5 levels of 255 off"), (1, "moves the mean by")])
def test_the_check_of_a_step_finds_a_large_difference_and_a_drift(monkeypatch, levels, reason):
    monkeypatch.setattr(rules, "REWRITES", [brighter_by(levels)])
    assert reason in tune(JITTERED, tolerance="step")["rejected"][0]["reason"]


def slow(image):
    time.sleep(0.002)
    return image


def test_nothing_worth_changing_says_why():
    tuned = tune([slow, T.Resize((200, 200)), T.RandomSolarize(128), T.RandomHorizontalFlip(1)])
    obstacles = {cost["name"]: cost["obstacle"] for cost in tuned["costs"]}
    assert not tuned["rewrites"] and (obstacles["slow"], obstacles["Resize"]) == ("unknown", "barred")


def test_keep_decoded_is_offered_with_its_size_and_written_when_asked_for(photos, capsys):
    dataset = ImageFolder(photos, T.Compose([T.Resize((8, 8)), T.PILToTensor()]))
    offered = tune(dataset)
    assert offered["rewrites"][0]["name"] == "direct-decoding" and offered["outputs"] == "identical"
    assert {"keep-decoded", "reduced-decoding"} <= set(names(offered["ideas"])) and offered["disk"]["samples"] == 12
    found = transforms_bench.tune(dataset, also="keep-decoded,reduced-decoding", decoded_dir="kept", num_samples=6)
    (tuned,) = found.summary()["tuned"]
    assert names(tuned["rewrites"]) == ["keep-decoded", "reduced-decoding"] and tuned["difference"]["mean"] > 0
    assert repr(str(Path("kept").absolute())) in tuned["code"] and "12 samples needs about" in capsys.readouterr().err
    assert isinstance(Image.OPEN["JPEG"][0], types.FunctionType)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--also", "keep"], "keep-decoded"),
        (["--also", "keep-decoded", "--decoded-dir", f"{__file__}/below"], "Choose another --decoded-dir"),
        (["--decoded-limit", 5], "go with --also"),
        (["--also", "keep-decoded", "--decoded-limit", 0], "above 0"),
    ],
)
def test_bad_options_are_refused(refused, options, words):
    assert words in refused("tune", "classification-simple", *options)


def test_a_wrong_image_from_the_disk_is_found_under_any_tolerance(photos, monkeypatch):
    def load_wrongly(text):
        return load(text.replace("return pixels.reshape(", "return (pixels ^ 1).reshape("))

    monkeypatch.setattr("transforms_bench.workflows.tune.search.load", load_wrongly)
    dataset = ImageFolder(photos, T.Compose([T.CenterCrop(8), T.PILToTensor()]))
    tuned = tune(dataset, tolerance="step", also="keep-decoded")
    assert not tuned["rewrites"] and "1 levels of 255 off" in tuned["rejected"][-1]["reason"]


def test_a_rewrite_is_not_tried_on_its_own_result():
    assert names(tune([v2.Resize(8, v2.InterpolationMode.NEAREST), v2.ColorJitter(hue=0.1)])["rewrites"]) == [
        "hue-tables"
    ]


def test_the_output_may_have_a_name_that_is_no_identifier(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    scope = {"x": T.Compose(FINISH)}
    exec(tune(FINISH, output="faster-1.py")["edit"], scope)
    del sys.modules["faster-1"]
    assert "faster ToTensor" in repr(scope["x"])


def test_reduced_decoding_is_not_offered_for_png_files(photos):
    for file in list(photos.glob("*/*")):
        Image.open(file).save(file.with_suffix(".png"))
        file.unlink()
    tuned = tune(ImageFolder(photos, v2.Compose([v2.Resize(4), v2.ToImage()])))
    assert "reduced-decoding" not in names(tuned["ideas"]) and "reduced-decoding" in names(tuned["rejected"])


def test_a_variant_that_fails_is_refused_before_any_other_is_tuned(refused, photos):
    Path("mine.py").write_text("variants = {'good': [lambda image: image], 'bad': [lambda image: 1 / 0]}")
    message = refused("tune", "mine.py", "--images", photos)
    assert "--variant NAME" in message and "Tuning" not in message
