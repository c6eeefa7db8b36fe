"""The waiting share and which loader trains, on a fake clock."""

import itertools
import json
import random
import signal
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from transforms_bench.results.watching import read_part
from transforms_bench.runtime.attach.watching.faults import Guard
from transforms_bench.runtime.attach.watching.hook import WatchSettings
from transforms_bench.runtime.attach.watching.loop import LoopTimes
from transforms_bench.runtime.attach.watching.watcher import Watcher


class Training:
    """A sample takes 5 ms, and a step 10 ms."""

    def __init__(self):
        self.now = 0
        self.watcher = Watcher(WatchSettings(str(Path.cwd()), None), stop=None, clock=lambda: self.now)

    def spend(self, milliseconds):
        self.now += milliseconds * 10**6

    def loader(self, name="Train", length=12):
        def get(_, index):
            self.spend(5)
            return index

        return DataLoader(type(name, (), {"__getitem__": get, "__len__": lambda _: length})(), 2)

    def step(self):
        torch.ones(1, requires_grad=True).backward()
        self.spend(10)

    def loaders(self):
        self.watcher.publish_last()
        (part,) = Path().glob("*.part")
        return read_part(part).loaders

    def seen(self):
        """By loader: whether it trains, its batches, and its milliseconds of waiting and of the body."""
        return {
            one.name: (one.trains, one.tally.batches, one.tally.wait_ns / 1e6, one.tally.body_ns / 1e6)
            for one in self.loaders()
        }


@pytest.fixture
def training():
    training = Training()
    training.watcher.start()
    yield training
    training.watcher.close()


@pytest.mark.parametrize("has_gradients", [False, True])
def test_validation_between_epochs_is_neither_training_nor_its_body(training, has_gradients):
    train, validation = training.loader(), training.loader("Validation", 4)
    for _ in range(2):
        for _ in train:
            training.step()
        with torch.set_grad_enabled(has_gradients):
            for _ in validation:
                training.spend(1)
        training.spend(1000)
    assert training.seen() == {"Train": (True, 12, 120, 120), "Validation": (False, 4, 40, 4)}


def test_validation_between_a_batch_and_its_backward_pass(training):
    validation = training.loader("Validation", 4)
    for _ in training.loader():
        next(iter(validation))
        training.step()
        list(validation)
        training.step()
    assert {name: seen[0] for name, seen in training.seen().items()} == {"Train": True, "Validation": False}


def test_what_follows_a_loop_that_was_left_is_not_its_body(training):
    batches = iter(training.loader())
    for _ in range(4):
        next(batches)
        training.step()
    training.spend(5000)
    assert training.seen() == {"Train": (True, 4, 40, 40)}


def test_a_pass_for_statistics_is_not_counted_as_training(training):
    loader = training.loader()
    list(loader)
    next(iter(loader))
    for _ in loader:
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 60)}


def test_a_new_iterator_for_each_step(training):
    loader = training.loader()
    for _ in range(5):
        next(iter(loader))
        training.step()
    assert training.seen() == {"Train": (True, 5, 50, 50)}


def test_batches_that_are_all_fetched_first(training):
    for _ in list(training.loader()):
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 60)}


def test_an_evaluation_on_the_training_loader_within_its_epoch(training):
    loader = training.loader()
    for number, _ in enumerate(loader):
        training.step()
        if number == 2:
            with torch.no_grad():
                list(loader)
    assert training.seen() == {"Train": (True, 6, 60, 60)}


def test_batches_that_are_kept_and_used_again(training):
    for _ in itertools.islice(itertools.cycle(training.loader()), 61):
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 600)}


def test_a_look_at_another_loader_that_leaves_its_iterator_running(training):
    images = iter(training.loader("Test"))
    next(images)
    for _ in training.loader():
        training.step()
    assert training.seen() == {"Test": (False, 1, 10, 0), "Train": (True, 6, 60, 60)}


def test_a_subclass_without_the_constructor_leaves_the_others_watched(training):
    class Wrapper(DataLoader):
        def __init__(self, inner):
            self.inner = inner

        def __iter__(self):
            return iter(self.inner)

    for _ in Wrapper(training.loader()):
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 60)}


def test_two_loaders_in_one_step_both_train(training):
    for _ in zip(training.loader(), training.loader("Other", 20), strict=False):
        training.step()
    assert [seen[:3] for seen in training.seen().values()] == [(True, 6, 60)] * 2
    # Until a backward pass or two have followed, the other loader is not known to train.
    assert [one.tally.others_wait_ns / 1e6 for one in training.loaders()] == [50, 40]


def test_a_loader_inside_another(training):
    inner = training.loader()

    class Rebatched(torch.utils.data.IterableDataset):
        def __iter__(self):
            for batch in inner:
                training.spend(1)
                yield batch

    for _ in DataLoader(Rebatched(), None):
        training.step()
    waits = {one.name: (one.tally.wait_ns / 1e6, one.tally.inner_wait_ns / 1e6) for one in training.loaders()}
    assert waits == {"Rebatched": (66, 60), "Train": (60, 0)}


def test_a_loader_that_is_made_for_each_epoch_is_one_loader(training):
    dataset = training.loader().dataset
    for _ in range(40):
        for _ in DataLoader(dataset, 6):
            training.step()
    assert training.seen() == {"Train": (True, 80, 2400, 800)}


def test_ever_new_loaders_stay_bounded_and_all_count(training):
    for length in range(2, 120, 2):
        for _ in training.loader(length=length):
            training.step()
    seen = training.seen()
    assert len(seen) == 16 and sum(batches for _, batches, _, _ in seen.values()) == sum(range(60))


@pytest.mark.parametrize("seed", range(5))
def test_the_timeline_holds_all_of_the_time_in_a_bounded_size(seed):
    generator = random.Random(seed)
    loop, now = LoopTimes(), 0
    for _ in range(3):
        loop.begin_epoch(now)
        for _ in range(3000):
            loop.begin_call(now)
            loop.gave_batch(now, now := now + int(generator.lognormvariate(14, 3)))
            loop.note_backward(now)
            now += int(generator.lognormvariate(14, 3))
        loop.begin_call(now)
        loop.ran_out(now, now)
    tally, _ = loop.tallies(now)
    timeline = loop.timeline
    assert (sum(timeline.wait_ns), sum(timeline.body_ns)) == (tally.wait_ns, tally.body_ns)
    assert tally.wait_ns + tally.body_ns == now and 100 <= len(timeline.wait_ns) <= 200
    assert max(map(sum, zip(timeline.wait_ns, timeline.body_ns, strict=True))) <= timeline.stretch_ns


def test_what_is_kept_does_not_grow_with_the_batches(training, monkeypatch):
    monkeypatch.setattr("transforms_bench.runtime.attach.watching.fetching._PAUSE_FACTOR", 0)
    for _ in DataLoader(range(40 * 300), 40):
        pass
    training.seen()
    (loader,) = json.loads(next(Path().glob("*.part")).read_text())["loaders"]
    assert loader["tally"]["samples"] == 12_000
    assert [len(batch["timings"]) for batch in loader["sampled"]] == [16] * 100


def test_the_error_of_a_signal_handler_reaches_the_script():
    def handler(*_):
        raise TimeoutError

    guard = Guard(pytest.fail)
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            guard(signal.raise_signal, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not guard.is_off
