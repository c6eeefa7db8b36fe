"""The written file's `speed_up`, on the user's own objects."""

import copy
import functools
import importlib
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset
from torchvision import transforms as T
from torchvision.datasets import FakeData
from torchvision.transforms import v2
from written_files import written_for, written_text

import transforms_bench
from transforms_bench.workflows.tune.writing import load

CLOSE = "close"


def picture(seed, mode="RGB", size=(50, 40)):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return Image.fromarray(pixels).convert(mode)


def steps():
    return T.Compose([T.Resize(24), T.CenterCrop(16), T.ToTensor(), T.Normalize([0.5], [0.2])])


class Photos(Dataset):
    def __init__(self, transform, modes=("RGB",) * 4):
        self.transform = transform
        self.modes = modes
        self.factor = 1

    def __len__(self):
        return len(self.modes)

    def __getitem__(self, index):
        return self.transform(picture(index, self.modes[index], (50 - 9 * (index % 5), 40))), self.factor


class Views:
    def __init__(self, base):
        self.base = base

    def __call__(self, image):
        return [self.base(image), self.base(image)]


GLOBAL = steps()


def by_global(image):
    return GLOBAL(image)


def by_argument(image, base):
    return base(image)


@pytest.fixture
def calls(monkeypatch):
    """Those of ToTensor, which the faster steps do without."""
    made = []
    own = T.ToTensor.__call__
    monkeypatch.setattr(T.ToTensor, "__call__", lambda self, image: made.append(image) or own(self, image))
    monkeypatch.setitem(globals(), "GLOBAL", steps())
    return made


def is_faster(calls, dataset):
    calls.clear()
    dataset[0]
    return not calls


@pytest.fixture
def importable(monkeypatch):
    """The file for Photos(steps()), as a module that pickle finds."""
    dataset = Photos(steps())
    Path("faster_photos.py").write_text(written_text(dataset, map(dataset.__getitem__, range(4))))
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("faster_photos")
    del sys.modules["faster_photos"]


HOLDERS = {
    "attribute": lambda base: Photos(base),
    "wrapper": lambda base: Photos(Views(base)),
    "partial": lambda base: Photos(functools.partial(by_argument, base=base)),
    "global": lambda base: Photos(by_global),
    "subset": lambda base: Subset(Photos(base), [0, 1]),
    "torchvision's": lambda base: FakeData(2, (3, 40, 50), transform=base),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_only_the_given_dataset_changes_and_so_do_its_copies(calls, importable, holder):
    shared = steps()
    own_steps = list(shared.transforms)
    dataset, other = holder(shared), holder(shared)
    assert importable.speed_up(dataset) is importable.speed_up(dataset) is dataset
    assert is_faster(calls, dataset) and not is_faster(calls, other) and shared.transforms == own_steps
    assert b"faster" not in pickle.dumps(other) and dataset.__class__ is type(other)
    pickled = pickle.dumps(dataset)
    globals()["GLOBAL"] = steps()  # As in a spawned worker.
    for duplicate in (pickle.loads(pickled), copy.deepcopy(dataset), copy.copy(dataset)):
        assert is_faster(calls, duplicate) and not is_faster(calls, other)


def test_a_shared_compose_in_a_datasets_own_attribute_stays_as_it_is(calls):
    shared = steps()
    dataset = FakeData(2, transform=shared)
    written_for(dataset).speed_up(dataset)
    assert (type(shared), type(dataset)) == (T.Compose, FakeData) and is_faster(calls, dataset)


def test_it_takes_a_transform_a_dataset_or_a_loader(calls):
    speed_up = written_for(Photos(Views(steps()))).speed_up
    for pick in (lambda one: one.transform.base, lambda one: one.transform, lambda one: one, DataLoader):
        dataset = Photos(Views(steps()))
        given = pick(dataset)
        assert speed_up(given) is given and is_faster(calls, dataset)
    with pytest.raises(ValueError, match="Give it the Dataset"):
        speed_up(by_global)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda steps: setattr(steps[1], "size", (8, 8)), r"CenterCrop\(size=\[8, 8\]\) where .* has .*\[16, 16\]"),
        (lambda steps: steps.append(T.RandomSolarize(0.5)), "this Photos has .*Solarize.* has no step"),
        (lambda steps: steps.insert(0, abs), "has abs where"),
        (lambda steps: steps[3].register_forward_hook(lambda *_: None), "with hooks"),
        (lambda steps: steps.__setitem__(2, type("ToTensor", (T.ToTensor,), {})()), "has ToTensor where"),
    ],
)
def test_other_steps_are_refused_and_nothing_changes(edit, words):
    dataset = Photos(transform := steps())
    dataset.second = second = T.Compose([T.ToTensor(), T.Normalize([0], [1])])
    module = load(written_text(dataset, (second(picture(0)) is dataset[n] for n in range(2))))
    edit(transform.transforms)
    with pytest.raises(ValueError, match=f"changed nothing: .*{words}.*tune` again"):
        module.speed_up(dataset)
    assert dataset.transform is transform and dataset.second is second and type(second) is T.Compose


