"""Parsing a large JSON file, in whichever encoding or dialect it was saved."""

import json
from pathlib import Path
from typing import Any

import charset_normalizer
import msgspec

from ...model.errors import InputError, reason
from .. import limits
from ..foreign import describe_foreign
from ..notes import Notes

# None would not do: a file may hold null.
_NOT_STRICT = object()


def decode_file(path: Path, shape: Any, unparsed: tuple[str, ...], notes: Notes) -> Any:
    """The file as `shape`, whose `unparsed` fields are msgspec.Raw. A ValidationError is left to the caller."""
    content: bytes | str
    try:
        # Plain UTF-8 is parsed in place, since the text of a large file would double its memory.
        content = _read(path)
        decoded = _parse_strictly(content, shape, path)
        if decoded is _NOT_STRICT:
            content = _as_text(content, path, notes)
            decoded = _parse_strictly(content, shape, path)
        if decoded is _NOT_STRICT:
            decoded = msgspec.convert(_parse_pythons_dialect(content, unparsed, path, notes), shape)
        return decoded
    except UnicodeError:
        raise InputError(f"{path} holds text that is not Unicode. Export it again, as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested far deeper than COCO's five levels. Export it again.") from None


def _parse_strictly(content: bytes | str, shape: Any, path: Path) -> Any:
    """_NOT_STRICT where another encoding or dialect may still read it."""
    # With the hook, a number that is out of range is infinite, and no error.
    decoder = msgspec.json.Decoder(shape, float_hook=float)
    try:
        return decoder.decode(content)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeError) as error:
        if "truncated" in str(error):
            problem = "truncated: the JSON ends early" if content.strip() else "empty"
            raise InputError(f"{path} is {problem}. Export or download it again.") from None
        return _NOT_STRICT


def _read(path: Path) -> bytes:
    if foreign := describe_foreign(path):
        raise InputError(foreign)
    try:
        if path.stat().st_size > limits.ANNOTATION_FILE_BYTES:
            raise InputError(f"{path} is past the limit of {limits.ANNOTATION_FILE_BYTES >> 30} GiB. Export a part.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}. Check the path and its permissions.") from None


def _as_text(data: bytes, path: Path, notes: Notes) -> str:
    # With one character to judge by, the first encoding that fits wins. By style, rare UTF-8 names would be misread.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), "cp1252", "latin_1"]
    match = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path} is not readable text. Name a COCO .json file, saved as UTF-8.")
    if match.encoding in encodings[1:]:
        notes.add("files that are not UTF-8, read as Windows-1252", path.name)
    return str(match)


def _parse_pythons_dialect(text: bytes | str, unparsed: tuple[str, ...], path: Path, notes: Notes) -> Any:
    """Python writes NaN, and lone surrogates for a file name that is not UTF-8. Strict JSON has neither."""

    def shrink(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {key: msgspec.Raw(json.dumps(fields[key])) for key in unparsed if key in fields}

    def as_empty(constant: str) -> None:
        notes.add("NaN or Infinity values, read as empty", f"{constant} in {path.name}")

    try:
        return json.loads(text, object_hook=shrink, parse_constant=as_empty)
    except ValueError as error:
        where = f" at line {error.lineno} ({error.msg})" if isinstance(error, json.JSONDecodeError) else f" ({error})"
        raise InputError(f"{path} is not valid JSON{where}. Mend it there, or export it in COCO format.") from None
