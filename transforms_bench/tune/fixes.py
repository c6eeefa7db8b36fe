"""Timing the whole loader with each fix, in turns with the original, by the epochs that `loader` times.

A machine's speed drifts within seconds, so the epochs are many and short. Those of one turn have the same samples and
draws, and the next turn has others. A row leaves once it is settled, so the time goes to those that can still win.

Workers that are not forked take seconds to start. So those stay for all turns, and their start is timed once and added
to each epoch. Their rows are timed one after the other, since all of them together might not fit in memory.
"""

import contextlib
import importlib
import math
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..bench.schedule import balanced_order
from ..bench.statistics import paired_ratio
from ..report.words import count
from ..runtime.epochs import OpenLoader, describe_loader
from ..runtime.model.messages import Cell, EpochTiming, Progress, whole_epoch
from ..runtime.model.names import InputError, Tolerance, sample_seed
from ..runtime.process import usable_cpus
from ..runtime.tune.entry import MARK
from ..runtime.user_code import SPEED_UP_VARIABLE, describe_error, variable_set
from .report import Fix, FixKind, Outputs, Rejected
from .rewrites import FilePlan, module_text
from .search import Candidate, Found
from .subject import Subject

_EPOCH_S = 0.35
# An epoch has at least three batches from each worker, so slow batches are made smaller, or few turns would fit.
_LONGEST_BATCH_S = 0.12
_LEAST_BATCH_SIZE = 2
_LEAST_TURNS = 5
_MOST_TURNS = 40
_ALL_ROWS_S = 45
_TOGETHER_S = 10
# A row is surely faster where its interval lies above the first, and cannot win where it lies below the second.
_SURE = 1.01
_WORTHWHILE = 1.04
# Of a sure row's interval, the ratio of its ends from which it is measured no further.
_NARROW = 1.09
# More workers may need more memory than the job has.
_MOST_NEW_WORKERS = 8


def setting_rows(subject: Subject) -> Iterator[Candidate]:
    loader = subject.loader
    workers = min(int(usable_cpus() / subject.ranks), max(2 * loader.num_workers, _MOST_NEW_WORKERS))
    # With each worker, a stream may give all of its samples again.
    if (workers > loader.num_workers or 0 < 2 * workers <= loader.num_workers) and not subject.is_stream:
        fix = Fix(FixKind.WORKERS, count(workers, "worker"), Outputs.OTHER_DRAWS, edit=f"num_workers={workers}")
        yield Candidate(fix, setup={"workers": workers})
    if loader.num_workers and not loader.persistent_workers:
        edit = "persistent_workers=True, unless the script changes its Dataset between epochs"
        fix = Fix(FixKind.PERSISTENT_WORKERS, "persistent workers", Outputs.OTHER_DRAWS, edit=edit)
        yield Candidate(fix, setup={"persistent": True})
    if loader.num_workers and subject.has_opencv_threads:
        edit = "cv2.setNumThreads(0), before the DataLoader is made"
        yield Candidate(
            Fix(FixKind.THREADS, "one thread in each worker", Outputs.SAME, edit=edit), setup={"threads": 1}
        )


def together(rows: list[Candidate], keeping: dict[Tolerance, Candidate]) -> Candidate | None:
    """The best rows that go with each other. `rows` are sure, and the best is first. Its file lacks the edits."""

    def best(*kinds: FixKind) -> list[Candidate]:
        return [row for row in rows if row.fix.kind in kinds][:1]

    steps, lists = best(FixKind.STEPS), best(FixKind.CROP_FIRST, FixKind.CACHE_STEPS)
    # Cached steps need no decoding.
    kept = [] if any(row.plan and row.plan.cached for row in lists) else best(FixKind.KEEP_DECODED)
    file = keeping.get(steps[0].tolerance) if steps and kept else next(iter(steps + kept), None)
    # An edited list has other steps than a better order was checked on.
    edits = [] if file and file.plan and file.plan.orders else best(FixKind.UINT8) + lists
    edits += [row for row in rows if row.setup]
    if (not file and not edits[1:]) or not (edits or (steps and kept and kept[0].tolerance != steps[0].tolerance)):
        return None
    chosen = [*filter(None, [file]), *edits]
    fix = Fix(
        FixKind.TOGETHER,
        ", ".join(row.fix.text for row in chosen).replace(", with", ","),
        max((row.fix.outputs for row in chosen), key=list(Outputs).index),
    )
    plan = sum((row.plan for row in chosen if row.plan), FilePlan())
    return Candidate(fix, plan, {name: value for row in edits for name, value in row.setup.items()}, part=file)


