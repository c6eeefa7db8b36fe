"""What `tune` has found, as a written file holds it."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Given(NamedTuple):
    """What a step is called with."""

    # "PIL", or the class of an array, or of a tensor on the CPU, with three dimensions. Anything else is "other".
    image: str
    # A PIL image's mode, or else the dtype.
    pixels: str = ""
    channels: int = 0
    # Whether a tensor's channels lie one after the other in memory.
    planar: bool = False
    # Whether the image comes with nothing beside it.
    alone: bool = False


class Swap(NamedTuple):
    """Faster steps for some that follow each other."""

    # Their places in the outline, counted from 0.
    lines: range
    # On any other input, the original steps run.
    checked_on: list[Given]
    # It makes the faster steps from the original ones.
    faster: Callable[..., list[Any]]


class Checked(NamedTuple):
    """A list of steps as it was checked, with a line for itself and for each step."""

    outline: list[str]
    swaps: list[Swap]


# What changes how images are read while a Dataset makes a sample. It is empty, or has one Reader.
READERS: list[Any] = []
CHECKED: list[Checked] = []
