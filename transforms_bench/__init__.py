"""A benchmark harness for torchvision transform pipelines."""

from __future__ import annotations

import sys
import types
from typing import TYPE_CHECKING, Any

from .runtime.model.names import InputError
from .runtime.model.tasks import untimed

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


class _Package(types.ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the folder `watch` would put it in the place of the function `watch`.
        if not (name in __all__ and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


def __getattr__(name: str) -> Any:
    # Lazy, so that --help starts at once and workers need none of the API's dependencies.
    if name in __all__:
        from . import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
