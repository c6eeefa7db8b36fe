"""The module that `tune` writes. It is this text that is checked and timed."""

import sys
import textwrap
import types
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import PIL
import torch
import torchvision

from ...runtime.speed_up import changing, entry, kept_pixels, outline, plan, reading, replacing
from ...runtime.speed_up.outline import containers_in, outline_of, steps_of
from ...runtime.speed_up.steps.pillow import image_over
from .changes import Changes
from .copying import Code, body_of, definition_of, joined
from .sites import Site, Sites, key_of, new_site

_ALWAYS_COPIED = (outline, replacing, changing, entry)
_FOR_READING = (kept_pixels, reading)
_WIDTH = 110


def module_text(root: Any, changes: Changes, title: str = "", ending: Sequence[Code] = ()) -> str:
    sites = changes.sites
    checked = "".join(dict.fromkeys(_checked(one, sites) for one in _checked_containers(root, sites)))
    # Its last statement is the empty list.
    plan_text = body_of(plan).text.removesuffix("]") + f"\n{textwrap.indent(checked, '    ')}]"
    sections = [replace(body_of(plan), text=plan_text)]
    sections += definitions_of([helper for site in sites.values() for part in site.parts for helper in part.helpers])
    sections += definitions_of([image_over] if changes.reading else [])
    for module in (*_ALWAYS_COPIED, *(_FOR_READING if changes.reading else ())):
        sections += [Code(_comment(module.__doc__ or "")), body_of(module)]
    if changes.reading:
        arguments = ", ".join(f"{name}={value!r}" for name, value in asdict(changes.reading).items())
        sections.append(Code(f"READERS.append(Reader({arguments}))"))
    versions = f"torch {torch.__version__}, torchvision {torchvision.__version__} and Pillow {PIL.__version__}"
    header = _comment(f"{title} It was checked with {versions}. Check it again after an upgrade.")
    return f"{header}\n\n{joined([*sections, *ending])}\n"


def definitions_of(helpers: list[Any]) -> list[Code]:
    return [code for helper in helpers for code in definition_of(sys.modules[helper.__module__], helper.__name__)]


def load(text: str) -> Any:
    module = types.ModuleType("transforms_bench_tuned")
    exec(compile(text, "<tuned>", "exec", dont_inherit=True), vars(module))
    return module


def has_changes(container: Any, sites: Sites) -> bool:
    return any(_swaps(container, sites))


def _checked_containers(root: Any, sites: Sites) -> Iterator[Any]:
    """Those with changes, and those that hold one in a wrapper, beside other steps."""
    for container in containers_in(root):
        within = containers_in(container) if len(steps_of(container)) > 1 else [container]
        if any(has_changes(one, sites) for one in within):
            yield container


def _checked(container: Any, sites: Sites) -> str:
    lines = "".join(f"        {line!r},\n" for line in key_of(container))
    swaps = textwrap.indent("".join(_swaps(container, sites)), " " * 8)
    return f"Checked(\n    outline=[\n{lines}    ],\n    swaps=[\n{swaps}    ],\n),\n"


def _swaps(container: Any, sites: Sites) -> Iterator[str]:
    for number, line in enumerate(outline_of(container)):
        site = sites.get(key_of(line.container)) if number else None
        if site and any(part.is_replacement and part.origin.start == line.position for part in site.parts):
            yield _swap(site, line.position, number)


def _swap(site: Site, position: int, line: int) -> str:
    parts = [part for part in site.parts if part.origin.start == position]
    origin = parts[0].origin
    originals = new_site(site.container, site.seen, site.is_followed).parts[origin.start : origin.stop]
    return (
        f"{_comment(' '.join(part.comment for part in parts))}\n"
        "Swap(\n"
        f"    lines=range({line}, {line + len(origin)}),\n"
        f"    checked_on={site.checked_on(position)},\n"
        f"    faster=lambda {', '.join(part.code for part in originals)}: [\n"
        + "".join(f"        {part.code},\n" for part in parts)
        + "    ],\n),\n"
    )


def _comment(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), _WIDTH, initial_indent="# ", subsequent_indent="# ")
