"""Making one variant's samples on the clock, and collating them.

A runner needs the same of every variant, which is a `SampleMaker`. One kind calls a list of steps itself. The other
asks a user's Dataset, whose own code calls the steps.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import io
import pickle
import types
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch.utils.data import SequentialSampler, default_collate

from ..model.messages import LineCosts, Position, Remark, Timing
from ..model.names import DEFAULT_BATCH_SIZE, InputError, sample_seed
from ..model.records import SampleRecord
from ..model.samples import StoredImage
from ..model.tasks import Draw, TaskSpec, agree
from ..patches import Patches
from ..state import Generators
from ..timing.libraries import is_function
from ..timing.outputs import leaves, take_snapshot
from ..timing.spans import AroundStep, DatasetSpans, LineTimes, LiveSpan, Recorder, spans_inside
from ..timing.timer import Clock, describe_failure, time_steps
from ..timing.tree import CalledStep, Tree, observe
from .datasets import UserDataset, call_as_worker, draw_from, worker_info
from .inputs import Decoder, FileDecoder, Inputs, least_side_of, make_decoder
from .variant import ImageForm, Variant, image_form_of

# It makes one sample, and gives the times and the output.
TimedCall = Callable[[], tuple[Timing, Any]]


@dataclass
class Batch:
    """What is due to be collated and handed over."""

    samples: Any
    collate_fn: Callable[[Any], Any]
    # For how many samples its time stands.
    size: float


class SampleMaker(ABC):
    """Makes one variant's samples: by a list of steps from a stored image, or from a user's Dataset."""

    def __init__(
        self, variant: Variant, steps: list[LiveSpan], generators: Generators, recorder: Recorder, clock: Clock
    ) -> None:
        self.variant = variant
        self.steps = steps
        self.generators = generators
        self.recorder = recorder
        self.clock = clock
        # Where the last call was, for the case that it raises.
        self.stage: str | None = None
        self.takes_decoders = True
        # What has been noticed of the variant since it was last timed.
        self.remarks: list[Remark] = []
        # Of its Dataset, or of each of its steps.
        self.trees: list[Tree] = []

    @abstractmethod
    def wrap_calls(self) -> None:
        """Has the recorder time what happens inside the steps."""

    @abstractmethod
    def prepare(self, loaded: Any, seed: int, around: AroundStep | None, calls: int) -> TimedCall:
        """Does all that is off the clock. `calls` is for a loop: see `time_in_loop`."""

    @abstractmethod
    def batch_due(self, loaded: Any, output: Any) -> Batch | None:
        """What is to be handed over, now that this output has come."""

    def hand_over(self, batch: Batch) -> None:
        """All that happens to samples before training has their batch."""
        hand_over(batch.samples, batch.collate_fn)

    def time_lines(self, loaded: Any) -> dict[str, LineCosts]:
        """For `other` and `collate`, what each of the user's own lines takes of one sample."""
        return {}

    def complete(self, record: SampleRecord) -> None:
        """Adds what only the variant's own kind can tell."""
        return None

    def use_decoder(self) -> Patches:
        """Puts the variant's decoder into the user's objects, if it goes there."""
        return Patches()

    def objects_restored(self) -> contextlib.AbstractContextManager[None]:
        """What making samples changes in the user's objects is undone when this ends."""
        return self.generators.restored()

    def for_one_sample(self, time_ns: int) -> int:
        """Of the time that a call took, which may have made a whole batch."""
        return time_ns

    def audited_part(self, output: Any) -> Any:
        """What the audit compares of an output."""
        return output


# --- A list of steps, run on a stored image.

# Handing an output over costs about as much as the steps, so it is timed on the first samples and then on every so
# many. Intervals allow for that: see `Series.collate_us`. Decoders are judged by the whole time, and so get more.
_FIRST_HANDOVERS = 16
_HANDOVER_STRIDE = 64
_HANDOVER_STRIDE_FOR_DECODERS = 8
_SETUP_SALT = 0x5E70B

Arguments = tuple[Any, ...]


