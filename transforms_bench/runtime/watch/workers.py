"""What a DataLoader's worker finds out about itself, as evidence for the findings.

Four checks look after some of its batches: at its random generators, its first samples, its memory and its threads.
They fill in one trace, which travels back with a batch.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset

from ..model.records import GeneratorUse, MemoryReading, Role, ThreadUse, WorkerTrace
from ..timing.calls import GLOBAL_GENERATORS, TWISTER, generators_of, is_generator, numpy_state, state_of
from ..timing.libraries import step_name
from ..timing.outputs import is_undecoded, leaves, take_snapshot
from ..timing.tree import QUICK_WALK_OBJECTS, Tree, held_at
from ..user_code import line_naming


class WorkerChecks:
    """It is made before the worker's first batch, and fills the trace in."""

    def __init__(self, trace: WorkerTrace, dataset: Any, collate_fn: Any, workers: int) -> None:
        self.trace = trace
        is_stream = isinstance(dataset, IterableDataset)
        self.checksums = Checksums(trace) if is_stream and workers > 1 else None
        self._checks: list[Any] = [
            GeneratorCheck(trace, dataset, collate_fn, is_stream),
            MemoryCheck(trace),
            ThreadCheck(trace),
        ]
        if self.checksums:
            self._checks.append(self.checksums)

    def look(self, batches: int, samples: int) -> bool:
        """After each batch, with its number from 1 and its size. It says whether the trace has changed."""
        changes = [check.look(batches, samples) for check in self._checks]
        return any(changes)


# --- Which random generators a worker draws from, and the state in which it found them. No generator moves by this.

# After the first batch, in which a Dataset may set itself up, so many samples show whether a generator is in use.
_DRAWING_SAMPLES = 8
# How far a Mersenne Twister is followed, to see whether a state comes after another.
_CHUNK_WORDS = 2**16
_MOST_CHUNKS = 64


class _State(NamedTuple):
    """A generator at one moment."""

    digest: int
    # What seeding changes and drawing does not, where the generator has such a thing.
    stream: Any = None
    # Else NumPy's form of a Mersenne Twister's state.
    twister: dict[str, Any] | None = None


class _Found(NamedTuple):
    """A generator, with what a report says of it. Its digest is filled in later."""

    generator: Any
    draws: GeneratorUse


class GeneratorCheck:
    """Adds to a trace the generators that go on from where the worker found them."""

    def __init__(self, trace: WorkerTrace, dataset: Any, collate_fn: Any, is_stream: bool) -> None:
        self._trace = trace
        self._found = _find_generators(dataset, collate_fn, is_stream)
        self._at_start = self._read_states()
        self._after_first_batch: list[_State] = []
        self._samples = 0

    def look(self, batches: int, samples: int) -> bool:
        if batches == 1:
            self._after_first_batch = self._read_states()
            return False
        self._samples += samples
        if not self._found or self._samples < _DRAWING_SAMPLES:
            return False
        for found, start, between, now in zip(
            self._found, self._at_start, self._after_first_batch, self._read_states()
        ):
            if now.digest != between.digest and _follows(now, start):
                self._trace.draws.append(replace(found.draws, digest=start.digest))
        self._found = []
        return True

    def _read_states(self) -> list[_State]:
        return [_state_of(found.generator) for found in self._found]


def _find_generators(dataset: Any, collate_fn: Any, is_stream: bool) -> list[_Found]:
    """The workers of a stream may rightly shuffle alike, and then share it out. So there, only its steps count."""
    of_dataset = Tree(dataset, QUICK_WALK_OBJECTS)
    of_collate = Tree(collate_fn, QUICK_WALK_OBJECTS)
    found = list(_held_by([node.target for node in of_dataset.descendants()]))
    found += _anywhere_in(of_collate)
    if not is_stream:
        found = [_Found(one, GeneratorUse(name, 0, is_global=True)) for name, one in GLOBAL_GENERATORS.items()] + found
        found += _anywhere_in(of_dataset)
    of_dataset.release()
    of_collate.release()
    first_of_each: dict[int, _Found] = {}
    for one in found:
        first_of_each.setdefault(id(one.generator), one)
    return list(first_of_each.values())


