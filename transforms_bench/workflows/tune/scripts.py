"""Which names of the user's file mean the same when the written module imports it afresh."""

import ast
import contextlib
import types
from pathlib import Path


def importable_names(file: Path, module: types.ModuleType) -> list[str]:
    """A script needs a `__main__` guard. What ran behind it is then missing, so no code may need that."""
    scope = vars(module)
    if module.__name__ != "__main__":
        return [name for name in scope if not name.startswith("__")]
    tree = ast.parse(file.read_bytes())
    guards = [node for node in tree.body if isinstance(node, ast.If) and "__name__" in ast.dump(node.test)]
    if not guards:
        return []
    needs = {node.name: _free_names(node) for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    fixed = set(needs)
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            bound = {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
            fixed |= {
                name for name in bound if callable(scope.get(name)) or isinstance(scope.get(name), types.ModuleType)
            }
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            with contextlib.suppress(ValueError, TypeError):
                fixed |= {target.id} if ast.literal_eval(node.value) == scope.get(target.id) else set()
    fixed -= _assigned(tree, guards)
    while doubtful := {name for name in fixed if (needs.get(name, set()) & scope.keys()) - fixed}:
        fixed -= doubtful
    return [name for name in needs if name in fixed and name in scope]


def _assigned(tree: ast.Module, guards: list[ast.If]) -> set[str]:
    """Behind a guard, as a global, or in one of its attributes."""
    found = {name for guard in guards for name in _stored(guard)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            found |= set(node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            found.add(ast.unparse(node).partition(".")[0])
    return found


def _stored(node: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}


def _free_names(definition: ast.AST) -> set[str]:
    nodes = list(ast.walk(definition))
    own = {node.arg for node in nodes if isinstance(node, ast.arg)} | _stored(definition)
    return {node.id for node in nodes if isinstance(node, ast.Name)} - own
