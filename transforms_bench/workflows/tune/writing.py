"""The module that `tune` writes. It is this text that is checked and timed."""

import ast
import builtins
import contextlib
import inspect
import os
import re
import sys
import textwrap
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import PIL
import torch
import torchvision

from ...runtime.tree.libraries import is_function, step_name
from ...runtime.user_files.imports import file_of, is_users
from . import spelling
from .scripts import importable_names
from .sites import Site, find_sites, held_by
from .spelling import IMPORTS, Unspellable


@dataclass
class Module:
    """The source of the file that `tune` writes."""

    text: str
    # Only the pipeline, as an edit to make by hand.
    edit: str
    # The steps that cannot be imported, by the names that stand for them in the text.
    missing: dict[str, Any]

    def load(self, user_module: "UserModule") -> Any:
        module = types.ModuleType("transforms_bench_tuned")
        vars(module).update(self.missing, __file__=str(user_module.output.absolute()))
        search_path = list(sys.path)
        try:
            with user_module.importable():
                exec(compile(self.text, "<tuned>", "exec", dont_inherit=True), vars(module))
        finally:
            sys.path[:] = search_path
        return module.pipeline


@dataclass
class UserModule:
    """The user's file, from which their own steps are imported, and the file that is written."""

    module: types.ModuleType | None
    output: Path
    # The expressions that reach its objects, by their ids.
    places: dict[int, str] = field(default_factory=dict)
    name: str = ""

    def __post_init__(self) -> None:
        if self.module is None:
            return
        file = Path(file_of(self.module))
        self.folder = file.parent
        names = importable_names(file, self.module)
        # Its name must not be that of another module, or of the file that imports it.
        taken = sys.modules.get(file.stem) and file_of(sys.modules[file.stem]) != str(file)
        if file.stem.isidentifier() and file.suffix == ".py" and not taken and file.stem != self.output.stem:
            self.name = file.stem
            waiting = [(f"{_alias(self.name)}.{name}", vars(self.module)[name]) for name in names]
            for path, value in waiting:
                if id(value) not in self.places and len(waiting) < 20_000:
                    self.places[id(value)] = path
                    waiting += [(path + step, inner) for step, inner in _held(value)]

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """The file has run already, and need not run again."""
        lent = self.module is not None and bool(self.name) and self.name not in sys.modules
        sys.modules.update({self.name: self.module} if lent and self.module else {})
        try:
            yield
        finally:
            if lent:
                del sys.modules[self.name]


def _held(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, types.ModuleType | type | torch.Tensor) or is_function(value):
        return []
    if isinstance(value, list | tuple | torch.nn.Sequential):
        return [(f"[{index}]", one) for index, one in enumerate(value)] if len(value) <= 256 else []
    if isinstance(value, dict):
        return (
            [(f"[{key!r}]", one) for key, one in value.items() if type(key) in (str, int)] if len(value) <= 256 else []
        )
    own = getattr(value, "__dict__", {})
    return [(f".{name}", one) for name, one in (own | own.get("_modules", {})).items() if name.isidentifier()]


