"""Where the user's cache lies. `watch` needs that before it starts a command, and so without the readers' imports."""

import os
from pathlib import Path

import platformdirs

# In it, the folder in which the files of `tune` keep decoded images.
DECODED = "decoded"


def cache_folder(chosen: str | None) -> Path:
    default = os.environ.get("TRANSFORMS_BENCH_CACHE") or platformdirs.user_cache_dir("transforms_bench")
    return Path(os.path.expanduser(chosen or default)).absolute()
