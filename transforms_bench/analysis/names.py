"""Naming variants by letter."""

from ..model.errors import InputError, suggest


def letter(index: int) -> str:
    """a to z, then aa, ab, and so on."""
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("a") + index % 26)


def find_variant(wanted: str | None, names: list[str], option: str, task: str) -> int:
    """The index of a variant given by its name or its letter; the first by default."""
    if wanted is None:
        return 0
    if wanted in names:
        return names.index(wanted)
    loose = wanted.lower().replace(" ", "")
    letters = [letter(index) for index in range(len(names))]
    for keys, key in (([name.lower().replace(" ", "") for name in names], loose), (letters, loose.strip("[]"))):
        if key in keys:
            return keys.index(key)
    raise InputError(f"{option}: {task} has no variant {wanted!r}. {suggest(wanted, names)} A letter works too.")
