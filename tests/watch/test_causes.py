"""What real samples show: their steps, however they are reached, and what is silently wrong with them."""

import random
import runpy
import signal
import sys
import tarfile
import types
from collections.abc import Mapping

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, need_library
from torch.utils.data import DataLoader, IterableDataset
from torchvision import transforms as T

import transforms_bench
from transforms_bench.runtime.timing import calls, spans
from transforms_bench.tune.rewrites import FilePlan, load

CAUSES = runpy.run_path(str(ROOT / "tests/scripts/causes.py"))
WRONG = {"unused-augmentation", "drawn-apart", "blended-labels", "odd-range"}
WRONG_OR_ALIKE = {name: expected for name, expected in CAUSES["EXPECTED"].items() if expected[0] in WRONG}
Samples = CAUSES["Samples"]


@pytest.fixture
def noise(tmp_path):
    generator = np.random.default_rng(0)
    (tmp_path / "noise/a").mkdir(parents=True)
    for number in range(32):
        coarse = Image.fromarray(generator.integers(0, 256, (8, 10, 3), np.uint8))
        coarse.resize((100, 80)).save(tmp_path / f"noise/a/{number}.jpg")
    return tmp_path / "noise"


def watch(dataset, workers=0):
    shuffle = not isinstance(dataset, IterableDataset)
    with transforms_bench.watch(progress=False) as result:
        for _ in DataLoader(dataset, 4, shuffle=shuffle, num_workers=workers):
            torch.ones(1, requires_grad=True).backward()
    return result.summary()["watched"]["loaders"][0]


def run(dataset):
    shuffle = not isinstance(dataset, IterableDataset)
    result = transforms_bench.run(DataLoader(dataset, 4, shuffle=shuffle), num_samples=12, progress=False)
    (benchmark,) = result.summary()["benchmarks"]
    return benchmark["variants"][0] | {"findings": benchmark["findings"], "report": result.report()}


@pytest.mark.parametrize("command", [watch, run])
@pytest.mark.parametrize("name", WRONG_OR_ALIKE)
def test_wrong_samples_are_found_and_those_that_look_alike_are_not(noise, name, command):
    kind, is_there = WRONG_OR_ALIKE[name]
    found = {finding["kind"] for finding in command(CAUSES[name](noise))["findings"]}
    assert found & WRONG == ({kind} if is_there else set())


@pytest.mark.parametrize("is_sped_up", [False, True])
def test_the_records_of_a_worker_reach_the_finding_with_the_users_line(noise, is_sped_up):
    dataset = CAUSES["wrong_generator_reset"](noise)
    if is_sped_up:
        load(FilePlan()).speed_up(dataset.target_transform)
    (finding,) = [one for one in watch(dataset, 1)["findings"] if one["kind"] in WRONG]
    assert "own.target_transform(mask)" in finding["line"]


def test_validation_need_not_augment(noise):
    with transforms_bench.watch(progress=False) as result:
        list(DataLoader(CAUSES["flag_left_off"](noise), 4))
    assert result.summary()["watched"]["findings"] == []


def test_an_audit_without_a_finding_says_what_it_has_checked(noise):
    assert "unused augmentation" in run(CAUSES["no_augmentation"](noise))["report"]


def steps():
    return T.Compose([T.RandomCrop(32), T.ToTensor()])


def made_anew(folder, _):
    return Samples(folder, lambda _, image: steps()(image))


def through_a_module(folder, monkeypatch):
    module = types.ModuleType("augmentations")
    module.training = steps()
    monkeypatch.setitem(globals(), "augmentations", module)
    return Samples(folder, lambda _, image: augmentations.training(image))  # noqa: F821


def by_a_computed_name(folder, monkeypatch):
    monkeypatch.setattr(sys, "hidden_steps", steps(), raising=False)
    return Samples(folder, lambda _, image: vars(sys)["hidden" + "_steps"](image))


def through_map_dict(folder, _):
    need_library("webdataset")
    import webdataset

    with tarfile.open("shard.tar", "w") as shard:
        for file in folder.rglob("*.jpg"):
            shard.add(file, file.name)
    return webdataset.WebDataset("shard.tar", shardshuffle=False).decode("pil").map_dict(jpg=steps()).to_tuple("jpg")


def leaves(found):
    return [name for step in found for name in (leaves(step["children"]) or [step["name"]]) if step["mean"] > 0]


