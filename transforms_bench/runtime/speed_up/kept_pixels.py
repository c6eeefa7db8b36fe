"""Decoded pixels on disk, shared by workers and by later runs."""

import contextlib
import hashlib
import os
import shutil
import struct
import uuid
import warnings
from pathlib import Path
from typing import Any

import numpy as np

# A checksum of all that follows it, and the height, the width and the channels.
_HEADER = struct.Struct("<4Q")
# The ledger has a byte for each block that was set aside. Appending to it needs no lock.
_LEDGER = "ledger"
_BLOCK_BYTES = 4096
# Checkpoints and logs must still fit on the disk.
_LEAST_FREE_BYTES = 2e9


class KeptPixels:
    """A file goes by a hash of the encoded bytes, so a changed image has another. Whatever fails here is a miss."""

    def __init__(self, folder: str, limit_gb: float) -> None:
        self._folder = Path(folder)
        self._most_blocks = limit_gb * 1e9 / _BLOCK_BYTES
        self._is_full = False

    def path_of(self, encoded: Any, decoder: str) -> Path:
        """`decoder` names all else on which the pixels depend."""
        digest = hashlib.sha256(decoder.encode())
        digest.update(encoded)
        name = digest.hexdigest()
        return self._folder / name[:2] / name[2:]

    def get(self, path: Path) -> Any:
        try:
            with open(path, "rb", buffering=0) as file:
                words = np.empty(os.fstat(file.fileno()).st_size // 8, "<u8")
                is_whole = file.readinto(words.data) == words.nbytes > _HEADER.size
        except OSError:
            return None
        if not is_whole or words[0] != _checksum(words):
            return None
        _, height, width, channels = _HEADER.unpack_from(words.data)
        pixels = words.view(np.uint8)[_HEADER.size :][: height * width * max(channels, 1)]
        return pixels.reshape((height, width, channels) if channels else (height, width))

    def put(self, path: Path, pixels: Any) -> None:
        if self._is_full or pixels.dtype != np.uint8:
            return
        words = np.zeros((_HEADER.size + pixels.size + 7) // 8, "<u8")
        _HEADER.pack_into(words.data, 0, 0, *(*pixels.shape, 0)[:3])
        words.view(np.uint8)[_HEADER.size :][: pixels.size] = pixels.ravel()
        words[0] = _checksum(words)
        # A reader sees a file only once it is whole, also if its writer is killed, or two write at once.
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._is_full = not self._set_aside(words.nbytes)
            if not self._is_full:
                unfinished.write_bytes(words.data)
                unfinished.replace(path)
        except OSError as error:
            warnings.warn(f"No more decoded images are kept in {self._folder}: {error}", stacklevel=1)
            self._is_full = True
            with contextlib.suppress(OSError):
                unfinished.unlink()

    def _set_aside(self, size: int) -> bool:
        blocks = size // _BLOCK_BYTES + 1
        with open(self._folder / _LEDGER, "ab", buffering=0) as ledger:
            if ledger.tell() + blocks > self._most_blocks:
                return False
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                raise OSError(f"its disk has less than {_LEAST_FREE_BYTES / 1e9:g} GB free")
            ledger.write(bytes(blocks))
            return ledger.tell() <= self._most_blocks


def room_in(folder: Path, limit_gb: float) -> float:
    """How many more GB it takes. It may not be there yet."""
    ledger = folder / _LEDGER
    used = ledger.stat().st_size * _BLOCK_BYTES if ledger.exists() else 0
    free = shutil.disk_usage(next(one for one in (folder, *folder.parents) if one.exists())).free
    return max(min(limit_gb * 1e9 - used, free - _LEAST_FREE_BYTES), 0) / 1e9


def _checksum(words: Any) -> int:
    """It finds what a crash of the machine leaves: a file that is cut short, or has zeros in place of some blocks."""
    return (int(words[1:].sum()) + len(words)) % 2**64
