"""The written file's `speed_up`, on the user's own objects."""

import copy
import functools
import importlib
import pickle
import random
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import need_library
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset
from torchvision import transforms as T
from torchvision.datasets import FakeData
from torchvision.transforms import v2
from written_files import functions, orders

import transforms_bench
from transforms_bench.tune.rewrites import load, module_text


def picture(seed, mode="RGB", size=(50, 40)):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return Image.fromarray(pixels).convert(mode)


def steps():
    return T.Compose([T.Resize(24), T.ToTensor(), T.Normalize([0.5], [0.2]), T.CenterCrop(8)])


def faster(x):
    return load(functions("convert-once")).speed_up(x)


def reordering(dataset=None):
    return load(orders(dataset or Photos(steps()))).speed_up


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
    """Those of the original to_tensor."""
    made = []
    own = T.functional.to_tensor
    monkeypatch.setattr(T.functional, "to_tensor", lambda image: made.append(image) or own(image))
    monkeypatch.setitem(globals(), "GLOBAL", steps())
    return made


def is_faster(calls, dataset):
    calls.clear()
    dataset[0]
    return not calls


@pytest.fixture
def importable(monkeypatch):
    """A module that pickle finds."""
    Path("faster_photos.py").write_text(module_text(functions("convert-once")))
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
    assert b"faster" not in pickle.dumps(other) and type(dataset) is type(other)
    pickled = pickle.dumps(dataset)
    globals()["GLOBAL"] = steps()  # As in a spawned worker.
    for duplicate in (pickle.loads(pickled), copy.deepcopy(dataset), copy.copy(dataset)):
        assert is_faster(calls, duplicate) and not is_faster(calls, other)


def test_the_libraries_are_as_they_were_after_each_sample_even_one_that_fails():
    module = load(functions())
    before = [module.function_at(owner, name) for owner, name, _ in module.FASTER]
    module.speed_up(Photos(steps()))[0]
    with pytest.raises(ZeroDivisionError):
        module.speed_up(Photos(lambda _: 1 / 0))[0]
    assert [module.function_at(owner, name) for owner, name, _ in module.FASTER] == before
    assert torch.jit.script(T.Normalize([0.0], [1.0]))(torch.ones(1, 2, 2)).sum() == 4


def test_another_thread_gets_the_originals_meanwhile(calls):
    def in_thread(image):
        thread = threading.Thread(target=GLOBAL, args=[image])
        thread.start(), thread.join()
        return GLOBAL(image)

    faster(Photos(in_thread))[0]
    assert len(calls) == 1


@pytest.mark.parametrize("compose", [T.Compose, v2.Compose, lambda steps: torch.nn.Sequential(v2.Compose(steps))])
def test_it_takes_a_transform_a_dataset_or_a_loader(calls, compose):
    for pick in (lambda one: one.transform.base, lambda one: one.transform, lambda one: one, DataLoader):
        dataset = Photos(Views(compose(steps().transforms)))
        given = pick(dataset)
        assert faster(given) is given and is_faster(calls, dataset) and is_faster(calls, copy.deepcopy(dataset))
    assert "__call__" not in vars(torch.nn.Sequential) and not hasattr(torch.nn.Sequential.forward, "looks_for_mark")


def test_a_shallow_copy_runs_its_own_steps():
    other = copy.copy(faster(v2.Compose([v2.RandomCrop(4)])))
    other.transforms = [v2.CenterCrop(9)]
    assert other(picture(0)).size == (9, 9)


def test_a_wrapper_that_the_class_gets_later_runs_once():
    kind = type("Later", (Photos,), {})
    dataset, own = faster(kind(steps())), kind.__getitem__
    kind.__getitem__ = lambda self, index: own(self, index)[1] + 1
    assert dataset[0] == 2


@pytest.mark.parametrize("given", [by_global, functools.partial(by_global), [], type("Data", (), {})()])
def test_what_makes_no_samples_is_refused(given):
    with pytest.raises(ValueError, match="Give it the Dataset"):
        faster(given)


def sizes_converted(calls, dataset):
    calls.clear()
    dataset[0]
    return [image.size for image in calls]


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_better_order_is_found_by_its_path_and_leaves_the_list_alone(calls, holder):
    speed_up = reordering(holder(steps()))
    shared = steps()
    own_steps = list(shared.transforms)
    assert set(sizes_converted(calls, speed_up(holder(shared)))) == {(8, 8)} and shared.transforms == own_steps
    assert set(sizes_converted(calls, holder(shared))) == {(30, 24)}
    assert sizes_converted(calls, Photos(speed_up(steps()))) == [(8, 8)]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda steps: setattr(steps[3], "size", (9, 9)), r"CenterCrop\(size=\(8, 8\)\), but .*\(9, 9\)"),
        (lambda steps: steps.append(T.RandomSolarize(0.5)), "this Photos has .*Solarize"),
        (lambda steps: steps.__setitem__(1, type("ToTensor", (T.ToTensor,), {})()), "your ToTensor"),
    ],
)
def test_a_file_that_reorders_refuses_other_steps(edit, words):
    dataset = Photos(steps())
    edit(dataset.transform.transforms)
    with pytest.raises(ValueError, match=f"changed nothing: .*{words}.*tune` again"):
        reordering()(dataset)
    assert vars(dataset).keys() == vars(Photos(None)).keys()
    with pytest.raises(ValueError, match="has no such list"):
        reordering()(Photos(T.ToTensor()))


