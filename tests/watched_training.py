"""A training on a fake clock, which takes a sample of the stack for each millisecond that is spent."""

import threading
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from transforms_bench.runtime.watch.folder import WatchSettings
from transforms_bench.runtime.watch.watcher import Watcher
from transforms_bench.watch.gathering import read_part

WATCHING = "transforms_bench.runtime.watch"
MS = 10**6


class Training:
    """A sample takes 5 ms, and a step 10 ms."""

    def __init__(self):
        self.now = 1000 * MS
        self.watcher = Watcher(WatchSettings(str(Path.cwd()), None), stop=None, clock=lambda: self.now)

    def spend(self, milliseconds):
        for _ in range(milliseconds):
            if sample := self.watcher._training.look().get(threading.get_ident()):
                sample.weight_ns = MS
                # As in a call of time.sleep.
                sample.stack = sample.stack[: [one.name for one, _ in sample.stack].index("spend")]
            self.now += MS

    def loader(self, name="Train", length=12, sample_ms=5):
        def get(_, index):
            self.spend(sample_ms)
            return index

        return DataLoader(type(name, (), {"__getitem__": get, "__len__": lambda _: length})(), 2)

    def step(self, milliseconds=10):
        self.spend(milliseconds)
        torch.ones(1, requires_grad=True).backward()

    def process(self):
        self.watcher.publish_last()
        (part,) = Path().glob("*.part")
        process = read_part(part)
        assert not process.faults
        return process

    def seen(self):
        """By loader: whether it trains, its batches, and its milliseconds of waiting and of the body."""
        return {
            one.name: (one.trains, one.tally.batches, one.tally.wait_ns / MS, one.tally.body_ns / MS)
            for one in self.process().loaders
        }

    def whole(self):
        """The training's batches, and its milliseconds of waiting and in all."""
        training = self.process().training
        return training.batches, training.wait_ns / MS, training.time_ns / MS
