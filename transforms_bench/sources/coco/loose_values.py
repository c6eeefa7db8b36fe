"""Reading ids, numbers, flags and empty values, in the many forms that exporters give them."""

import math
import re
from typing import Any

from ...model.files import printable

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")
# A longer id would not fit a tensor of int64, so it stays text.
_ID_LIMIT = 10**18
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
        return value if abs(value) < _ID_LIMIT else str(value)
    if isinstance(value, float):
        return str(value)
    if not isinstance(value, str) or not value.strip():
        return None
    text = value.strip()
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text.partition(".")[0])
    return printable(text)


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
    numbers = []
    for value in values:
        number = as_number(value)
        if number is None:
            return None
        numbers.append(number)
    return numbers


def as_flag(value: Any) -> int | None:
    plain = value if isinstance(value, bool) else as_id(value)
    return _FLAGS.get(str(plain).lower())