@pytest.mark.parametrize("mode", ["P", "L", "RGBA", "CMYK", "F", "few colours"])
def test_anything_but_a_photo_in_colour_keeps_its_bits(mode):
    def make():
        return T.Compose(
            [T.Resize(30), T.ToTensor(), T.Resize(20)] if mode != "few colours" else [T.Resize(30), T.ToTensor()]
        )

    image = picture(0).quantize(9).convert("RGB") if mode == "few colours" else picture(0, mode)
    tuned = load(functions() + orders(Photos(make()), exact=False)).speed_up(make())
    outputs = [[torch.manual_seed(0) and one(given) for one in (tuned, make())] for given in (image, picture(0))]
    assert [torch.equal(*pair) for pair in outputs] == [True, False]


@pytest.mark.parametrize(
    "edit",
    [
        lambda steps: setattr(steps[0], "size", 6),
        lambda steps: steps[2].mean.__setitem__(0, 0.1),
        lambda steps: steps.insert(3, T.RandomSolarize(0.5, p=1)),
        lambda steps: steps.pop(),
    ],
)
def test_steps_that_are_edited_later_run_as_edited(edit):
    dataset, expected = Photos(steps()), Photos(steps())
    load(functions(exact=True) + orders(dataset)).speed_up(dataset)
    for one in (dataset, expected):
        edit(one.transform.transforms)
    assert torch.equal(dataset[0][0], expected[0][0])


def test_what_the_script_sets_later_reaches_the_samples(calls):
    inner = Photos(None)
    loader = faster(DataLoader(Subset(inner, [0])))
    inner.factor, inner.transform = 7, steps()
    assert loader.dataset[0][1] == 7 and is_faster(calls, loader.dataset)


def test_albumentations_keeps_its_own_generators():
    need_library("albumentations")
    import albumentations as A

    def make():
        compose = A.Compose([A.Normalize(), A.RandomCrop(8, 8), A.HorizontalFlip()], seed=0)
        return Photos(lambda image: compose(image=np.asarray(image))["image"], ["RGB"])

    plan = orders(make())
    tuned, original = load(plan).speed_up(make()), make()
    found = [tuned[0][0] for _ in range(30)]
    assert plan.orders[0].new == [1, 2, 0] and len({one.tobytes() for one in found}) > 25
    assert all(np.array_equal(one, original[0][0]) for one in found)
    with pytest.raises(ValueError, match="normalization=image"):
        load(plan).speed_up(A.Compose([A.Normalize(normalization="image"), A.RandomCrop(8, 8), A.HorizontalFlip()]))


class Stream(IterableDataset):
    def __iter__(self):
        for index in range(2):
            yield GLOBAL(picture(index))


def test_a_stream_is_faster_only_while_it_makes_a_sample(calls):
    for _ in faster(Stream()):
        GLOBAL(picture(0))
    assert len(calls) == 2


class Telling(Photos):
    def __getitem__(self, index):
        return index, hasattr(T.functional.to_tensor, "unpatched")


def test_workers_that_are_running_start_again():
    loader = DataLoader(Telling(None, ["RGB"]), None, num_workers=1, persistent_workers=True)
    speed_up = load(functions("convert-once")).speed_up
    assert list(loader) == [[0, False]]
    with pytest.warns(UserWarning, match="starts the running workers again"):
        assert list(speed_up(loader)) == [[0, True]]
    workers = loader._iterator
    assert speed_up(loader)._iterator is workers


def test_a_stateful_loader_keeps_its_place():
    need_library("torchdata")
    from torchdata.stateful_dataloader import StatefulDataLoader

    earlier, loader = (StatefulDataLoader(Telling(None), None, num_workers=1) for _ in range(2))
    next(iter(earlier))
    loader.load_state_dict(earlier.state_dict())
    loader.state_dict()
    with pytest.warns(UserWarning, match="starts the running workers again"):
        assert list(faster(loader)) == [[index, True] for index in (1, 2, 3)]


def test_a_variable_turns_it_off(calls, monkeypatch):
    monkeypatch.setenv("TRANSFORMS_BENCH_SPEED_UP", "0")
    assert not is_faster(calls, faster(Photos(steps())))


@pytest.mark.parametrize("wrap", [lambda base: base, Views, lambda base: T.Compose([Views(base)])])
def test_a_run_times_the_faster_functions(calls, wrap):
    tuned = faster(wrap(steps()))
    for variant in (tuned, Photos(tuned), faster(Photos(steps()))):
        assert "ToTensor" in transforms_bench.run({"a": variant}, num_samples=2, progress=False).report(verbose=True)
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


def test_random_datasets_give_the_same_bits_from_the_whole_loader():
    reordered = 0
    for seed in range(60):
        plan = functions("convert-once", "normalize-rows", "scale-in-place") + orders(random_dataset(seed))
        reordered += bool(plan.orders)
        workers = int(seed % 20 == 0)
        tuned, dataset = load(plan).speed_up(random_dataset(seed)), random_dataset(seed)
        torch.testing.assert_close(epoch(tuned, workers), epoch(dataset, workers), rtol=0, atol=0, msg=f"seed {seed}")
    assert reordered > 15
