"""The folder into which the watched processes write, and the result that is made of it.

A script may list, make or empty any folder near it, so nothing of ours appears there until it has ended. Ours lies in
the user's cache, which a cluster's nodes share where they do not share temporary folders.
"""

import contextlib
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .. import __version__
from ..model.enums import WatchEnding
from ..model.errors import InputError, reason
from ..model.files import refuse_existing
from ..model.interfaces import Progress
from ..model.watching import WatchedProcess
from ..results.schema import Record, Watched, now_as_text
from ..results.store import write_record
from ..results.watching import joint_wait_ns, put_processes, read_part
from ..runtime.attach.watching.folder import PART_SUFFIX, WAITS_SUFFIX, WatchSettings
from ..sources.cache_folder import cache_folder
from ..study.option import check_number
from ..study.schema import Study
from ..study.scripts import applied_file
from ..workflows.outcome import Outcome

_RESULT_NAME = "result.json"


class Gathering:
    """One watched run, from before its start until its result is saved."""

    def __init__(self, settings: WatchSettings, record: Record, output: Path | None, progress: Progress) -> None:
        self.settings = settings
        self.folder = Path(settings.folder)
        self.record = record
        self.watched = record.watched = Watched()
        self._output = output
        self._progress = progress

    def save_meanwhile(self) -> None:
        """For the case that this process is killed, which leaves the folder."""
        self._gather()
        if self.watched.processes:
            with contextlib.suppress(InputError):
                write_record(self.record, self.folder / _RESULT_NAME)

    def finish(self, ending: WatchEnding, exit_status: int) -> Outcome:
        self._gather()
        self.watched.ending = ending
        self.watched.exit_status = exit_status
        return Outcome(self.record, interrupted=False, saved_to=self._save() if self._output else None)

    def _save(self) -> Path | None:
        """The script, or another run, may have taken the output's name by now."""
        assert self._output
        for path in (self._output, self.folder.with_suffix(".json")):
            try:
                refuse_existing(path, self.record.study.saving.overwrite)
                write_record(self.record, path)
            except InputError as error:
                self._progress.say(f"error: {error}")
            else:
                return path
        return None

    def _gather(self) -> None:
        parts = {path: read_part(path) for path in sorted(self.folder.glob(f"*{PART_SUFFIX}"))}
        processes = [part for part in parts.values() if part]
        self.watched.lost_parts = len(parts) - len(processes)
        if not self.folder.is_dir() and not self.watched.processes:
            fault = f"watching was turned off by the loss of its folder, {self.folder}"
            processes = [WatchedProcess(faults=[fault], has_ended=True)]
        # The script may have emptied the folder. What was gathered before then stays.
        if processes:
            put_processes(self.record, processes)
            waits = [(part.rank, path.with_suffix(WAITS_SUFFIX)) for path, part in parts.items() if part]
            self.watched.joint_wait_ns = joint_wait_ns(waits)


@contextlib.contextmanager
def open_gathering(
    study: Study, batches: int | None, command: str, progress: Progress, default_output: str | None = None
) -> Iterator[Gathering]:
    if batches is not None:
        check_number("--batches", batches, least=1)
    if chosen := study.saving.output:
        refuse_existing(Path(chosen), study.saving.overwrite)
        _check_writable(Path(chosen))
    name = study.saving.output or default_output
    # A block of code may change the current folder.
    output = Path(name).absolute() if name else None
    record = Record(
        tool_version=__version__,
        created=now_as_text(),
        command=command,
        study=study,
        task_paths=[],
        environment={},
        benchmarks=[],
    )
    folder = _new_folder()
    try:
        settings = WatchSettings(folder, batches, applied_file(study.what), time.time_ns(), platform.node())
        yield Gathering(settings, record, output, progress)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _check_writable(output: Path) -> None:
    """Without making its folder, which the script may want to make itself."""
    nearest = next(path for path in (output, *output.absolute().parents) if os.path.exists(path))
    is_right_kind = nearest.is_file() if nearest == output else nearest.is_dir()
    if not is_right_kind or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {output}: {nearest} is read-only or no folder. Choose another --output.")


def _new_folder() -> str:
    parent = cache_folder(None) / "watch"
    with contextlib.suppress(OSError):
        parent.mkdir(parents=True, exist_ok=True)
    try:
        # A container may have no home that can be written.
        return tempfile.mkdtemp(prefix="watch-", dir=parent if os.access(parent, os.W_OK) else None)
    except OSError as error:
        raise InputError(
            f"cannot make a folder in {parent}: {reason(error)}. Set TRANSFORMS_BENCH_CACHE to another folder."
        ) from None
