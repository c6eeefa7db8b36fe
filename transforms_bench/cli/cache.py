"""`cache`: build a sample file, or list or clear the cache."""

import contextlib
from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..model.files import copy_file, refuse_existing
from ..model.progress import progress_on_stderr
from ..render.numbers import count, size
from ..sources.cache import cache_folder, cached_files, clear_cache
from ..sources.sample_file import SampleFile
from ..workflows.jobs import open_jobs
from .flags import study_from
from .output import DONE, prints_to_stderr, show


def execute(arguments: Namespace) -> int:
    if bool(arguments.what) == bool(arguments.list or arguments.clear):
        raise InputError("give either a task, as in `cache detection-ssdlite`, or one of --list and --clear.")
    folder = cache_folder(arguments.cache_dir)
    if arguments.list:
        sizes = cached_files(folder)
        lines = [f"{size(byte_count):>9}  {path.name}  {_describe(path)}" for path, byte_count in sizes.items()]
        lines.append(f"{size(sum(sizes.values()))} in {count(len(sizes), 'file')}, in {folder}")
    elif arguments.clear:
        sizes = clear_cache(folder)
        lines = [f"Freed {size(sum(sizes.values()))} in {count(len(sizes), 'file')}, in {folder}"]
    else:
        lines = _build(arguments)
    show(f"{line}\n" for line in lines)
    return DONE


def _describe(path: Path) -> str:
    try:
        with contextlib.closing(SampleFile(path)) as file:
            return "; ".join(f"{count(len(one.entries), 'sample')}, {one.source}" for one in file.manifest.collections)
    except InputError:
        return "unfinished or damaged"


def _build(arguments: Namespace) -> list[str]:
    if arguments.output:
        refuse_existing(Path(arguments.output), arguments.overwrite)
    study = study_from(arguments, output=None)
    with prints_to_stderr(), open_jobs(study, progress_on_stderr()) as jobs:
        path = jobs[0].samples.file.path
        if arguments.output:
            copy_file(path, path := Path(arguments.output))
        lines = []
        for samples in {id(job.samples.collection): job.samples for job in jobs}.values():
            lines.append(f"{count(len(samples), 'sample')}, {samples.collection.kind} ({samples.collection.source})")
            lines += [f"- {note}" for note in samples.notes(study.samples_asked())]
    return [*lines, f"Sample file: {path} ({size(path.stat().st_size)})"]
