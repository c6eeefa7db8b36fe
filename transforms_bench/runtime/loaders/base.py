"""One run of one variant on the loaded sample: a list of steps on a stored image, or a fetch from a user's Dataset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from ...model.errors import InputError
from ...model.ids import Span, sample_seed
from ...model.interfaces import Position, Timing
from ...model.spec import Spec
from ..process.seeds import seed_all
from ..timing import timer
from ..timing.looping import time_in_loop
from ..timing.spans import Recorder, Wrap
from ..tree.nodes import Node, Search, is_function
from ..user_files.loading import describe_error
from ..variants.decoders import least_side_of, make_decoder
from ..variants.forms import ImageForm, image_form_of
from ..variants.keywords import KeywordStep
from ..variants.user_dataset import UserDataset, draw_together, read_with, with_loader
from ..variants.variant import Step, Variant
from .handover import collate
from .inputs import Inputs

# Of a Dataset in which none was found, so that it still has a Total.
NO_TRANSFORM = "(no transform found)"
DEFAULT_BATCH_SIZE = 16
# A stored image's output is handed over for each of the first samples, and then for every so many.
_FIRST_HANDOVERS = 32
_HANDOVER_STRIDE = 16
_SETUP_SALT = 0x5E70B

# What to collate, with which function, and for how many samples its time stands.
Batch = tuple[Any, Callable[[Any], Any], int]


@dataclass
class Performer:
    variant: Variant
    recorder: Recorder
    clock: timer.Clock
    # A node for each step.
    nodes: list[Node] = field(default_factory=list)
    # Where the last run was, for the case that it raises.
    stage: str | None = None

    def spans(self) -> list[Span]:
        return [node.span() for node in self.nodes]

    def watch(self) -> None:
        raise NotImplementedError

    def prepare(self, loaded: Any, seed: int, wrap: Wrap | None, calls: int) -> Callable[[], tuple[Timing, Any]]:
        """Off the clock. What it gives is the timed call, which gives the times and the output.

        `calls` is for a loop: see `time_in_loop`.
        """
        raise NotImplementedError

    def batch(self, loaded: Any, output: Any) -> Batch | None:
        """What is due to be handed over, now that this output has come."""
        raise NotImplementedError

    def fetcher(self, loaded: Any) -> Callable[[], Any]:
        """For a Dataset: the call that gives the sample."""
        raise NotImplementedError

    def _inner_ns(self) -> list[int | None]:
        return [self.recorder.times_ns.get(id(inner)) for node in self.nodes for inner in node.descendants()]


class StepsPerformer(Performer):
    def __init__(self, variant: Variant, recorder: Recorder, clock: timer.Clock) -> None:
        super().__init__(variant, recorder, clock)
        search = Search()
        for step in variant.steps:
            target = step.call.transform if isinstance(step.call, KeywordStep) else step.call
            self.nodes.append(Node(step.name, target, search.children_of(target) if variant.opened else []))
        for step in variant.setup:
            search.children_of(step.call.transform if isinstance(step.call, KeywordStep) else step.call)
        variant.seeded = search.with_generators()
        self._has_children = any(node.children for node in self.nodes)
        if variant.decoder_name:
            # Only ToImage takes whatever a decoder gives. Any other first step gets the PIL image that it expects.
            as_pil = variant.steps[0].name != "ToImage" or variant.image_size is not None
            side = least_side_of([inner.target for node in self.nodes for inner in (node, *node.descendants())])
            variant.decoder = make_decoder(variant.decoder_name, side, as_pil)

    def watch(self) -> None:
        for node in self.nodes:
            self.recorder.watch(node)

    def prepare(self, loaded: Inputs, seed: int, wrap: Wrap | None, calls: int) -> Callable[[], tuple[Timing, Any]]:
        variant = self.variant
        steps = self._calls(wrap)
        image_form = image_form_of(self.variant)
        inputs = None if variant.decoder or (variant.loops and not wrap) else loaded.fresh(variant)

        def seeded(given: tuple[Any, ...]) -> tuple[Timing, Any]:
            seed_all(variant, seed)
            return self._time(steps, given, image_form)

        def perform() -> tuple[Timing, Any]:
            self.stage = "load"
            if variant.loops and not wrap:
                return time_in_loop(seeded, lambda: self._set_up(loaded.fresh(variant), seed, image_form), calls)
            given, load_ns = (inputs, loaded.load_ns) if inputs else loaded.decoded_for(variant, self.clock)
            if variant.setup:
                return seeded(self._set_up(given, seed, image_form))
            timing, output = self._time(steps, given, image_form)
            timing.load_ns = load_ns if variant.has_stages() else None
            return timing, output

        return perform

    def _calls(self, wrap: Wrap | None) -> list[Callable[..., Any]]:
        if wrap:
            return [partial(wrap, index, step.call) for index, step in enumerate(self.variant.steps)]
        return [
            partial(self.recorder.within, node, step.call) if node.children else step.call
            for node, step in zip(self.nodes, self.variant.steps)
        ]

    def _set_up(self, given: tuple[Any, ...], seed: int, image_form: ImageForm | None) -> tuple[Any, ...]:
        """From a seed of its own, so that the timed steps draw alike however they were set up."""
        seed_all(self.variant, seed ^ _SETUP_SALT)
        for step in self.variant.setup:
            self.stage = step.name
            given = timer.time_steps([step.call], given, [], int, image_form)
        # A later set-up step may have changed the dtype or the layout again.
        return image_form.apply(given) if image_form else given

    def _time(self, calls: list[Any], given: tuple[Any, ...], image_form: ImageForm | None) -> tuple[Timing, Any]:
        times: list[int] = []
        synchronize = torch.cuda.synchronize if self.variant.device == "cuda" else None
        self.recorder.begin()
        # Copying the input has pushed the timer's own code out of the processor's caches.
        timer.time_steps([_nothing], given[:1], [], self.clock)
        try:
            outputs = timer.time_steps(calls, given, times, self.clock, image_form, synchronize)
        finally:
            self.stage = self.variant.steps[min(len(times), len(calls) - 1)].name
        if image_form:
            image_form.check()
        inner = self._inner_ns() if self._has_children else []
        return Timing(times, inner_ns=inner, load_ns=None), outputs if len(outputs) > 1 else outputs[0]

    def batch(self, loaded: Inputs, output: Any) -> Batch | None:
        variant = self.variant
        visit = loaded.stored.visit
        staged = variant.device == "cpu" and variant.has_stages()
        due = visit < _FIRST_HANDOVERS or visit % _HANDOVER_STRIDE == 0
        return ([output], collate, 1) if staged and due else None


class FeedPerformer(Performer):
    def __init__(self, variant: Variant, recorder: Recorder, clock: timer.Clock, feed: UserDataset, seed: int) -> None:
        super().__init__(variant, recorder, clock)
        self._feed = feed
        self._seed = seed
        self._search = Search()
        self._root = Node("", feed.dataset, self._search.steps_of(feed.dataset))
        self.nodes = self._root.children or [Node(NO_TRANSFORM, None)]
        variant.steps = [Step(node.name, node.target) for node in self.nodes]
        variant.seeded = self._search.with_generators()
        self._waiting: list[Any] = []
        self._handed_over = False
        objects = self._search.objects.values()
        feed.folders = [vars(one) for one in objects if is_function(getattr(one, "__dict__", {}).get("loader"))]
        if variant.decoder_name:
            if not feed.folders:
                raise InputError(
                    "--decoders needs a Dataset that reads through a `loader`, as ImageFolder does. Leave it out."
                )
            side = least_side_of([inner.target for inner in self._root.descendants()])
            variant.decoder = make_decoder(variant.decoder_name, side, as_pil=True)

    def watch(self) -> None:
        self.recorder.watch(self._root)
        self.recorder.watch_loading(list(self._search.objects.values()), self._search.globals)

    def fetcher(self, loaded: Position) -> Callable[[], Any]:
        fetch = self._feed.fetcher(loaded.position, lambda at: seed_all(self.variant, sample_seed(self._seed, at)))
        if not self.variant.decoder:
            return fetch
        return partial(
            with_loader, self._feed.folders, self.recorder.as_load(partial(read_with, self.variant.decoder)), fetch
        )

    def prepare(self, loaded: Position, seed: int, wrap: Wrap | None, calls: int) -> Callable[[], tuple[Timing, Any]]:
        self.stage = None
        recorder = self.recorder
        fetch = self.fetcher(loaded)

        def perform() -> tuple[Timing, Any]:
            recorder.begin()
            start = self.clock()
            try:
                output = recorder.within(self._root, fetch, wrap=wrap)
            finally:
                whole_ns = self.clock() - start
                self.stage = recorder.failed_in
            steps = [recorder.times_ns.get(id(node), 0) for node in self.nodes]
            other_ns = max(whole_ns - sum(steps) - recorder.load_ns, 0)
            return Timing(steps, inner_ns=self._inner_ns(), load_ns=recorder.load_ns, other_ns=other_ns), output

        return perform

    def batch(self, loaded: Position, output: Any) -> Batch | None:
        feed = self._feed
        if not feed.batches:
            return output, feed.collate_fn or collate, 1
        self._waiting.append(output)
        size = feed.batch_size or DEFAULT_BATCH_SIZE
        full = loaded.position in feed.batch_ends if feed.batch_ends else len(self._waiting) >= size
        # A run of fewer samples than a batch still measures one, of an even size, since MixUp pairs them.
        if not full and not (loaded.visit < 0 and not self._handed_over):
            return None
        samples = self._waiting if full else self._waiting[: max(len(self._waiting) // 2 * 2, 1)]
        self._waiting = []
        self._handed_over = True
        return samples, feed.collate_fn or collate, len(samples)


def cast_performers(
    variants: list[Variant], spec: Spec, recorder: Recorder, clock: timer.Clock
) -> tuple[list[Performer], dict[str, Any] | None]:
    """With them comes a description of the samples, where the variants have their own."""
    feeds = [variant.feed for variant in variants if variant.feed]
    if not feeds:
        return [StepsPerformer(variant, recorder, clock) for variant in variants], None
    try:
        performers: list[Performer] = [
            FeedPerformer(one, recorder, clock, feed, spec.seed) for one, feed in zip(variants, feeds)
        ]
        # Only the global generators: the variant's own have not been saved yet.
        seed_all(replace(variants[0], seeded=[]), spec.seed % 2**32)
        return performers, draw_together(feeds, spec.num_samples, spec.seed, bool(variants[0].decoder))
    except InputError as error:
        raise InputError(f"{spec.name}: {error}") from None
    except Exception as error:
        raise InputError(f"{spec.name}: its samples could not be listed. {describe_error(error)}") from None


def _nothing(image: Any) -> Any:
    return image