class StepsMaker(SampleMaker):
    """Calls a variant's steps itself, one after the other, on a copy of the decoded image."""

    def __init__(self, variant: Variant, recorder: Recorder, clock: Clock) -> None:
        steps = []
        objects = [one for step in variant.setup for one in Tree(step.target).objects]
        for step in variant.steps:
            tree = Tree(step.target)
            children = spans_inside(tree) if variant.times_inner_spans else []
            steps.append(LiveSpan(step.name, [tree], children, step.transform))
            objects += tree.objects
        super().__init__(variant, steps, Generators(objects, variant.device), recorder, clock)
        self.trees = [span.nodes[0] for span in steps if isinstance(span.nodes[0], Tree)]
        self._inner_spans = [inner for step in steps for inner in step.descendants()]
        self._decoder: Decoder | None = None
        if variant.decoder:
            # Only ToImage takes whatever a decoder gives. Any other first step gets the PIL image that it expects.
            as_pil = variant.steps[0].name != "ToImage" or variant.image_size is not None
            transforms = [span.target for step in steps for span in (step, *step.descendants())]
            self._decoder = make_decoder(variant.decoder, least_side_of(transforms), as_pil)

    def wrap_calls(self) -> None:
        for step in self.steps:
            self.recorder.wrap_spans(step)

    def prepare(self, loaded: Inputs, seed: int, around: AroundStep | None, calls: int) -> TimedCall:
        variant = self.variant
        step_calls = self._step_calls(around)
        image_form = image_form_of(variant)
        loops = variant.loops and not around
        fresh = None if self._decoder or loops else loaded.fresh(variant)

        def set_up_afresh() -> Arguments:
            return self._set_up(loaded.fresh(variant), seed, image_form)

        def seed_and_time(given: Arguments) -> tuple[Timing, Any]:
            self.generators.seed(seed)
            return self._time(step_calls, given, image_form)

        def timed_call() -> tuple[Timing, Any]:
            self.stage = "load"
            if loops:
                return time_in_loop(seed_and_time, set_up_afresh, calls)
            if fresh:
                given = fresh
                load_ns = loaded.load_ns
            else:
                assert self._decoder
                given, load_ns = loaded.decoded_by(self._decoder, variant, self.clock)
            if variant.setup:
                return seed_and_time(self._set_up(given, seed, image_form))
            timing, output = self._time(step_calls, given, image_form)
            timing.load_ns = load_ns if variant.has_stages() else None
            return timing, output

        return timed_call

    def batch_due(self, loaded: Inputs, output: Any) -> Batch | None:
        if self.variant.device != "cpu" or not self.variant.has_stages():
            return None
        visit = loaded.stored.visit
        stride = _HANDOVER_STRIDE_FOR_DECODERS if self._decoder else _HANDOVER_STRIDE
        is_due = visit < _FIRST_HANDOVERS or visit % stride == 0
        return Batch([output], collate_samples, 1) if is_due else None

    def make_sample(self, stored: StoredImage, seed: int) -> Any:
        """Without a clock, as a DataLoader's worker needs it."""
        variant = self.variant
        self.generators.seed(seed)
        if self._decoder:
            given, _ = Inputs(stored, decode=False).decoded_by(self._decoder, variant, _no_clock)
        else:
            given = Inputs(stored).fresh(variant, copy=False)
        outputs = time_steps([step.call for step in variant.steps], given, [], _no_clock, image_form_of(variant))
        return _as_sample(outputs)

    def _step_calls(self, around: AroundStep | None) -> list[Callable[..., Any]]:
        if around:
            calls = [step.call for step in self.variant.steps]
            if self.recorder.is_logging:
                calls = [partial(self.recorder.step, span, call) for span, call in zip(self.steps, calls)]
            return [partial(around, index, call) for index, call in enumerate(calls)]
        return [
            partial(self.recorder.within, span, step.call) if span.children else step.call
            for span, step in zip(self.steps, self.variant.steps)
        ]

    def _set_up(self, given: Arguments, seed: int, image_form: ImageForm | None) -> Arguments:
        """From a seed of its own, so that the timed steps draw alike however they were set up."""
        self.generators.seed(seed ^ _SETUP_SALT)
        for step in self.variant.setup:
            self.stage = step.name
            given = time_steps([step.call], given, [], _no_clock, image_form)
        # A later set-up step may have changed the dtype or the layout again.
        return image_form.apply(given) if image_form else given

    def _time(self, calls: list[Any], given: Arguments, image_form: ImageForm | None) -> tuple[Timing, Any]:
        times_ns: list[int] = []
        synchronize = torch.cuda.synchronize if self.variant.device == "cuda" else None
        self.recorder.begin(synchronize)
        # Copying the input has pushed the timer's own code out of the processor's caches.
        time_steps([_unchanged], given[:1], [], self.clock)
        try:
            outputs = time_steps(calls, given, times_ns, self.clock, image_form, synchronize)
        finally:
            self.stage = self.variant.steps[min(len(times_ns), len(calls) - 1)].name
        if image_form:
            image_form.check()
        inner_ns = [self.recorder.times_ns.get(span) for span in self._inner_spans]
        return Timing(times_ns, inner_ns=inner_ns, load_ns=None), _as_sample(outputs)


def _as_sample(outputs: Arguments) -> Any:
    return outputs if len(outputs) > 1 else outputs[0]


def _unchanged(image: Any) -> Any:
    return image


def _no_clock() -> int:
    return 0


# --- Timing steps that take a few µs, where one call would show little but cold caches.

LOOP_NS = 1_000_000
MOST_CALLS = 50
# A loop keeps to another's count of calls while its time is within this factor of LOOP_NS.
_LEEWAY = 4
StepInputs = tuple[Any, ...]


