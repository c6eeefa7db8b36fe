"""The lists of steps inside a pipeline, also within the user's own wrappers, and what flows through them."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ...runtime.timing.leaves import leaves
from ...runtime.timing.snapshot import layout_of
from ...runtime.tree import paths
from ...runtime.tree.libraries import TORCH, is_function, is_sequence, library_of, parts_of, runs_plainly, steps_of
from ...runtime.tree.nodes import Node, Tree
from ...runtime.tree.wrapping import Wrappers
from .parts import Form, Part
from .wrappers import only_collects

# A subclass could not be written out again.
_WRITABLE_SEQUENCES = (v2.Compose, transforms.Compose, torch.nn.Sequential)


@dataclass(frozen=True)
class Site:
    """One list of steps that rewrites may change."""

    original: Any
    parts: list[Part]
    # Its output was seen to reach the end untouched, so a small difference in it stays small.
    is_final: bool = False
    changed: bool = False


def is_site(value: Any) -> bool:
    return type(value) in _WRITABLE_SEQUENCES and is_sequence(value)


def sequence_like(original: Any, steps: list[Any]) -> Any:
    return torch.nn.Sequential(*steps) if isinstance(original, torch.nn.Sequential) else type(original)(steps)


def sites_in_wrapper(step: Any) -> list[Node]:
    """The sequences that a wrapper of the user's has as an attribute, or in a list that is one."""
    is_users = not is_function(step) and library_of(step) in (None, TORCH) and hasattr(step, "__dict__")
    if not is_users or not runs_plainly(step, type(step)):
        return []
    return [node for node in Tree(step).children if is_site(node.target) and _attribute_of(node)]


def held_by(step: Any) -> dict[str, Any]:
    """The attributes of a wrapper in which those lie."""
    return {name: getattr(step, name) for name in filter(None, map(_attribute_of, sites_in_wrapper(step)))}


def _attribute_of(node: Node) -> str | None:
    """None unless the node is the attribute itself, or an item of a list there."""
    first, *rest = node.path
    if first.kind != paths.ATTRIBUTE or any(key.kind != paths.ITEM for key in rest) or len(rest) > 1:
        return None
    if first.name == "_modules":
        return str(rest[0].name)
    is_in_a_list = rest and node.parent and type(node.parent.at((first,))) in (list, tuple)
    return str(first.name) if not rest or is_in_a_list else None


def find_sites(pipeline: Any) -> dict[int, Site]:
    """By the id of each sequence."""
    return {id(one): Site(one, [Part(step) for step in steps_of(one)]) for one in _within(pipeline) if is_site(one)}


def _within(value: Any, above: tuple[int, ...] = ()) -> Iterator[Any]:
    """The value, and the sites and steps that lie inside it."""
    if id(value) in above:
        return
    yield value
    if type(value) in (list, tuple):
        inner = list(value)
    elif is_site(value):
        inner = steps_of(value)
    else:
        inner = [node.target for node in sites_in_wrapper(value)]
    for one in inner:
        yield from _within(one, (*above, id(value)))


def rebuilt(
    value: Any, sites: dict[int, Site], steps_for: Callable[[Site], list[Any]], made: list[Any] | None = None
) -> Any:
    """A pipeline with other steps at its sites. The user's own objects stay as they are: a wrapper is copied.

    `made` gets each site's id with a sequence that stands for it.
    """
    if site := sites.get(id(value)):
        sequence = sequence_like(value, [rebuilt(step, sites, steps_for, made) for step in steps_for(site)])
        if made is not None:
            made.append((id(value), sequence))
        return sequence
    for node in sites_in_wrapper(value):
        value = paths.replaced(value, node.path, rebuilt(node.target, sites, steps_for, made))
    return value


@dataclass
class _Calls:
    """What one step or sequence was given, and the images that it returned for the last sample."""

    # Each form of image, and whether it came with nothing beside it.
    forms: set[tuple[Form, bool]] = field(default_factory=set)
    planar: bool = False
    # Each with the count of the writes to it so far.
    returned: list[tuple[Any, int]] = field(default_factory=list)

    def note_inputs(self, inputs: tuple[Any, ...]) -> None:
        images = _images_in(inputs)
        for image in images:
            self.forms.add((_form(image), len(inputs) == 1 and image is inputs[0]))
            self.planar |= layout_of(image) == "contiguous"
        if not images:
            self.forms.add((Form.OTHER, False))

    def note_output(self, output: Any) -> None:
        self.returned += [(image, getattr(image, "_version", 0)) for image in _images_in(output)]

    def reached_untouched(self, sample: Any) -> bool:
        ends = {id(value) for _, value in leaves(sample)}
        return all(id(image) in ends and getattr(image, "_version", 0) == writes for image, writes in self.returned)


def _images_in(sample: Any) -> list[Any]:
    return [value for _, value in leaves(sample) if _is_image(value)]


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
    made: list[tuple[int, Any]] = []
    tree = Tree(rebuilt(pipeline, sites, lambda site: [part.step for part in site.parts], made))
    # By the id of each sequence and step of that copy. The copies of one site share theirs.
    of_site = {key: _Calls() for key in sites}
    of_parts = {key: [_Calls() for _ in site.parts] for key, site in sites.items()}
    calls: dict[int, list[_Calls]] = {}
    for key, sequence in made:
        calls[id(sequence)] = [of_site[key]]
        for step, of_part in zip(parts_of(sequence), of_parts[key], strict=True):
            calls.setdefault(id(step), []).append(of_part)

    def note(target: Any, call: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        for seen in calls[id(target)]:
            seen.note_inputs(inputs)
        output = call(*inputs, **keywords)
        if is_site(target):
            calls[id(target)][0].note_output(output)
        return output

    final = set(sites) - _followed_by_users_code(pipeline, sites)
    with contextlib.closing(Wrappers(note)) as wrappers:
        for node in (tree, *tree.descendants()):
            if id(node.target) in calls:
                wrappers.add(node)
        for sample in outputs(tree.target):
            for key, seen in of_site.items():
                if not seen.reached_untouched(sample):
                    final.discard(key)
                seen.returned.clear()
    found = {}
    for key, site in sites.items():
        parts = [_as_seen(part, seen) for part, seen in zip(site.parts, of_parts[key], strict=True)]
        found[key] = replace(site, parts=parts, is_final=key in final and bool(of_site[key].forms))
    return found


def _as_seen(part: Part, seen: _Calls) -> Part:
    form, alone = next(iter(seen.forms)) if len(seen.forms) == 1 else (Form.OTHER, False)
    return replace(part, form=form, alone=alone, planar=seen.planar)


def _followed_by_users_code(pipeline: Any, sites: dict[int, Site]) -> set[int]:
    """The sites whose output a later step, or their wrapper, may change on a branch that no sample took."""
    holders = [part.step for site in sites.values() for part in site.parts[:-1]]
    for step in _within(pipeline):
        attributes = set(held_by(step))
        if attributes and not only_collects(step, attributes):
            holders.append(step)
    return {key for holder in holders for key in find_sites(holder)}
