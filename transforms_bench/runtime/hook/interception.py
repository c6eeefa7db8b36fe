"""Seeing a script make and iterate its DataLoaders, of whatever subclass, and train.

DataLoader's methods are patched in the class and in each subclass, also in later ones. Observers are told of each call,
and may stand in for it. Every script shares these places, so nothing here knows a framework.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils.data import DataLoader

from ..patches import Patches, around_import


class Observer(Protocol):
    """What is told of a script's DataLoaders."""

    def made(self, loader: Any) -> None: ...

    def iterate(self, loader: Any, own_iter: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """It stands in for `iter(loader)`."""

    def before_sign(self, sign: Sign) -> None: ...

    def after_sign(self, kind: SignKind) -> None: ...


# There are several where a hooked script has a `watch` block of its own.
_observers: list[Observer] = []
_patches = Patches()
# Each thread has its own grad mode, which is on at first. One that fetches ahead works for the code that started it.
_started_without_gradients: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def intercept(observer: Observer) -> None:
    if not _observers:
        _wrap_loaders()
        intercept_signs(_patches, _before_sign, _after_sign)
        _note_grad_mode_of_new_threads()
    _observers.append(observer)


def stop_intercepting(observer: Observer) -> None:
    _observers.remove(observer)
    if not _observers:
        _patches.close()


def has_gradients() -> bool:
    return torch.is_grad_enabled() and threading.current_thread() not in _started_without_gradients


def _note_grad_mode_of_new_threads() -> None:
    own_start = threading.Thread.start

    @functools.wraps(own_start)
    def start(self: threading.Thread) -> None:
        if not has_gradients():
            _started_without_gradients.add(self)
        own_start(self)

    _patches.set(threading.Thread, "start", start)


def _before_sign(sign: Sign) -> None:
    for observer in _observers:
        observer.before_sign(sign)


def _after_sign(kind: SignKind) -> None:
    for observer in _observers:
        observer.after_sign(kind)


def _wrap_loaders() -> None:
    wrappers: set[Callable[..., Any]] = set()

    def noting_creation(own_init: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(own_init)
        def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
            own_init(self, *arguments, **keywords)
            for observer in _observers:
                observer.made(self)

        return __init__

    def noting_iteration(own_iter: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(own_iter)
        def __iter__(self: Any) -> Any:
            outermost = type(self).__iter__
            # A subclass calls its parent's from its own, or from __init__ to keep its workers.
            if outermost is not __iter__ and outermost in wrappers:
                return own_iter(self)
            start_epoch = functools.partial(own_iter, self)
            for observer in _observers:
                start_epoch = functools.partial(observer.iterate, self, start_epoch)
            return start_epoch()

        return __iter__

    def wrap_class(kind: Any) -> None:
        for name, wrap in (("__init__", noting_creation), ("__iter__", noting_iteration)):
            if getattr(kind, name) not in wrappers:
                wrapper = wrap(getattr(kind, name))
                wrappers.add(wrapper)
                _patches.set(kind, name, wrapper)
        for subclass in kind.__subclasses__():
            wrap_class(subclass)

    def __init_subclass__(kind: Any, **keywords: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**keywords)
        wrap_class(kind)

    wrap_class(DataLoader)
    _patches.set(DataLoader, "__init_subclass__", classmethod(__init_subclass__))


# --- The signs that a script trains: a backward pass, `autograd.grad`, and an optimizer's step.
#
# The first two meet in autograd's engine, whatever they were called through, and torch has global hooks for the third.
# torch.compile or a CUDA graph may capture any of them, and then no Python runs. The graph's own call is the sign. What
# the compiler runs while it traces is none.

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
