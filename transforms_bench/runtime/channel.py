"""The channel between the engine and a worker, which is a `multiprocessing.connection.Connection`.

A message is a pickle of our own classes and Python's. The two ends may differ in their NumPy, and only one has the
user's modules, so arrays cross as bytes, and numbers and text of other classes as plain ones. Nothing that a step or a
wrapper prints can corrupt a message.
"""

from __future__ import annotations

import io
import pickle
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import numpy as np

from .model.messages import StepFailed
from .model.names import InputError, Word
from .process import move_to

# The newest that every supported Python reads.
_PROTOCOL = 5


class _Portable(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _array, (bytearray(value.tobytes()), value.dtype.str, value.shape)
        plain = value.item() if isinstance(value, np.generic) else value
        if isinstance(plain, str) and not isinstance(plain, Word):
            return str, (str.__str__(plain),)
        for kind in (bool, int, float):
            if isinstance(plain, kind):
                return kind, (kind(plain),)
        return NotImplemented


def _array(data: bytearray, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape)


def send(connection: Connection, message: Any) -> None:
    pickled = io.BytesIO()
    _Portable(pickled, _PROTOCOL).dump(message)
    connection.send_bytes(pickled.getvalue())


# --- The worker's end.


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