class Writer:
    """Writes a pipeline with its changed sites as source."""

    def __init__(self, sites: dict[int, Site], user_module: UserModule) -> None:
        self._sites = sites
        self._user_module = user_module
        self._imports: set[str] = set()
        self._definitions: dict[Any, str] = {}
        self._statements: list[str] = []
        self._missing: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def module(self, pipeline: Any, title: str) -> Module:
        whole = self._tuned(pipeline)
        edit = "\n".join([*self._statements, f"pipeline = {whole}"])
        code = "\n\n\n".join([*self._definitions.values(), edit])
        used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
        lines = [line for name, line in IMPORTS.items() if name in used]
        standard = [line for line in lines if line.split()[1] in ("copy", "math", "typing")]
        own = sorted(self._imports)
        if any(is_users(file_of(sys.modules.get(line.split()[1]))) for line in own) and self._user_module.module:
            folder = os.path.relpath(self._user_module.folder, self._user_module.output.absolute().parent)
            standard = sorted(
                [*standard, "import sys", "from pathlib import Path"], key=lambda line: line.startswith("from")
            )
            own.insert(
                0,
                "# Your own steps are imported from where they are. In that file, import this one inside a function.\n"
                f"sys.path.insert(0, str(Path(__file__).parent / {folder!r}))",
            )
        groups = [standard, [line for line in lines if line not in standard], own]
        versions = f"torch {torch.__version__}, torchvision {torchvision.__version__} and Pillow {PIL.__version__}"
        header = _comment(f"{title} It was checked with {versions}. Check it again after an upgrade.", "")
        return Module(
            "\n\n".join([header, *("\n".join(one) for one in groups if one)]) + f"\n\n\n{code}\n", edit, self._missing
        )

    def _tuned(self, value: Any) -> str:
        """With the changes that lie within it."""
        if (site := self._sites.get(id(value))) is not None:
            lines = []
            for part in site.parts:
                lines += [_comment(part.comment, "    ")] if part.comment else []
                lines.append(textwrap.indent(f"{self._tuned(part.step)},", "    "))
            opening, closing = ("(", ")") if isinstance(value, torch.nn.Sequential) else ("([", "])")
            return "\n".join([f"{spelling.public_name(type(value))}{opening}", *lines, closing])
        if type(value) in (list, tuple):
            return f"[{', '.join(map(self._tuned, value))}]"
        changed = {name: one for name, one in held_by(value).items() if self._has_changes(one)}
        if not changed:
            return spelling.spell(value, self._other)
        if id(value) not in self._names:
            # A copy that is only one level deep would share a Module's table of children with the original.
            original = self._other(value)
            how = "deepcopy" if isinstance(value, torch.nn.Module) else "copy"
            name = self._new_name(value)
            assignments = [f"{name}.{attribute} = {self._tuned(one)}" for attribute, one in changed.items()]
            self._statements += [f"{name} = copy.{how}({original})", *assignments]
            self._names[id(value)] = name
        return self._names[id(value)]

    def _has_changes(self, value: Any) -> bool:
        return any(self._sites[key].changed for key in find_sites(value) if key in self._sites)

    def _other(self, value: Any) -> str:
        """What torchvision's constructors cannot make: a rewrite's helper, or something of the user's."""
        kind = value if isinstance(value, type) else type(value)
        with contextlib.suppress(Unspellable):
            if kind.__module__.startswith("transforms_bench."):
                return spelling.construction(self._define(kind), value, self._other)
            if place := self._user_module.places.get(id(value)):
                self._imports.add(_import_line(self._user_module.name))
                return self._by_name(place, value) if getattr(value, "__name__", "") == "<lambda>" else place
            if is_function(value) or value is kind:
                return self._import(value)
            spelling.arguments_of(value)
            return spelling.construction(self._import(kind), value, self._other)
        known = next((name for name, one in self._missing.items() if one is value), None)
        self._missing[name := known or self._new_name(value, "your_")] = value
        return name

    def _import(self, value: Any) -> str:
        if place := self._user_module.places.get(id(value)):
            self._imports.add(_import_line(self._user_module.name))
            return place
        found = spelling.importable_name(value)
        if found is None or found[0].startswith(("__main__", "transforms_bench")):
            raise Unspellable
        self._imports.add(_import_line(found[0]))
        return f"{_alias(found[0])}.{found[1]}"

    def _by_name(self, place: str, function: Any) -> str:
        if function not in self._definitions:
            self._names[id(function)] = name = self._new_name(function, "your_")
            reason = '"""A lambda cannot be pickled for spawned workers, but this can."""'
            self._definitions[function] = f"def {name}(*inputs):\n    {reason}\n    return {place}(*inputs)"
        return self._names[id(function)]

    def _define(self, kind: type) -> str:
        """A class of ours goes into the file, if it needs nothing else of ours."""
        source = inspect.getsource(kind).rstrip()
        nodes = list(ast.walk(ast.parse(source)))
        needed = {node.id for node in nodes if isinstance(node, ast.Name)} & vars(sys.modules[kind.__module__]).keys()
        if needed - IMPORTS.keys() - vars(builtins).keys():
            raise Unspellable
        self._definitions[kind] = re.sub(r"\n+    keeps_differences_small = True", "", source)
        return kind.__name__

    def _new_name(self, value: Any, prefix: str = "") -> str:
        stem = prefix + re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", step_name(value))).strip("_").lower()
        text = " ".join(
            [*self._names.values(), *self._missing, *self._statements, *IMPORTS, self._user_module.name, "pipeline"]
        )
        return next(
            name
            for number in range(1, 999)
            if not re.search(rf"\b{(name := stem + f'_{number}' * (number > 1))}\b", text)
        )


def _alias(module: str) -> str:
    """The user's transforms.py must not take the name of torchvision's."""
    return f"your_{module.replace('.', '_')}" if module.partition(".")[0] in (*IMPORTS, "pipeline") else module


def _import_line(module: str) -> str:
    return f"import {module}" + f" as {_alias(module)}" * (_alias(module) != module)


def _comment(text: str, indent: str) -> str:
    return textwrap.fill(" ".join(text.split()), 110, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
