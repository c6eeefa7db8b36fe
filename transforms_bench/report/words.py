"""How figures and names are written.

Every report takes them from here, so that a time or an interval looks the same in all.
"""

from ..results.summary import Ratio


def count(number: int, noun: str) -> str:
    ending = "es" if noun in ("batch", "fix") else "s"
    return f"{number:,} {noun}" + ("" if number == 1 else ending)


def amount(value: float) -> str:
    """Three digits or more, and never an exponent."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    return f"{value:.2f}"


def duration(time_us: float) -> str:
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if abs(time_us) >= scale:
            return f"{amount(time_us / scale)} {unit}"
    return f"{amount(time_us)} µs"


def signed_duration(time_us: float) -> str:
    return ("+" if time_us > 0 else "") + duration(time_us)


def interval(ratio: Ratio) -> str:
    return "unknown" if ratio.low is None else f"{ratio.low:.3f} to {ratio.high:.3f}"


def change(ratio: float) -> str:
    return f"{ratio - 1:+.1%}"


def change_interval(ratio: Ratio) -> str:
    return "unknown" if ratio.low is None or ratio.high is None else f"{change(ratio.low)} to {change(ratio.high)}"


def level(confidence: float) -> str:
    return f"{confidence * 100:.4g}%"


def size(byte_count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= scale:
            return f"{byte_count / scale:.1f} {unit}"
    return f"{byte_count:.0f} B"


_MOST_NAMES = 4


def name_list(names: list[str]) -> str:
    quoted = [f"'{name}'" for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        quoted.append(f"{len(names) - _MOST_NAMES} more")
    *others, last = quoted
    return f"{', '.join(others)} and {last}" if others else last