def test_a_dataset_without_the_steps_is_refused():
    with pytest.raises(ValueError, match=r"found no list of steps with .*Resize"):
        written_for(Photos(steps())).speed_up(Photos(T.ToTensor()))


@pytest.mark.parametrize("mode", ["P", "L", "RGBA", "CMYK", "F"])
def test_an_input_that_was_not_checked_goes_the_originals_way(mode):
    module = written_for(Photos(steps()), CLOSE)
    tuned = module.speed_up(steps())
    assert torch.equal(tuned(picture(0, mode)), steps()(picture(0, mode)))
    assert "faster Resize" in repr(tuned)


def test_so_does_a_tensor_of_another_dtype_or_layout():
    def make():
        return v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.2])])

    original = make()
    image = torch.zeros(3, 4, 5, dtype=torch.uint8)
    tuned = load(written_text(original, map(original, [image]))).speed_up(make())
    floats = torch.rand(3, 4, 5)
    before = floats.clone()
    assert torch.equal(tuned(floats), original(before)) and torch.equal(floats, before)
    (replacement,) = tuned.faster_transforms
    replacement._faster = []
    assert torch.equal(tuned(image.permute(1, 2, 0).contiguous().permute(2, 0, 1)), original(image))


@pytest.mark.parametrize(
    "edit",
    [
        lambda steps: setattr(steps[0], "size", 20),
        lambda steps: steps[3].mean.__setitem__(0, 0.1),
        lambda steps: steps.__setitem__(0, T.Resize(30)),
        lambda steps: steps.pop(),
    ],
)
@pytest.mark.parametrize("through_dataset", [False, True])
def test_steps_that_are_edited_later_run_as_edited(edit, through_dataset):
    dataset, expected = Photos(transform := steps()), Photos(steps())
    written_for(dataset, CLOSE).speed_up(dataset)
    edit((dataset.transform if through_dataset else transform).transforms)
    edit(expected.transform.transforms)
    with pytest.warns(UserWarning, match="changed after speed_up"):
        assert torch.equal(dataset[0][0], expected[0][0])


def test_what_the_script_sets_later_reaches_the_samples(calls):
    inner = Photos(steps())
    loader = DataLoader(Subset(inner, [0]))
    written_for(inner).speed_up(loader)
    inner.factor = 7
    assert loader.dataset[0][1] == 7 and is_faster(calls, loader.dataset)


class Stream(IterableDataset):
    def __iter__(self):
        for index in range(2):
            yield GLOBAL(picture(index))


def test_a_stream_is_faster_only_while_it_makes_a_sample(calls):
    stream = written_for(Photos(steps())).speed_up(Stream())
    calls.clear()
    for _ in stream:
        GLOBAL(picture(0))
    assert len(calls) == 2


class Telling(Photos):
    def __getitem__(self, index):
        return "faster" in repr(self.transform)


def test_workers_that_are_running_start_again():
    loader = DataLoader(Telling(steps(), ["RGB"]), num_workers=1, persistent_workers=True)
    assert list(loader) == [False]
    speed_up = written_for(Photos(steps())).speed_up
    speed_up(loader.dataset)
    with pytest.warns(UserWarning, match="starts the running workers again"):
        assert list(speed_up(loader)) == [True]
    workers = loader._iterator
    assert speed_up(loader)._iterator is workers


def test_a_variable_turns_it_off(calls, monkeypatch):
    monkeypatch.setenv("TRANSFORMS_BENCH_SPEED_UP", "0")
    assert not is_faster(calls, written_for(Photos(steps())).speed_up(Photos(steps())))


@pytest.mark.parametrize("wrap", [lambda base: base, Views, lambda base: T.Compose([Views(base)])])
def test_a_run_times_the_faster_steps(calls, wrap):
    tuned = written_for(Photos(steps())).speed_up(wrap(steps()))
    calls.clear()
    for variant in (tuned, Photos(tuned)):
        assert "faster ToTensor + Normalize" in str(transforms_bench.run({"a": variant}, num_samples=2, progress=False))
    assert not calls


