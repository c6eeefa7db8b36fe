"""Saving along the way, by appending to the file's journal. The cost does not grow with what is there already."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

from ..model.errors import InputError, reason
from ..model.files import stamp
from ..model.interfaces import Progress
from .schema import Measurements, Record
from .store import END, LISTS, encode_json, write_record

SAVE_INTERVAL_S = 4.0


class Saver:
    """Keeps the output file at most a few seconds behind the run, and readable at every moment."""

    def __init__(self, record: Record, path: Path | None, progress: Progress, clock: Any = time.monotonic) -> None:
        self._record = record
        self._path = path
        self._progress = progress
        self._clock = clock
        self._saved_at = clock()
        self._warned = False
        # The file as it was left.
        self._stamp: tuple[int, ...] | None = None
        # For each benchmark, how much of each list the file holds.
        self._lengths: list[dict[str, int]] = []
        # What leads the journal's next entry.
        self._separator = b""

    def save(self) -> None:
        """The whole record, which empties the journal."""
        if self._path:
            write_record(self._record, self._path)
            self._note_saved(self._path, separator=b"")

    def save_if_due(self) -> None:
        if not self._path or self._clock() - self._saved_at < SAVE_INTERVAL_S:
            return
        try:
            if stamp(self._path) == self._stamp:
                self._append(self._path)
            else:
                # After a failed write, or someone else's, there is nothing sound to append to.
                self.save()
        except InputError as error:
            if not self._warned:
                self._progress.say(f"warning: {error} The run goes on, and saving is tried again.")
            self._warned = True
        self._saved_at = self._clock()

    def _append(self, path: Path) -> None:
        entry = []
        for benchmark, lengths in zip(self._record.benchmarks, self._lengths, strict=True):
            added = {key: getattr(benchmark, key)[length:] for key, length in lengths.items()}
            added |= {"finished": benchmark.finished, "ended_by": benchmark.ended_by, "loader": benchmark.loader}
            entry.append(Measurements(**added))
        try:
            with open(path, "r+b") as file:
                file.seek(-len(END), os.SEEK_END)
                file.write(self._separator + encode_json(entry) + b"\n" + END)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"cannot write {path}: {reason(error)}. Free some space.") from None
        self._note_saved(path, separator=b",")

    def _note_saved(self, path: Path, separator: bytes) -> None:
        self._stamp = stamp(path)
        self._separator = separator
        self._lengths = [{key: len(getattr(one, key)) for key in LISTS} for one in self._record.benchmarks]

    def save_at_last(self) -> Path | None:
        """Where the result lies: the output, or failing that the temporary folder."""
        try:
            self.save()
            return self._path
        except KeyboardInterrupt:
            self.save()
            raise
        except InputError as error:
            self._progress.say(f"error: {error}")
        try:
            rescue = Path(tempfile.mkdtemp(prefix="transforms_bench-")) / "result.json"
            write_record(self._record, rescue)
        except (InputError, OSError):
            return None
        return rescue
