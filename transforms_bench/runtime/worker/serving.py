"""The worker's end of the socket. With a socket, nothing that a step or a wrapper prints can corrupt a message."""

import importlib
import socket
from typing import Any, NoReturn

from ...model.errors import InputError
from ...model.interfaces import StepFailed
from ..runner import LocalRunner
from . import wire
from .cores import move_to


def serve(connection: socket.socket, runner: LocalRunner) -> NoReturn:
    """Answers calls of the runner's methods. "MODULE:FUNCTION" names a function that takes the runner first."""
    while True:
        method, arguments, core = wire.receive(connection)
        move_to(core)
        try:
            reply = {"value": _call(runner, method, arguments)}
        except StepFailed as failure:
            reply = {"failed": [failure.step, failure.message]}
        except InputError as error:
            reply = {"refused": str(error)}
        wire.send(connection, reply)


def _call(runner: LocalRunner, method: str, arguments: list[Any]) -> Any:
    module_name, _, name = method.rpartition(":")
    if not module_name:
        return getattr(runner, name)(*arguments)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"this needs all of transforms_bench in its environment ({error}). Install it there."
        ) from None
    return getattr(module, name)(runner, *arguments)