class FixTimer:
    """Times rows. `close` removes what they have kept on disk."""

    def __init__(self, subject: Subject, found: Found, disk_folder: str, progress: Progress) -> None:
        sample_us = sum(found.times_us.values())
        self._kept_share = found.disk.share_that_fits if found.disk else 1
        self._subject = subject
        self._progress = progress
        self._disk_folder = disk_folder
        self._cleanup = contextlib.ExitStack()
        self._modules: dict[int, Any] = {}
        self._staying: dict[int, OpenLoader] = {}
        # By the number of workers.
        self._start_s: dict[int, float] = {}
        self.rejected: list[Rejected] = []
        own = describe_loader(subject.loader)
        self.setup = own.setup
        batch_s = sample_us / 1e6 * max(own.setup.workers / usable_cpus(), 1) * (own.setup.batch_size or 0)
        if own.can_change_batch_size and own.setup.batch_size and batch_s > 1.5 * _LONGEST_BATCH_S:
            smaller = max(round(own.setup.batch_size * _LONGEST_BATCH_S / batch_s), _LEAST_BATCH_SIZE)
            self.setup = replace(own.setup, batch_size=min(smaller, own.setup.batch_size))
        self._original = Candidate(Fix(FixKind.STEPS, "", Outputs.SAME))
        self._waves = 0
        try:
            first = self._epoch(self._original, 0, _EPOCH_S)
        except Exception as error:
            self.close()
            raise InputError(f"its loader fails. {describe_error(error)}") from None
        self._waves = math.ceil(first.batches / max(self.setup.workers, 1))
        # The original's samples a second.
        self.rate = 0.0

    def close(self) -> None:
        for loader in self._staying.values():
            loader.close()
        self._cleanup.close()

    def measure(self, rows: list[Candidate]) -> list[Candidate]:
        """Gives each its speed-up. Those that are surely faster are returned, the best first."""
        is_together = any(row.fix.kind == FixKind.TOGETHER for row in rows)
        groups = [[row] for row in rows] if self._staying else [rows]
        timed = []
        # The first epoch has shown the loader's warnings, which each later one would repeat.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for group in groups:
                timed += self._in_turns(group, (_TOGETHER_S if is_together else _ALL_ROWS_S) / len(groups))
                for row in group:
                    if staying := self._staying.pop(id(row), None):
                        staying.close()
        for fix in (row.fix for row in timed if not _is_sure(row.fix)):
            reason = f"{fix.text} is not surely faster here: {fix.speed_up:.2f} times as fast"
            self.rejected.append(Rejected(fix.kind, reason))
        return sorted((row for row in timed if _is_sure(row.fix)), key=lambda row: -row.fix.speed_up)

    def _in_turns(self, rows: list[Candidate], limit_s: float) -> list[Candidate]:
        """Those with which the loader works."""
        clock = self._subject.clock
        deadline = clock() + 1e9 * limit_s
        original_us: list[float] = []
        times_us: dict[int, list[float]] = {id(row): [] for row in rows}
        running = list(rows)
        for number in range(_MOST_TURNS):
            if not running or (number >= _LEAST_TURNS and clock() > deadline):
                break
            if not number % _LEAST_TURNS:
                left = f", at most {(deadline - clock()) / 1e9:.0f} s left" if number else ""
                what = count(len(running), "fix") if running[1:] else f"'{running[0].fix.text}'"
                self._progress.say(f"Timing the loader with {what}{left} ...")
            order = [running[place] for place in balanced_order(len(running), number, "tune")]
            # The original runs in the middle, which is nearest in time to all.
            order.insert((len(order) + number % 2) // 2, self._original)
            for row in order:
                try:
                    (original_us if row is self._original else times_us[id(row)]).append(self._time(row, number))
                except Exception as error:
                    if row is self._original:
                        raise InputError(f"its loader fails. {describe_error(error)}") from None
                    self.rejected.append(Rejected(row.fix.kind, f"the loader fails with it: {describe_error(error)}"))
                    running = [one for one in running if one is not row]
                    del times_us[id(row)]
            for row in running:
                ratio = paired_ratio(np.array(original_us), np.array(times_us[id(row)]), np.arange(number + 1))
                row.fix.speed_up, row.fix.low, row.fix.high = ratio.ratio, ratio.low, ratio.high
            running = [row for row in running if number + 1 < _LEAST_TURNS or not _is_settled(row.fix)]
        if original_us and not self.rate:
            self.rate = 1e6 / float(np.mean(original_us))
        return [row for row in rows if id(row) in times_us]

    def _time(self, row: Candidate, number: int) -> float:
        """The µs of a sample, in an epoch like those of a long training."""
        if row.plan and row.plan.disk:
            # What earlier turns have kept is of other samples, and would only fill the disk.
            kept = self._module_of(row).KEPT
            shutil.rmtree(kept.folder)
            kept.folder.mkdir()
            kept.limit_bytes = math.inf
            self._epoch(row, number)
            # Where only a part of the Dataset fits, only that part of these samples may gain.
            files = sorted(kept.folder.glob("*/*"))
            for file in files[round(self._kept_share * len(files)) :]:
                file.unlink()
            kept.limit_bytes = 0
        timing = self._epoch(row, number)
        samples, seconds = whole_epoch(timing.samples, timing.seconds, timing.cut)
        has_end = not timing.cut or timing.cut.whole_samples
        if id(row) in self._staying and has_end and not self._keeps_workers(row):
            seconds += self._start_s.get(row.setup.get("workers", self.setup.workers), 0)
        return max(1e6 * seconds / samples, 1e-3)

    def _epoch(self, row: Candidate, number: int, limit_s: float = 0) -> EpochTiming:
        setup = dict(row.setup)
        keeps_threads = not setup.pop("threads", None)
        cell = Cell(0, replace(self.setup, **setup), 0, keeps_threads)
        seed = sample_seed(self._subject.seed, number)
        stays = cell.setup.workers and cell.setup.start_method != "fork"
        with self._applied(row), contextlib.ExitStack() as stack:
            if not stays:
                loader = stack.enter_context(contextlib.closing(self._subject.open(cell)))
            elif id(row) in self._staying:
                loader = self._staying[id(row)]
            else:
                cell = replace(cell, setup=replace(cell.setup, persistent=True))
                loader = self._staying[id(row)] = self._subject.open(cell)
            first = loader.time_epoch(seed, limit_s, self._waves)
            if not first.has_one_time_start:
                return first
            timing = loader.time_epoch(seed, limit_s, self._waves)
        self._start_s.setdefault(cell.setup.workers, max(_start_up_s(first) - _start_up_s(timing), 0))
        return timing

    def _keeps_workers(self, row: Candidate) -> bool:
        """In training. A subclass may keep them by an iterator of its own."""
        loader = self._subject.loader
        has_iterator = any(isinstance(value, _BaseDataLoaderIter) for value in vars(loader).values())
        return bool(row.setup.get("persistent") or loader.persistent_workers or has_iterator)

    @contextlib.contextmanager
    def _applied(self, row: Candidate) -> Iterator[None]:
        """Afterwards the Dataset and its class are as they were."""
        dataset = self._subject.loader.dataset
        kind = type(dataset)
        methods = dict(vars(kind))
        try:
            with variable_set(SPEED_UP_VARIABLE, "1"):
                if row.plan:
                    self._module_of(row).speed_up(dataset)
            yield
        finally:
            getattr(dataset, "__dict__", {}).pop(MARK, None)
            for name, method in list(vars(kind).items()):
                if name not in methods:
                    delattr(kind, name)
                elif method is not methods[name]:
                    setattr(kind, name, methods[name])

    def _module_of(self, row: Candidate) -> Any:
        """It is imported from a file, as a spawned worker must."""
        assert row.plan
        if not self._modules:
            self._folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
            sys.path.append(self._folder)
            self._cleanup.callback(sys.path.remove, self._folder)
        if id(row) not in self._modules:
            name = f"being_tuned_{os.urandom(4).hex()}"
            plan = row.plan.keeping_in(self._new_disk_folder()) if row.plan.disk else row.plan
            Path(self._folder, f"{name}.py").write_text(module_text(plan), encoding="utf-8")
            importlib.invalidate_caches()
            self._modules[id(row)] = importlib.import_module(name)
            self._cleanup.callback(sys.modules.pop, name)
        return self._modules[id(row)]

    def _new_disk_folder(self) -> str:
        """On the disk that the file will use, whose speed is part of the figure."""
        os.makedirs(self._disk_folder, exist_ok=True)
        return self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trial-", dir=self._disk_folder))


def _start_up_s(timing: EpochTiming) -> float:
    return timing.cut.start_up_seconds if timing.cut else timing.seconds


def _is_sure(fix: Fix) -> bool:
    return (fix.low or 0) > _SURE


def _is_settled(fix: Fix) -> bool:
    if fix.low is None or fix.high is None:
        return False
    return fix.high < _WORTHWHILE or (_is_sure(fix) and fix.high / fix.low < _NARROW)
