"""Which samples get the full comparison of outputs: the first few, and any whose sketches show something new."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ..analysis.audit import audit_groups, audit_into, digest
from ..analysis.equality import Difference, compare_leaves
from ..analysis.nearness import AuditLimits
from ..model.enums import Agreement, RemarkKind
from ..model.ids import SampleId
from ..model.interfaces import Remark
from ..model.snapshot import Snapshot
from ..results.schema import AuditedSample, Benchmark
from .pool import RunnerPool

# Samples that sketches may add to the audit; and of those, for pairs that are known to differ elsewhere.
MOST_ADDED = 32
MOST_FOR_DIFFERENT = 4
_PICTURED_SAMPLES = 3
_MOST_VERDICTS = 10_000


@dataclass
class Auditor:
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

    def __post_init__(self) -> None:
        self._audited = {one.sample_id: one for one in self.benchmark.audit if not one.added}
        # Following a sketch up audits every variant, which is too slow for the hundreds of `kernels`.
        self._groups = [] if self.benchmark.is_kernels() else audit_groups(self.benchmark.variants, self._variants())

    def has_seen(self, sample_id: SampleId) -> bool:
        return sample_id in self._audited

    def wants_sketches(self, sample_id: SampleId) -> bool:
        return self.samples > 0 and (bool(self._groups) or self.has_seen(sample_id))

    def audit(self, sample_id: SampleId, seed: int, added: bool = False) -> None:
        """Of the sample that the pool has loaded."""
        audited = AuditedSample(sample_id, {}, [], added=added)
        for heat in self.benchmark.heats(self._variants()):
            snapshots: dict[int, Snapshot] = self.pool.each(heat, "snapshot", seed)
            for pair, comparison in audit_into(audited, self.benchmark.variants, snapshots).items():
                known = self._known.setdefault(pair, {})
                known |= {path: Agreement.worst([one, known.get(path, one)]) for path, one in comparison.leaves.items()}
            if not self.benchmark.is_kernels():
                self._add_pictures(audited, snapshots)
        self.benchmark.audit.append(audited)
        if not added:
            self._audited[sample_id] = audited

    def screen(self, sample_id: SampleId, seed: int, first_pass: bool, sketches: dict[int, Snapshot]) -> None:
        """Looks at what the timed run of the loaded sample returned."""
        audited = self._audited.get(sample_id) if first_pass else None
        if audited is None and (suspects := self._suspects(sketches)):
            if sum(one.added for one in self.benchmark.audit) >= MOST_ADDED:
                self._remark(RemarkKind.UNSCREENED, *{index for pair in suspects for index in pair})
                return
            self.audit(sample_id, seed, added=True)
            audited = self.benchmark.audit[-1]
        for index, output in audited.outputs.items() if audited else ():
            if index in sketches and output.digest not in (None, digest(sketches[index])):
                self._find_unseeded(index, seed)

    def _variants(self) -> list[int]:
        return [index for index in self.pool.placements if not self.benchmark.variants[index].id.twin]

    def _suspects(self, sketches: dict[int, Snapshot]) -> list[tuple[int, int]]:
        found = []
        verdicts = self._verdicts
        if len(verdicts) > _MOST_VERDICTS:
            verdicts.clear()
        spent = sum(one.added for one in self.benchmark.audit)
        for members, limits in self._groups:
            for pair in itertools.combinations([index for index in members if index in sketches], 2):
                a = sketches[pair[0]]
                b = sketches[pair[1]]
                known = self._known.get(pair, {})
                if spent >= MOST_FOR_DIFFERENT and Agreement.DIFFERENT in known.values():
                    continue
                for path in {path for path, _ in a.checksums.items() ^ b.checksums.items()}:
                    if (so_far := known.get(path)) == Agreement.CLOSE and path in a.leaves and path in b.leaves:
                        key = path, a.checksums[path], b.checksums[path], id(limits)
                        if key not in verdicts:
                            result = compare_leaves(path, a.leaves[path], b.leaves[path], limits.for_sketches())
                            verdicts[key] = isinstance(result, Difference)
                        found += [pair] * verdicts[key]
                    elif so_far != Agreement.DIFFERENT and not _is_identical(path, a, b, limits):
                        found.append(pair)
        return found

    def _find_unseeded(self, index: int, seed: int) -> None:
        said = [one for one in self.benchmark.remarks if (one.kind, one.variant) == (RemarkKind.UNSEEDED, index)]
        if not said:
            step: str | None = self.pool.each([index], "find_unseeded", seed).get(index)
            self.benchmark.remarks.append(Remark(RemarkKind.UNSEEDED, step=step, variant=index))

    def _remark(self, kind: RemarkKind, *variants: int) -> None:
        remarks = [Remark(kind, variant=index) for index in sorted(variants)]
        self.benchmark.remarks += [remark for remark in remarks if remark not in self.benchmark.remarks]

    def _add_pictures(self, audited: AuditedSample, snapshots: dict[int, Snapshot]) -> None:
        """Of the first samples, and of each that shows a new kind of difference."""
        pictured = [one for one in self.benchmark.audit if one.pictures]
        shown = {seen.cause for one in pictured for seen in one.observations}
        telling = any(seen.cause not in shown for seen in audited.observations)
        room = self.room - sum(len(one.pictures) for one in pictured)
        if len(pictured) < _PICTURED_SAMPLES - 1 + telling and (len(snapshots) <= room or not pictured):
            drawn = {index: self.draw(snapshots[index]) for index in list(snapshots)[:room]}
            audited.pictures = {index: picture for index, picture in drawn.items() if picture}


def _is_identical(path: str, a: Snapshot, b: Snapshot, limits: AuditLimits) -> bool:
    """Checksums also differ where only one side knows its boxes' canvas. A small leaf is whole in its sketch."""
    first = a.leaves.get(path)
    second = b.leaves.get(path)
    if not first or not second or first.values is None or first.values.size != math.prod(first.shape):
        return False
    return compare_leaves(path, first, second, limits) == Agreement.IDENTICAL
