"""The rewrites that `tune` knows, and the text of a module that has some of them.

A rewrite is a row here, which names its functions in `runtime/tune/`. A `FilePlan` is a set of rewrites.
"""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import itertools
import json
import sys
import textwrap
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from torchvision.transforms import v2

from .. import runtime
from ..runtime.tune.ordering import Order


class Rewrite(NamedTuple):
    """A faster function."""

    name: str
    description: str
    # Their names in `runtime/tune/`.
    functions: tuple[str, ...]
    # By how many levels of 255 it may move a pixel.
    levels: float = 0
    # Of those that do one job, a file takes only the one that saves most.
    job: str = ""


def _rewrite(name: str, description: str, function: str, levels: float = 0, job: str = "") -> Rewrite:
    return Rewrite(name, description, (function,), levels, job or name)


DIRECT_DECODING = _rewrite("direct-decoding", 'convert("RGB") makes no copy', "convert_without_copy")
_ALWAYS = [
    DIRECT_DECODING,
    _rewrite("uint8-resize", "torch's kernel for uint8 resizes in Pillow's place", "resize", 3),
    _rewrite("tensor-resize", "v1 resizes a uint8 tensor without floats", "resize_tensor", 2),
    _rewrite("separable-blur", "GaussianBlur takes two 1-D passes", "gaussian_blur", 1, job="blur"),
    _rewrite("hue-tables", "the hue is changed by lookup tables", "adjust_hue"),
    _rewrite("permute-planes", "channels are swapped within Pillow", "permute_channels"),
    _rewrite("convert-once", "ToTensor makes one tensor of floats", "to_tensor"),
    _rewrite("scale-in-place", "ConvertImageDtype makes one tensor of floats", "convert_image_dtype"),
    _rewrite("normalize-rows", "Normalize touches less memory", "normalize"),
]
_WITH_OPENCV = [
    _rewrite("opencv-blur", "OpenCV does Pillow's GaussianBlur", "blur_like_pillow", 3),
    _rewrite("opencv-gaussian", "OpenCV does torchvision's GaussianBlur", "blur_like_torchvision", 1, "blur"),
    _rewrite("opencv-brightness", "OpenCV changes the brightness", "adjust_brightness", 1),
    _rewrite("opencv-saturation", "OpenCV changes the saturation", "adjust_saturation", 2),
    _rewrite("opencv-contrast", "OpenCV changes the contrast", "adjust_contrast", 2),
]
_IOU_CROP = _rewrite("batched-iou-crop", "RandomIoUCrop judges its trials together", "batched_iou_crop")

KEEP_DECODED = Rewrite("keep-decoded", "decoded pixels are kept on disk", ("load_kept", "note_encoding"))
KEEP_OPENCVS = KEEP_DECODED._replace(functions=("imread_kept", "imdecode_kept", "note_opencv_encoding"))
REDUCED_DECODING = Rewrite(
    "reduced-decoding",
    "a JPEG is decoded at a smaller scale where its crop still has the output's pixels",
    (
        "convert_later",
        "resize_reduced",
        "resized_crop_reduced",
        "decode_before_thumbnail",
    ),
)


def faster_functions() -> list[Rewrite]:
    """Those that this environment can run."""
    # Before torchvision 0.21 the method had another name.
    has_params = hasattr(v2.RandomIoUCrop, "make_params") and hasattr(v2, "get_bounding_boxes")
    return [*_ALWAYS, *[_IOU_CROP] * has_params, *_WITH_OPENCV * _has_opencv()]


def _has_opencv() -> bool:
    """On a server it may be installed, and yet lack a library that it needs."""
    try:
        importlib.import_module("cv2")
    except ImportError:
        return False
    return True


class Disk(NamedTuple):
    """The arguments of KeptPixels."""

    folder: str
    limit_bytes: int
    buckets: int = 1


@dataclass(frozen=True)
class FilePlan:
    """What one module does."""

    rewrites: tuple[Rewrite, ...] = ()
    orders: tuple[Order, ...] = ()
    disk: Disk | None = None
    # For the stand-in that caches steps: the items of its CACHED.
    cached: tuple[tuple[tuple[str, ...], tuple[int, str]], ...] = ()

    def __add__(self, other: FilePlan) -> FilePlan:
        rewrites = tuple(dict.fromkeys(self.rewrites + other.rewrites))
        return FilePlan(rewrites, self.orders + other.orders, other.disk or self.disk, self.cached + other.cached)

    def keeping_in(self, folder: str) -> FilePlan:
        return replace(self, disk=self.disk._replace(folder=folder)) if self.disk else self


# --- From a plan to the text of a module. It is this text that is checked, timed and written.
#
# The module cannot import this package, so it gets a copy of each definition that the plan names, and of all that those
# name in turn.

_WIDTH = 120
# The order of a module's parts. Of two functions that replace the same one, the later is tried first.
_PARTS = ["patching", "ordering", "albumentations_order", "functions", "opencv", "decoding", "edits", "entry"]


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
    parts = [f"{runtime.__name__}.tune.{part}" for part in _PARTS]
    for function in ["speed_up", *(one for rewrite in plan.rewrites for one in rewrite.functions)]:
        copier.add(next(part for part in parts if function in _parsed(part)[1]), function)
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
    # Named as a file of ours, so that none of its lines is taken for the user's.
    exec(compile(module_text(plan), str(Path(__file__).with_name("<tuned>")), "exec", dont_inherit=True), vars(module))
    return module
