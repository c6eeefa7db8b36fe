"""Which samples get the full comparison of outputs: the first few, and any whose sketches show something new."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..analysis.audit import audit_groups, audit_into
from ..analysis.equality import LeafDifference, compare_leaves
from ..analysis.nearness import AuditLimits
from ..model.enums import Agreement, RemarkKind
from ..model.ids import SampleId
from ..model.interfaces import Remark
from ..model.snapshot import Snapshot
from ..results.plan import in_groups
from ..results.schema import AuditedSample, Benchmark
from .pool import RunnerPool

# Samples that sketches may add to the audit; and of those, for pairs that are known to differ elsewhere.
MOST_ADDED = 32
MOST_FOR_DIFFERENT = 4
# The sketches of those pairs are compared on only so many samples, since no later one can change that they differ.
SKETCHED_FOR_DIFFERENT = 200
_PICTURED_SAMPLES = 3
_RECORDED_SAMPLES = 12
_MOST_VERDICTS = 10_000
# A coin falls alike so often once in a thousand times.
_OTHER_SEEDS = 10


@dataclass
class Auditor:
    """Compares the variants' outputs, and adds what it finds to the benchmark."""

    benchmark: Benchmark
    pool: RunnerPool
    # How many samples, from the first, are compared in full. With none, nothing is.
    samples: int
    # A small picture of an output, and how many of them the result has room for.
    draw: Callable[[Snapshot], bytes | None] = lambda _: None
    room: int = 0
    # For each pair of variants, the worst that each leaf has been.
    _known: dict[tuple[int, int], dict[str, Agreement]] = field(default_factory=dict)
    # Whether a leaf differs, by its path, both checksums and the limits. Passes often bring the same again.
    _verdicts: dict[tuple[str, int, int, int], bool] = field(default_factory=dict)
    _audited: dict[SampleId, AuditedSample] = field(default_factory=dict)
    # The variants whose output has been seen to depend on the seed, and those whose output has been seen not to.
    _random: set[int] = field(default_factory=set)
    _fixed: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._audited = {one.sample_id: one for one in self.benchmark.audit if not one.added}
        # Following a sketch up audits every variant, which is too slow for the hundreds of cells of a table.
        self._is_table = self.benchmark.plan.is_table()
        self._groups = [] if self._is_table else audit_groups(self.benchmark.variants, self._variants())

    def has_seen(self, sample_id: SampleId) -> bool:
        return sample_id in self._audited

    def wants_sketches(self, sample_id: SampleId) -> bool:
        return self.samples > 0 and (bool(self._groups) or self.has_seen(sample_id))

    def audit(self, sample_id: SampleId, seed: int, added: bool = False) -> AuditedSample:
        """Of the sample that the runners have loaded."""
        audited = AuditedSample(sample_id, {}, [], added=added)
        for group in in_groups(self.benchmark.variants, self._variants()):
            snapshots: dict[int, Snapshot] = self.pool.each(group, "snapshot", seed)
            self._ignore_idle_draws(snapshots, seed)
            for pair, comparison in audit_into(audited, self.benchmark.variants, snapshots).items():
                known = self._known.setdefault(pair, {})
                for path, agreement in comparison.leaves.items():
                    known[path] = Agreement.worst([agreement, known.get(path, agreement)])
            if not added and len(self._audited) < _RECORDED_SAMPLES:
                audited.records |= {index: one.record for index, one in snapshots.items() if one.record}
            if not self._is_table:
                self._add_pictures(audited, snapshots)
        self.benchmark.audit.append(audited)
        if not added:
            self._audited[sample_id] = audited
        return audited

    def check_sketches(self, sample_id: SampleId, seed: int, first_pass: bool, sketches: dict[int, Snapshot]) -> None:
        """Looks at what the timed run of the loaded sample returned."""
        audited = self._audited.get(sample_id) if first_pass else None
        if audited is None:
            suspects = self._suspects(sketches)
            if not suspects:
                return
            if self._count_added() >= MOST_ADDED:
                for index in sorted(suspects):
                    self.benchmark.add_remarks([Remark(RemarkKind.UNSCREENED)], index)
                return
            audited = self.audit(sample_id, seed, added=True)
        for index, output in audited.outputs.items():
            if index in sketches and output.digest not in (None, sketches[index].checksum()):
                self._find_unseeded(index, seed)

    def _ignore_idle_draws(self, snapshots: dict[int, Snapshot], seed: int) -> None:
        """A flip with p=1 draws a number that decides nothing.

        Other draws cannot explain a difference between two variants that each give the same from other seeds too.
        """
        candidates = sorted(snapshots.keys() - self._random)
        streams = {snapshots[index].draws for index in candidates}
        if len(streams) < 2 or len({snapshots[index].checksum() for index in candidates}) < 2:
            return
        fixed = [index for index in candidates if self._is_fixed(index, snapshots[index], seed)]
        for index in fixed:
            snapshots[index] = replace(snapshots[index], draws=snapshots[fixed[0]].draws)

    def _is_fixed(self, index: int, snapshot: Snapshot, seed: int) -> bool:
        # Once a coin has been ruled out, one more seed shows whether this one has met a rare branch.
        count = 1 if index in self._fixed else _OTHER_SEEDS
        for number in range(1, count + 1):
            other: Snapshot | None = self.pool.each([index], "snapshot", seed ^ number).get(index)
            if other is None or other.checksum() != snapshot.checksum():
                self._random.add(index)
                return False
        self._fixed.add(index)
        return True

    def _variants(self) -> list[int]:
        return [index for index in self.pool.placements if not self.benchmark.variants[index].id.twin]

    def _count_added(self) -> int:
        return sum(audited.added for audited in self.benchmark.audit)

    def _suspects(self, sketches: dict[int, Snapshot]) -> set[int]:
        """The variants of the pairs whose sketches show something that the audit has not yet seen of them."""
        if len(self._verdicts) > _MOST_VERDICTS:
            self._verdicts.clear()
        is_early = len(self.benchmark.rows) < SKETCHED_FOR_DIFFERENT
        has_room_for_different = is_early and self._count_added() < MOST_FOR_DIFFERENT
        found: set[int] = set()
        for members, limits in self._groups:
            for pair in itertools.combinations([index for index in members if index in sketches], 2):
                known = self._known.get(pair, {})
                if Agreement.DIFFERENT in known.values() and not has_room_for_different:
                    continue
                a = sketches[pair[0]]
                b = sketches[pair[1]]
                differing = {path for path, _ in a.checksums.items() ^ b.checksums.items()}
                if any(self._is_worse(path, a, b, known.get(path), limits) for path in differing):
                    found.update(pair)
        return found

    def _is_worse(self, path: str, a: Snapshot, b: Snapshot, so_far: Agreement | None, limits: AuditLimits) -> bool:
        """Whether a leaf whose checksums differ may agree less than it has so far."""
        if so_far == Agreement.CLOSE and path in a.leaves and path in b.leaves:
            key = (path, a.checksums[path], b.checksums[path], id(limits))
            if key not in self._verdicts:
                result = compare_leaves(path, a.leaves[path], b.leaves[path], limits.for_sketches())
                self._verdicts[key] = isinstance(result, LeafDifference)
            return self._verdicts[key]
        return so_far != Agreement.DIFFERENT and not _is_identical(path, a, b, limits)

    def _find_unseeded(self, index: int, seed: int) -> None:
        said = [one for one in self.benchmark.remarks if (one.kind, one.variant) == (RemarkKind.UNSEEDED, index)]
        if not said:
            step: str | None = self.pool.each([index], "find_unseeded", seed).get(index)
            self.benchmark.add_remarks([Remark(RemarkKind.UNSEEDED, step=step)], index)

    def _add_pictures(self, audited: AuditedSample, snapshots: dict[int, Snapshot]) -> None:
        """Of the first samples, and of each that shows a new kind of difference."""
        pictured = [one for one in self.benchmark.audit if one.pictures]
        shown = {seen.cause for one in pictured for seen in one.observations}
        telling = any(seen.cause not in shown for seen in audited.observations)
        room = self.room - sum(len(one.pictures) for one in pictured)
        # The last place is kept for a sample that shows something new.
        most = _PICTURED_SAMPLES if telling else _PICTURED_SAMPLES - 1
        if len(pictured) < most and (len(snapshots) <= room or not pictured):
            drawn = {index: self.draw(snapshots[index]) for index in list(snapshots)[:room]}
            audited.pictures = {index: picture for index, picture in drawn.items() if picture}


def _is_identical(path: str, a: Snapshot, b: Snapshot, limits: AuditLimits) -> bool:
    """Checksums also differ where only one side knows its boxes' canvas. A small leaf is whole in its sketch."""
    first = a.leaves.get(path)
    second = b.leaves.get(path)
    if not first or not second or first.values is None or first.values.size != math.prod(first.shape):
        return False
    return compare_leaves(path, first, second, limits) == Agreement.IDENTICAL
