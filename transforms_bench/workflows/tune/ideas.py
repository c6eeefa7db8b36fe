"""Changes that alter the output. They are measured, so that the user can weigh them, and never applied."""

from collections.abc import Iterator
from typing import Any

from torchvision import transforms
from torchvision.transforms import v2

from ...analysis.tuning import Idea
from ...model.enums import DEFAULT_TARGET_KEYS
from ...model.spec import expand_target_keys
from ...runtime.loaders.dataset import DatasetLoader
from .original import OriginalPipeline
from .parts import Form, is_conversion
from .sites import Site, find_sites, observed, rebuilt
from .trials import FRESH, Trials

_SECONDS = 2.0


def measure_ideas(original: OriginalPipeline, trials: Trials) -> Iterator[Idea]:
    before = {"original": original.as_variant(original.pipeline)}
    runs: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = []
    loader = original.loader
    if not isinstance(loader, DatasetLoader) or loader.folders:
        text = "Decode JPEGs at a reduced size (Pillow's draft). Crops then have less detail."
        runs.append(("reduced-decoding", text, before, {"decoders": ["pil", "draft"]}))
    eight_bit = _left_as_uint8(original)
    if eight_bit is not None:
        text = (
            "Leave the images as uint8, and convert and normalise each batch on the GPU. That work is not counted here."
        )
        runs.append(("uint8-output", text, before | {"uint8": original.as_variant(eight_bit)}, {}))
    (keys,) = trials.job.spec.target_keys
    unused = [key for key in expand_target_keys(keys) if key not in DEFAULT_TARGET_KEYS]
    if unused and not isinstance(loader, DatasetLoader):
        text = f"Leave {', '.join(unused)} out of target_keys, if the model does not use them."
        runs.append(("fewer-targets", text, before, {"target_keys": [keys, "default"]}))
    for name, text, variants, options in runs:
        for found in trials.run(variants, FRESH, _SECONDS, **options).comparisons:
            yield Idea(name, text, found.ratio, found.end_to_end)


def _left_as_uint8(original: OriginalPipeline) -> Any:
    def is_after_conversion(part: Any) -> bool:
        return bool(part.form == Form.FLOAT and part.is_a("Normalize"))

    def without_conversion(site: Site) -> list[Any]:
        last = max((index for index, part in enumerate(site.parts) if is_conversion(part)), default=None)
        harmless = ("SanitizeBoundingBoxes", "ToPureTensor", "ConvertBoundingBoxFormat")
        if (
            last is None
            or not site.is_final
            or not all(is_after_conversion(one) or one.is_a(*harmless) for one in site.parts[last + 1 :])
        ):
            return [part.step for part in site.parts]
        changed.append(site)
        api = v2 if site.parts[last].is_v2 else transforms
        convert = [api.PILToTensor()] if site.parts[last].form == Form.PIL else []
        return [
            *(part.step for part in site.parts[:last]),
            *convert,
            *(one.step for one in site.parts[last + 1 :] if one.is_a(*harmless)),
        ] or [v2.Identity()]

    changed: list[Site] = []
    sites = observed(
        original.pipeline, find_sites(original.pipeline), lambda pipeline: iter([original.output(pipeline, 0)])
    )
    pipeline = rebuilt(original.pipeline, sites, without_conversion)
    return pipeline if changed else None
