"""A benchmark harness for torchvision transform pipelines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .model.errors import InputError
from .model.spec import untimed

if TYPE_CHECKING:
    from .api import Findings, Result, compare, load, loader, profile, run, tune, watch

__version__ = "0.2.0"
__all__ = [
    "Findings",
    "InputError",
    "Result",
    "__version__",
    "compare",
    "load",
    "loader",
    "profile",
    "run",
    "tune",
    "untimed",
    "watch",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that --help starts at once and workers need none of the API's dependencies.
    if name in __all__:
        from . import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
