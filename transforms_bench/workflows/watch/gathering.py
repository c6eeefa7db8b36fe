"""The folder into which the watched processes write, and the result that is made of it."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ... import __version__
from ...model.enums import WatchEnding
from ...model.errors import InputError, reason
from ...model.files import refuse_existing
from ...model.interfaces import Progress
from ...model.watching import WatchedProcess
from ...results.journal import Saver
from ...results.schema import Record, Watched, now_as_text
from ...results.store import check_writable, sole_writer
from ...results.watching import put_processes, read_part
from ...runtime.attach.watching.hook import LIMIT_SUFFIX, PART_SUFFIX, WatchSettings
from ...study.option import check_number
from ...study.schema import Study
from ...study.scripts import applied_file
from ..outcome import Outcome


class Gathering:
    """One watched run, from before its start until its result is saved."""

    def __init__(self, settings: WatchSettings, record: Record, saver: Saver) -> None:
        self.settings = settings
        self._folder = Path(settings.folder)
        self.record = record
        self._saver = saver

    def ranks_at_limit(self) -> tuple[int, int]:
        """How many processes have had their batches, and how many ranks the training has."""
        marks = list(self._folder.glob(f"*{LIMIT_SUFFIX}"))
        first = read_part(marks[0].with_suffix(PART_SUFFIX)) if marks else None
        return len(marks), first.ranks if first else 1

    def save_meanwhile(self) -> None:
        """For the case that this process is killed. The last save tells of any error."""
        if self._gather().processes:
            with contextlib.suppress(InputError):
                self._saver.save()

    def finish(self, ending: WatchEnding, exit_status: int) -> Outcome:
        watched = self._gather()
        watched.ending = ending
        watched.exit_status = exit_status
        return Outcome(self.record, interrupted=False, saved_to=self._saver.save_at_last())

    def _gather(self) -> Watched:
        watched = self.record.watched
        assert watched
        parts = [read_part(path) for path in sorted(self._folder.glob(f"*{PART_SUFFIX}"))]
        processes: list[WatchedProcess] = [part for part in parts if part]
        watched.lost_parts = len(parts) - len(processes)
        # The script may have emptied the folder. What was gathered before then stays.
        if processes:
            put_processes(self.record, processes)
        return watched


@contextlib.contextmanager
def open_gathering(
    study: Study, batches: int | None, command: str, progress: Progress, default_output: str | None = None
) -> Iterator[Gathering]:
    """The folder lies beside the output, or else in the current one. A cluster's nodes do not share temporary folders.

    The default output's folder is not made before training has begun, since the script may make or empty that itself.
    """
    if batches is not None:
        check_number("--batches", batches, least=1)
    chosen = Path(study.saving.output) if study.saving.output else None
    if chosen:
        refuse_existing(chosen, study.saving.overwrite)
        check_writable(chosen)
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
        watched=Watched(),
        benchmarks=[],
    )
    with sole_writer(output if chosen else None):
        shared = chosen.parent if chosen else Path()
        folder = _new_folder(shared if output else None)
        try:
            settings = WatchSettings(folder, batches, applied_file(study.what))
            yield Gathering(settings, record, Saver(record, output, progress))
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _new_folder(parent: Path | None) -> str:
    try:
        return os.path.abspath(tempfile.mkdtemp(prefix=".transforms_bench-watch-", dir=parent))
    except OSError as error:
        raise InputError(f"cannot make a folder in {parent}: {reason(error)}. Choose another --output.") from None
