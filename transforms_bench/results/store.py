"""Reading and writing result files.

A file is JSON that ends in a journal. A run appends to that every few seconds, and writes the file anew at its end, so
that a kill at any moment leaves one that opens. Whatever is read is checked, since files get edited and cut.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import msgspec

from ..data.storage import locked
from ..options.schema import Study
from ..runtime.model.files import atomic_write, refuse_existing, stamp
from ..runtime.model.messages import Progress
from ..runtime.model.names import TOTAL, InputError, reason
from .migrations import decode_record
from .schema import FORMAT, VERSION, Benchmark, Epoch, Measurements, Record

# A file is one line up to its journal, a line for each entry in that, and this.
END = b"]}"
_ROWS_AT_ONCE = 1000
LISTS = [field.name for field in msgspec.structs.fields(Measurements) if field.default_factory is list]


class _Header(msgspec.Struct):
    """The fields that tell how to read the rest."""

    format: Any = None
    version: Any = None
    watched: Any = None


def read_record(path: Path) -> Record:
    """Of a run that measured variants."""
    record = read_any_record(path)
    if record.watched:
        raise InputError(f"{path} is from `watch`, which only `report` and `compare` open. Name the result of a run.")
    return record


def read_any_record(path: Path) -> Record:
    remedy = "Name the .json file that a run saved, or run the study again."
    try:
        data = path.read_bytes()
        text = _whole_entries(data).decode(json.detect_encoding(data))
        del data
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT or type(header.version) is not int:
            raise InputError(f"{path} is not a result file (what --format json prints is only a summary). {remedy}")
        if header.version > VERSION:
            raise InputError(f"{path} is a result of a newer format (version {header.version}). Upgrade this tool.")
        record = _decode(text, header)
        _check_shape(record)
    except OSError as error:
        raise InputError(f"cannot read the result {path}: {reason(error)}. {remedy}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or no result file ({error}). {remedy}") from None
    return record


def _decode(text: str, header: _Header) -> Record:
    try:
        return decode_record(text, header.version, bool(header.watched), _apply_journal)
    except InputError as error:  # Its study is no valid one.
        raise ValueError(str(error)) from None


def _whole_entries(data: bytes) -> bytes:
    """Without the entry that a kill may have cut short."""
    if b',"journal":[\n' not in data or data.rstrip().endswith(b"\n" + END):
        return data
    return data[: data.rfind(b"\n")] + END


def _apply_journal(record: Record) -> None:
    for entry in record.journal:
        for benchmark, added in zip(record.benchmarks, entry, strict=True):
            benchmark.finished = added.finished
            benchmark.ended_by = added.ended_by
            benchmark.loader = added.loader
            for key in LISTS:
                getattr(benchmark, key).extend(getattr(added, key))
    record.journal = []


def _check_shape(record: Record) -> None:
    if not (record.benchmarks or record.watched) or len(record.task_paths) != len(record.benchmarks):
        raise ValueError("its benchmarks are missing")
    cpus = record.environment.get("cpus", 1)
    if not isinstance(cpus, int | float) or not 0 < cpus < 1e6:
        raise ValueError("its count of processors is no number")
    for benchmark in record.benchmarks:
        _check_variants(benchmark)
        if not all(seen.variants for audited in benchmark.audit for seen in audited.observations):
            raise ValueError(f"the audit of {benchmark.task} names no variant")
        if max(_variants_named(benchmark), default=0) >= len(benchmark.variants):
            raise ValueError(f"{benchmark.task} names a variant that it lacks")
        if not all(_is_sound(epoch) for epoch in benchmark.epochs):
            raise ValueError(f"an epoch of {benchmark.task} ends within its start-up")
        _check_rows(benchmark, len(record.nodes()))


def _is_sound(epoch: Epoch) -> bool:
    cut = epoch.cut
    if cut is None:
        return True
    is_longer = cut.whole_samples is None or cut.whole_samples > cut.start_up_samples
    return is_longer and 0 <= cut.start_up_seconds < epoch.seconds and 0 <= cut.start_up_samples < epoch.samples


def _check_variants(benchmark: Benchmark) -> None:
    variants = benchmark.variants
    if not variants or not all(variant.steps for variant in variants):
        raise ValueError(f"{benchmark.task} lacks variants or steps")
    for variant in variants:
        has_a_name_twice = len({TOTAL, *variant.step_names()}) <= len(variant.steps)
        if has_a_name_twice or dict(variant.id.point).keys() - variant.labels.keys():
            raise ValueError(f"the steps or labels of {variant.id} do not fit")
    if len(set(benchmark.names())) < len(variants) or variants[0].id.twin:
        raise ValueError(f"{benchmark.task} has a variant twice")


def _variants_named(benchmark: Benchmark) -> list[int]:
    named = [failure.variant for failure in benchmark.reported_failures()]
    named += [epoch.variant for epoch in benchmark.epochs]
    named += [abs(remark.variant) for remark in benchmark.remarks]
    for audited in benchmark.audit:
        named += [*audited.outputs, *audited.pictures, *audited.records]
        named += [max(pair) for pairs in audited.pairs.values() for pair in pairs]
        named += [index for seen in audited.observations for index in seen.variants + seen.against]
    return named


def _check_rows(benchmark: Benchmark, nodes: int) -> None:
    steps = [len(variant.steps) for variant in benchmark.variants]
    inner = [sum(len(list(step.descendants())) for step in variant.steps) for variant in benchmark.variants]
    for row in benchmark.rows:
        fits = all(
            len(one.steps_ns) == steps[one.variant] and len(one.inner_ns) == inner[one.variant] for one in row.attempts
        )
        used = [attempt.variant for attempt in row.attempts if attempt.used]
        if not fits or len(set(used)) < len(used) or row.node >= nodes:
            raise ValueError(f"the times of sample {row.sample_id} do not fit the variants")


def encode_json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=Study.values)
    except UnicodeEncodeError:  # A path or an argument that the locale could not decode.
        text = json.dumps(msgspec.to_builtins(value, enc_hook=Study.values), ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace").encode()


def write_record(record: Record, path: Path) -> None:
    """The rows go in pieces, or a large result would need its size in memory again.

    They are a benchmark's last field, and the benchmarks and the journal are the record's.
    """
    after_benchmarks = b'],"journal":['
    without_benchmarks = encode_json(msgspec.structs.replace(record, benchmarks=[]))
    with atomic_write(path) as file:
        file.write(without_benchmarks.removesuffix(after_benchmarks + END))
        for number, benchmark in enumerate(record.benchmarks):
            without_rows = encode_json(msgspec.structs.replace(benchmark, rows=[]))
            file.write((b"," if number else b"") + without_rows.removesuffix(END))
            for start in range(0, len(benchmark.rows), _ROWS_AT_ONCE):
                rows = encode_json(benchmark.rows[start : start + _ROWS_AT_ONCE])[1:-1]
                file.write((b"," if start else b"") + rows)
            file.write(END)
        file.write(after_benchmarks + b"\n" + END)


def is_result_file(path: Path) -> bool:
    """A quick look at the file's start."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return f'"{FORMAT}"'.encode() in file.read(200)
    return False


def check_output(path: Path, overwrite: bool, option: str = "--output") -> None:
    if os.path.isfile(path) and not overwrite:
        unfinished = False
        with contextlib.suppress(InputError):
            record = read_record(path)
            unfinished = not record.is_finished() and not record.shard_count
        if unfinished:
            raise InputError(f"{path} holds an unfinished run. Add --resume to continue it, or --overwrite.")
    refuse_existing(path, overwrite, option)
    check_writable(path, option)


def check_writable(path: Path, option: str = "--output") -> None:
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
            lock = path.with_name(f".{path.name[:100]}.lock")
            try:
                release.enter_context(locked(lock))
            except filelock.Timeout:
                raise InputError(f"another run is writing {path}. Wait for it, or choose another --output.") from None
            except OSError:
                pass
            release.callback(_remove, lock)
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


class Outcome(msgspec.Struct):
    """What a run measured, and what became of it."""

    record: Record
    interrupted: bool
    saved_to: Path | None


# --- Saving along the way, by appending to the file's journal. The cost does not grow with what is there already.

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