def _anywhere_in(tree: Tree) -> Iterator[_Found]:
    yield from _held_by(tree.objects)
    for function, key in tree.globals:
        if is_generator(value := held_at(function, key)):
            yield _Found(
                value, GeneratorUse(f"{key.name} in {function.__qualname__}", 0, line_naming(key.name, function))
            )
    for value in filter(is_generator, tree.objects):
        yield _Found(value, GeneratorUse("a generator in a list or a closure", 0))


def _held_by(holders: list[Any]) -> Iterator[_Found]:
    for holder in holders:
        for name, value in generators_of(holder):
            line = line_naming(f".{name}", type(holder).__init__)
            package = type(holder).__module__.partition(".")[0]
            yield _Found(value, GeneratorUse(f"{step_name(holder)}.{name}", 0, line, package=package))


def _state_of(generator: Any) -> _State:
    digest = state_of(generator).digest
    if isinstance(generator, torch.Generator):
        return _State(digest, stream=generator.initial_seed())
    state = numpy_state(generator)
    if state["bit_generator"] == TWISTER:
        return _State(digest, twister=state)
    # PCG64 has an increment, and Philox a key.
    return _State(digest, stream=repr([state["state"].get(name) for name in ("inc", "key")]))


def _follows(later: _State, earlier: _State) -> bool:
    """False where it was seeded in between, as a Dataset does that draws by each sample's index."""
    if later.twister is None or earlier.twister is None:
        return bool(later.stream == earlier.stream)
    first, second = _twister_at(later.twister).random_raw(2)
    twister = _twister_at(earlier.twister)
    for _ in range(_MOST_CHUNKS):
        words = twister.random_raw(_CHUNK_WORDS)
        if np.any((words[:-1] == first) & (words[1:] == second)):
            return True
    return False


def _twister_at(state: dict[str, Any]) -> Any:
    twister: Any = np.random.MT19937(0)
    twister.state = {"bit_generator": TWISTER, "state": state["state"]}
    return twister


# --- Checksums of the first samples that a worker takes from a stream.

_CHECKSUMMED_SAMPLES = 32
# A smaller input may be a label, which different samples share.
_LEAST_INPUT_BYTES = 16


class Checksums:
    """A sample's output differs between workers where it is augmented, so its first step's input counts too."""

    def __init__(self, trace: WorkerTrace) -> None:
        self._trace = trace
        self._input: int | None = None
        self._told = 0
        self.is_full = False

    def note_input(self, given: Any) -> None:
        """The last call counts: a stream may transform the other workers' samples too, and only then drop them."""
        self._input = None if self.is_full else checksum(given, _LEAST_INPUT_BYTES)

    def add_output(self, sample: Any, file: str | None) -> None:
        """Where no step was seen, the file that was read stands for the input."""
        if not self.is_full:
            if self._input is None and file:
                self._input = checksum(file)
            self._trace.outputs.append(checksum(sample))
            self._trace.inputs.append(self._input)
            self._input = None
            self.is_full = len(self._trace.outputs) >= _CHECKSUMMED_SAMPLES

    def look(self, batches: int, samples: int) -> bool:
        has_grown = len(self._trace.outputs) > self._told
        self._told = len(self._trace.outputs)
        return has_grown


def checksum(sample: Any, least_bytes: int = 0) -> int | None:
    """None where a part cannot be read cheaply: on a GPU, or sparse. An undecoded image goes by its file."""
    parts = [getattr(leaf, "filename", "") or object() if is_undecoded(leaf) else leaf for _, leaf in leaves(sample)]
    if any(not part.is_cpu or part.layout != torch.strided for part in parts if isinstance(part, torch.Tensor)):
        return None
    sketch = take_snapshot(parts, whole=False)
    size = sum(len(leaf.text) if leaf.values is None else leaf.values.nbytes for leaf in sketch.leaves.values())
    return sketch.checksum() if size >= least_bytes and not sketch.first(Role.OPAQUE) else None


# --- Readings of a worker's memory, ever further apart. Only Linux gives them.

# By then the allocator has its buffers, and the training process has written to its weights.
_FIRST_BATCH = 8
_GROWTH = 1.3
# A reading walks through all pages, so it is followed by so many times its own cost without one.
_PAUSE_FACTOR = 25
# Each sample copies only a few pages. So readings begin after so many samples, or once so much was allocated.
_LEAST_SAMPLES = 2000
_LEAST_ALLOCATED_BYTES = 64e6


