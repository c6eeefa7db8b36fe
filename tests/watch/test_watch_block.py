"""`with watch()`, on real DataLoaders and their real workers."""

import copy
import gc
import inspect
import pickle
import random
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import need_library, wait_until
from torch.autograd import Variable
from torch.utils.data import DataLoader, IterableDataset, Subset, _DatasetKind, get_worker_info
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torchvision import datasets
from torchvision.transforms import v2

import transforms_bench


def step():
    torch.ones(1, requires_grad=True).backward()


def watched(loader, epochs=1, **options):
    with transforms_bench.watch(progress=False, **options) as result:
        for _ in range(epochs):
            for _ in loader:
                step()
    return result


def only_loader(result):
    (loader,) = result.summary()["watched"]["loaders"]
    return loader


def wrong_data(loader, epochs=1):
    """The findings that no time decides."""
    findings = only_loader(watched(loader, epochs))["findings"]
    return {one["kind"]: one["text"] for one in findings if one["kind"].startswith("repeated")}


class Items:
    def __init__(self, transform, length=48):
        self.transform, self.length = transform, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.transform(index)


class Stream(IterableDataset):
    def __init__(self, items, transform=torch.as_tensor):
        self.items, self.transform = items, transform

    def __iter__(self):
        items = self.items(get_worker_info())
        return map(self.transform, items) if self.transform else items


def folder_of(photos):
    steps = [v2.RandomResizedCrop(16), v2.RandomApply([v2.GaussianBlur(3)]), v2.ToImage(), v2.Lambda(with_noise)]
    return datasets.ImageFolder(photos, v2.Compose(steps))


def with_noise(image):
    return image / 255 + random.random() + np.random.rand()


@pytest.mark.parametrize("workers", [0, 2])
def test_the_steps_and_stages_are_those_of_a_run(photos, workers):
    loader = DataLoader(Subset(folder_of(photos), range(11)), 2, num_workers=workers)
    found = only_loader(watched(loader, epochs=2))
    assert [found[key] for key in ("trains", "epochs", "batches", "samples", "workers")] == [True, 2, 12, 22, workers]
    assert [one["name"] for one in found["steps"]] == ["RandomResizedCrop", "RandomApply", "ToImage", "with_noise"]
    assert found["steps"][1]["children"][0]["name"] == "GaussianBlur" and min(found["stages"].values()) > 0


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_a_seeded_training_ends_with_the_same_weights_and_random_states(photos, options):
    def train():
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(), torch.nn.Linear(768, 3))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        loader = DataLoader(folder_of(photos), 2, shuffle=True, **options)
        for _ in range(2):
            for images, labels in loader:
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
        states = random.getstate(), np.random.get_state()[1:3], torch.get_rng_state().numpy()
        return pickle.dumps((states, model[2].weight.detach().numpy()))

    with transforms_bench.watch(progress=False) as result:
        with_watch = train()
    assert with_watch == train() and only_loader(result)["steps"]


def test_the_script_never_meets_our_wrappers_and_torch_is_left_as_it_was(photos):
    def shared():
        return [dict(vars(one)) for one in (DataLoader, _BaseDataLoaderIter, _DatasetKind, threading.Thread, Variable)]

    dataset = folder_of(photos)
    before, own_save, pickled, own_open = shared(), torch.save, pickle.dumps(dataset), Image.open
    with transforms_bench.watch(progress=False, batches=9):
        iterator = iter(DataLoader(dataset, 4))
        assert isinstance(iterator, _BaseDataLoaderIter) and len(iterator) == 3 and iter(iterator) is iterator
        next(iterator)
        assert pickle.dumps(dataset) == pickled and Image.open is own_open
    assert shared() == before and torch.save is own_save and len(list(iterator)) == 2


def rotate(number):
    return number + 1


def cut_out(number):
    return number * 2


class Reader:
    offset = 3

    def __call__(self, index):
        return index


class WithLabel:
    def __call__(self, image, label):
        return image + label


