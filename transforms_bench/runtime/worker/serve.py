"""The program that another interpreter runs: `python serve.py SOCKET LIMIT`. It serves one LocalRunner.

It talks over a socket, so that nothing which a step or a wrapper script prints can corrupt a message.
"""

from __future__ import annotations

import os
import sys

# Python puts this file's folder first, where our modules would hide others of the same name.
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.dirname(os.path.realpath(__file__))]

import fcntl
import gc
import importlib.util
import re
import signal
import socket
from typing import Any

OLDEST_PYTHON = (3, 9)
OLDEST_TORCHVISION = (0, 18)
# Each module, with the package that installs it.
_REQUIRED = {"torch": "torch", "torchvision": "torchvision", "PIL": "pillow", "pycocotools": "pycocotools"}


def _die_with(lifeline: socket.socket) -> None:
    """When the engine's end closes, for whatever reason, SIGIO ends this process, even inside native code."""
    on_close = signal.SIG_DFL if sys.platform == "linux" else lambda *_: os._exit(1)
    signal.signal(signal.SIGIO, on_close)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    flags = fcntl.fcntl(lifeline, fcntl.F_GETFL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, flags | os.O_ASYNC)


def _import_own_package() -> None:
    """By location: adding its parent to sys.path would bring the main environment's packages along."""
    folder = os.path.abspath(os.path.join(__file__, os.pardir, os.pardir, os.pardir))
    spec = importlib.util.spec_from_file_location("transforms_bench", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = package
    spec.loader.exec_module(package)


def _major_and_minor(version: str) -> tuple[int, ...]:
    numbers = re.findall(r"\d+", version)
    return tuple(map(int, numbers[:2]))


def _missing_requirement() -> str | None:
    for module, package in _REQUIRED.items():
        try:
            version = getattr(importlib.import_module(module), "__version__", "")
        except Exception as error:
            return f"it cannot import {module} ({type(error).__name__}: {error}). Install {package} there."
        if module == "torchvision" and _major_and_minor(version) < OLDEST_TORCHVISION:
            return f"it has torchvision {version}; the oldest that is supported is 0.18. Use a newer one."
    return None


def _serve(connection: socket.socket, limit_s: float) -> None:
    # Every round pays for these imports. Collections would take a fifth of their time, and find nothing.
    gc.disable()
    if problem := _missing_requirement():
        sys.exit(problem)

    from transforms_bench.model.errors import InputError
    from transforms_bench.model.interfaces import StepFailed
    from transforms_bench.runtime.runner import LocalRunner
    from transforms_bench.runtime.worker import wire
    from transforms_bench.runtime.worker.cores import move_to

    gc.freeze()
    gc.enable()
    runner = LocalRunner(limit_s, interruptible=False)
    reply: dict[str, Any] = {"value": None}
    while True:
        wire.send(connection, reply)
        method, arguments, core = wire.receive(connection)
        move_to(core)
        try:
            reply = {"value": getattr(runner, method)(*arguments)}
        except StepFailed as failure:
            reply = {"failed": [failure.step, failure.message]}
        except InputError as error:
            reply = {"refused": str(error)}


def main(address: str, limit_s: str) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"this is Python {sys.version.split()[0]}; the oldest that is supported is 3.9")
    connection = socket.socket(socket.AF_UNIX)
    lifeline = socket.socket(socket.AF_UNIX)
    for end in (connection, lifeline):
        end.connect(address)
    _die_with(lifeline)
    _import_own_package()
    _serve(connection, float(limit_s))


if __name__ == "__main__":
    main(*sys.argv[1:])
