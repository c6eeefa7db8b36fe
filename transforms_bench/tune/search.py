"""Finding the fixes that are worth timing.

It runs where the Dataset makes its samples, which is usually a worker. Each rewrite is first tried alone, on the calls
that it would replace. Those that gain are joined into one plan for each tolerance, and each plan is checked on whole
samples. What passes is a `Candidate`, which `fixes.py` times in the whole loader.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import math
import os
import re
import shutil
import sys
import tempfile
import traceback
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..bench.statistics import paired_ratio
from ..results.summary import Ratio
from ..runtime.hook.settings import MADE_AT
from ..runtime.model.messages import Progress
from ..runtime.model.names import STAGE_WORDS, Also, Tolerance
from ..runtime.timing.libraries import step_name
from ..runtime.timing.spans import DatasetSpans, Recorder
from ..runtime.tune.decoding import LEAST_FREE_BYTES
from ..runtime.tune.patching import is_rgb
from ..runtime.user_code import describe_line, file_of, is_users, short_path
from .check import Check, Mismatch, SeededSamples, refuse_magnifying
from .report import DiskNeed, Fix, FixKind, Kept, Outputs, PixelDifference, Rejected, Wishes
from .rewrites import (
    DIRECT_DECODING,
    KEEP_DECODED,
    KEEP_OPENCVS,
    REDUCED_DECODING,
    Disk,
    FilePlan,
    Rewrite,
    faster_functions,
    load,
)
from .trials import Trial, edits_of, plain_lists, try_functions, try_orders

# At the end of the pipeline, in levels of 255.
MOST_LEVELS = {Tolerance.EXACT: 0, Tolerance.TWO_LEVELS: 2, Tolerance.EACH_STEP: math.inf}
OUTPUTS = {Tolerance.EXACT: Outputs.SAME, Tolerance.TWO_LEVELS: Outputs.CLOSE, Tolerance.EACH_STEP: Outputs.STEP}
# A reduced JPEG lacks only fine detail. More than this is another picture.
_MOST_REDUCED_LEVELS = 16
# Between an image as uint8 and as floats. With less, a step has done something else to the one.
_LEAST_CORRELATION = 0.9
# The size of the whole Dataset is estimated from a few samples.
_DISK_MARGIN = 1.25
_FILES_IN_BUCKET = 200
_TIMED_STEPS_NS = 1.5e9
_CONVERTING_STEPS = ("ToTensor", "MaybeToTensor", "ToDtype", "ConvertImageDtype", "Normalize")
_CONVERTING_FUNCTIONS = ("to_tensor", "to_dtype", "convert_image_dtype")
_READING_TEXTS = {Also.KEEP_DECODED: "keep decoded images", Also.REDUCED_DECODING: "decode at a smaller scale"}
_UINT8_EDIT = (
    "in place of the conversion to floats, make a uint8 tensor, as torchvision's pil_to_tensor does, and leave the "
    "normalising step out. Then do normalize(images / 255, mean, std) on the GPU, which is not counted here"
)


@dataclass
class Candidate:
    """A fix, with what the loader needs to try it."""

    fix: Fix
    plan: FilePlan | None = None
    # Fields of the loader's setup.
    setup: dict[str, Any] = field(default_factory=dict)
    # Empty unless the user gets its module.
    file_name: str = ""
    tolerance: Tolerance = Tolerance.EXACT
    also: list[Also] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    # The time of the steps with it over that without.
    steps: Ratio | None = None
    # Of the best rows together: the one that has their file.
    part: Candidate | None = None


@dataclass
class Found:
    """What a search has found."""

    rows: list[Candidate] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    times_us: dict[str, float] = field(default_factory=dict)
    disk: DiskNeed | None = None
    is_checked: bool = False
    # By tolerance, its steps with keep-decoded. They are checked, but timed only as a part of the best rows together.
    keeping: dict[Tolerance, Candidate] = field(default_factory=dict)


class Search:
    """`length` is the number of samples in an epoch, if that is known. Only a user's own Dataset `reads` its files."""

    def __init__(
        self, samples: SeededSamples, wishes: Wishes, length: int | None, reads: bool, progress: Progress
    ) -> None:
        self._samples = samples
        self._wishes = wishes
        self._length = length
        self._progress = progress
        self._functions = [one for one in faster_functions() if reads or one != DIRECT_DECODING]
        self._found = Found()
        self._trials: dict[str, list[Trial]] = {}
        self._checked: dict[str, PixelDifference | Mismatch | None] = {}

    def run(self) -> Found:
        found = self._found
        self._progress.say("Looking at the samples ...")
        self._check = Check(self._samples)
        found.is_checked = self._check.is_possible
        if not found.is_checked:
            found.notes.append(
                "Whole samples could not be compared: they do not repeat from a seed, or hold no image that can be "
                "read. So each faster function was checked only on its own calls."
            )
        self._time_steps(FilePlan())
        self._all_samples_ns = 1000 * sum(found.times_us.values()) * self._samples.count
        self._lists = plain_lists(self._samples)
        self._progress.say("Trying faster functions and orders ...")
        orders = self._worthwhile([trial for one in self._lists for trial in try_orders(one, self._samples)])
        selected = Candidate(Fix(FixKind.STEPS, "", Outputs.SAME), FilePlan())
        for tolerance in Tolerance:
            row = self._steps_row(tolerance, orders)
            is_new = row and all(other.plan != row.plan for other in found.rows)
            found.rows += [row] if row and is_new else []
            if row and is_new and tolerance.within(self._wishes.tolerance):
                selected = row
                row.steps = self._time_steps(row.plan or FilePlan())
        self._progress.say("Trying other ways to decode, and edits ...")
        with tempfile.TemporaryDirectory() as folder:
            self._folder = folder
            found.rows += self._reading_rows(selected)
            found.rows += self._edit_rows()
        return found

    def _time_steps(self, plan: FilePlan) -> Ratio:
        """Gives the plan's time over the original's, and notes where the latter goes."""
        samples, recorder = self._samples, Recorder(self._samples.clock)
        spans = DatasetSpans(samples.tree, recorder)
        ways = [contextlib.nullcontext, *[load(plan).faster_functions] * bool(plan.rewrites)]
        parts_ns: Counter[str] = Counter()
        times_ns: list[list[int]] = [[] for _ in ways]
        with contextlib.closing(recorder):
            spans.wrap_calls()
            for number, calls in enumerate(zip(*(samples.calls(way, forces=False) for way in ways), strict=True)):
                for place in list(range(len(ways)))[:: (-1) ** number]:
                    timing, _ = spans.time(calls[place])
                    times_ns[place].append(max(sum(timing.steps_ns) or timing.other_ns, 1))
                    if not place:
                        parts_ns.update({STAGE_WORDS["load"]: timing.load_ns, STAGE_WORDS["other"]: timing.other_ns})
                        for span in spans.root.descendants():
                            inner_ns = sum(recorder.times_ns.get(child, 0) for child in span.children)
                            parts_ns[str(span.transform)] += max(recorder.times_ns.get(span, 0) - inner_ns, 0)
                if number >= 8 and parts_ns.total() > _TIMED_STEPS_NS / len(ways):
                    break
        self._found.times_us = {name: time_ns / 1000 / len(times_ns[0]) for name, time_ns in parts_ns.items()}
        return paired_ratio(np.array(times_ns[-1], float), np.array(times_ns[0], float), np.arange(len(times_ns[0])))

    def _worthwhile(self, trials: list[Trial]) -> list[Trial]:
        """The one that saves most first."""
        reasons = [(trial, trial.why_not(self._all_samples_ns)) for trial in trials]
        for trial, reason in reasons:
            self._reject(trial.rewrite.name, reason)
        return sorted((trial for trial, reason in reasons if not reason), key=lambda trial: -trial.saved_ns)

    def _reject(self, name: str, reason: str) -> None:
        if reason and Rejected(name, reason) not in self._found.rejected:
            self._found.rejected.append(Rejected(name, reason))

    def _compare(self, plan: FilePlan, most_levels: float) -> PixelDifference | None:
        """It raises Mismatch."""
        key = repr((plan, most_levels))
        if key not in self._checked:
            module = load(plan)
            # Masks of a few colours are left alone, but a later one may have more than those that are checked.
            vars(module)["is_photo"] = is_rgb
            try:
                self._checked[key] = self._check.compare(module.faster_functions, most_levels)
            except Mismatch as mismatch:
                self._checked[key] = mismatch
        if isinstance(found := self._checked[key], Mismatch):
            raise found
        return found

    def _steps_row(self, tolerance: Tolerance, orders: list[Trial]) -> Candidate | None:
        if tolerance == Tolerance.TWO_LEVELS and not self._check.is_possible:
            return None
        # A better order may send the image through other functions, so those are tried after it.
        taken = self._passing([], orders if self._check.is_possible or tolerance != Tolerance.EXACT else [], tolerance)
        base = _plan_of(taken)
        if repr(base) not in self._trials:
            self._trials[repr(base)] = self._worthwhile(try_functions(self._samples, self._functions, base))
        taken = self._passing(taken, self._trials[repr(base)], tolerance)
        if not taken:
            return None
        plan = _plan_of(taken)
        kept = [Kept(one.rewrite.name, one.rewrite.description, one.ratio.ratio) for one in taken]
        fix = Fix(FixKind.STEPS, "faster steps", OUTPUTS[tolerance], options=["--tolerance", tolerance])
        fix.difference = self._compare(plan, self._levels_of(plan, tolerance))
        fix.order = "; ".join(one.edit for one in taken if one.edit) or None
        return Candidate(fix, plan, file_name=tolerance, tolerance=tolerance, kept=kept)

    @staticmethod
    def _levels_of(plan: FilePlan, tolerance: Tolerance) -> float:
        return MOST_LEVELS[tolerance] if any(rewrite.levels for rewrite in plan.rewrites) else 0

    def _passing(self, taken: list[Trial], trials: list[Trial], tolerance: Tolerance) -> list[Trial]:
        """`taken`, and as many of the trials as pass the check with it. One that fails costs no other its place."""

        def mismatch_of(some: list[Trial]) -> str:
            plan = _plan_of(some)
            try:
                self._compare(plan, self._levels_of(plan, tolerance))
                if tolerance == Tolerance.TWO_LEVELS and self._levels_of(plan, tolerance):
                    refuse_magnifying(self._samples, self._check, plan)
            except Mismatch as mismatch:
                return str(mismatch)
            return ""

        allowed = [trial for trial in trials if tolerance != Tolerance.EXACT or not trial.rewrite.levels]
        best = list({_job_of(trial): trial for trial in reversed(allowed)}.values())[::-1]
        if not best or not mismatch_of(taken + best):
            return taken + best
        exact = [trial for trial in best if not trial.rewrite.levels]
        if exact and not mismatch_of(taken + exact):
            taken = taken + exact
        for trial in allowed:
            if _job_of(trial) not in map(_job_of, taken):
                mismatch = mismatch_of([*taken, trial])
                self._reject(trial.rewrite.name, mismatch and f"with --tolerance {tolerance}, {mismatch}")
                taken = taken + [trial] * (not mismatch)
        return taken

    def _reading_rows(self, selected: Candidate) -> list[Candidate]:
        """Each has the steps that --tolerance selects."""
        parts = {}
        for also, find in ((Also.KEEP_DECODED, self._keeping), (Also.REDUCED_DECODING, self._reducing)):
            try:
                parts[also] = find()
            except Mismatch as mismatch:
                self._reject(also, str(mismatch))
        if keeping := parts.get(Also.KEEP_DECODED):
            rows = [self._reading_row(steps, {Also.KEEP_DECODED: keeping}) for steps in self._found.rows]
            self._found.keeping = {row.tolerance: row for row in rows if row}
        combinations = [{also: plan} for also, plan in parts.items()]
        combinations += [parts] * (len(parts.keys() & self._wishes.also) > 1)
        return list(filter(None, (self._reading_row(selected, some) for some in combinations)))

    def _reading_row(self, steps: Candidate, parts: dict[Also, FilePlan]) -> Candidate | None:
        assert steps.plan
        reduces = Also.REDUCED_DECODING in parts
        plan = sum(parts.values(), steps.plan + FilePlan((DIRECT_DECODING,)))
        fix = Fix(
            FixKind(list(parts)[-1]),
            ", ".join(_READING_TEXTS[also] for also in parts) + ", with faster steps" * bool(steps.kept),
            Outputs.DIFFERENT if reduces else steps.fix.outputs,
            options=["--tolerance", steps.tolerance, "--also", ",".join(parts)],
            order=steps.fix.order,
        )
        try:
            levels = math.inf if reduces else self._levels_of(plan, steps.tolerance)
            fix.difference = self._compare(plan.keeping_in(self._folder), levels)
        except Mismatch as mismatch:
            self._reject(fix.kind, str(mismatch))
            return None
        added = {one.name: one.description for one in plan.rewrites if one not in steps.plan.rewrites}
        kept = steps.kept + [Kept(*one) for one in added.items()]
        name = "_and_".join(parts).replace("-", "_")
        return Candidate(
            fix, plan, file_name=name, tolerance=steps.tolerance, also=list(parts), kept=kept, steps=steps.steps
        )

    def _keeping(self) -> FilePlan:
        """Its limit is the size that the user is told."""
        wishes = self._wishes
        used: list[Rewrite] = []
        sizes: list[int] = []
        for rewrite in [KEEP_DECODED, *[KEEP_OPENCVS] * bool(sys.modules.get("cv2"))]:
            plan = FilePlan((*used, rewrite), disk=Disk(self._folder, sys.maxsize))
            self._compare(plan, 0)
            now = [file.stat().st_blocks * 512 for file in Path(self._folder).glob("*/*")]
            used += [rewrite] * (len(now) > len(sizes))
            sizes = now
        if not sizes:
            raise Mismatch(
                "the Dataset opened no JPEG or PNG file with Pillow, and called neither cv2.imread nor cv2.imdecode, "
                f"or else {Path(self._folder).parent} is full"
            )
        # Now the pixels come from the disk, and no tolerance can hide a wrong image.
        self._check.compare(load(FilePlan(tuple(used), disk=Disk(self._folder, sys.maxsize))).faster_functions, 0)
        sample_bytes = sum(sizes) / min(self._samples.count, self._length or math.inf)
        limit = min(wishes.decoded_limit * 1e9, _DISK_MARGIN * sample_bytes * (self._length or math.inf))
        buckets = 2 ** int(math.log2(max(limit / np.mean(sizes) / _FILES_IN_BUCKET, 1)))
        # Tuning the same Dataset again leads to the same folder.
        name = type(self._samples.tree.target).__name__
        identity = zlib.crc32(ascii((name, self._length, buckets, Path.cwd())).encode())
        folder = Path(wishes.decoded_dir, f"{''.join(filter(str.isalnum, name))}-{identity:08x}")
        free = shutil.disk_usage(next(one for one in folder.parents if one.exists())).free
        room = max(free - LEAST_FREE_BYTES, 0)
        self._found.disk = DiskNeed(sample_bytes / 1e6, self._length, str(folder), limit / 1e9, room / 1e9)
        return FilePlan(tuple(used), disk=Disk(str(folder), round(limit), buckets))

    def _reducing(self) -> FilePlan:
        plan = FilePlan((REDUCED_DECODING,))
        apart = self._compare(plan, math.inf)
        if apart is None:
            raise Mismatch("its change to the pixels cannot be measured")
        if not apart.most:
            raise Mismatch("no sample was a JPEG with a crop of twice the output's sides")
        if apart.mean > _MOST_REDUCED_LEVELS:
            raise Mismatch(f"it moves the pixels by {apart.mean:.0f} levels of 255 on average")
        return plan

    def _edit_rows(self) -> Iterator[Candidate]:
        names = [step_name(node.target) for node in self._samples.tree.descendants()]
        uint8 = Rewrite("uint8", "", ("to_uint8_tensor", "leave_uint8"))
        if "albumentations" in sys.modules:
            uint8 = uint8._replace(functions=(*uint8.functions, "leave_array_uint8"))
        tried: list[tuple[Fix, FilePlan, Any]] = []
        conversions = [name for kind in _CONVERTING_STEPS for name in names if kind in name and "PILTo" not in name]
        conversions += _CONVERTING_FUNCTIONS
        line = next(filter(None, (line_of_step(name, names) for name in conversions)), None)
        fix = Fix(FixKind.UINT8, "return uint8", Outputs.DIFFERENT, edit=_UINT8_EDIT, line=line)
        tried.append((fix, FilePlan((uint8,)), self._check_uint8))
        crops, caches = zip(*(edits_of(one, self._samples) for one in self._lists), (None, None), strict=True)
        for fix, edits, check in (
            (Fix(FixKind.CROP_FIRST, "crop first", Outputs.DIFFERENT), crops, self._check_it_runs),
            (Fix(FixKind.CACHE_STEPS, "cache the steps that draw nothing", Outputs.SAME), caches, self._check_cache),
        ):
            if some := list(filter(None, edits)):
                fix.edit = " ".join(dict.fromkeys(edit.text for edit in some))
                fix.line = line_of_step(some[0].step, names)
                tried.append((fix, sum((edit.plan for edit in some), FilePlan()), check))
        for fix, plan, check in tried:
            plan = replace(plan, disk=Disk(self._folder, 0)) if plan.cached else plan
            try:
                check(plan)
                yield Candidate(fix, plan)
            except Mismatch as mismatch:
                self._reject(fix.kind, str(mismatch))

    def _check_it_runs(self, plan: FilePlan) -> None:
        for make in self._samples.calls(load(plan).faster_functions):
            make()

    def _check_cache(self, plan: FilePlan) -> None:
        if self._compare(plan, 0) is None:
            raise Mismatch("the steps may draw in a way that cannot be seen")

    def _check_uint8(self, plan: FilePlan) -> None:
        around = load(plan).faster_functions
        if not self._check.is_possible:
            raise Mismatch("its samples cannot be compared")
        pairs = self._check.pairs(around, may_draw=True)
        planes = [(a.values, b.values) for a, b, _ in pairs if "float" in a.form and "uint8" in b.form]
        if not planes:
            raise Mismatch("the images do not become floats through torchvision's or Albumentations' conversions")
        if np.median([_correlation(*pair) for pair in planes]) < _LEAST_CORRELATION:
            raise Mismatch("a step after the conversion needs floats")


