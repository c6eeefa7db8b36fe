"""Messages between the engine and a worker: JSON, with bytes and arrays beside it."""

import dataclasses
import json
import socket
import struct
from typing import Any

import numpy as np

from ...model import calls, draws, ids, interfaces, loaders, sample, snapshot, spec

_LENGTH = struct.Struct("!Q")
# The dataclasses that a message may hold, by their names.
_RECORDS = {
    name: kind
    for module in (calls, draws, ids, interfaces, loaders, sample, snapshot, spec)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def send(connection: socket.socket, message: Any) -> None:
    blobs: list[bytes] = []

    def encode(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            return {"__record__": type(value).__name__, **vars(value)}
        if isinstance(value, bytes):
            blobs.append(value)
            return {"__blob__": len(value)}
        blobs.append(value.tobytes())
        return {"__blob__": len(blobs[-1]), "dtype": value.dtype.str, "shape": value.shape}

    text = json.dumps(message, default=encode).encode()
    connection.sendall(b"".join([_LENGTH.pack(len(text)), text, *blobs]))


def receive(connection: socket.socket) -> Any:
    def decode(value: dict[str, Any]) -> Any:
        if "__record__" in value:
            return _RECORDS[value.pop("__record__")](**value)
        if "__blob__" not in value:
            return value
        blob = _read(connection, value["__blob__"])
        if "dtype" not in value:
            return bytes(blob)
        return np.frombuffer(blob, value["dtype"]).reshape(value["shape"])

    (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    return json.loads(_read(connection, length), object_hook=decode)


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data