@pytest.mark.parametrize("command", [watch, run])
@pytest.mark.parametrize("make", [made_anew, through_a_module, by_a_computed_name, through_map_dict])
def test_steps_are_timed_however_they_are_reached(noise, monkeypatch, make, command):
    before = dict(vars(T.Compose)), dict(vars(T.RandomCrop))
    assert leaves(command(make(noise, monkeypatch))["steps"])[-2:] == ["RandomCrop", "ToTensor"]
    assert (dict(vars(T.Compose)), dict(vars(T.RandomCrop))) == before


@pytest.mark.parametrize("command", [watch, run])
def test_a_container_that_goes_round_its_steps_call_is_opened(noise, monkeypatch, command):
    """As that of AlbumentationsX does."""
    need_library("albumentations")
    import albumentations as A

    def apply_in_invocation(self, **data):
        self.params = {"shape": data["image"].shape}
        return self.apply_with_params(self.params, **data)

    monkeypatch.setattr(A.BasicTransform, "apply_in_invocation", apply_in_invocation, raising=False)
    monkeypatch.setattr(A.Compose, "__call__", lambda self, **data: self.transforms[0].apply_in_invocation(**data))
    transform = A.Compose([A.HorizontalFlip()])
    dataset = Samples(noise, lambda own, image: own.transform(image=np.array(image))["image"], transform=transform)
    assert leaves(command(dataset)["steps"]) == ["HorizontalFlip"]


def test_opening_and_seeking_video_is_loading(noise):
    need_library("cv2")
    import cv2

    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for level in range(12):
        writer.write(np.full((48, 64, 3), 20 * level, np.uint8))
    writer.release()

    class Frames:
        def __len__(self):
            return 12

        def __getitem__(self, index):
            video = cv2.VideoCapture("clip.avi")
            video.set(cv2.CAP_PROP_POS_FRAMES, index)
            return video.read()[1]

    before = dict(vars(cv2.VideoCapture))
    assert watch(Frames())["stages"]["load"] > 0 and run(Frames())["stages"]["load"] > 0
    assert dict(vars(cv2.VideoCapture)) == before


def test_a_reader_that_a_release_lacks_is_passed_over(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", types.SimpleNamespace(Dataset=type("Dataset", (), {"__array__": len})))
    names = [path[0].name for node, path in spans.places_of({"h5py:Dataset": "__array__ gone", "h5py:File": "close"})]
    assert names == ["__array__"]


class Drawing(Mapping):
    def __len__(self):
        return 2

    def __iter__(self):
        return iter(("image", "noise"))

    def __getitem__(self, key):
        return torch.rand(3, 16, 16)


class Stateless(random.Random):
    def getstate(self):
        raise NotImplementedError


def lazy_mapping(folder):
    return Samples(folder, lambda own, _: own.transform(Drawing()), transform=lambda parts: parts["image"])


def lasting_generator(folder):
    frames = (torch.full((2,), number) for number in range(100))
    return Samples(folder, lambda own, _: next(own.loader()), loader=lambda: frames)


def generator_without_a_state(folder):
    return Samples(folder, lambda own, _: torch.tensor(own.generator.random()), generator=Stateless(0))


@pytest.mark.parametrize("make", [lazy_mapping, lasting_generator, generator_without_a_state])
def test_keeping_records_changes_no_batch(noise, make):
    def batches():
        torch.manual_seed(0)
        return torch.cat(list(DataLoader(make(noise), 4)))

    with transforms_bench.watch(progress=False):
        watched = batches()
    assert torch.equal(watched, batches())


def test_a_signal_handlers_error_is_not_taken_for_ours(noise, monkeypatch):
    def handler(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, handler)
    monkeypatch.setattr(calls, "describe_image", lambda *_: signal.raise_signal(signal.SIGUSR1))
    try:
        with pytest.raises(TimeoutError):
            watch(CAUSES["no_augmentation"](noise))
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_an_undecoded_webp_does_not_cost_the_record(noise):
    for file in noise.rglob("*.jpg"):
        Image.open(file).save(file, "WEBP")
    assert "odd-range" in [one["kind"] for one in watch(CAUSES["never_scaled"](noise))["findings"]]


def test_a_dataset_that_sets_itself_up_on_first_use_is_not_half_undone():
    class Lazy(torch.utils.data.Dataset):
        def __init__(self):
            self.options, self.client = {"kind": "disk"}, None

        def __len__(self):
            return 8

        def __getitem__(self, index):
            self.client = self.client or self.options.pop("kind")
            return torch.tensor(index)

    loader = DataLoader(Lazy(), 2, num_workers=1, worker_init_fn=random.seed)
    assert transforms_bench.run(loader, progress=False).summary()["benchmarks"][0]["failures"] == []
    assert len(list(loader)) == 4
