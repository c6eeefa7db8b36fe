"""Copying our own code into a written file, which cannot import it."""

import ast
import functools
import importlib
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Code:
    """Some source, with the lines that import what it names."""

    text: str
    imports: frozenset[str] = frozenset()


@functools.cache
def body_of(module: types.ModuleType) -> Code:
    """All after its imports."""
    source, statements = _parsed(module)
    imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    text = "\n".join(source.splitlines()[imports[-1].end_lineno :]).strip()
    return Code(text, frozenset(line for name in _bindings(module) for line in _import_of(module, name)))


def definition_of(module: types.ModuleType, name: str) -> Iterator[Code]:
    """A class, a function or a constant of ours, after all of ours that it names."""
    node = _bindings(module)[name]
    if isinstance(node, ast.ImportFrom) and node.level:
        yield from definition_of(importlib.import_module("." * node.level + str(node.module), module.__package__), name)
    elif not isinstance(node, ast.Import | ast.ImportFrom):
        named = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)} & _bindings(module).keys()
        for other in sorted(named - {name}):
            yield from definition_of(module, other)
        first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
        text = "\n".join(_parsed(module)[0].splitlines()[first - 1 : node.end_lineno])
        yield Code(text, frozenset(line for other in named for line in _import_of(module, other)))


def joined(sections: list[Code]) -> str:
    def is_installed(line: str) -> bool:
        return line.split()[1].partition(".")[0] not in sys.stdlib_module_names

    lines = {line for section in sections for line in section.imports}
    ordered = sorted(lines, key=lambda line: (is_installed(line), line.startswith("from"), line))
    imports = "\n\n".join("\n".join(group) for _, group in itertools.groupby(ordered, is_installed))
    return "\n\n\n".join([imports, *dict.fromkeys(section.text for section in sections)])


@functools.cache
def _parsed(module: types.ModuleType) -> tuple[str, list[ast.stmt]]:
    source = inspect.getsource(module)
    return source, ast.parse(source).body


@functools.cache
def _bindings(module: types.ModuleType) -> dict[str, ast.stmt]:
    """The statement that sets each name."""
    found: dict[str, ast.stmt] = {}
    for node in _parsed(module)[1]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            found |= {alias.asname or alias.name: node for alias in node.names}
        elif isinstance(node, ast.Assign):
            found[ast.unparse(node.targets[0])] = node
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            found[node.name] = node
    return found


def _import_of(module: types.ModuleType, name: str) -> list[str]:
    """Empty unless the name is imported from outside this package."""
    node = _bindings(module)[name]
    if not isinstance(node, ast.Import | ast.ImportFrom) or (isinstance(node, ast.ImportFrom) and node.level):
        return []
    start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
    return [f"{start} {ast.unparse(alias)}" for alias in node.names if name == (alias.asname or alias.name)]
