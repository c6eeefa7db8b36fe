"""What an interpreter needs in order to be a worker."""

from __future__ import annotations

import importlib
import re

OLDEST_TORCHVISION = (0, 18)
# The packages that install modules of other names.
_PACKAGES = {"PIL": "pillow"}


def missing_requirement(*modules: str) -> str | None:
    for module in modules:
        try:
            version = getattr(importlib.import_module(module), "__version__", "")
        except Exception as error:
            package = _PACKAGES.get(module, module)
            return f"it cannot import {module} ({type(error).__name__}: {error}). Install {package} there."
        if module == "torchvision" and _major_and_minor(version) < OLDEST_TORCHVISION:
            return f"it has torchvision {version}; the oldest that is supported is 0.18. Use a newer one."
    return None


def _major_and_minor(version: str) -> tuple[int, ...]:
    numbers = re.findall(r"\d+", version)
    return tuple(map(int, numbers[:2]))
