"""Real training set-ups. scripts/benchmarks/setups.py holds their rates against a plain loop."""

import sys
from pathlib import Path

import pytest
from support import ROOT, need_library, saved, write

pytestmark = pytest.mark.usefixtures("forked")
SETUPS = ROOT / "tests" / "scripts" / "setups"


@pytest.fixture
def taken(cli, monkeypatch):
    """What is said of the loaders, after a check that the first rate is of a whole epoch with one worker."""
    monkeypatch.setenv("BATCH_SIZE", "4")

    def measure(*command, samples=12):
        options = ["--workers", 1, "--epochs", 1, "--output", "run.json", "--format", "json"]
        found = cli("loader", *options, "--command", "--", *command).benchmark
        (epoch,) = saved("run.json").epochs
        assert (epoch.as_configured, epoch.workers, epoch.samples) == (True, 1, samples)
        assert found["dataset"]["num_samples"] == samples and not list(Path().rglob("trained"))
        (loaders,) = found["dataset"]["loaders"]
        assert loaders["reason"] == "trains"
        steps = str(found["variants"][0]["steps"])
        assert "RandomResizedCrop" in steps and "FilterFunction" not in steps and "split_by_worker" not in steps
        return loaders

    return measure


@pytest.mark.parametrize(
    ("library", "name", "arguments", "classes", "others"),
    [
        ("lightning", "lightning", [], ("DataLoader", "Photos"), 1),
        ("transformers", "trainer", [], ("DataLoader", "Dataset"), 1),
        ("timm", "timm", [], ("DataLoader", "ImageDataset"), 0),
        ("timm", "timm", ["multi-epoch"], ("MultiEpochsDataLoader", "ImageDataset"), 0),
        ("webdataset", "webdataset", [], ("DataLoader", "WebDataset"), 0),
        ("webdataset", "webdataset", ["batched"], ("DataLoader", "WebDataset"), 0),
        ("torchdata", "torchdata", [], ("StatefulDataLoader", "Photos"), 0),
    ],
    ids=["lightning", "trainer", "timm", "timm multi-epoch", "webdataset", "webdataset batched", "torchdata"],
)
@pytest.mark.slow
def test_a_librarys_training_loader_is_timed(taken, photos, library, name, arguments, classes, others):
    need_library(library)
    loaders = taken(sys.executable, SETUPS / f"with_{name}.py", photos, *arguments)
    assert (loaders["taken"]["loader_class"], loaders["taken"]["dataset_class"]) == classes
    assert len(loaders["others"]) == others and loaders["taken"]["line"].startswith(("common.py", f"with_{name}.py"))


def test_hydra_changes_the_scripts_folder_and_not_ours(taken, photos):
    need_library("hydra")
    taken(sys.executable, SETUPS / "with_hydra.py", f"+folder={photos}", "hydra.job.chdir=true")


def test_torchrun(taken, photos, monkeypatch):
    # torchrun would add -u, with which the stand-in starts a fresh interpreter.
    rank = write("rank.sh", f'#!/bin/sh\nshift\nexec {sys.executable} "$@"')
    rank.chmod(0o755)
    monkeypatch.setenv("PYTHON_EXEC", str(rank.absolute()))
    loaders = taken("sh", SETUPS / "torchrun.sh", sys.executable, SETUPS / "with_torchrun.py", photos, samples=6)
    assert (loaders["rank"], loaders["processes"]) == (0, 2)
