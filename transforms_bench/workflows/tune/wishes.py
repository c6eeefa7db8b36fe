"""From the options of `tune` to what it may change."""

import math
import os
from pathlib import Path
from typing import Any

from ...analysis.tuning import Wishes
from ...model.enums import DEFAULT_DECODED_LIMIT_GB, Also, Tolerance
from ...model.errors import InputError
from ...results.store import check_writable
from ...sources.cache_folder import cache_folder
from ...study.option import check_keys, words


def wishes_from(tolerance: str, also: Any, decoded_dir: Any, decoded_limit: Any, cache_dir: str | None) -> Wishes:
    check_keys([tolerance], Tolerance, "tolerance")
    names = words(also or [])
    check_keys(names, Also, "--also")
    if (decoded_dir is not None or decoded_limit is not None) and Also.KEEP_DECODED not in names:
        raise InputError("--decoded-dir and --decoded-limit go with --also keep-decoded. Add that, or leave them out.")
    limit = DEFAULT_DECODED_LIMIT_GB if decoded_limit is None else decoded_limit
    if not isinstance(limit, int | float) or not 0 < limit < math.inf:
        raise InputError(f"--decoded-limit {limit}: give a finite number of GB above 0.")
    folder = Path(os.path.expanduser(decoded_dir)).absolute() if decoded_dir else cache_folder(cache_dir) / "decoded"
    if Also.KEEP_DECODED in names:
        check_writable(folder / "an image", "--decoded-dir")
    return Wishes(Tolerance(tolerance), list(map(Also, names)), str(folder), limit)
