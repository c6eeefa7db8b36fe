"""`tune --script`, and `--apply` of the file that it writes."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from support import write
from torchvision import transforms as T
from torchvision.datasets import FakeData
from written_files import orders

from transforms_bench.tune.rewrites import module_text

pytestmark = pytest.mark.usefixtures("forked", "tunes_clock")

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


def scale(image):
    return image


def write_script(setup=""):
    Path("train.py").write_text(SCRIPT.replace("# setup", setup))


@pytest.fixture(autouse=True)
def faster():
    write_script()
    steps = T.Compose([T.ToTensor(), T.Normalize([0.5], [0.2]), T.CenterCrop(8), scale])
    Path("faster.py").write_text(module_text(orders(FakeData(2, (3, 20, 20), transform=steps))))


@pytest.mark.slow
def test_the_reports_two_lines_adopt_the_file_and_tuning_again_works(cli, forked):
    def last_batch():
        subprocess.run([forked.path, "train.py"], check=True)
        return torch.load("last.pt")

    expected = last_batch()
    write_script("from faster import speed_up; photos = speed_up(photos)")
    Path("faster.py").write_text(Path("faster.py").read_text().replace("size=(8, 8)", "size=(7, 7)"))
    (tuned,) = json.loads(cli("tune", "--output", "new.py", "--format", "json", "--", forked.path, "train.py").out)[
        "tuned"
    ]
    assert (tuned["outputs"], tuned["checked_on_script"], tuned["loader"]["workers"]) == ("identical", True, 0)
    assert tuned["end_to_end"]["ratio"] == pytest.approx(tuned["loader"]["original"] / tuned["loader"]["tuned"])
    assert tuned["edit"] == "from new import speed_up\nspeed_up(loader)"
    assert tuned["edit_place"] == "just below train.py, line 20, where `loader` is made"
    assert {fix["kind"]: fix["line"] for fix in tuned["fixes"]} == {
        "steps": "train.py:20",
    }
    assert "pipeline =" not in tuned["code"] and "import train" not in tuned["code"]
    lines = SCRIPT.splitlines()
    lines.insert(20, "    " + tuned["edit"].replace("\n", "; ") + "; assert '_speed_up' in vars(photos)")
    Path("train.py").write_text("\n".join(lines))
    assert torch.equal(last_batch(), expected)


MAKES = """
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
def make(size):
    loader = DataLoader(datasets.FakeData(size, (3, 20, 20), transform=transforms.ToTensor()), 2)
    return loader
def logged(batches):
    yield from batches
{}
for _ in logged({}):
    torch.ones(1, requires_grad=True).backward()
"""


@pytest.mark.parametrize(
    ("making", "iterated", "call", "line"),
    [
        ("training, validation = make(8), make(2)", "training", "speed_up(training)", 9),
        ("loaders = {'val': make(2), 'train': make(8)}", "loaders['train']", "speed_up(loaders['train'])", 9),
        ("", "make(8)", "speed_up(loader)", 5),
        ("validation = make(2)", "make(8)", "speed_up(dataset)", 10),
    ],
)
@pytest.mark.slow
def test_the_line_is_one_that_makes_the_training_loader_alone(cli, making, iterated, call, line):
    write("train.py", MAKES.format(making, iterated))
    fixes = json.loads(cli("tune", "--script", "train.py", "--format", "json").out)["tuned"][0]["fixes"]
    (fix,) = [one for one in fixes if one["file"]]
    assert [one["line"] for one in fixes if one["kind"] == "uint8"] == ["train.py:5"]
    assert (fix["edit"].splitlines()[1], fix["line"]) == (call, f"train.py:{line}")


@pytest.mark.parametrize("name", ["OwnSteps", "MaskInTuple", "LazyClient", "EncodedAgain"])
@pytest.mark.slow
def test_each_trap_gets_a_file_at_the_line_that_makes_its_loader(cli, forked, cases, name):
    script = write("cases/scripts/traps.py", (cases / "tune_traps.py").read_text().replace("[:128]", "[:4]"))
    Path("coco-sample").symlink_to(cases.parents[1] / "coco-sample")
    (tuned,) = json.loads(cli("tune", "--format", "json", "--", forked.path, script, name).out)["tuned"]
    files = [fix for fix in tuned["fixes"] if fix["file"]]
    assert {fix["edit"].splitlines()[1] for fix in files} == {"speed_up(training)"}
    assert {"keep-decoded", *["uint8"] * (name != "MaskInTuple")} <= {fix["kind"] for fix in tuned["fixes"]}
    # What it encodes is not counted.
    assert tuned["disk"]["sample_mb"] < 1.3


def test_a_run_and_loader_compare_with_and_without_the_file(cli):
    options = "--script", "train.py", "--apply", "faster.py", "--num-samples", 4, "--format", "json"
    (found,) = json.loads(cli("loader", "--workers", 0, "--epochs", 2, *options).out)["benchmarks"]
    assert [one["name"] for one in found["variants"]] == ["train.py", "train.py + faster.py"]
    assert [step["name"] for step in found["variants"][1]["steps"]] == ["ToTensor", "Normalize", "CenterCrop", "scale"]
    assert found["loader"]["comparisons"][0]["baseline"] == "train.py"


def test_watch_applies_it_to_the_training_loader_alone(cli, forked):
    answer = cli("watch", "--apply", "faster.py", "--output", "watched.json", "--", forked.path, "train.py").err
    validation, training = json.loads(cli("report", "watched.json", "--format", "json").out)["watched"]["loaders"]
    assert (validation["applied"], training["applied"]) == (False, True) and "faster.py was applied to" in answer
    assert [step["name"] for step in training["steps"]][:3] == ["ToTensor", "Normalize", "CenterCrop"]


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
