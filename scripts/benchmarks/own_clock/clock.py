"""A script's own clock, for watch.py. Whatever is neither a step nor validation counts as waiting."""

import contextlib
import time

import torch


class Clock:
    def __init__(self):
        self.start = None
        self.last_step = None
        self.steps_s = 0
        self.validation_s = 0
        self.validation_before_last_step_s = 0

    def begin(self):
        self.start = self.start or time.perf_counter()

    @contextlib.contextmanager
    def step(self):
        start = time.perf_counter()
        yield
        self.last_step = time.perf_counter()
        self.steps_s += self.last_step - start
        self.validation_before_last_step_s = self.validation_s

    @contextlib.contextmanager
    def validation(self):
        start = time.perf_counter()
        yield
        if self.start:
            self.validation_s += time.perf_counter() - start

    def print_share(self):
        print(1 - self.steps_s / (self.last_step - self.start - self.validation_before_last_step_s))


def small_network():
    torch.set_num_threads(1)
    layers = [torch.nn.Conv2d(3, 24, 4, 4), torch.nn.ReLU(), torch.nn.Conv2d(24, 24, 3), torch.nn.AdaptiveAvgPool2d(1)]
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(24, 2))
