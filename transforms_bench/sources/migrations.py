"""Sample files of version 1."""

import hashlib
import json

import msgspec

from ..model.archive import Entry

_RENAMED = {"solid": "ordinary_annotations", "turn": "exif_rotated"}
_OLD_NAMES = {new: old for old, new in _RENAMED.items()}


def upgrade(manifest: bytes) -> str:
    """What it watched is left behind: only the cache needs that, and the cache keeps each version apart."""
    renamed = json.loads(manifest, object_hook=lambda one: {_RENAMED.get(key, key): one[key] for key in one})
    return json.dumps({**renamed, "watched": {}})


def fingerprint(entries: list[Entry]) -> str:
    """Of the entries as version 1 spelled them, since results and submissions hold fingerprints."""
    spelled = [{_OLD_NAMES.get(key, key): value for key, value in vars(entry).items()} for entry in entries]
    return hashlib.sha256(msgspec.json.encode(spelled)).hexdigest()[:16]
