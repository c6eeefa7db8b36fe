"""A variant as a Dataset, and how its samples are collated. A DataLoader's workers run this."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import default_collate

from ..model.ids import sample_seed
from ..model.interfaces import Source
from ..model.spec import Spec
from .bench import layout_change
from .pipelines.build import build_variants
from .pipelines.inputs import Inputs
from .pipelines.variant import Variant
from .settings import apply_settings, read_settings, with_threads
from .state import seed_all
from .timer import time_steps


@dataclass
class VariantDataset:
    """Draws as the timed run does. A spawned worker gets the plain data, and builds its own variant."""

    source: Source
    spec: Spec
    index: int
    seed: int
    variant: Variant | None
    # The last that was set up.
    process: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "variant": None}

    def __getitem__(self, position: int) -> tuple[Any, ...]:
        variant = self.variant = self.variant or build_variants(self.spec)[0][self.index]
        item: Any = self.source[position]
        if self.process != os.getpid():
            self.process = os.getpid()
            apply_settings(with_threads(variant.own_settings, variant.threads), read_settings())
        seed_all(variant, sample_seed(self.seed, item.id))
        calls = [step.call for step in variant.steps]
        return time_steps(calls, Inputs(item).fresh(variant, copy=False), [], int, layout_change(variant))


def collate(batch: list[tuple[Any, ...]]) -> list[Any]:
    """Stacks what has one shape, as for classification; keeps the rest as lists, as for detection."""
    columns = list(zip(*batch))
    shapes = [{getattr(item, "shape", None) for item in column} for column in columns]
    if all(len(found) == 1 and None not in found for found in shapes):
        plain = [[item.as_subclass(torch.Tensor) if torch.is_tensor(item) else item for item in one] for one in columns]
        return [default_collate(column) for column in plain]
    return columns


def decode_time(source: Any, variant: Variant) -> float:
    start = time.perf_counter_ns()
    for position in range(len(source)):
        Inputs(source[position]).fresh(variant, copy=False)
    return (time.perf_counter_ns() - start) / len(source)
