"""A fetch from a user's Dataset, whose own code calls the steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...model.errors import InputError
from ...model.ids import sample_seed
from ...model.interfaces import Position, Timing
from ..process.seeds import Generators
from ..timing.spans import AroundStep, LiveSpan, Recorder, spans_of_dataset
from ..timing.timer import Clock
from ..tree.libraries import is_function
from ..tree.nodes import Tree
from ..variants.user_dataset import UserDataset
from ..variants.variant import Variant
from . import handover
from .base import Batch, TimedCall, VariantLoader
from .decoders import Decoder, least_side_of, make_decoder

# The one step of a Dataset in which none was found, so that it still has a Total.
NO_TRANSFORM = "(no transform found)"
DEFAULT_BATCH_SIZE = 16


class DatasetLoader(VariantLoader):
    """Asks a user's Dataset for a sample, and records the transforms that it calls."""

    def __init__(self, variant: Variant, dataset: UserDataset, recorder: Recorder, clock: Clock, seed: int) -> None:
        self.dataset = dataset
        self._seed = seed
        self._tree = Tree(dataset.dataset)
        self._root = LiveSpan("", [self._tree], spans_of_dataset(self._tree))
        steps = self._root.children or [LiveSpan(NO_TRANSFORM, [])]
        super().__init__(variant, steps, Generators(self._tree.objects), recorder, clock)
        # The samples of the batch that is being filled, and whether one was ever handed over.
        self._waiting: list[Any] = []
        self._has_handed_over = False
        # The datasets inside it that read through a `loader`, as ImageFolder does.
        self.folders = [one for one in self._tree.objects if is_function(getattr(one, "__dict__", {}).get("loader"))]
        self._decoder: Decoder | None = None
        if variant.decoder_name:
            if not self.folders:
                raise InputError(
                    "--decoders needs a Dataset that reads through a `loader`, as ImageFolder does. Leave it out."
                )
            transforms = [span.target for span in self._root.descendants()]
            self._decoder = make_decoder(variant.decoder_name, least_side_of(transforms), as_pil=True)

    def wrap_calls(self) -> None:
        self.recorder.wrap_spans(self._root)
        self.recorder.wrap_readers(self._tree)

    def fetcher(self, loaded: Position) -> Callable[[], Any]:
        """The call that gives the sample."""
        fetch = self.dataset.fetcher(loaded.position, self._seed_for)
        return partial(self._with_decoder, fetch) if self._decoder else fetch

    def prepare(self, loaded: Position, seed: int, around: AroundStep | None, calls: int) -> TimedCall:
        self.stage = None
        recorder = self.recorder
        fetch = self.fetcher(loaded)

        def timed_call() -> tuple[Timing, Any]:
            recorder.begin()
            start = self.clock()
            try:
                output = recorder.within(self._root, fetch, around=around)
            finally:
                whole_ns = self.clock() - start
                self.stage = recorder.failed_in
            steps_ns = [recorder.times_ns.get(step, 0) for step in self.steps]
            other_ns = max(whole_ns - sum(steps_ns) - recorder.load_ns, 0)
            return Timing(steps_ns, inner_ns=self.inner_times_ns(), load_ns=recorder.load_ns, other_ns=other_ns), output

        return timed_call

    def batch_due(self, loaded: Position, output: Any) -> Batch | None:
        dataset = self.dataset
        collate_fn = dataset.collate_fn or handover.collate
        if not dataset.makes_batches:
            return Batch(output, collate_fn, 1)
        self._waiting.append(output)
        if dataset.batch_ends:
            is_full = loaded.position in dataset.batch_ends
        else:
            is_full = len(self._waiting) >= (dataset.batch_size or DEFAULT_BATCH_SIZE)
        if is_full:
            samples = self._waiting
        elif loaded.visit < 0 and not self._has_handed_over:
            # A run of fewer samples than a batch still measures one, of an even size, since MixUp pairs them.
            samples = self._waiting[: max(len(self._waiting) // 2 * 2, 1)]
        else:
            return None
        self._waiting = []
        self._has_handed_over = True
        return Batch(samples, collate_fn, len(samples))

    def fetch_batch(self, items: list[Any], seeds: list[int]) -> list[Any]:
        self.generators.seed(seeds[0])
        fetch = partial(self.dataset.fetch_batch, [item.position for item in items])
        return self._with_decoder(fetch) if self._decoder else fetch()

    def collate(self, samples: list[Any]) -> Any:
        collate_fn = self.dataset.collate_fn or handover.collate
        return collate_fn(samples if self.dataset.makes_batches else samples[0])

    def _seed_for(self, position: int) -> None:
        self.generators.seed(sample_seed(self._seed, position))

    def _with_decoder(self, fetch: Callable[[], Any]) -> Any:
        """Other variants share the Dataset, so it has this one's decoder only for the call."""
        own_loaders = [folder.loader for folder in self.folders]
        try:
            for folder in self.folders:
                folder.loader = partial(self.recorder.load, self._decode_file)
            return fetch()
        finally:
            for folder, loader in zip(self.folders, own_loaders):
                folder.loader = loader

    def _decode_file(self, path: Any) -> Any:
        assert self._decoder
        with open(path, "rb") as file:
            return self._decoder(file.read(), False)
