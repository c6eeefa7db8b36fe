"""Whether code of the user's may work on what a list of steps returns. A rare branch can hide from any sample."""

import ast
import functools
import inspect
import textwrap
import types
from typing import Any

import torch

from ...runtime.speed_up.outline import SEQUENCES, is_plain, parts_of
from ...runtime.tree.libraries import is_function
from ...runtime.tree.nodes import Node, Tree

_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.While, ast.Match, ast.Lambda, ast.Compare)
_WORKING = (ast.Call, ast.BinOp, ast.Compare, ast.AugAssign)
_COLLECTING = ("range", "len", "list", "tuple", "dict")


def followed_by_users_code(root: Any) -> set[int]:
    """The ids of the transforms whose output another step may change. The Dataset's own code is not read."""
    return {id(node.target) for node in Tree(root).descendants() if not _is_last(node)}


def _is_last(node: Node) -> bool:
    parent = node.parent
    if parent is None or not callable(parent.target):
        return True
    if is_plain(parent.target, SEQUENCES):
        hands_it_on = not any(part is node.target for part in parts_of(parent.target)[:-1])
    elif is_function(parent.target):
        # One that a Dataset calls is as its own code, as with Hugging Face's with_transform.
        hands_it_on = parent.parent is not None and not callable(parent.parent.target)
    else:
        hands_it_on = _only_collects(parent.target)
    return hands_it_on and _is_last(parent)


def _only_collects(wrapper: Any) -> bool:
    """Whether its source does no more than hand its input to the transforms that it holds, and collect their output."""
    held = getattr(wrapper, "__dict__", {})
    sequences = [name for name, value in (held | held.get("_modules", {})).items() if not is_function(value)]
    method = getattr(type(wrapper), "forward" if isinstance(wrapper, torch.nn.Module) else "__call__", None)
    function = source_of(method)
    if not isinstance(function, ast.FunctionDef) or function.decorator_list or not function.args.args:
        return False
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    stored = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    own, *inputs = (
        argument.arg
        for argument in function.args.args
        if argument.arg not in stored or argument is function.args.args[0]
    )
    callees = {f"{own}.{name}" for name in sequences}
    loops = [node for node in nodes if isinstance(node, ast.For | ast.comprehension)]
    over_sequences = [ast.unparse(loop.target) for loop in loops if ast.unparse(loop.iter) in callees]
    callees |= {name for name in over_sequences if over_sequences.count(name) == stored.count(name)}

    def is_harmless(call: ast.Call) -> bool:
        if ast.unparse(call.func) in callees:
            return not call.keywords and all(ast.unparse(argument) in inputs for argument in call.args)
        return _collects(call)

    return not any(
        isinstance(node, _BRANCHES) or (isinstance(node, ast.Call) and not is_harmless(node)) for node in nodes
    )


@functools.lru_cache(256)
def passes_result_on(code: types.CodeType, line: int) -> bool:
    """Whether a function may hand the image that one of its lines has got to other code, on any branch."""
    function = source_of(code)
    if function is None:
        return False
    ast.increment_lineno(function, code.co_firstlineno - 1)
    nodes = list(ast.walk(function))
    for statement in nodes:
        if isinstance(statement, ast.Assign) and statement.lineno <= line <= (statement.end_lineno or 0):
            target = statement.targets[0]
            image = ast.unparse(target.elts[0] if isinstance(target, ast.Tuple) else target)
            uses = [node for node in nodes if isinstance(node, _WORKING) and node.lineno > (statement.end_lineno or 0)]
            return any(image in _operands_of(use) for use in uses)
    return False


def _operands_of(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Call):
        return [ast.unparse(inner) for inner in ast.iter_child_nodes(node)]
    receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
    operands = [*receiver, *node.args, *(keyword.value for keyword in node.keywords)]
    return [] if _collects(node) else [ast.unparse(operand) for operand in operands]


def _collects(call: ast.Call) -> bool:
    callee = ast.unparse(call.func)
    return callee in _COLLECTING or callee.endswith((".append", ".extend"))


def source_of(function: Any) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
