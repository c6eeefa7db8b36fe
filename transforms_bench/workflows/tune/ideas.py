"""Changes that alter the output. They are measured, so that the user can weigh them, and never applied."""

from collections.abc import Iterator
from typing import Any

from torchvision.transforms import v2

from ...analysis.tuning import Idea
from ...model.enums import DEFAULT_TARGET_KEYS
from ...model.spec import expand_target_keys
from ...runtime.loaders.dataset import DatasetLoader
from ...runtime.speed_up.switch import Switch
from .original import Original
from .parts import Change, is_conversion
from .sites import Site, Sites
from .trials import FRESH, Trials
from .writing import load, module_text

_SECONDS = 2.0
_FOR_ANY_DTYPE = ("SanitizeBoundingBoxes", "ToPureTensor", "ConvertBoundingBoxFormat")


def measure_ideas(original: Original, sites: Sites, trials: Trials) -> Iterator[Idea]:
    before = {"original": original.as_variant(Switch(original.root))}
    runs: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = []
    loader = original.loader
    if not isinstance(loader, DatasetLoader) or loader.folders:
        text = "Decode JPEGs at a reduced size (Pillow's draft). Crops then have less detail."
        runs.append(("reduced-decoding", text, before, {"decoders": ["pil", "draft"]}))
    if changed := {key: new for key, site in sites.items() if (new := _left_as_uint8(site))}:
        eight_bit = Switch(original.root, load(module_text(original.root, changed)).apply_to)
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


def to_uint8() -> Any:
    """It leaves a tensor as it is."""
    return v2.PILToTensor()


def _left_as_uint8(site: Site) -> Site | None:
    last = max((index for index, part in enumerate(site.parts) if is_conversion(part)), default=None)
    if last is None or site.is_followed:
        return None
    convert, *later = site.parts[last:]
    kept = [part for part in later if not part.is_a("Normalize")]
    if not all(part.is_a(*_FOR_ANY_DTYPE) for part in kept):
        return None
    return site.after(Change(last, len(site.parts), [convert.becomes(to_uint8), *kept]))
