"""The commands that measure nothing: `list` and `cache`."""

import contextlib
from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..model.files import copy_file, harmless, refuse_existing
from ..model.tasks import KERNELS, TASKS, VARIANTS, variant_recipes
from ..render.blocks import Block, Code, Heading
from ..render.formats.text import as_text
from ..render.numbers import count, size
from ..render.progress import progress_on_stderr
from ..sources.cache import cached_files, clear_cache, decoded_folders
from ..sources.cache_folder import cache_folder
from ..sources.sample_file import SampleFile
from ..workflows.jobs import open_jobs
from .flags import study_from
from .output import Status, prints_to_stderr, show


def list_command(arguments: Namespace) -> int:
    blocks: list[Block] = []
    for name, task in TASKS.items():
        lines = [task.about]
        for input_type, api_version in VARIANTS:
            steps = ", ".join(recipe["transform"] for recipe in variant_recipes(task, input_type, api_version))
            variant = f"{input_type}, {api_version}"
            lines.append(f"{variant:15}{steps}")
        blocks += [Heading(name), Code("\n".join(lines))]
    about = "Every public v2 transform alone, on each kind of input. --only chooses among them."
    show([as_text([*blocks, Heading(KERNELS), Code(about)])])
    return Status.DONE


def cache_command(arguments: Namespace) -> int:
    if bool(arguments.what) == bool(arguments.list or arguments.clear):
        raise InputError("give either a task, as in `cache detection-ssdlite`, or one of --list and --clear.")
    folder = cache_folder(arguments.option_cache_dir)
    if arguments.list:
        sizes = cached_files(folder) | decoded_folders(folder)
        lines = [f"{size(byte_count):>9}  {path.name}  {_describe(path)}" for path, byte_count in sizes.items()]
        lines.append(f"{size(sum(sizes.values()))} in {count(len(sizes), 'file')}, in {folder}")
    elif arguments.clear:
        sizes = clear_cache(folder)
        lines = [f"Freed {size(sum(sizes.values()))} in {count(len(sizes), 'file')}, in {folder}"]
    else:
        lines = _build(arguments)
    show(f"{harmless(line)}\n" for line in lines)
    return Status.DONE


def _describe(path: Path) -> str:
    if path.is_dir():
        return "decoded images, kept by a file of `tune`"
    try:
        with contextlib.closing(SampleFile(path)) as file:
            return "; ".join(f"{count(len(one.entries), 'sample')}, {one.source}" for one in file.manifest.collections)
    except InputError:
        return "unfinished or damaged"


def _build(arguments: Namespace) -> list[str]:
    if arguments.output:
        refuse_existing(Path(arguments.output), arguments.option_overwrite)
    study = study_from(arguments)
    with prints_to_stderr(), open_jobs(study, progress_on_stderr()) as jobs:
        path = Path(jobs[0].data.sample_file)
        if arguments.output:
            copy_file(path, Path(arguments.output))
            path = Path(arguments.output)
        lines = []
        # Tasks that share their samples are described once.
        distinct = {(job.data.fingerprint, job.data.size): job.data for job in jobs}
        for data in distinct.values():
            lines.append(f"{count(data.size, 'sample')}, {data.kind} ({data.source})")
            lines += [f"- {note}" for note in data.notes]
    return [*lines, f"Sample file: {path} ({size(path.stat().st_size)})"]
