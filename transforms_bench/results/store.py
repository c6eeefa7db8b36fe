"""Reading and writing result files."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import msgspec

from ..model.errors import InputError, reason
from ..model.files import atomic_write, refuse_existing
from ..model.progress import Progress
from .schema import FORMAT, VERSION, Record

SAVE_INTERVAL_S = 4.0


class _Header(msgspec.Struct):
    format: Any = None
    version: Any = None


def read_record(path: Path) -> Record:
    remedy = "Name the .json file that a run saved, or run the study again."
    try:
        data = path.read_bytes()
        if (encoding := json.detect_encoding(data)) != "utf-8":
            data = data.decode(encoding).encode()
        header = msgspec.json.decode(data, type=_Header)
        if header.format != FORMAT or type(header.version) is not int:
            raise InputError(f"{path} is not a result file (what --format json prints is only a summary). {remedy}")
        if header.version > VERSION:
            raise InputError(f"{path} is a result of a newer format (version {header.version}). Upgrade this tool.")
        record = msgspec.json.decode(data, type=Record)
        _check_shape(record)
    except OSError as error:
        raise InputError(f"cannot read the result {path}: {reason(error)}. {remedy}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or no result file ({error}). {remedy}") from None
    return record


def _check_shape(record: Record) -> None:
    if not record.benchmarks or len(record.task_paths) != len(record.benchmarks):
        raise ValueError("its benchmarks are missing")
    record.study.shard_numbers()
    for benchmark in record.benchmarks:
        surviving = set(benchmark.surviving())
        lengths = [len(variant.steps) for variant in benchmark.variants]
        if not lengths or not all(lengths):
            raise ValueError(f"{benchmark.task} lacks variants or steps")
        for row in benchmark.rows:
            fits = len(row.times_ns) == len(lengths) and all(
                index not in surviving
                if times is None
                else len(times) == lengths[index] and 0 <= min(times) <= max(times) < 2**56
                for index, times in enumerate(row.times_ns)
            )
            if not fits or not 0 <= row.node <= len(record.other_nodes):
                raise ValueError(f"the times of sample {row.sample_id} do not fit the variants")


def encode_json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A path or an argument that the locale could not decode.
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace").encode()


def write_record(record: Record, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(encode_json(record))


def is_result_file(path: Path) -> bool:
    """A quick look at the file's start."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return f'"{FORMAT}"'.encode() in file.read(200)
    except OSError:
        return False


def check_output(path: Path, overwrite: bool, option: str = "--output") -> None:
    if os.path.isfile(path) and not overwrite:
        try:
            record = read_record(path)
            finished = record.is_finished() or bool(record.shard_count)
        except InputError:
            finished = True
        if not finished:
            raise InputError(f"{path} holds an unfinished run. Add --resume to continue it, or --overwrite.")
    refuse_existing(path, overwrite, option)
    try:
        if os.path.exists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):
            raise OSError("it is read-only or no ordinary file")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {reason(error)}. Choose another {option}.") from None


@contextlib.contextmanager
def sole_writer(path: Path | None) -> Iterator[None]:
    """Refuses an output that another run is writing. Where the file system has no locks, it does nothing."""
    with contextlib.ExitStack() as release:
        if path:
            lock = filelock.FileLock(path.with_name(f".{path.name[:100]}.lock"))
            try:
                release.enter_context(lock.acquire(timeout=0))
            except filelock.Timeout:
                raise InputError(f"another run is writing {path}. Wait for it, or choose another --output.") from None
            except (OSError, NotImplementedError):
                pass
            release.callback(_remove, lock.lock_file)
        yield


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


class Saver:
    """Keeps the output file at most a few seconds behind the run, and whole at every moment."""

    def __init__(
        self, record: Record, path: Path | None, progress: Progress, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._record, self._path, self._progress, self._clock = record, path, progress, clock
        self._saved_at = clock()
        self._warned = False

    def save(self) -> None:
        try:
            if self._path:
                write_record(self._record, self._path)
        finally:
            self._saved_at = self._clock()

    def save_if_due(self) -> None:
        try:
            if self._clock() - self._saved_at >= SAVE_INTERVAL_S:
                self.save()
        except InputError as error:
            if not self._warned:
                self._progress.say(f"warning: {error} The run goes on, and saving is tried again.")
            self._warned = True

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
