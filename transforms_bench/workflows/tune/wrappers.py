"""Whether a wrapper of the user's only hands its input to its lists of steps, and collects what they return."""

import ast
import inspect
import textwrap
from typing import Any

import torch

_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.While, ast.Match, ast.Lambda, ast.Compare)
_COLLECTING = ("range", "len", "list", "tuple", "dict")


def only_collects(wrapper: Any, sequences: set[str]) -> bool:
    """Read from its source, since a rare branch can hide from any number of samples. `sequences` are its attributes."""
    method = getattr(type(wrapper), "forward" if isinstance(wrapper, torch.nn.Module) else "__call__", None)
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(method))).body  # type: ignore[arg-type]
    except (OSError, TypeError, SyntaxError, ValueError):
        return False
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
        if (callee := ast.unparse(call.func)) in callees:
            return not call.keywords and all(ast.unparse(argument) in inputs for argument in call.args)
        return callee in _COLLECTING or callee.endswith((".append", ".extend"))

    return not any(
        isinstance(node, _BRANCHES) or (isinstance(node, ast.Call) and not is_harmless(node)) for node in nodes
    )
