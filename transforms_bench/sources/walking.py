"""Going through a dataset's folders."""

import os
from collections.abc import Iterator
from pathlib import Path


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each visible folder with its visible files, in a fixed order, following links once."""
    seen = {os.path.realpath(folder)}
    for parent, folders, files in os.walk(folder, followlinks=True):
        fresh = []
        for name in sorted(folders):
            real = os.path.realpath(os.path.join(parent, name))
            if real not in seen and not name.startswith((".", "__MACOSX")):
                seen.add(real)
                fresh.append(name)
        folders[:] = fresh
        yield Path(parent), sorted(name for name in files if not name.startswith("."))
