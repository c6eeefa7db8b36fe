"""The one error that users see, and helpers that word it."""

import difflib
from collections.abc import Iterable

_MOST_LISTED_CHOICES = 16

# A shell that has seen its child killed ends with this plus the signal's number.
SHELLS_SIGNAL_OFFSET = 128


class InputError(Exception):
    """Bad input. The message names the file or option, and the remedy."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest valid choice, and all of them if they are few."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    parts = [f"Did you mean {by_lower[nearest[0]]!r}?"] if nearest else []
    if len(by_lower) <= _MOST_LISTED_CHOICES or not nearest:
        parts.append(f"Choose from: {', '.join(map(repr, by_lower.values()))}.")
    return " ".join(parts)


def reason(error: BaseException) -> str:
    """Why a file operation failed, without the path that the caller already names."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