def random_list(rng, shared):
    api = rng.choice([T, v2])
    geometry = [api.CenterCrop(rng.randint(8, 45)), api.RandomCrop(8), api.RandomHorizontalFlip(), api.Resize(20)]
    to_float = [T.ToTensor()] if api is T else [rng.choice([v2.ToImage(), v2.PILToTensor()]), shared["to_float"]]
    scale = rng.random()
    own = [lambda image: image * scale, api.RandomApply([functools.partial(torch.mul, other=scale)], p=0.1)]
    chosen = [*rng.sample(geometry, rng.randint(0, 1)), *to_float, *rng.sample(own, rng.random() < 0.2)]
    chosen += [shared["normalize"], *rng.sample(geometry[:3], rng.randint(0, 2)), *rng.sample(own, rng.randint(0, 1))]
    cut = rng.randint(1, len(chosen))
    return api.Compose([api.Compose(chosen[:cut]), *chosen[cut:]] if rng.random() < 0.3 else chosen)


def random_transform(rng, shared, depth=0):
    if depth == 2 or rng.random() < 0.3:
        shared["lists"].append(random_list(rng, shared))
        return rng.choice(shared["lists"])
    inner, other = (random_transform(rng, shared, depth + 1) for _ in range(2))
    return rng.choice(
        [
            Views(inner),
            functools.partial(by_argument, base=inner),
            lambda image: {"a": inner(image), "b": other(image)},
            T.RandomChoice([inner, other]),
            T.Compose([T.RandomVerticalFlip(), inner]),
        ]
    )


def random_dataset(seed):
    rng = random.Random(seed)
    shared = {"lists": [], "to_float": v2.ToDtype(torch.float32, scale=True), "normalize": T.Normalize([0.4], [0.3])}
    modes = rng.choices(["RGB", "P", "L", "RGBA"], [6, 1, 1, 1], k=8)
    datasets = [Photos(random_transform(rng, shared), modes) for _ in range(rng.randint(1, 2))]
    return rng.choice([datasets[0], ConcatDataset(datasets), Subset(datasets[0], range(1, 8))])


def epoch(dataset, workers):
    torch.manual_seed(0)
    random.seed(0)
    batches = list(DataLoader(dataset, 3, shuffle=True, num_workers=workers, collate_fn=list))
    return batches, torch.get_rng_state()


def test_random_datasets_give_the_same_bits_from_the_whole_loader(trial_ratios):
    changed = 0
    for seed in range(60):
        dataset = random_dataset(seed)
        if seed < 3:
            found = transforms_bench.tune(DataLoader(dataset, 2, collate_fn=list), progress=False)
            module = load(found.summary()["tuned"][0]["code"])
        else:
            module = written_for(dataset)
        changed += bool(module.CHECKED)
        workers = int(seed % 20 == 0)
        tuned = module.speed_up(random_dataset(seed))
        torch.testing.assert_close(epoch(tuned, workers), epoch(dataset, workers), rtol=0, atol=0, msg=f"seed {seed}")
    assert changed > 40


def test_a_new_neighbour_of_a_wrapper_is_refused():
    speed_up = written_for(Photos(T.Compose([Views(steps())])), CLOSE).speed_up
    with pytest.raises(ValueError, match="not checked within a list of Views, sum"):
        speed_up(Photos(T.Compose([Views(steps()), sum])))


@pytest.mark.parametrize(
    "edit",
    [
        lambda steps: steps[-1].transforms.append(torch.sign),
        lambda steps: steps[-2].register_forward_hook(lambda _, __, output: -output),
    ],
)
def test_a_later_edit_deep_inside_counts_and_a_second_call_stays_harmless(edit):
    dataset, expected = (Photos(T.Compose([*steps().transforms, T.RandomApply([], p=1)])) for _ in range(2))
    speed_up = written_for(dataset, CLOSE).speed_up
    speed_up(dataset)
    for one in (dataset, expected):
        edit(one.transform.transforms)
    with pytest.warns(UserWarning, match="changed after speed_up"):
        assert torch.equal(speed_up(dataset)[0][0], expected[0][0])


def test_a_class_does_not_hear_of_its_subclass(calls):
    class Registered(Photos):
        __slots__ = ("extra",)

        def __init_subclass__(cls):
            raise KeyError("registered already")

    assert is_faster(calls, written_for(Photos(steps())).speed_up(Registered(Views(steps()))))


def test_an_object_that_only_holds_loaders_is_refused():
    holder = type("Data", (), {})()
    holder.validation, holder.training = DataLoader(Photos(steps())), DataLoader(Photos(steps()))
    with pytest.raises(ValueError, match="cannot change a Data"):
        written_for(Photos(steps())).speed_up(holder)


def test_an_exact_rewrite_keeps_the_layout_in_memory():
    def make():
        return v2.Compose([v2.Resize(8), v2.ToDtype(torch.float32, scale=True)])

    original, image = make(), torch.zeros(3, 20, 20, dtype=torch.uint8)
    tuned = load(written_text(original, map(original, [image]))).speed_up(make())
    assert "faster Resize" in repr(tuned) and tuned(image).stride() == original(image).stride()
