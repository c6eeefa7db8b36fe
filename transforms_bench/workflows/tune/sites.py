"""The lists of steps inside a pipeline, also within the user's own wrappers, and what flows through them."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from ...runtime.timing.leaves import leaves
from ...runtime.timing.snapshot import layout_of
from ...runtime.tree.nodes import SEQUENCES, is_function
from ...runtime.variants.user_steps import runs_plainly
from .parts import Form, Part
from .wrappers import only_collects


@dataclass(frozen=True)
class Site:
    original: Any
    parts: list[Part]
    # Its output was seen to reach the end untouched, so a small difference in it stays small.
    is_final: bool = False
    changed: bool = False


def is_sequence(value: Any) -> bool:
    return type(value) in SEQUENCES and runs_plainly(value, type(value))


def steps_of(sequence: Any) -> list[Any]:
    listed = sequence if isinstance(sequence, torch.nn.Sequential) else sequence.transforms
    return [step for one in listed for step in (steps_of(one) if is_sequence(one) else [one])]


def sequence_like(original: Any, steps: list[Any]) -> Any:
    return torch.nn.Sequential(*steps) if isinstance(original, torch.nn.Sequential) else type(original)(steps)


def held_by(step: Any) -> dict[str, Any]:
    """The attributes of a wrapper of the user's that are sequences, or lists of them."""
    libraries = ("torchvision.", "albumentations", "kornia")
    if is_function(step) or any(kind.__module__.startswith(libraries) for kind in type(step).__mro__):
        return {}
    own = getattr(step, "__dict__", {})
    if not own or not runs_plainly(step, type(step)):
        return {}
    return {
        name: value
        for name, value in (own | own.get("_modules", {})).items()
        if is_sequence(value) or (type(value) in (list, tuple) and value and all(map(is_sequence, value)))
    }


def find_sites(pipeline: Any) -> dict[int, Site]:
    """By the id of each sequence."""
    return {id(one): Site(one, [Part(step) for step in steps_of(one)]) for one in _within(pipeline) if is_sequence(one)}


def _within(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth < 8:
        yield value
        inner = (
            steps_of(value)
            if is_sequence(value)
            else value
            if type(value) in (list, tuple)
            else held_by(value).values()
        )
        for one in inner:
            yield from _within(one, depth + 1)


def rebuilt(value: Any, sites: dict[int, Site], steps_for: Callable[[Site], list[Any]]) -> Any:
    """A pipeline with other steps at its sites. The user's own objects stay as they are: a wrapper is copied."""
    if site := sites.get(id(value)):
        return sequence_like(value, [rebuilt(step, sites, steps_for) for step in steps_for(site)])
    if type(value) in (list, tuple):
        return type(value)(rebuilt(one, sites, steps_for) for one in value)
    if not (held := held_by(value)):
        return value
    twin = copy.copy(value)
    if "_modules" in vars(twin):
        twin._modules = dict(twin._modules)
    for name, inner in held.items():
        (vars(twin) if name in vars(twin) else twin._modules)[name] = rebuilt(inner, sites, steps_for)
    return twin


class _Spy(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.forms: set[tuple[Form, bool]] = set()
        self.planar = False
        self.passed: list[tuple[Any, int]] = []

    def forward(self, *inputs: Any) -> Any:
        found = [value for _, value in leaves(inputs)]
        images = [one for one in found if _is_image(one)]
        self.forms |= {(_form(image), len(inputs) == 1 and image is inputs[0]) for image in images} or {
            (Form.OTHER, False)
        }
        self.planar |= any(layout_of(image) == "contiguous" for image in images)
        self.passed += [(image, getattr(image, "_version", 0)) for image in images]
        return inputs if len(inputs) > 1 else inputs[0]


def _is_image(value: Any) -> bool:
    if isinstance(value, tv_tensors.TVTensor):
        return isinstance(value, tv_tensors.Image | tv_tensors.Video)
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 3


def _form(image: Any) -> Form:
    if isinstance(image, Image.Image):
        return Form.PIL if image.mode == "RGB" else Form.OTHER
    if not torch.is_tensor(image) or image.ndim != 3 or image.device.type != "cpu":
        return Form.OTHER
    return {torch.uint8: Form.UINT8, torch.float32: Form.FLOAT}.get(image.dtype, Form.OTHER)


def observed(pipeline: Any, sites: dict[int, Site], outputs: Callable[[Any], Iterator[Any]]) -> dict[int, Site]:
    """The sites with what each part is given. `outputs` runs a pipeline on some samples, and gives what they end as."""
    spies = {key: [_Spy() for _ in range(len(site.parts) + 1)] for key, site in sites.items()}

    def with_spies(site: Site) -> list[Any]:
        *before, last = spies[id(site.original)]
        return [*(step for spy, part in zip(before, site.parts, strict=True) for step in (spy, part.step)), last]

    final = dict.fromkeys(sites, True)
    for output in outputs(rebuilt(pipeline, sites, with_spies)):
        ends = {id(value) for _, value in leaves(output)}
        for key, listed in spies.items():
            final[key] &= all(
                id(one) in ends and getattr(one, "_version", 0) == seen for one, seen in listed[-1].passed
            )
            for spy in listed:
                spy.passed.clear()
    # A step after a wrapper may change its output on a branch that these samples did not take.
    followed = {key for site in sites.values() for part in site.parts[:-1] for key in find_sites(part.step)}
    wrappers = [one for one in _within(pipeline) if (held := held_by(one)) and not only_collects(one, set(held))]
    followed |= {key for one in wrappers for key in find_sites(one)}
    found = {}
    for key, site in sites.items():
        forms = [next(iter(spy.forms)) if len(spy.forms) == 1 else (Form.OTHER, False) for spy in spies[key]]
        seen = zip(site.parts, forms, spies[key], strict=False)
        parts = [replace(part, form=form, alone=alone, planar=spy.planar) for part, (form, alone), spy in seen]
        found[key] = replace(
            site, parts=parts, is_final=final[key] and bool(spies[key][-1].forms) and key not in followed
        )
    return found
