"""A list of steps, run on a stored image."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...model.interfaces import Timing
from ...model.sample import StoredImage
from ..process.seeds import Generators
from ..timing.looping import time_in_loop
from ..timing.spans import AroundStep, LiveSpan, Recorder, spans_inside
from ..timing.timer import Clock, time_steps
from ..tree.nodes import Tree
from ..variants.forms import ImageForm, image_form_of
from ..variants.variant import Variant
from . import handover
from .base import Batch, SampleMaker, TimedCall
from .decoders import Decoder, least_side_of, make_decoder
from .inputs import Inputs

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
        return Batch([output], handover.collate, 1) if is_due else None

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