class Dispatching:
    """It looks at its steps, as hand-written containers do."""

    def __init__(self):
        self.ops = [rotate, cut_out, WithLabel()]
        self.ranges = {rotate: 10, cut_out: 20}
        self.loader = Reader()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        value = self.loader(index) + self.loader.offset + isinstance(self.loader, Reader)
        for op in self.ops:
            value = op(*[value] * len(inspect.signature(op).parameters))
            value += self.ranges.get(op, 0) + (op is cut_out) + (op == rotate) + inspect.isfunction(op)
        return value + pickle.loads(pickle.dumps(self.ops))[0](0) + copy.deepcopy(self.ops)[1](1)


def test_code_that_looks_at_its_steps_gives_the_same_batches():
    with transforms_bench.watch(progress=False) as result:
        batches = torch.cat(list(DataLoader(Dispatching(), 2)))
    assert batches.tolist() == [Dispatching()[index] for index in range(4)]
    assert [one["taken"] for one in only_loader(result)["steps"]] == [1, 1, 1]


def test_a_compiled_step_does_not_trace_the_hook(recwarn):
    weight = torch.ones(1, requires_grad=True)

    @torch.compile(backend="eager")
    def train(batch):
        (batch * weight).sum().backward()

    def frames_compiled():
        torch._dynamo.reset(), torch._dynamo.utils.counters.clear()
        for batch in DataLoader(torch.ones(12)):
            train(batch)
        return dict(torch._dynamo.utils.counters["frames"])

    with transforms_bench.watch(progress=False) as result:
        watched_frames = frames_compiled()
    assert watched_frames == frames_compiled() and only_loader(result)["trains"] and not recwarn.list


def test_a_dataset_is_freed_as_soon_as_it_would_be(photos):
    gc.disable()
    try:
        with transforms_bench.watch(progress=False):
            dataset = folder_of(photos)
            list(DataLoader(dataset, 4))
            reference = weakref.ref(dataset)
            del dataset
            assert reference() is None
    finally:
        gc.enable()


def test_persistent_workers_that_were_left_early_or_outlive_the_block():
    loader = DataLoader(Items(float, 21), 4, num_workers=2, persistent_workers=True)
    with transforms_bench.watch(progress=False) as result:
        for most in (5, 1, 6):
            for _ in zip(range(most), loader, strict=False):
                step()
    assert only_loader(result)["samples"] == 20 + 4 + 21
    assert torch.cat(list(loader)).tolist() == list(range(21))


def test_a_batch_that_overtakes_another_is_not_counted_in_its_place():
    def overtaken(index):
        if index == 0:
            wait_until(Path("short batch").exists)
            time.sleep(0.2)
        Path("short batch" if index == 4 else "other").touch()
        return index

    with transforms_bench.watch(progress=False) as result:
        next(iter(DataLoader(Items(overtaken, 5), 4, num_workers=2)))
        step()
    assert only_loader(result)["samples"] == 4


def test_persistent_workers_from_before_the_block_have_a_share_but_no_steps():
    loader = DataLoader(Items(float, 21), 4, num_workers=1, persistent_workers=True)
    list(loader)
    result = watched(loader)
    assert (
        only_loader(result)["samples"] == 21
        and only_loader(result)["stages"] is result.summary()["answer"]["bars"] is None
    )


@pytest.mark.parametrize(
    "loader",
    [
        DataLoader(Stream(lambda _: range(21)), 4, collate_fn=sum),
        DataLoader(Items(lambda _: torch.zeros(7, 5), 3), None),
        DataLoader(range(21), batch_sampler=[[0], range(1, 21)], collate_fn=sum),
    ],
    ids=["a stream", "ready batches", "a batch sampler"],
)
def test_samples_are_counted_before_they_are_collated(loader):
    assert only_loader(watched(loader))["samples"] == 21


def test_batches_ends_the_block_after_so_many_steps(tmp_path):
    steps = []
    with transforms_bench.watch(batches=5, output="run.json") as result:
        list(DataLoader(range(9)))
        loader = DataLoader(range(3))
        while True:
            for _ in loader:
                steps.append(step())
    assert len(steps) == 5 and result.summary()["watched"]["exit_status"] == 0
    assert transforms_bench.load("run.json").summary() == result.summary() and [*tmp_path.glob(".*")] == []


