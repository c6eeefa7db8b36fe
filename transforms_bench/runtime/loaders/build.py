"""A maker for each of a task's variants, and the samples of those that have their own."""

from __future__ import annotations

from ...model.draws import Draw, agree
from ...model.errors import InputError
from ...model.spec import TaskSpec
from ..process.seeds import Generators
from ..timing.spans import Recorder
from ..timing.timer import Clock, describe_failure
from ..variants.drawing import draw_from
from ..variants.variant import Variant
from .base import SampleMaker
from .dataset import DatasetMaker
from .steps import StepsMaker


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
