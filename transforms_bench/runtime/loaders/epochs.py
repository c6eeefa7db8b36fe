"""A variant as a Dataset for a real DataLoader, whose workers run this."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset

from ...model.ids import sample_seed
from ...model.interfaces import Source
from ...model.spec import Spec
from ..process.settings import Settings, apply_settings, read_settings
from ..timing.spans import Recorder
from ..variants.build import build_variants
from .base import VariantLoader
from .build import make_loaders


@dataclass
class VariantDataset:
    """Draws as the timed run does. A spawned worker gets the plain data, and builds its own variant."""

    source: Source
    spec: Spec
    index: int
    settings: Settings
    built: VariantLoader | None
    # The last process that was given the settings.
    process: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "built": None}

    @property
    def loader(self) -> VariantLoader:
        if self.built is None:
            variants, _ = build_variants(self.spec)
            loaders, _ = make_loaders(variants, self.spec, Recorder(int), int)
            self.built = loaders[self.index]
        if self.process != os.getpid():
            self.process = os.getpid()
            apply_settings(self.settings, read_settings())
        return self.built

    def __getitems__(self, positions: list[int]) -> list[Any]:
        items = [self.source[position] for position in positions]
        return self.loader.fetch_batch(items, [sample_seed(self.spec.seed, item.id) for item in items])

    def collate(self, samples: list[Any]) -> tuple[int, Any]:
        """With the count, since the last batch may be short."""
        return len(samples), self.loader.collate(samples)


class VariantStream(IterableDataset):
    """A user's stream, begun again whenever it ends. How workers share it is up to the stream."""

    def __init__(self, dataset: VariantDataset) -> None:
        self._dataset = dataset

    def __iter__(self) -> Iterator[Any]:
        stream = self._dataset.loader.variant.dataset
        is_empty = False
        while stream and not is_empty:
            is_empty = True
            for sample in stream.dataset:
                is_empty = False
                yield sample
