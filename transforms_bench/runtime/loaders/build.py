"""A loader for each of a task's variants."""

from __future__ import annotations

from ...model.errors import InputError
from ...model.interfaces import OwnSamples
from ...model.spec import Spec
from ..process.seeds import Generators
from ..timing.spans import Recorder
from ..timing.timer import Clock
from ..user_files.loading import describe_error
from ..variants.user_dataset import draw_together
from ..variants.variant import Variant
from .base import VariantLoader
from .dataset import DatasetLoader
from .steps import StepsLoader


def make_loaders(
    variants: list[Variant], spec: Spec, recorder: Recorder, clock: Clock
) -> tuple[list[VariantLoader], OwnSamples | None]:
    """With them comes a description of the samples, where the variants have their own."""
    datasets = [variant.dataset for variant in variants if variant.dataset]
    if not datasets:
        return [StepsLoader(variant, recorder, clock) for variant in variants], None
    try:
        loaders: list[VariantLoader] = [
            DatasetLoader(variant, dataset, recorder, clock, spec.seed) for variant, dataset in zip(variants, datasets)
        ]
        # Only the global generators: the variants' own have not been saved yet.
        Generators().seed(spec.seed % 2**32)
        return loaders, draw_together(datasets, spec.num_samples, spec.seed, bool(spec.decoders))
    except InputError as error:
        raise InputError(f"{spec.name}: {error}") from None
    except Exception as error:
        raise InputError(f"{spec.name}: its samples could not be listed. {describe_error(error)}") from None
