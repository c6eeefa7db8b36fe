"""A fetch from a user's Dataset, whose own code calls the steps."""

from __future__ import annotations

import contextlib
import copy
import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch.utils.data import SequentialSampler

from ...model.calls import SampleRecord
from ...model.enums import DEFAULT_BATCH_SIZE
from ...model.errors import InputError
from ...model.ids import sample_seed
from ...model.interfaces import LineCosts, Position, Timing
from ...model.spec import TaskSpec
from ..patches import Patches
from ..process.seeds import Generators
from ..timing.dataset_spans import DatasetSpans
from ..timing.line_times import LineTimes
from ..timing.spans import AroundStep, Recorder
from ..timing.timer import Clock
from ..tree.libraries import is_function
from ..tree.nodes import Tree
from ..tree.observing import CalledStep, observe
from ..variants.user_dataset import UserDataset
from ..variants.variant import Variant
from . import handover
from .base import Batch, SampleMaker, TimedCall
from .decoders import FileDecoder, least_side_of

_SMALL_BATCH = 2


class DatasetMaker(SampleMaker):
    """Asks a user's Dataset for a sample, and records the transforms that it calls."""

    def __init__(
        self, variant: Variant, dataset: UserDataset, recorder: Recorder, clock: Clock, spec: TaskSpec
    ) -> None:
        self.dataset = dataset
        self._seed = spec.seed
        self._is_of_script = spec.script
        self._spans = DatasetSpans(Tree(dataset.dataset), recorder)
        self._objects = self._spans.tree.objects
        super().__init__(variant, self._spans.steps, Generators(self._objects), recorder, clock)
        self.trees = [self._spans.tree]
        # The samples of the batch that is being filled, and whether one was ever handed over.
        self._waiting: list[Any] = []
        self._has_handed_over = False
        # The datasets inside it that read through a `loader`, as ImageFolder does.
        self.folders = [one for one in self._objects if is_function(getattr(one, "__dict__", {}).get("loader"))]
        self.takes_decoders = bool(self.folders)
        self._decoder: FileDecoder | None = None
        if variant.decoder:
            if not self.folders:
                raise InputError(
                    "--decoders needs a Dataset that reads through a `loader`, as ImageFolder does. Leave it out."
                )
            transforms = [span.target for span in self._spans.root.descendants()]
            self._decoder = FileDecoder(variant.decoder, least_side_of(transforms))

    def prepare_observing(self, called: list[CalledStep]) -> Callable[[], Any]:
        return partial(observe, self.fetcher(Position(0, 0)), self._spans.tree, called)

    def add_called_steps(self, called: list[CalledStep]) -> None:
        self._spans = DatasetSpans(self._spans.tree, self.recorder, called)
        self.steps = self._spans.steps

    def complete(self, record: SampleRecord) -> None:
        loader = self.dataset.loader
        # A loader that does not shuffle may be validation's, unless a script trains on it.
        if self._is_of_script or loader is None or type(loader.sampler) is not SequentialSampler:
            self._spans.add_unused_steps(record, self.dataset.collate_fn)

    def wrap_calls(self) -> None:
        # Pillow would import these only with the first such file, which is too late for them to be timed.
        for name in ("WebP", "Tiff", "Avif"):
            with contextlib.suppress(ImportError):
                importlib.import_module(f"PIL.{name}ImagePlugin")
        self._spans.wrap_calls()

    def fetcher(self, loaded: Position) -> Callable[[], Any]:
        """The call that gives the sample."""
        fetch = self.dataset.fetcher(loaded.position, self._seed_for)
        return partial(self._with_decoder, fetch) if self._decoder else fetch

    @contextlib.contextmanager
    def objects_restored(self) -> Iterator[None]:
        with super().objects_restored(), self.dataset.worker.undone(self._objects):
            yield

    def prepare(self, loaded: Position, seed: int, around: AroundStep | None, calls: int) -> TimedCall:
        self.stage = None
        fetch = self.fetcher(loaded)

        def timed_call() -> tuple[Timing, Any]:
            try:
                timing, output = self._spans.time(fetch, around)
            finally:
                self.stage = self.recorder.failed_in
            timing.divide(self.dataset.mean_row_samples)
            timing.samples = self.dataset.row_samples[loaded.position]
            return timing, output

        return timed_call

    def for_one_sample(self, time_ns: int) -> int:
        # By the mean size and not a batch's own, so that large batches weigh more in the mean time.
        return round(time_ns / self.dataset.mean_row_samples)

    def audited_part(self, output: Any) -> Any:
        """Variants may cut the same samples into other batches."""
        if self.dataset.fetches_batches and all(isinstance(batch, list) for batch in output):
            return [sample for batch in output for sample in batch]
        return output

    def batch_due(self, loaded: Position, output: Any) -> Batch | None:
        dataset = self.dataset
        collate_fn = dataset.collate_fn or handover.collate
        if not dataset.makes_batches:
            return Batch(output, collate_fn, dataset.mean_row_samples)
        if dataset.fetches_batches:
            return self._first_of_fetched(output, collate_fn, loaded.position)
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

    def _first_of_fetched(self, batches: list[Any], collate_fn: Callable[[Any], Any], position: int) -> Batch | None:
        dataset = self.dataset
        size = dataset.row_samples[position]
        if dataset.batch_size and not dataset.batch_ends:
            # The loader may drop a short batch, and its collate_fn may refuse one.
            if size < dataset.batch_size and self._has_handed_over:
                return None
            size = min(size, dataset.batch_size)
        self._has_handed_over = True
        return Batch(batches[0], collate_fn, size)

    def hand_over(self, batch: Batch) -> None:
        own_loader = self.dataset.loader
        if own_loader is not None and not own_loader.num_workers:
            # The batch is made in the process that trains, so nothing is copied.
            batch.collate_fn(batch.samples)
        else:
            handover.hand_over(batch.samples, batch.collate_fn, self.dataset.dataset)

    def small_batch(self, output: Any) -> Batch:
        """Of copies of one output, for those who look into the collate_fn."""
        dataset = self.dataset
        collate_fn = dataset.collate_fn or handover.collate
        if not dataset.makes_batches:
            return Batch(copy.deepcopy(output), collate_fn, dataset.mean_row_samples)
        if not dataset.fetches_batches:
            return Batch([copy.deepcopy(output) for _ in range(_SMALL_BATCH)], collate_fn, _SMALL_BATCH)
        if isinstance(output[0], list):
            return Batch(copy.deepcopy(output[0][:_SMALL_BATCH]), collate_fn, len(output[0][:_SMALL_BATCH]))
        return Batch(copy.deepcopy(output[0]), collate_fn, dataset.mean_row_samples)

    def time_lines(self, loaded: Position) -> dict[str, LineCosts]:
        lines = LineTimes(self.clock)
        output = self._spans.time_lines(self.fetcher(loaded), lines)
        costs = {"other": lines.costs("other", self.dataset.mean_row_samples)}
        # A sample may refuse to be copied, and a collate_fn so small a batch.
        with contextlib.suppress(Exception):
            batch = self.small_batch(output)
            with LineTimes(self.clock) as lines:
                lines.switch("collate")
                self.dataset.worker.call(batch.collate_fn, batch.samples)
            costs["collate"] = lines.costs("collate", batch.size)
        return costs

    def use_decoder(self) -> Patches:
        return self._reading_with(self._decoder) if self._decoder else super().use_decoder()

    def _seed_for(self, position: int) -> None:
        self.generators.seed(sample_seed(self._seed, position))

    def _with_decoder(self, fetch: Callable[[], Any]) -> Any:
        """Other variants share the Dataset, so it has this one's decoder only for the call."""
        assert self._decoder
        with self._reading_with(partial(self.recorder.load, self._decoder)):
            return fetch()

    def _reading_with(self, reader: Callable[[Any], Any]) -> Patches:
        patches = Patches()
        for folder in self.folders:
            patches.set(folder, "loader", reader)
        return patches
