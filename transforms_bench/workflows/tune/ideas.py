"""Changes that alter the output. They are measured, so that the user can weigh them, and never applied."""

from collections.abc import Iterator
from typing import Any

from torchvision import transforms
from torchvision.transforms import v2

from ...analysis.tuning import Idea
from ...model.enums import DEFAULT_TARGET_KEYS
from ...model.spec import expand_target_keys
from .parts import Form, is_conversion
from .sites import Site, find_sites, observed, rebuilt
from .subject import OriginalPipeline
from .trials import FRESH, Trials

_SECONDS = 2.0


def measure_ideas(subject: OriginalPipeline, trials: Trials) -> Iterator[Idea]:
    original = {"original": subject.as_variant(subject.pipeline)}
    runs: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = []
    feed = subject.variant.feed
    if feed is None or feed.folders:
        text = "Decode JPEGs at a reduced size (Pillow's draft). Crops then have less detail."
        runs.append(("reduced-decoding", text, original, {"decoders": ["pil", "draft"]}))
    if (eight_bit := _left_as_uint8(subject)) is not None:
        text = (
            "Leave the images as uint8, and convert and normalise each batch on the GPU. That work is not counted here."
        )
        runs.append(("uint8-output", text, original | {"uint8": subject.as_variant(eight_bit)}, {}))
    (keys,) = trials.job.spec.target_keys
    if feed is None and (unused := [key for key in expand_target_keys(keys) if key not in DEFAULT_TARGET_KEYS]):
        text = f"Leave {', '.join(unused)} out of target_keys, if the model does not use them."
        runs.append(("fewer-targets", text, original, {"target_keys": [keys, "default"]}))
    for name, text, variants, options in runs:
        for found in trials.run(variants, FRESH, _SECONDS, **options).comparisons:
            yield Idea(name, text, found.ratio, found.end_to_end)


def _left_as_uint8(subject: OriginalPipeline) -> Any:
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
        convert = [(v2 if site.parts[last].is_v2 else transforms).PILToTensor()] * (site.parts[last].form == Form.PIL)
        return [
            *(part.step for part in site.parts[:last]),
            *convert,
            *(one.step for one in site.parts[last + 1 :] if one.is_a(*harmless)),
        ] or [v2.Identity()]

    changed: list[Site] = []
    sites = observed(
        subject.pipeline, find_sites(subject.pipeline), lambda pipeline: iter([subject.output(pipeline, 0)])
    )
    pipeline = rebuilt(subject.pipeline, sites, without_conversion)
    return pipeline if changed else None