def _correlation(floats: Any, levels: Any) -> float:
    """Of the first channel. It is 1 where that is flat."""
    if floats.shape != levels.shape:
        return 0
    a, b = (one.reshape(-1, *one.shape[-2:])[0, ::4, ::4].ravel().astype(float) for one in (floats, levels))
    return float(np.corrcoef(a, b)[0, 1]) if a.std() and b.std() else 1


def _plan_of(trials: list[Trial]) -> FilePlan:
    return functools.reduce(FilePlan.__add__, (trial.plan for trial in sorted(trials, key=_job_of)), FilePlan())


def _job_of(trial: Trial) -> str:
    return trial.rewrite.job or str(trial.plan.orders[0].steps)


# --- The lines of the user's code at which a fix goes: where a step is written, and where the training loader is made.

# The steps of one list stand within so many lines of each other.
_NEAR_LINES = 12


class Adoption(NamedTuple):
    """The call of `speed_up`, where it goes as the rest of a sentence, and that line as FILE:NUMBER."""

    call: str
    place: str
    line: str | None = None


ANYWHERE = Adoption("x = speed_up(x)", "wherever `x` is the transform, or a Dataset or a DataLoader that has it")


def _place(file: str, number: int) -> str:
    relative = os.path.relpath(file)
    return f"{file if relative.startswith(os.pardir) else relative}:{number}"