def test_the_scripts_own_error_passes_and_the_result_stays(capsys):
    with pytest.raises(ZeroDivisionError), transforms_bench.watch() as result:
        for _ in DataLoader(Items(lambda index: 1 / (index - 5))):
            step()
    assert only_loader(result)["batches"] == 5 and "The block raised an error" in capsys.readouterr().err


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "broken",
    [
        "watch.loaders.WatchedEpoch.gave_batch",
        "watch.loaders.read_facts",
        "instrument.Feed._receive",
        "watch.batches.DatasetSpans.wrap_calls",
        "watch.batches.BatchSampling.describe",
        "instrument._count",
    ],
)
def test_a_fault_of_ours_is_reported_and_training_goes_on(monkeypatch, broken, workers):
    monkeypatch.setattr(f"transforms_bench.runtime.{broken}", lambda *_: 1 / 0)
    with transforms_bench.watch(progress=False) as result:
        batches = list(DataLoader(Items(float, 8), 2, num_workers=workers))
    assert torch.cat(batches).tolist() == list(range(8))
    assert "turned off by ZeroDivisionError" in " ".join(result.report(brief=True).split())


def test_a_device_that_cannot_be_timed_makes_the_share_an_upper_bound():
    with transforms_bench.watch(progress=False) as result:
        for _ in DataLoader(range(4)):
            torch.ones(1, device="meta", requires_grad=True).backward()
    assert result.summary()["watched"]["training"]["overlaps_with"] == only_loader(result)["overlaps_with"] == "meta"


def test_batches_also_ends_a_block_without_a_loader():
    steps = []
    with transforms_bench.watch(batches=5, progress=False) as result:
        for _ in range(100):
            steps.append(step())
    assert len(steps) == result.summary()["watched"]["training"]["batches"] == 5


def test_the_sampling_thread_is_not_listed_and_leaves_the_interpreter_as_it_was():
    def settings():
        return sys.getswitchinterval(), gc.get_threshold()

    before, threads = settings(), set(threading.enumerate())
    with transforms_bench.watch(progress=False):
        step()
        wait_until(lambda: sys.getswitchinterval() != before[0], 30)
        assert set(threading.enumerate()) <= threads
        (in_worker,) = DataLoader(Items(lambda _: settings(), 1), None, num_workers=1, collate_fn=tuple)
    assert in_worker == before
    wait_until(lambda: settings() == before, 30)


def test_the_time_of_sending_a_batch_counts_as_collate(monkeypatch):
    """The fake clock moves only while the batch is pickled."""

    class Sent:
        def __reduce__(self):
            spent.append(8_000_000)
            return int, ()

    spent = []
    monkeypatch.setattr("time.thread_time_ns", lambda: sum(spent))
    result = watched(DataLoader(range(16), 4, num_workers=1, collate_fn=lambda _: Sent()))
    batches = result._record.watched.processes[0].loaders[0].sampled
    assert {batch.send_ns for batch in batches} == {8_000_000} and only_loader(result)["stages"]["collate"] >= 2000


def test_a_block_within_a_block():
    with transforms_bench.watch(progress=False) as outer:
        inner = watched(DataLoader(Items(float, 8), 2, num_workers=1))
        list(DataLoader(range(3)))
    assert only_loader(inner)["samples"] == 8
    assert [one["samples"] for one in outer.summary()["watched"]["loaders"]] == [8, 3]


def slow_collate(samples):
    total = sum(samples)
    time.sleep(0.03)
    return total


def test_the_slow_line_of_a_collate_fn_is_found():
    result = watched(DataLoader(range(8), 2, num_workers=1, collate_fn=slow_collate))
    assert only_loader(result)["slow_lines"]["collate"][0].endswith(": time.sleep(0.03)")


def images(numbers):
    return (torch.full((3, 8, 8), float(number)) for number in numbers)


def augment(image):
    return image + torch.rand(1)


@pytest.mark.parametrize("transform", [torch.as_tensor, augment])
def test_a_stream_that_each_worker_reads_whole(transform):
    found = wrong_data(DataLoader(Stream(lambda _: images(range(40)), transform), 8, num_workers=2))
    assert list(found) == ["repeated-samples"] and "the same 32 samples" in found["repeated-samples"]


class ShuffledAlike(IterableDataset):
    def __init__(self):
        self.generator = random.Random(0)

    def __iter__(self):
        for _ in range(8):
            yield from self.generator.sample(range(1000), 10)[get_worker_info().id :: 2]


