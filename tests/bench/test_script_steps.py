"""--script, on scripts as people write them for the real libraries."""

import json
import sys
from pathlib import Path

import pytest
from support import DIALECTS, ROOT, need_library, write
from torch.utils.data import DataLoader

SCRIPTS = ROOT / "tests" / "scripts"
pytestmark = pytest.mark.usefixtures("forked")
FOLDER = ["--script", SCRIPTS / "image_folder.py"]


def tree(steps):
    return [(step["name"], tree(step["children"])) if step["children"] else step["name"] for step in steps]


def measured(cli, script, *arguments):
    found = cli("--script", SCRIPTS / script, "--format", "json", "--", *arguments).benchmark
    (variant,) = found["variants"]
    assert min(variant["stages"].values()) > 0 and found["dataset"]["kind"] == "dataset"
    assert {warning["kind"] for warning in found["warnings"]} <= {"few-samples", "busy-machine"}
    return tree(variant["steps"])


def test_an_image_folder_is_measured_and_training_never_starts(cli, photos):
    before = DataLoader.__iter__, list(sys.argv), sys.modules["__main__"]
    steps = measured(cli, "image_folder.py", photos, "--output", "kept", "--batch-size", 3)
    assert steps == ["RandomResizedCrop", ("RandomApply", ["ColorJitter"]), "ToImage", "ToDtype"]
    assert not Path("trained").exists() and not Path("kept").exists()
    assert (DataLoader.__iter__, sys.argv, sys.modules["__main__"]) == before
    words = cli("report", *Path("results").iterdir(), "--format", "markdown").words
    assert "ImageFolder of 12 samples, in batches of 3" in words and "-- " in words and "--output kept" in words


def test_the_nth_loader_is_reached_without_training(cli, refused, photos):
    found = cli(*FOLDER, "--nth-loader", 2, "--format", "json", "--", photos).benchmark
    assert tree(found["variants"][0]["steps"])[0] == "Resize"
    assert "smaller --nth-loader" in refused(*FOLDER, "--nth-loader", 3, "--", photos) and not Path("trained").exists()


def test_coco_detection(cli):
    steps = measured(cli, "coco_detection.py", DIALECTS / "clean")
    assert steps == ["ToImage", "RandomZoomOut", "RandomHorizontalFlip", "SanitizeBoundingBoxes"]


def test_timm(cli, photos):
    need_library("timm")
    crop, flip, (name, operations), convert = measured(cli, "timm_loader.py", photos)
    assert (crop, flip, name) == ("RandomResizedCropAndInterpolation", "RandomHorizontalFlip", "RandAugment")
    assert "Rotate" in operations and "To" in convert


def test_albumentations(cli, photos):
    need_library("albumentations")
    parts = ["Resize", ("OneOf", ["Blur", "ToGray"]), "Normalize", "ToTensorV2"]
    assert measured(cli, "albumentations_boxes.py", photos) == [("Compose", parts)]


def test_hugging_face(cli, photos):
    need_library("datasets")
    assert measured(cli, "hugging_face.py", photos) == [
        ("prepare", ["RandomResizedCrop", "RandomHorizontalFlip", "ToTensor"])
    ]


def test_loader_and_profile_take_a_script(cli, photos):
    loader = cli("loader", *FOLDER, "--workers", "0,1", "--epochs", 1, "--format", "json", "--", photos).benchmark
    whole = sum(loader["variants"][0]["stages"].values())
    assert loader["loader"]["batch_size"] == 4 and [rate["workers"] for rate in loader["loader"]["rates"]] == [2, 0, 1]
    assert loader["loader"]["rates"][1]["predicted"] == pytest.approx(1e6 / whole)
    steps = json.loads(cli("profile", *FOLDER, "--num-samples", 2, "--format", "json", "--", photos).out)["variants"][
        0
    ]["steps"]
    assert [step["name"] for step in steps[-3:]] == ["ToDtype", "(the whole sample)", "(collate_fn)"]
    assert steps[-2]["operator_calls"] > steps[-3]["operator_calls"] > 0


def test_decoders_reach_an_image_folder(cli, photos):
    found = cli(*FOLDER, "--decoders", "pil,draft", "--format", "json", "--", photos).benchmark
    assert found["comparisons"][0]["outputs"] == "different" and found["judged_end_to_end"]


LOADER = "from torch.utils.data import DataLoader\nloader = DataLoader(range(4))\n"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("x = 1\n1 / 0", "train.py, line 2: 1 / 0"),
        ("def f(:", "SyntaxError"),
        ("import sys; sys.exit(4)", "exited with 4"),
        ("import os; os._exit(0)", "exited without iterating"),
        ("import argparse; p = argparse.ArgumentParser(); p.add_argument('data'); p.parse_args()", "after --"),
        (LOADER, "ended without iterating a DataLoader"),
        ("import torch\ntorch.ones(1, requires_grad=True).backward()\nopen('trained', 'w')", "began to train"),
        ("from torch.utils.data import DataLoader\nlist(DataLoader([]))", "no samples"),
    ],
)
def test_a_script_that_gives_no_loader(refused, code, said):
    assert said in refused("--script", write("train.py", code)) and not Path("trained").exists()


def test_a_bare_except_and_a_temporary_folder_do_no_harm(cli):
    write(
        "train.py",
        """
        import contextlib, io, pathlib, tempfile
        from torch.utils.data import DataLoader

        class Files:
            __len__ = lambda self: 4
            __getitem__ = lambda self, index: len(pathlib.Path(folder, "data").read_text())

        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            pathlib.Path(folder, "data").write_text("abc")
            try:
                list(DataLoader(Files()))
            except:
                pathlib.Path("trained").touch()
        """,
    )
    assert "No step was found" in cli("--script", "train.py").words and not Path("trained").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--script", "absent.py"], "does not exist"),
        ([*FOLDER, "photos"], "go after --"),
        ([*FOLDER, "--synthetic"], "reads its own data"),
        (["segmentation", "--nth-loader", 2], "--script"),
    ],
)
def test_bad_options(refused, arguments, said):
    assert said in refused(*arguments)


def test_a_failing_script_is_told_where_its_arguments_go_only_if_it_got_none(refused):
    Path("broken.py").write_text("raise ValueError('no data')")
    assert "arguments go after --" in refused("--script", "broken.py")
    message = refused("--script", "broken.py", "--", "photos")
    assert "no data" in message and "arguments go after --" not in message
