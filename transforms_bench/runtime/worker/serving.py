"""The worker's end."""

from __future__ import annotations

from multiprocessing.connection import Connection
from typing import Any, NoReturn

from ...model.errors import InputError
from ...model.interfaces import StepFailed
from .cores import move_to
from .wire import send


def serve(connection: Connection, runner: Any) -> NoReturn:
    """Answers each call of a method of the runner, or of a function that takes it, with its value or its error."""
    while True:
        try:
            method, arguments, core = _receive(connection)
            move_to(core)
            reply = getattr(runner, method)(*arguments) if isinstance(method, str) else method(runner, *arguments)
        except (StepFailed, InputError) as error:
            reply = error
        send(connection, reply)


def _receive(connection: Connection) -> Any:
    try:
        return connection.recv()
    except ImportError as error:
        raise InputError(
            f"this needs all of transforms_bench in its environment ({error}). Install it there."
        ) from None