@pytest.mark.parametrize(
    "stream",
    [
        Stream(lambda info: images(range(info.id, 80, 2))),
        Stream(lambda _: images([0] * 40)),
        Stream(lambda _: images([0, 1, 2, 3] * 10)),
        Stream(lambda info: [(label, info.id) for label in range(40)], sum),
        ShuffledAlike(),
    ],
    ids=["shared out", "equal samples", "few samples", "equal labels", "shuffled alike"],
)
def test_streams_that_are_right(stream):
    assert not wrong_data(DataLoader(stream, 8, num_workers=2))


class Noise:
    def __init__(self, generator):
        self.generator = generator

    def __call__(self, index):
        if isinstance(self.generator, torch.Generator):
            return torch.rand(index + 1, generator=self.generator).sum()
        # How much it draws depends on the sample.
        return sum(self.generator.random() for _ in range(index + 1))


GENERATORS = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0), torch.Generator()]


@pytest.mark.parametrize("generator", GENERATORS, ids=lambda one: type(one).__module__)
def test_a_generator_that_each_worker_copies(generator):
    found = wrong_data(DataLoader(Items(Noise(generator)), 8, num_workers=2))
    assert found["repeated-draws"].startswith("The workers draw") and "Noise.generator" in found["repeated-draws"]
    assert found["repeated-draws"].endswith(": self.generator = generator")


def test_a_generator_in_the_collate_fn():
    class MixUp(Noise):
        def __call__(self, samples):
            return super().__call__(len(samples))

    assert (
        "MixUp.generator"
        in wrong_data(DataLoader(range(48), 8, num_workers=2, collate_fn=MixUp(random.Random(0))))["repeated-draws"]
    )


def test_a_stream_that_augments_in_its_own_code_is_known_by_its_files(photos):
    def read(_):
        return (np.asarray(Image.open(file))[0, 0] * random.random() for file in sorted(photos.rglob("*.jpg")))

    assert list(wrong_data(DataLoader(Stream(read, None), 4, num_workers=2))) == ["repeated-samples"]


def test_a_seed_that_each_epoch_repeats():
    loader = DataLoader(Items(Noise(np.random)), 8, num_workers=2, worker_init_fn=np.random.seed)
    assert wrong_data(loader, epochs=2)["repeated-draws"].startswith("The epochs draw")


class SeededByIndex(Noise):
    def __call__(self, index):
        getattr(self.generator, "manual_seed", self.generator.seed)(index + 1)
        return super().__call__(index)


def seed_in_worker(_):
    get_worker_info().dataset.transform.generator.seed(get_worker_info().seed % 2**32)


RIGHT_DRAWS = {
    "no randomness": (float, {"num_workers": 2, "worker_init_fn": np.random.seed}),
    "a global generator": (Noise(np.random), {"num_workers": 2}),
    "no workers": (Noise(random.Random(0)), {}),
    "one persistent worker": (Noise(random.Random(0)), {"num_workers": 1, "persistent_workers": True}),
    "seeded in the worker": (Noise(random.Random(0)), {"num_workers": 2, "worker_init_fn": seed_in_worker}),
    **{f"by index, {n}": (SeededByIndex(copy.copy(one)), {"num_workers": 2}) for n, one in enumerate(GENERATORS[1:3])},
    "by index, torch": (SeededByIndex(torch.Generator()), {"num_workers": 2}),
}


@pytest.mark.parametrize("name", RIGHT_DRAWS)
def test_draws_that_are_right(name):
    transform, options = RIGHT_DRAWS[name]
    assert not wrong_data(DataLoader(Items(transform), 8, **options), epochs=2)


def test_validation_may_repeat_its_draws():
    with transforms_bench.watch(progress=False) as result:
        list(DataLoader(Items(Noise(random.Random(0))), 8, num_workers=2))
    assert "repeated-draws" not in result.report()


def test_torchdata_still_saves_and_restores_its_place():
    need_library("torchdata")
    from torchdata.stateful_dataloader import StatefulDataLoader

    with transforms_bench.watch(progress=False) as result:
        for workers in (0, 1):
            loader = StatefulDataLoader(Stream(lambda _: range(8)), 2, num_workers=workers)
            next(iter(loader))
            loader.load_state_dict(loader.state_dict())
            assert torch.cat(list(loader)).tolist() == list(range(2, 8))
    assert not result.summary()["warnings"]
