"""Decoding a large JSON file, in whichever encoding or dialect it was saved."""

import codecs
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from ...model.errors import InputError, reason
from .. import limits
from ..notes import Notes

T = TypeVar("T")

_NOT_A_NUMBER = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)')
# Python's json module writes the undecodable bytes of a file name as lone surrogates, which strict JSON forbids.
# They travel as private-use characters until `restore_name`.
_ESCAPE = re.compile(rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[dD][cC]([89a-fA-F]\w)")
_STAND_INS = {0xF700 + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}


def restore_name(name: str) -> str:
    return name if name.isascii() else name.translate(_STAND_INS)


def decode_file(path: Path, decode: Callable[[bytes], T], notes: Notes) -> T:
    """Apply `decode` to the file's text. Its `msgspec.ValidationError` is left to the caller."""
    text = _as_utf8(_read(path), path, notes)
    try:
        try:
            return decode(text)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError as error:
            if "truncated" in str(error):
                raise
            text = _without_python_extensions(text, path, notes)
            return decode(text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        raise InputError(f"{path} {_syntax_problem(text, str(error))}") from None
    except RecursionError:
        raise InputError(f"{path} is nested far deeper than COCO's five levels. Export it again.") from None


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.ANNOTATION_FILE_BYTES:
            raise InputError(f"{path} is past the limit of {limits.ANNOTATION_FILE_BYTES >> 30} GiB. Export a part.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}. Check the path and its permissions.") from None


def _as_utf8(data: bytes, path: Path, notes: Notes) -> bytes:
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise InputError(f"{path} is a compressed archive. Unpack it, and name the .json file.")
    encoding = json.detect_encoding(data)
    if encoding.startswith(("utf-16", "utf-32")):
        try:
            return data.decode(encoding).encode()
        except UnicodeError:
            raise InputError(f"{path} is not readable text. Name a COCO .json file, saved as UTF-8.") from None
    data = data.removeprefix(codecs.BOM_UTF8)
    if not data.isascii() and not _is_utf8(data):
        notes.add("files that are not UTF-8, read as Windows-1252", path.name)
        return data.decode("cp1252", "replace").encode()
    return data


def _is_utf8(data: bytes, chunk: int = 2**24) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), chunk):
            decoder.decode(data[start : start + chunk], final=start + chunk >= len(data))
    except UnicodeDecodeError:
        return False
    return True


def _without_python_extensions(text: bytes, path: Path, notes: Notes) -> bytes:
    pieces, done = [], 0
    if b"NaN" in text or b"Infinity" in text:
        for match in _NOT_A_NUMBER.finditer(text):
            if match.lastindex:
                notes.add("NaN or Infinity values, read as empty", f"byte {match.start():,} of {path.name}")
                pieces.append(memoryview(text)[done : match.start()])
                done = match.end()
    text = b"null".join([*pieces, memoryview(text)[done:]])
    return _ESCAPE.sub(lambda match: b"\\uf7" + match[1] if match[1] else match[0], text)


def _syntax_problem(text: bytes, message: str) -> str:
    if not text or text.isspace():
        return "is empty. Export or download it again."
    if "truncated" in message:
        return "is truncated: the JSON ends early. Export or download it again."
    line = ""
    if position := re.search(r" \(byte (\d+)\)", message):
        line = " at line " + str(text.count(b"\n", 0, int(position[1])) + 1)
        message = message.replace(position[0], "")
    return f"is not valid JSON{line} ({message}). Mend it there, or export it again in COCO format."
