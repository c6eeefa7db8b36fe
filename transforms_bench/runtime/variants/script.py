"""Running a training script, unchanged, until it first iterates a DataLoader.

It runs in a thread of its own, which then waits for ever. An exception would run its `finally` blocks, which may save a
checkpoint or delete the data, and a bare `except` would let it go on.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from ...model.errors import InputError
from ..user_files.loading import compile_file, describe_error, enter_folder


def capture_loader(path: str, arguments: list[str], nth: int) -> DataLoader[Any]:
    file = Path(path).resolve()
    code = compile_file(str(file))
    module = types.ModuleType("__main__")
    module.__file__ = str(file)
    enter_folder(file, module)
    watch = _Watch(nth, lambda: exec(code, vars(module)))
    with contextlib.ExitStack() as restore:

        def replace(owner: Any, name: str, value: Any) -> None:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        # The script may have redirected these, and will never put them back.
        for name, value in (("argv", [path, *arguments]), ("stdout", sys.stdout), ("stderr", sys.stderr)):
            replace(sys, name, value)
        restore.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        sys.modules["__main__"] = module
        replace(DataLoader, "__init__", watch.noting_creation(DataLoader.__init__))
        replace(DataLoader, "__iter__", watch.noting_iteration(DataLoader.__iter__))
        replace(torch.autograd, "backward", watch.on_training)
        replace(torch.multiprocessing, "spawn", watch.on_spawning)
        replace(torch.multiprocessing, "start_processes", watch.on_spawning)
        # Only the main thread may set handlers, and the script's would take Ctrl-C from the run.
        replace(signal, "signal", lambda number, _: signal.getsignal(number))
        replace(os, "_exit", watch.on_exit(os._exit))
        threading.Thread(target=watch.run, name="script", daemon=True).start()
        outcome = watch.outcome.get()
    if isinstance(outcome, str):
        raise InputError(f"--script {path} {outcome}")
    return outcome


class _Watch:
    def __init__(self, nth: int, script: Callable[[], None]) -> None:
        self._nth = nth
        self._script = script
        self._process = os.getpid()
        self._made: list[DataLoader[Any]] = []
        self._iterated: list[DataLoader[Any]] = []
        # The loader, or why there is none.
        self.outcome: queue.Queue[DataLoader[Any] | str] = queue.Queue()

    def run(self) -> None:
        try:
            self._script()
            ending = "ended"
        except SystemExit as stop:
            ending = f"exited with {stop.code!r}" if stop.code else "exited"
        except BaseException as error:
            hint = "" if sys.argv[1:] else " Its own arguments go after --."
            self.outcome.put(f"failed before it reached the DataLoader.{hint}\n{describe_error(error)}")
            return
        self.outcome.put(self._without_loader(ending))

    def _without_loader(self, ending: str) -> str:
        if self._iterated:
            return f"{ending} after it had iterated {len(self._iterated)} DataLoader(s). Give a smaller --nth-loader."
        return f"{ending} without iterating a DataLoader. Give it the arguments with which it trains, after --."

    def _stop(self, outcome: DataLoader[Any] | str) -> None:
        self.outcome.put(outcome)
        threading.Event().wait()

    def noting_creation(self, initialise: Callable[..., None]) -> Callable[..., None]:
        def __init__(loader: DataLoader[Any], *args: Any, **kwargs: Any) -> None:
            initialise(loader, *args, **kwargs)
            self._made.append(loader)

        return __init__

    def noting_iteration(self, iterate: Callable[..., Any]) -> Callable[..., Any]:
        def __iter__(loader: DataLoader[Any]) -> Any:
            if os.getpid() == self._process and loader not in self._iterated:
                self._iterated.append(loader)
                if len(self._iterated) == self._nth:
                    self._stop(loader)
            return iterate(loader)

        return __iter__

    def on_training(self, *_: Any, **__: Any) -> None:
        """The loaders that it would iterate later count in the order in which it made them."""
        loaders = self._iterated + [loader for loader in self._made if loader not in self._iterated]
        if self._iterated and len(loaders) >= self._nth:
            self._stop(loaders[self._nth - 1])
        self._stop(self._without_loader("began to train, and was stopped,"))

    def on_spawning(self, *_: Any, **__: Any) -> None:
        self._stop("starts its training in other processes, and was stopped. Give it the arguments for one process.")

    def on_exit(self, leave: Callable[[int], Any]) -> Callable[[int], Any]:
        return lambda code: self._stop(self._without_loader("exited")) if os.getpid() == self._process else leave(code)
