"""From a plan to the text of a module. It is this text that is checked, timed and written.

The module cannot import this package, so it gets a copy of each definition that the plan names, and of all that those
name in turn.
"""

import ast
import functools
import importlib.util
import itertools
import json
import sys
import textwrap
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..runtime import speed_up
from .rewrites import FilePlan

_WIDTH = 120
# The order of a module's parts. Of two functions that replace the same one, the later is tried first.
_PARTS = [
    "patching",
    "pillow",
    "ordering",
    "albumentations_order",
    "converting",
    "resizing",
    "blurring",
    "colouring",
    "opencv",
    "cropping",
    "decoding",
    "kept_pixels",
    "opencv_kept",
    "edits",
    "entry",
]


class _Copier:
    """Collects definitions and their imports. `values` take the place of the constants of those names."""

    def __init__(self, values: dict[str, str], left_out: str) -> None:
        self._values = values
        # A function whose calls are dropped.
        self._left_out = left_out
        # By the place of their part, their module and their line.
        self._texts: dict[tuple[int, str, int], str] = {}
        self.imports: set[tuple[str, str]] = set()

    def add(self, module: str, name: str) -> None:
        source, bindings = _parsed(module)
        node = bindings[name]
        if isinstance(node, ast.ImportFrom) and node.level:
            self.add(importlib.util.resolve_name("." * node.level + str(node.module), module.rpartition(".")[0]), name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            alias = next(alias for alias in node.names if name == (alias.asname or alias.name))
            self.imports.add((getattr(node, "module", ""), ast.unparse(alias)))
        else:
            part = module.rpartition(".")[2]
            place = _PARTS.index(part) if part in _PARTS else len(_PARTS), module, node.lineno
            if place not in self._texts:
                text = self._texts[place] = self._text_of(name, node, source)
                for other in bindings.keys() & {
                    one.id for one in ast.walk(ast.parse(text)) if isinstance(one, ast.Name)
                }:
                    self.add(module, other)

    def _text_of(self, name: str, node: ast.stmt, source: list[str]) -> str:
        start = min(one.lineno for one in (node, *getattr(node, "decorator_list", ()))) - 1
        lines = [f"{name} = {self._values[name]}"] if name in self._values else source[start : node.end_lineno]
        comments = list(itertools.takewhile(lambda line: line.startswith("#"), reversed(source[:start])))[::-1]
        return "\n".join(line for line in comments + lines if not line.lstrip().startswith(f"{self._left_out}("))

    def text(self) -> str:
        lines = [f"import {name}" for home, name in self.imports if not home]
        for home, some in itertools.groupby(sorted(self.imports), key=lambda one: one[0]):
            lines += [f"from {home} import {', '.join(name for _, name in some)}"] * bool(home)
        lines.sort(key=lambda line: (_is_installed(line), line.startswith("from"), line.lower()))
        imports = "\n\n".join("\n".join(group) for _, group in itertools.groupby(lines, _is_installed))
        parts = [imports]
        for before, text in itertools.pairwise(["", *map(self._texts.__getitem__, sorted(self._texts))]):
            parts += ["\n" if _is_constant(before) and _is_constant(text) else "\n\n\n", text]
        return "".join(parts)


def _is_installed(line: str) -> bool:
    return line.split()[1].partition(".")[0] not in sys.stdlib_module_names


def _is_constant(text: str) -> bool:
    return bool(text) and isinstance(ast.parse(text).body[0], ast.Assign | ast.AnnAssign)


@functools.cache
def _parsed(module: str) -> tuple[list[str], dict[str, ast.stmt]]:
    """Its lines, and the statement that sets each name. It is not imported, since it may need OpenCV."""
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    source = Path(spec.origin).read_text(encoding="utf-8")
    found: dict[str, ast.stmt] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            found |= {alias.asname or alias.name: node for alias in node.names}
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found[ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)] = node
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            found[node.name] = node
    return source.splitlines(), found


@dataclass
class Appendix:
    """Code for the end of a module."""

    text: str = ""
    # What it needs of other packages and of ours, each as a module and a name.
    imports: list[tuple[str, str]] = field(default_factory=list)
    definitions: list[tuple[str, str]] = field(default_factory=list)


def module_text(plan: FilePlan, paragraphs: Sequence[str] = (), ending: Appendix | None = None) -> str:
    values = {"ORDERS": "".join(_orders(plan)), "CACHED": repr(dict(plan.cached))}
    if plan.disk:
        values["KEPT"] = f"KeptPixels({', '.join(f'{name}={one!r}' for name, one in plan.disk._asdict().items())})"
    copier = _Copier(values, left_out="" if plan.orders else "refuse_other_steps")
    for function in ["entry.speed_up", *(one for rewrite in plan.rewrites for one in rewrite.functions)]:
        copier.add(*f"{speed_up.__name__}.{function}".rsplit(".", 1))
    ending = ending or Appendix()
    copier.imports.update(ending.imports)
    for definition in ending.definitions:
        copier.add(*definition)
    # Names of the user's may hold anything, and must stay text.
    escaped = (one.replace("\\", "\\\\").replace('"""', '\\"\\"\\"') for one in paragraphs)
    docstring = "\n\n".join(textwrap.fill(one, _WIDTH - 3) for one in escaped)
    return f'"""{docstring}\n"""\n\n{copier.text()}\n' + (f"\n\n{ending.text}\n" if ending.text else "")


def _orders(plan: FilePlan) -> Iterator[str]:
    yield "[\n"
    for order in plan.orders:
        steps = "".join(f"            {json.dumps(step)},\n" for step in order.steps)
        yield f"    Order(\n        path={order.path},\n        steps=[\n{steps}        ],\n        new={order.new},\n"
        yield f"        least_side={order.least_side},\n" * bool(order.least_side) + "    ),\n"
    yield "]"


def load(plan: FilePlan) -> types.ModuleType:
    """For this process alone. A spawned worker needs a file."""
    module = types.ModuleType("transforms_bench_tuned")
    exec(compile(module_text(plan), "<tuned>", "exec", dont_inherit=True), vars(module))
    return module
