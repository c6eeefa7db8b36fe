"""A variant as a Dataset for a real DataLoader, whose workers run this."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset

from ...model.ids import sample_seed
from ...model.spec import Spec
from ..process.seeds import seed_all
from ..process.settings import Settings, apply_settings, read_settings
from ..timing.spans import Recorder
from ..timing.timer import time_steps
from ..variants.build import build_variants
from ..variants.forms import image_form_of
from ..variants.user_dataset import read_with, with_loader
from ..variants.variant import Variant
from .base import cast_performers
from .handover import collate
from .inputs import Inputs


@dataclass
class VariantDataset:
    """Draws as the timed run does. A spawned worker gets the plain data, and builds its own variant."""

    # A Source.
    source: Any
    spec: Spec
    index: int
    settings: Settings
    built: Variant | None
    # The last that was set up.
    process: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "built": None}

    @property
    def variant(self) -> Variant:
        if self.built is None:
            variants = build_variants(self.spec)[0]
            cast_performers(variants, self.spec, Recorder(int), int)
            self.built = variants[self.index]
        if self.process != os.getpid():
            self.process = os.getpid()
            apply_settings(self.settings, read_settings())
        return self.built

    def __getitems__(self, positions: list[int]) -> list[Any]:
        variant = self.variant
        if (feed := variant.feed) is None:
            return [self._transformed(position) for position in positions]
        seed_all(variant, sample_seed(self.spec.seed, self.source.id_at(positions[0])))
        fetch = partial(feed.fetch_batch, positions)
        return with_loader(feed.folders, partial(read_with, variant.decoder), fetch) if variant.decoder else fetch()

    def _transformed(self, position: int) -> Any:
        variant = self.variant
        item = self.source[position]
        seed_all(variant, sample_seed(self.spec.seed, item.id))
        inputs = Inputs(item, decode=not variant.decoder)
        given = inputs.decoded_for(variant, int)[0] if variant.decoder else inputs.fresh(variant, copy=False)
        outputs = time_steps([step.call for step in variant.steps], given, [], int, image_form_of(variant))
        return outputs if len(outputs) > 1 else outputs[0]

    def collate(self, samples: list[Any]) -> tuple[int, Any]:
        """With the count, since the last batch may be short."""
        feed = self.variant.feed
        collate_fn = (feed and feed.collate_fn) or collate
        return len(samples), collate_fn(samples if not feed or feed.batches else samples[0])


class VariantStream(IterableDataset):
    """A user's stream, begun again whenever it ends. How workers share it is up to the stream."""

    def __init__(self, dataset: VariantDataset) -> None:
        self._dataset = dataset

    def __iter__(self) -> Iterator[Any]:
        feed = self._dataset.variant.feed
        empty = False
        while feed and not empty:
            empty = True
            for sample in feed.dataset:
                empty = False
                yield sample