def line_of_step(name: str, neighbours: list[str]) -> str | None:
    """An object does not know where it was made. Of the lines that name it, this is the one nearest to its list's."""
    files = dict.fromkeys(
        file for module in list(sys.modules.values()) if is_users(file := file_of(module) or "<none>")
    )
    found = []
    for file in filter(os.path.isfile, files):
        lines = linecache.getlines(file)
        for number, line in enumerate(lines):
            if re.search(rf"\b{re.escape(name)}\b", line) and not re.match(r"\s*(class|def|from|import|#)", line):
                near = set(re.findall(r"\w+", "".join(lines[max(number - _NEAR_LINES, 0) : number + 3])))
                found.append((len(near.intersection(neighbours)), _place(file, number + 1)))
    return max(found, key=lambda one: one[0])[1] if found else None


def adoption_in_script(loader: Any) -> Adoption:
    """It runs in the script's process, whose own frames are still on the stack.

    A helper that makes the training loader may make validation's too, so a line that is known to be training's alone
    comes first: one that has assigned it to a variable which still holds it.
    """
    stack = MADE_AT.get(id(loader), [])
    running = {frame.f_code: frame for frame, _ in traceback.walk_stack(None)}
    others = {place for key, places in MADE_AT.items() if key != id(loader) for place in places}
    statements = [(code, number, _statement_at(code.co_filename, number)) for code, number in stack]
    for code, number, statement in statements:
        assigned = _assigned_by(statement)
        names = _names_of(loader, running[code].f_locals) if code in running else ()
        if name := next((name for name in names if name in assigned or name.partition("[")[0] in assigned), None):
            return _below(name, code.co_filename, number, statement)
    for code, number, statement in statements:
        file = code.co_filename
        if (code, number) not in others and statement and re.search(r"[lL]oader\w*\(", ast.unparse(statement)):
            if len(assigned := _assigned_by(statement)) == 1:
                return _below(assigned[0], file, number, statement)
            around = f"around the call that makes the loader, at {describe_line(file, number)}"
            return Adoption("speed_up(DataLoader(...))", around, _place(file, number))
    where = f"where `dataset` is your training {type(loader.dataset).__name__}"
    for code, number in [place for place in stack if place not in others][:1]:
        where += f", before {describe_line(code.co_filename, number)}"
        return Adoption("speed_up(dataset)", where, _place(code.co_filename, number))
    return Adoption("speed_up(dataset)", where)


def _below(name: str, file: str, number: int, statement: Any) -> Adoption:
    place = f"just below {short_path(file)}, line {statement.end_lineno}, where `{name}` is made"
    return Adoption(f"speed_up({name})", place, _place(file, number))


def _statement_at(file: str, number: int) -> ast.stmt | None:
    """The innermost."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except SyntaxError:
        return None
    around = [one for one in nodes if isinstance(one, ast.stmt) and one.lineno <= number <= (one.end_lineno or 0)]
    return around[-1] if around else None


def _assigned_by(statement: ast.stmt | None) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    return list(map(ast.unparse, getattr(target, "elts", [target])))


def _names_of(loader: Any, variables: dict[str, Any]) -> Iterator[str]:
    """Of the loader, and of what wraps it."""
    variables = dict(variables)
    variables |= {f"self.{name}": one for name, one in getattr(variables.get("self"), "__dict__", {}).items()}
    for name, value in variables.items():
        items = {f"{name}[{key!r}]": one for key, one in value.items()} if type(value) is dict else {}
        for text, one in {name: value, **items}.items():
            if one is loader or getattr(one, "__dict__", {}).get("loader") is loader:
                yield text