class MemoryCheck:
    """Adds readings to a trace."""

    def __init__(self, trace: WorkerTrace) -> None:
        self._trace = trace
        self._samples = 0
        self._next_batch: float = _FIRST_BATCH
        self._next_time = 0.0
        self._first_mapped_bytes: int | None = None

    def look(self, batches: int, samples: int) -> bool:
        self._samples += samples
        if batches < self._next_batch or time.monotonic() < self._next_time:
            return False
        self._next_batch = batches * _GROWTH
        if self._samples < _LEAST_SAMPLES and self._allocated_bytes() < _LEAST_ALLOCATED_BYTES:
            return False
        cpu_before = time.thread_time()
        sizes = _read_sizes("smaps_rollup")
        self._next_time = time.monotonic() + _PAUSE_FACTOR * (time.thread_time() - cpu_before)
        if "Pss_Anon" not in sizes:
            return False
        self._trace.memory.append(MemoryReading(batches, sizes["Pss_Anon"], sizes["Anonymous"]))
        return True

    def _allocated_bytes(self) -> int:
        """Since it was first asked. The kernel keeps this sum, so it is quick to read."""
        mapped_bytes = _read_sizes("status").get("RssAnon", 0)
        if self._first_mapped_bytes is None:
            self._first_mapped_bytes = mapped_bytes
        return mapped_bytes - self._first_mapped_bytes


def _read_sizes(name: str) -> dict[str, int]:
    try:
        with open(f"/proc/self/{name}", errors="replace") as file:
            lines = [line.split() for line in file]
    except OSError:
        return {}
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1:] == ["kB"]}


# --- How much the threads of native libraries work in a worker, and wait for a processor. Only Linux tells.

_TASKS = "/proc/self/task"
# Of the busiest thread's time. A pool that is not used has threads too.
_LEAST_BUSY_SHARE = 0.02


class _Times(NamedTuple):
    cpu_ns: int = 0
    queued_ns: int = 0


class ThreadCheck:
    """Looks after batch 1, 2, 4 and so on. Pools spin when they start, so the first reading is the baseline."""

    def __init__(self, trace: WorkerTrace) -> None:
        self._trace = trace
        self._next_batch = 1
        self._first: dict[int, _Times] = {}

    def look(self, batches: int, samples: int) -> bool:
        if batches < self._next_batch:
            return False
        self._next_batch = 2 * batches
        now = _read_threads()
        self._first = self._first or now
        used = {thread: _since(times, self._first.get(thread, _Times())) for thread, times in now.items()}
        own = used.get(threading.get_native_id())
        if now is self._first or own is None:
            return False
        pythons = {thread.native_id for thread in threading.enumerate()}
        helpers = [times for thread, times in used.items() if thread not in pythons]
        busiest_ns = max(times.cpu_ns for times in [own, *helpers])
        self._trace.threads = ThreadUse(
            busy_helpers=sum(times.cpu_ns > _LEAST_BUSY_SHARE * busiest_ns for times in helpers),
            helpers_cpu_ns=sum(times.cpu_ns for times in helpers),
            cpu_ns=sum(times.cpu_ns for times in [own, *helpers]),
            queued_ns=sum(times.queued_ns for times in [own, *helpers]),
            settings=_thread_settings(),
        )
        return True


def _since(times: _Times, before: _Times) -> _Times:
    return _Times(times.cpu_ns - before.cpu_ns, times.queued_ns - before.queued_ns)


def _read_threads() -> dict[int, _Times]:
    found = {}
    for name in os.listdir(_TASKS) if os.path.isdir(_TASKS) else []:
        with contextlib.suppress(OSError), open(f"{_TASKS}/{name}/schedstat", "rb", buffering=0) as file:
            cpu_ns, queued_ns, *_ = map(int, file.read().split())
            found[int(name)] = _Times(cpu_ns, queued_ns)
    return found


def _thread_settings() -> dict[str, int]:
    settings = {"torch": torch.get_num_threads()}
    if cv2 := sys.modules.get("cv2"):
        settings["OpenCV"] = cv2.getNumThreads()
    return settings
