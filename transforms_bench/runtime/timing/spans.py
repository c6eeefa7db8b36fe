"""Timing calls that the user's own code makes: the transforms inside a step or a Dataset, and reading and decoding.

An object is timed through its class and a function through a stand-in, until `close` puts everything back.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torchvision.io
from PIL import Image, ImageFile

from ..tree.nodes import Node, Place
from ..variants.user_steps import is_albumentations
from .timer import Clock

# From a step's index, its call and that call's arguments.
Wrap = Callable[..., Any]

_TORCHVISION_LOADERS = ("read_file", "read_image", "decode_image", "decode_jpeg", "decode_png")


class Recorder:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._undo = contextlib.ExitStack()
        self._patched: set[Any] = set()
        # For each node, its children by the ids of their targets.
        self._children: dict[int, dict[int, Node]] = {}
        self._current: Node | None = None
        self._thread = 0
        self._loading = False
        self._wrap: Callable[..., Any] | None = None
        self._steps: dict[int, int] = {}
        # Of the last recording: by the id of each node that ran; and the step that raised.
        self.times_ns: dict[int, int] = {}
        self.load_ns = 0
        self.failed_in: str | None = None

    def close(self) -> None:
        self._undo.close()
        self._patched.clear()

    def watch(self, root: Node) -> None:
        for parent in (root, *root.descendants()):
            self._children[id(parent)] = {id(child.target): child for child in parent.children}
        for node in (root, *root.descendants()):
            if is_albumentations(node.target) and id(node.target) not in self._patched:
                # Seeding replaces its generators.
                self._patched.add(id(node.target))
                self._undo.callback(vars(node.target).update, dict(vars(node.target)))
        for node in root.descendants():
            for place in node.places:
                self._replace(place, self._stand_in(node.target))
            if not node.places and (kind := type(node.target)) not in self._patched:
                self._patched.add(kind)
                with contextlib.suppress(TypeError):  # A class of native code cannot be changed.
                    self._set(kind, "__call__", self._method(kind.__call__))

    def watch_loading(self, objects: list[Any], named: list[Place]) -> None:
        """The usual readers and decoders, also under the names that the user's code has imported them by."""
        owners = [(Image, "open"), (ImageFile.ImageFile, "load"), (np, "load")]
        owners += [(torchvision.io, name) for name in _TORCHVISION_LOADERS if hasattr(torchvision.io, name)]
        owners += [(sys.modules["cv2"], name) for name in ("imread", "imdecode") if "cv2" in sys.modules]
        loaders = [getattr(*owner) for owner in owners]
        loaders += [getattr(loader, "__wrapped__", None) for loader in loaders]
        places = [(scope, name) for scope, name in named if any(scope[name] is one for one in loaders if one)]
        places += [(vars(one), "loader") for one in objects if callable(getattr(one, "__dict__", {}).get("loader"))]
        for owner, name in owners:
            if (owner, name) not in self._patched:
                self._patched.add((owner, name))
                self._set(owner, name, self.as_load(getattr(owner, name)))
        for scope, name in places:
            self._replace((scope, name), self.as_load(scope[name]))

    def begin(self) -> None:
        self.times_ns = {}
        self.load_ns = 0
        self.failed_in = None
        self._thread = threading.get_ident()

    def within(self, node: Node, call: Callable[..., Any], *inputs: Any, wrap: Wrap | None = None) -> Any:
        """Records the node's children while `call` runs. `wrap` stands around each of them."""
        self._current = node
        self._wrap = wrap
        self._steps = {id(child): index for index, child in enumerate(node.children)} if wrap else {}
        try:
            return call(*inputs)
        finally:
            self._current = None

    def as_load(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def load(*args: Any, **kwargs: Any) -> Any:
            if self._current is None or self._loading or threading.get_ident() != self._thread:
                return call(*args, **kwargs)
            self._loading = True
            start = self._clock()
            try:
                return call(*args, **kwargs)
            finally:
                self._loading = False
                self.load_ns += self._clock() - start

        return load

    def _timed(self, target: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        parent = self._current
        node = parent and self._children[id(parent)].get(id(target))
        if not node or self._loading or threading.get_ident() != self._thread:
            return call(*args, **kwargs)
        if self._wrap and id(node) in self._steps:
            call = functools.partial(self._wrap, self._steps[id(node)], call)
        # Pillow decodes lazily, so loading can happen inside a step. It is taken out of every span around it.
        self._current = node
        start = self._clock() - self.load_ns
        try:
            return call(*args, **kwargs)
        except BaseException:
            self.failed_in = node.name
            raise
        finally:
            spent = self._clock() - self.load_ns - start
            self._current = parent
            self.times_ns[id(node)] = self.times_ns.get(id(node), 0) + spent

    def _method(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(target: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._current is None:
                return original(target, *args, **kwargs)
            return self._timed(target, types.MethodType(original, target), args, kwargs)

        return __call__

    def _stand_in(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(function)(lambda *args, **kwargs: self._timed(function, function, args, kwargs))

    def _set(self, owner: Any, name: str, value: Any) -> None:
        own = vars(owner).get(name)
        setattr(owner, name, value)
        self._undo.callback(lambda: delattr(owner, name) if own is None else setattr(owner, name, own))

    def _replace(self, place: Place, value: Any) -> None:
        owner, key = place
        if (id(owner), key) not in self._patched:
            self._patched.add((id(owner), key))
            self._undo.callback(owner.__setitem__, key, owner[key])
            owner[key] = value
