"""Sample files of versions 1 and 2, and the notes that they and old results hold as text."""

import json
import re
from typing import Any

import msgspec

from ..model.archive import Entry
from ..model.files import digest
from .notes import BOXES_ONLY, Note

_RENAMED_IN_VERSION_2 = {"solid": "ordinary_annotations", "turn": "exif_rotated"}
_NAMES_IN_VERSION_1 = {new: old for old, new in _RENAMED_IN_VERSION_2.items()}
# An example can hold anything, even a line break or another note.
_NOTE_AS_TEXT = re.compile(r"(?P<cause>.*?): (?P<count>[0-9][0-9,]*) \(first: (?P<example>.*)\)", re.DOTALL)


def upgrade(manifest: bytes, version: int) -> str:
    """An older manifest in today's form. Raises ValueError or KeyError if it is damaged."""
    if version < 2:
        content = json.loads(manifest, object_hook=_with_names_of_version_2)
        # Only the cache needs what was watched, and the cache keeps each version apart.
        content["watched"] = {}
    else:
        content = json.loads(manifest)
    content["collections"] = msgspec.convert(content["collections"], list[dict[str, Any]])
    for collection in content["collections"]:
        lines = msgspec.convert(collection["notes"], list[str])
        # That one line follows from `has_masks`.
        notes = [_read_note(line) for line in lines if line != BOXES_ONLY]
        collection["notes"] = msgspec.to_builtins(notes)
    return json.dumps(content)


def _with_names_of_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED_IN_VERSION_2.get(key, key): value for key, value in fields.items()}


def _read_note(line: str) -> Note:
    match = _NOTE_AS_TEXT.fullmatch(line)
    if match is None:
        raise ValueError(f"the note {line!r} has no count")
    return Note(match["cause"], _read_count(match["count"]), match["example"])


def _read_count(text: str) -> int:
    return int(text.replace(",", ""))


def count_in(lines: list[str], cause: str) -> int:
    """The count of one cause, from notes that were saved as text."""
    total = 0
    for line in lines:
        if match := re.match(rf"{cause}: ([0-9,]+)", line):
            total += _read_count(match[1])
    return total


def fingerprint(entries: list[Entry]) -> str:
    """Of the entries with the keys of version 1, since results and submissions hold fingerprints."""
    old_entries = [_with_names_of_version_1(vars(entry)) for entry in entries]
    return digest(msgspec.json.encode(old_entries))


def _with_names_of_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    return {_NAMES_IN_VERSION_1.get(key, key): value for key, value in fields.items()}
