"""`tune --script`, and `--apply` of the file that it writes."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from PIL import Image
from torchvision import transforms as T
from written_files import written_text

from transforms_bench.analysis.sameness import Mismatch, PixelLimit
from transforms_bench.analysis.tuning import Tuned
from transforms_bench.model.interfaces import Progress
from transforms_bench.study.schema import Study
from transforms_bench.workflows.tune import real_script

pytestmark = pytest.mark.usefixtures("forked")

SCRIPT = """
import sys, torch
from pathlib import Path
from torch.utils.data import DataLoader
from torchvision import transforms as T
from torchvision.datasets import FakeData

class Config:
    factor = 1

def scale(image):
    return image * Config.factor

def main():
    Config.factor = 3
    steps = T.Compose([T.ToTensor(), T.Normalize([0.5], [0.2]), T.CenterCrop(8), scale])
    validation = DataLoader(FakeData(2, (3, 20, 20), transform=steps), 2)
    photos = FakeData(8, (3, 300, 300), transform=steps)
    # setup
    loader = DataLoader(photos, 2)
    with torch.no_grad():
        list(validation)
    for images, _ in loader:
        (images * torch.ones(1, requires_grad=True)).sum().backward()
        torch.save(images, "last.pt")

if __name__ == "__main__":
    main()
"""
WRONG = "def speed_up(loader):\n    loader.dataset.transform.transforms.pop()\n"


def scale(image):
    return image


def write_script(setup=""):
    Path("train.py").write_text(SCRIPT.replace("# setup", setup))


@pytest.fixture(autouse=True)
def faster():
    write_script()
    steps = T.Compose([T.ToTensor(), T.Normalize([0.5], [0.2]), T.CenterCrop(8), scale])
    Path("faster.py").write_text(written_text(steps, map(steps, [Image.new("RGB", (9, 9))])))


def check(code):
    tuned = Tuned("train.py", "train.py", code=code)
    real_script.check_real_script(Study(script=["train.py"]), tuned, PixelLimit(0, []), Progress())
    return tuned


def test_the_reports_two_lines_adopt_the_file_and_tuning_again_works(cli, forked):
    def last_batch():
        subprocess.run([forked.path, "train.py"], check=True)
        return torch.load("last.pt")

    expected = last_batch()
    write_script("from faster import speed_up; photos = speed_up(photos)")
    Path("faster.py").write_text(Path("faster.py").read_text().replace("size=[8, 8]", "size=[7, 7]"))
    (tuned,) = json.loads(cli("tune", "--script", "train.py", "--output", "new.py", "--format", "json").out)["tuned"]
    assert (tuned["outputs"], tuned["checked_on_script"], tuned["loader"]["workers"]) == ("identical", True, 0)
    assert tuned["end_to_end"]["ratio"] == pytest.approx(tuned["loader"]["original"] / tuned["loader"]["tuned"])
    assert tuned["edit"] == "from new import speed_up\nspeed_up(loader)"
    assert tuned["edit_place"] == "just above train.py, line 23: for images, _ in loader:"
    assert "pipeline =" not in tuned["code"] and "import train" not in tuned["code"]
    lines = SCRIPT.splitlines()
    lines.insert(22, "    " + tuned["edit"].replace("\n", "; ") + "; assert 'faster' in repr(photos)")
    Path("train.py").write_text("\n".join(lines))
    assert torch.equal(last_batch(), expected)


def test_the_fresh_runs_find_a_wrong_file():
    with pytest.raises(Mismatch, match=r"a pixel at \[0\] is .* off on sample 1"):
        check(WRONG)


def test_a_script_that_does_not_repeat_itself_is_not_called_checked():
    write_script("import time; Config.factor = time.time() % 1")
    tuned = check(Path("faster.py").read_text())
    assert not tuned.checked_on_script and "could not be compared" in tuned.notes[0]


def test_a_script_that_runs_only_once_at_a_time_is_still_checked():
    write_script("import fcntl; main.lock = open('lock', 'w'); fcntl.flock(main.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)")
    tuned = check(Path("faster.py").read_text())
    assert tuned.checked_on_script and not tuned.loader and "was not timed" in tuned.notes[0]


def test_a_run_and_loader_compare_with_and_without_the_file(cli):
    options = "--script", "train.py", "--apply", "faster.py", "--num-samples", 4, "--format", "json"
    (found,) = json.loads(cli("loader", "--workers", 0, "--epochs", 2, *options).out)["benchmarks"]
    assert [one["name"] for one in found["variants"]] == ["train.py", "train.py + faster.py"]
    assert [step["name"] for step in found["variants"][1]["steps"]] == [
        "faster ToTensor + Normalize + CenterCrop",
        "scale",
    ]
    assert found["loader"]["comparisons"][0]["baseline"] == "train.py"


def test_watch_applies_it_to_the_training_loader_alone(cli, forked):
    answer = cli("watch", "--apply", "faster.py", "--output", "watched.json", "--", forked.path, "train.py").err
    validation, training = json.loads(cli("report", "watched.json", "--format", "json").out)["watched"]["loaders"]
    assert (validation["applied"], training["applied"]) == (False, True) and "faster.py was applied to" in answer
    assert training["steps"][0]["name"].startswith("faster") and validation["steps"][0]["name"] == "ToTensor"


def test_a_file_that_does_not_fit_ends_the_command(cli, refused, forked):
    write_script("steps.transforms[2].size = (4, 4)")
    assert "tune` again" in refused("--script", "train.py", "--apply", "faster.py")
    cli("watch", "--apply", "faster.py", "--", forked.path, "train.py", status=2)
    assert not Path("last.pt").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["classification-simple", "--apply", "faster.py"], "goes with one --script"),
        (["watch", "--apply", "missing.py", "--", "python"], "does not exist"),
        (["--script", "train.py", "--apply", "old.py"], "has no speed_up()"),
        (["--script", "train.py", "--apply", "json.py"], "Rename json.py"),
    ],
)
def test_bad_files_are_refused(refused, arguments, words):
    Path("old.py").write_text("pipeline = None")
    Path("other").mkdir()
    Path("other/json.py").touch()
    assert words in refused(*[word.replace("json.py", "other/json.py") for word in arguments])