def time_in_loop(
    once: Callable[[StepInputs], tuple[Timing, Any]], fresh: Callable[[], StepInputs], calls: int
) -> tuple[Timing, Any]:
    """The median call, and an output. `once` times the steps on inputs that `fresh` makes.

    Each call is timed by itself, so that what happens between two stays off the clock. Calls get faster as caches
    warm up, so a longer loop would flatter the faster of two variants. `calls` is the count of the one that ran
    first, or 0 for that one.
    """
    inputs = fresh()
    before = _state(inputs)
    once(inputs)  # To warm up.
    in_place = _state(inputs) != before
    timings = list[Timing]()
    spent_ns = 0
    while len(timings) < MOST_CALLS and spent_ns < _limit_ns(len(timings), calls):
        # Freed first, so that every call finds the same free memory.
        output = None
        timing, output = once(fresh() if in_place else inputs)
        timings.append(timing)
        spent_ns += sum(timing.steps_ns)
    median = sorted(timings, key=lambda timing: sum(timing.steps_ns))[(len(timings) - 1) // 2]
    median.calls = len(timings)
    return median, output


def _state(inputs: StepInputs) -> object:
    """A sketch can miss a small change. A tensor also counts how often it was written to."""
    tensors = [one for _, one in leaves(inputs) if torch.is_tensor(one) and not one.is_inference()]
    return take_snapshot(inputs, whole=False).checksums, [one._version for one in tensors]


def _limit_ns(done: int, calls: int) -> float:
    if not calls:
        return LOOP_NS
    return LOOP_NS * _LEEWAY if done < calls else LOOP_NS / _LEEWAY


# --- A fetch from a user's Dataset, whose own code calls the steps.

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
        collate_fn = dataset.collate_fn or collate_samples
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
            hand_over(batch.samples, batch.collate_fn, self.dataset.dataset)

    def small_batch(self, output: Any) -> Batch:
        """Of copies of one output, for those who look into the collate_fn."""
        dataset = self.dataset
        collate_fn = dataset.collate_fn or collate_samples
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


# --- Collating samples and putting the batch into shared memory, as a DataLoader's worker does.


def collate_samples(batch: list[Any]) -> Any:
    """For variants without a collate_fn: stacks what has one shape, and else keeps lists, as for detection."""
    if not _has_objects(batch[0]):
        with contextlib.suppress(TypeError, RuntimeError, KeyError):
            return default_collate(batch)
    return list(zip(*batch)) if isinstance(batch[0], tuple) else batch


def _has_objects(sample: Any) -> bool:
    """Their number differs from one image to the next, even where those of one batch happen to agree."""
    target = sample[1] if isinstance(sample, tuple) and len(sample) == 2 else sample
    return isinstance(target, dict) and ("boxes" in target or "bboxes" in target)


def hand_over(samples: Any, collate_fn: Callable[[Any], Any], dataset: Any = None) -> None:
    # In a worker, default_collate stacks straight into shared memory.
    batch = call_as_worker(worker_info(dataset), collate_fn, samples)
    # What cannot be pickled works without workers, and costs nothing to hand over there.
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        _Sharing(io.BytesIO()).dump(batch)


class _Sharing(pickle.Pickler):
    """Copies each tensor's whole storage into shared memory, unless it is there. The tensor itself stays as it is."""

    # A worker moves a storage once, however many views of it are sent.
    _copied: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.device.type == "cpu" and value.layout == torch.strided and not value.is_shared():
                storage = value.untyped_storage()
                if storage.nbytes() and storage not in self._copied:
                    self._copied.add(storage)
                    torch.UntypedStorage._new_shared(storage.nbytes()).copy_(storage)
        # Nothing is loaded again, so a class need not be found by its name, as one of a script's cannot be.
        elif value is int or not isinstance(value, (type, types.FunctionType)):
            return NotImplemented
        return int, ()


# --- A maker for each of a task's variants, and the samples of those that have their own.


def makers_of(variants: list[Variant], spec: TaskSpec, recorder: Recorder, clock: Clock) -> list[SampleMaker]:
    try:
        return [
            DatasetMaker(variant, variant.dataset, recorder, clock, spec)
            if variant.dataset
            else StepsMaker(variant, recorder, clock)
            for variant in variants
        ]
    except InputError as error:
        raise InputError(f"{spec.name}: {error}") from None


def draw_samples(makers: list[SampleMaker], spec: TaskSpec) -> Draw | None:
    """What the variants' own Datasets agree on; None where they run on a sample file."""
    # The variants of a sweep share one.
    by_dataset = {id(maker.dataset): maker for maker in makers if isinstance(maker, DatasetMaker)}
    draws = []
    try:
        for maker in by_dataset.values():
            # Only the global generators: the variants' own have not been saved yet.
            Generators().seed(spec.seed % 2**32)
            with maker.objects_restored():
                draws.append(draw_from(maker.dataset, spec))
        return agree(draws) if draws else None
    except InputError as error:
        raise InputError(f"{spec.name}: {error}") from None
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        problem = describe_failure(error, spec.time_limit)
        raise InputError(f"{spec.name}: its samples could not be listed: {problem}") from None
