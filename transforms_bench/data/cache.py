"""Sample files kept between runs, and built again when their source changes.

A file's name is a digest of its origin, count and seed. Its manifest lists the files that it was drawn from, with their
stamps. A lock keeps two processes from building the same one.
"""

import contextlib
import os
import re
import shutil
from pathlib import Path

import filelock

from ..options.schema import DEFAULT_NUM_SAMPLES, Data
from ..runtime.model.files import atomic_write, digest
from ..runtime.model.messages import Progress
from ..runtime.model.names import InputError, Kind, reason
from .origin import find_origins
from .sample_file import VERSION, SampleFile, write_samples
from .storage import DECODED, cache_folder, locked

# Raise this whenever the same source would give other samples.
_READER_REVISION = 4

_OWN_FILE = re.compile(r"(coco|folder|synthetic)-[0-9a-f]{16}\.samples(\.[0-9a-f]{8}\.tmp)?")
_REMEDY = "Choose another --cache-dir, or free space with `transforms-bench cache --clear`."


def cached_files(folder: Path) -> dict[Path, int]:
    """This tool's own files, with their sizes. The folder may hold others."""
    own = sorted(path for path in folder.glob("*.samples*") if _OWN_FILE.fullmatch(path.name))
    sizes = {}
    for path in own:
        # Another process may have deleted it by now.
        with contextlib.suppress(OSError):
            sizes[path] = path.stat().st_size
    return sizes


def decoded_folders(folder: Path) -> dict[Path, int]:
    """Those in which files of `tune` keep decoded images, with their sizes."""
    sizes = dict.fromkeys(sorted(folder.glob(f"{DECODED}/*/")), 0)
    for one in sizes:
        for file in one.rglob("*"):
            with contextlib.suppress(OSError):
                sizes[one] += file.stat().st_size * file.is_file()
    return sizes


def clear_cache(folder: Path) -> dict[Path, int]:
    """What was deleted. A file that another process is building just now is left to it."""
    deleted = decoded_folders(folder)
    # A training that runs just now decodes its images again.
    shutil.rmtree(folder / DECODED, ignore_errors=True)
    for path, size in cached_files(folder).items():
        lock = folder / f"{path.name.partition('.')[0]}.samples.lock"
        try:
            with locked(lock):
                path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    lock.unlink()
        except filelock.Timeout:
            continue
        except OSError as error:
            raise InputError(f"cannot delete {path}: {reason(error)}. Check the folder's permissions.") from None
        deleted[path] = size
    return deleted


def open_samples(data: Data, kinds: list[Kind], progress: Progress) -> SampleFile:
    if data.samples:
        return SampleFile(Path(data.samples))
    origins = find_origins(data, kinds, progress.say)
    count = data.num_samples or DEFAULT_NUM_SAMPLES
    identity = ascii((VERSION, _READER_REVISION, origins, count, data.seed))
    key = digest(identity.encode())
    path = cache_folder(data.cache_dir) / f"{origins[0].kind}-{key}.samples"
    if reused := _reuse(path, progress):
        return reused
    with contextlib.ExitStack() as release:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            release.enter_context(locked(Path(f"{path}.lock"), wait=True))
        except OSError as error:
            raise InputError(f"cannot write to the cache folder {path.parent}: {reason(error)}. {_REMEDY}") from None
        # Another process may have built it while this one waited.
        if reused := _reuse(path, Progress()):
            return reused
        with progress.stage("Drawing samples", count * len(origins)) as advance, atomic_write(path, _REMEDY) as file:
            write_samples(file, origins, count, data.seed, advance)
        return SampleFile(path)


def _reuse(path: Path, progress: Progress) -> SampleFile | None:
    if not os.path.exists(path):
        return None
    try:
        file = SampleFile(path)
        if file.is_current():
            file.verify()
            return file
        progress.say("The dataset has changed since it was cached; drawing the samples again.")
    except InputError:
        progress.say(f"The cache {path} is damaged; drawing the samples again.")
    return None
