"""The signs that a script trains: a backward pass, `autograd.grad`, and an optimizer's step.

The first two meet in autograd's engine, whatever they were called through, and torch has global hooks for the third.
torch.compile or a CUDA graph may capture any of them, and then no Python runs. The graph's own call is the sign. What
the compiler runs while it traces is none.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..patches import Patches
from .imports import around_import

# Where the optimizers' hooks seem to be written.
HOOKS_FILE = "<optimizer hook>"
_GRAD_FUNCTIONS = ("grad", "_autograd_grad")
_OPTIMIZERS_FOLDER = "/torch/optim/"
_is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", bool)


class SignKind(enum.Enum):
    """What shows that a batch trains."""

    BACKWARD = enum.auto()
    GRAD = enum.auto()
    OPTIMIZER = enum.auto()


class Sign(NamedTuple):
    """One such call."""

    kind: SignKind
    # The losses, a graph's inputs, or the optimizer's first group of parameters.
    tensors: Any
    # It began while another ran, as with reentrant checkpointing, which on a GPU has a thread of its own.
    is_nested: bool = False

    def device(self) -> torch.device | None:
        devices = (one.device for one in self.tensors if isinstance(one, torch.Tensor))
        return next(devices, None)


class _Teller:
    """Tells of each sign's beginning and end."""

    def __init__(self, before: Callable[[Sign], None], after: Callable[[SignKind], None]) -> None:
        self._running: list[SignKind] = []
        self.before = lambda kind, tensors: before(Sign(kind, tensors, is_nested=bool(self._running)))
        self.after = after
        self.last_kind: SignKind | None = None

    def hide_from_compiler(self) -> None:
        """It would compile each function that ours call from within a compiled step."""
        importlib.import_module("torch._dynamo.trace_rules").add(sys.modules[__name__.partition(".")[0]])
        self.before = torch._dynamo.disable(self.before)
        self.after = torch._dynamo.disable(self.after)

    def call(self, kind: SignKind, tensors: Any, call: Callable[[], Any]) -> Any:
        if _is_compiling():
            return call()
        self.before(kind, tensors)
        self._running.append(kind)
        self.last_kind = kind
        try:
            return call()
        finally:
            self._running.pop()
            self.after(kind)


def intercept_signs(patches: Patches, before: Callable[[Sign], None], after: Callable[[SignKind], None]) -> None:
    teller = _Teller(before, after)
    own_engine = torch.autograd.Variable._execution_engine

    class Engine(torch._C._ImperativeEngine):
        def run_backward(self, tensors: Any, *arguments: Any, **keywords: Any) -> Any:
            kind = SignKind.BACKWARD if keywords.get("accumulate_grad") else SignKind.GRAD
            return teller.call(kind, tensors, lambda: own_engine.run_backward(tensors, *arguments, **keywords))

    def intercept_compiler() -> None:
        # Where these private parts are gone, compiled code runs as ever, but a step within one graph is not seen.
        with contextlib.suppress(AttributeError, ImportError):
            teller.hide_from_compiler()
            _intercept_graphs(patches, teller)

    patches.set(torch.autograd.Variable, "_execution_engine", Engine())
    _hook_optimizers(patches, teller)
    _intercept_cuda_graphs(patches, teller)
    # The compiler takes seconds to import, so this waits until the script has done that.
    patches.callback(around_import("torch._dynamo", after=intercept_compiler))


def _hook_optimizers(patches: Patches, teller: _Teller) -> None:
    optimizers = sys.modules["torch.optim.optimizer"]

    def before_step(optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not _is_compiling():
            groups = getattr(optimizer, "param_groups", None)
            teller.before(SignKind.OPTIMIZER, groups[0].get("params", ()) if groups else ())

    def after_step(optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not _is_compiling():
            teller.after(SignKind.OPTIMIZER)

    for name, hook in (("pre", before_step), ("post", after_step)):
        # The compiler skips our files, and a call into one would break its graph. It must trace these two.
        hook.__code__ = hook.__code__.replace(co_filename=HOOKS_FILE)
        # torch 1 has no such hooks.
        if register := getattr(optimizers, f"register_optimizer_step_{name}_hook", None):
            patches.callback(register(hook).remove)


def _intercept_cuda_graphs(patches: Patches, teller: _Teller) -> None:
    graph_class = torch.cuda.CUDAGraph
    own_begin, own_end, own_replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay
    # Of each graph that has captured a sign, its kind and a tensor that tells its device.
    signs: weakref.WeakKeyDictionary[Any, tuple[SignKind, Any]] = weakref.WeakKeyDictionary()

    def capture_begin(graph: Any, *arguments: Any, **keywords: Any) -> None:
        teller.last_kind = None
        own_begin(graph, *arguments, **keywords)

    def capture_end(graph: Any) -> None:
        own_end(graph)
        if teller.last_kind:
            signs[graph] = teller.last_kind, [torch.empty(0, device="cuda")]

    def replay(graph: Any) -> None:
        if graph not in signs:
            return own_replay(graph)
        return teller.call(*signs[graph], lambda: own_replay(graph))

    for function in (capture_begin, capture_end, replay):
        patches.set(graph_class, function.__name__, function)


def _intercept_graphs(patches: Patches, teller: _Teller) -> None:
    output_graph = importlib.import_module("torch._dynamo.output_graph").OutputGraph
    own_compile = output_graph.call_user_compiler

    @functools.wraps(own_compile)
    def call_user_compiler(self: Any, module: Any, *arguments: Any, **keywords: Any) -> Any:
        kind = _sign_in(module.graph)
        compiled = own_compile(self, module, *arguments, **keywords)
        if kind is None:
            return compiled

        @functools.wraps(compiled)
        def run_graph(*inputs: Any) -> Any:
            return teller.call(kind, inputs, lambda: compiled(*inputs))

        return run_graph

    patches.set(output_graph, "call_user_compiler", call_user_compiler)


def _sign_in(graph: Any) -> SignKind | None:
    if any(_OPTIMIZERS_FOLDER in (node.meta.get("stack_trace") or "") for node in graph.nodes):
        return SignKind.OPTIMIZER
    if any(getattr(node.target, "__name__", None) in _GRAD_FUNCTIONS for node in graph.nodes):
        return SignKind.GRAD
    return None
