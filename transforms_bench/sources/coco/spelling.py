"""The many ways in which exporters spell ids, numbers, flags and empty values."""

import math
import re
from typing import Any

from ...model.files import printable

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")
_EMPTY_WORDS = {"", "null", "none", "nan", "[]", "{}"}
_FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _EMPTY_WORDS
    return value is None or value in ([], [[]], {})


def as_id(value: Any) -> int | str | None:
    """7, 7.0, "7" and "007" are one id. Other text stays text; None if it is no id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int:
        return value if abs(value) < 10**18 else str(value)
    if isinstance(value, float):
        return str(value)
    if isinstance(value, str) and (text := value.strip()):
        return int(text.partition(".")[0]) if _WHOLE_NUMBER.fullmatch(text) else printable(text)
    return None


def as_number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_numbers(values: Any) -> list[float] | None:
    """A list of finite numbers, also from text such as "[1, 2]" or "1 2"."""
    if isinstance(values, str):
        values = re.split(r"[\s,;]+", values.strip("[]() "))
    if not isinstance(values, list):
        return None
    numbers = [number for value in values if (number := as_number(value)) is not None]
    return numbers if len(numbers) == len(values) else None


def as_flag(value: Any) -> int | None:
    return _FLAGS.get(str(value if isinstance(value, bool) else as_id(value)).lower())
