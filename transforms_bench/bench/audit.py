"""The audit: checking that variants which are compared return the same thing.

A ratio of two different jobs misleads. Comparing whole outputs is slow, so the `Auditor` does it for the first few
samples. Of all others it looks only at sketches, and takes the whole outputs where those show something new. What it
sees is saved as observations, which `findings.py` puts into words.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from ..results.schema import AuditedSample, Benchmark, Observation, Output, in_groups
from ..runtime.model.messages import Remark, VariantInfo
from ..runtime.model.names import Agreement, AuditFindingKind, RemarkKind, SampleId, VariantId
from ..runtime.model.records import Leaf, Role, Snapshot
from .equality import (
    BETWEEN_BUILDS,
    BETWEEN_VARIANTS,
    AuditLimits,
    LeafDifference,
    OutputComparison,
    Way,
    compare_leaves,
    compare_outputs,
    format_shape,
)
from .workers import RunnerPool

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


# --- Comparing what the variants returned for one sample, and naming the odd ones out.

# Sweeps over these must not change the output; any other sweep is meant to.
_NEUTRAL_AXES = ("threads", "memory_layout", "decoder")
_CAUSES = {
    (Role.PIXELS, Way.TYPE): (AuditFindingKind.PIXELS, "dtype"),
    (Role.PIXELS, Way.RANGE): (AuditFindingKind.PIXELS, "range"),
    (Role.PIXELS, Way.SHAPE): (AuditFindingKind.PIXELS, "shape"),
    (Role.PIXELS, Way.VALUES): (AuditFindingKind.PIXELS, "values"),
    (Role.BOXES, Way.SHAPE): (AuditFindingKind.BOXES, "box-count"),
    (Role.BOXES, Way.VALUES): (AuditFindingKind.BOXES, "box-places"),
    (Role.MASKS, Way.SHAPE): (AuditFindingKind.TARGETS, "mask-pixels"),
    (Role.MASKS, Way.VALUES): (AuditFindingKind.TARGETS, "mask-pixels"),
}
_TARGETS = ("boxes", "labels", "masks")
_MOST_PATHS = 4
# It needs a new name whenever `checksum_of_values` changes.
_CHECKSUM_KIND = "all-values"


def _meant_output(info: VariantInfo) -> str:
    """Equal for the variants that are meant to give the same output."""
    point = {axis: info.labels[axis] for axis, _ in info.id.point if axis not in _NEUTRAL_AXES}
    return f"{info.group}{point}"


def audit_groups(variants: list[VariantInfo], indices: Iterable[int]) -> list[tuple[list[int], AuditLimits]]:
    """The variants that are meant to agree: those of the first build at one sweep point, and each across builds."""
    indices = sorted(indices)
    peers: dict[str, list[int]] = {}
    builds: dict[VariantId, list[int]] = {}
    for index in indices:
        if variants[index].id.build == variants[indices[0]].id.build:
            peers.setdefault(_meant_output(variants[index]), []).append(index)
        builds.setdefault(variants[index].id.without_build(), []).append(index)
    groups = [(members, BETWEEN_VARIANTS) for members in peers.values()]
    groups += [(members, BETWEEN_BUILDS) for members in builds.values()]
    return [(members, limits) for members, limits in groups if len(members) > 1]


def audit_into(
    audited: AuditedSample, variants: list[VariantInfo], snapshots: dict[int, Snapshot]
) -> dict[tuple[int, int], OutputComparison]:
    """Adds what these outputs show. Gives the comparison of each pair that is meant to agree, the lower index first."""
    compared = dict[tuple[int, int], OutputComparison]()
    faults = list[Observation]()
    for index, snapshot in snapshots.items():
        audited.outputs[index] = _output(snapshot, _meant_output(variants[index]))
        faults += _inconsistencies(index, snapshot)
    audited.observations += faults
    for members, limits in audit_groups(variants, snapshots):
        group = _Outputs({index: snapshots[index] for index in members}, limits, {seen.variants[0] for seen in faults})
        compared |= {(a, b): group.compare(a, b) for a, b in itertools.combinations(members, 2)}
        audited.observations += group.observations()
    for pair, comparison in compared.items():
        audited.pairs.setdefault(comparison.agreement, []).append(pair)
    return compared


def _output(snapshot: Snapshot, group: str) -> Output:
    image = snapshot.first(Role.PIXELS)
    shape = list(image.values.shape) if image and image.values is not None else None
    form = (image or next(iter(snapshot.leaves.values()))).form
    opaque = [f"{path} ({leaf.form})".strip() for path, leaf in snapshot.leaves.items() if leaf.role == Role.OPAQUE]
    layout = image.layout if image else None
    return Output(
        shape, form, snapshot.checksum_of_values(), group, snapshot.checksum(), opaque[:5], layout, _CHECKSUM_KIND
    )


def _targets(leaves: Iterable[tuple[str, Leaf]]) -> dict[str, str]:
    """The path of the boxes, the labels and the masks among these leaves, as far as they are there."""
    return {str(leaf.keys[-1]): path for path, leaf in leaves if leaf.keys and leaf.keys[-1] in _TARGETS}


def _inconsistencies(index: int, snapshot: Snapshot) -> Iterator[Observation]:
    images = [leaf.values for leaf in snapshot.leaves.values() if leaf.role == Role.PIXELS and leaf.values is not None]
    masks = snapshot.first(Role.MASKS)
    # Only where there is one image are the masks surely its own.
    if masks and len(images) == 1:
        size = list(images[0].shape[-2:])
        if size not in (masks.shape[-2:], masks.shape[:2]):
            detail = f"masks {format_shape(masks.shape[-2:])}, image {format_shape(size)}"
            yield Observation(AuditFindingKind.INCONSISTENT, "mask-size", [index], [], detail)
    paths = _targets(snapshot.leaves.items())
    targets = {name: snapshot.leaves[paths[name]] for name in _TARGETS if name in paths}
    counts = {
        name: leaf.shape[0]
        for name, leaf in targets.items()
        # A class mask is one plane, and counts no objects.
        if leaf.shape and (name != "masks" or len(leaf.shape) == 3)
    }
    are_of_one_target = len({tuple(leaf.keys[:-1]) for leaf in targets.values()}) == 1
    if len(set(counts.values())) > 1 and are_of_one_target:
        detail = ", ".join(f"{count} {name}" for name, count in counts.items())
        yield Observation(AuditFindingKind.INCONSISTENT, "counts", [index], [], detail)


def _are_labels_of_boxes(path: str, snapshot: Snapshot) -> bool:
    keys = snapshot.leaves[path].keys if path in snapshot.leaves else []
    if "labels" not in keys:
        return False
    beside = [*keys[: keys.index("labels")], "boxes"]
    return any(leaf.keys == beside for leaf in snapshot.leaves.values())


def _without_last_indices(leaf: Leaf) -> str:
    keys = list(leaf.keys)
    while keys and isinstance(keys[-1], int):
        keys.pop()
    return "".join(f"[{json.dumps(key)}]" for key in keys)


class _Outputs:
    """The outputs of the variants that are meant to agree on one sample."""

    def __init__(self, snapshots: dict[int, Snapshot], limits: AuditLimits, unsound: set[int]) -> None:
        self._snapshots = snapshots
        self._limits = limits
        self._unsound = unsound
        self._across_builds = limits is BETWEEN_BUILDS
        self._compared: dict[tuple[int, int], OutputComparison] = {}
        # Identical outputs are compared with the others once, through the first of them.
        self._first = {index: index for index in snapshots}
        distinct: list[int] = []
        for index, snapshot in snapshots.items():
            alike = [other for other in distinct if snapshots[other].checksums == snapshot.checksums]
            self._first[index] = next((other for other in alike if not self.compare(other, index).leaves), index)
            if self._first[index] == index:
                distinct.append(index)

    def compare(self, a: int, b: int) -> OutputComparison:
        key = (self._first[a], self._first[b])
        if key not in self._compared:
            first = self._snapshots[key[0]]
            second = self._snapshots[key[1]]
            self._compared[key] = (
                OutputComparison() if first is second else compare_outputs(first, second, self._limits)
            )
        return self._compared[key]

    def observations(self) -> Iterator[Observation]:
        everyone = list(self._snapshots)
        yield from self._missing()
        for kind in (AuditFindingKind.PIXELS, AuditFindingKind.VALUES):
            yield from self._odd_ones(everyone, partial(self._of_kind, kind, (Way.TYPE, Way.RANGE)))
        for seen in self._odd_ones(everyone, self._with_draws):
            yield msgspec.structs.replace(seen, kind=AuditFindingKind.DRAWS, cause="draws", effect=seen.cause, place="")
        for stream in dict.fromkeys(snapshot.draws for snapshot in self._snapshots.values()):
            alike = [index for index in everyone if self._snapshots[index].draws == stream]
            for kind in (
                AuditFindingKind.PIXELS,
                AuditFindingKind.BOXES,
                AuditFindingKind.TARGETS,
                AuditFindingKind.VALUES,
            ):
                yield from self._odd_ones(alike, partial(self._of_kind, kind, (Way.SHAPE, Way.VALUES)))

    def _missing(self) -> Iterator[Observation]:
        by_builders: dict[tuple[int, ...], list[str]] = {}
        for path in dict.fromkeys(path for snapshot in self._snapshots.values() for path in snapshot.leaves):
            builders = tuple(index for index, snapshot in self._snapshots.items() if path in snapshot.leaves)
            if len(builders) < len(self._snapshots) and not self._has_parts_below(path):
                by_builders.setdefault(builders, []).append(path)
        for builders, paths in by_builders.items():
            others = [index for index in self._snapshots if index not in builders]
            leaves = self._snapshots[builders[0]].leaves
            targets = _targets((path, leaves[path]) for path in reversed(paths))
            cause = next((name for name in ("masks", "boxes", "labels") if name in targets), "parts")
            first = targets.get(cause, paths[0])
            paths = [first, *(path for path in paths if path != first)][:_MOST_PATHS]
            yield Observation(AuditFindingKind.TARGETS, cause, list(builders), others, "", self._across_builds, paths)

    def _has_parts_below(self, path: str) -> bool:
        """Where one variant has a list of images and another one image, only the first returns further parts."""
        inside = (f"{path}[", f"{path}.")
        return any(other.startswith(inside) for snapshot in self._snapshots.values() for other in snapshot.leaves)

    def _odd_ones(self, among: list[int], differ: Callable[[int, int], list[LeafDifference]]) -> Iterator[Observation]:
        classes: list[list[int]] = []
        for index in among:
            if alike := next((members for members in classes if not differ(members[0], index)), None):
                alike.append(index)
            else:
                classes.append([index])
        # The majority is the reference, so that a finding names the odd ones out. Between builds it is the baseline.
        reference = classes[0] if self._across_builds else max(classes, key=len)
        for members in classes:
            found = [] if members is reference else differ(members[0], reference[0])
            if not found:
                continue
            kind, cause = self._cause(found[0], members[0])
            paths = [difference.full_path() for difference in found[:_MOST_PATHS]]
            seen = Observation(kind, cause, members, reference, found[0].detail, self._across_builds, paths)
            if kind == AuditFindingKind.VALUES:
                seen.place = _without_last_indices(self._snapshots[members[0]].leaves[found[0].path])
            yield seen

    def _cause(self, difference: LeafDifference, variant: int) -> tuple[AuditFindingKind, str]:
        if difference.way == Way.TYPE and difference.role != Role.PIXELS:
            return AuditFindingKind.VALUES, "leaf-type"
        if _are_labels_of_boxes(difference.path, self._snapshots[variant]):
            return AuditFindingKind.BOXES, "box-labels"
        return _CAUSES.get((difference.role, difference.way), (AuditFindingKind.VALUES, "leaf-values"))

    def _of_kind(self, kind: AuditFindingKind, ways: tuple[Way, Way], a: int, b: int) -> list[LeafDifference]:
        differences = self.compare(a, b).differences
        # Another size of image, number of boxes or unsound target has a finding, which explains the targets' shapes.
        resized = any(one.way == Way.SHAPE and one.role in (Role.PIXELS, Role.BOXES) for one in differences)
        explained = resized or bool({a, b} & self._unsound)
        return [
            one
            for one in differences
            if one.way in ways and self._cause(one, a)[0] == kind
            if not (explained and one.way == Way.SHAPE and one.role not in (Role.PIXELS, Role.BOXES))
        ]

    def _with_draws(self, a: int, b: int) -> list[LeafDifference]:
        if self._snapshots[a].draws == self._snapshots[b].draws:
            return []
        return [one for one in self.compare(a, b).differences if one.way in (Way.SHAPE, Way.VALUES)]
