"""What a run compares: which pairs of variants, in which groups, and by which time."""

from collections.abc import Iterable
from dataclasses import replace

from ..model.enums import DataKind, DecidedBy
from ..model.ids import Group, VariantId, find_variant
from ..model.interfaces import VariantInfo
from ..model.tasks import SCREENED_SAMPLES
from ..study.schema import Judging
from .schema import Benchmark, Plan


def make_plan(variants: list[VariantInfo], data: DataKind) -> Plan:
    cells = [variant.group for variant in variants if variant.group != Group()]
    if cells:
        return Plan(
            DecidedBy.STEP,
            screened_samples=SCREENED_SAMPLES if len(builds_of(variants)) > 1 else 0,
            rows=sorted({cell.row for cell in cells}),
            columns=list(dict.fromkeys(cell.column for cell in cells)),
        )
    compares_decoders = any("decoder" in dict(variant.id.point) for variant in variants)
    return Plan(DecidedBy.END_TO_END if data == DataKind.DATASET or compares_decoders else DecidedBy.TOTAL)


def builds_of(variants: list[VariantInfo]) -> list[str | None]:
    return list(dict.fromkeys(variant.id.build for variant in variants))


def in_groups(variants: list[VariantInfo], indices: Iterable[int]) -> list[list[int]]:
    """These variants' places, group by group."""
    groups: dict[Group, list[int]] = {}
    for index in indices:
        groups.setdefault(variants[index].group, []).append(index)
    return list(groups.values())


def chosen_baseline(benchmark: Benchmark, judging: Judging) -> VariantId:
    ids = [variant.id for variant in benchmark.variants if not variant.id.twin]
    return ids[find_variant(judging.baseline, list(map(str, ids)), "--baseline", benchmark.task)]


def planned_pairs(benchmark: Benchmark, measured: list[VariantInfo], judging: Judging) -> list[tuple[int, int]]:
    """Each variant with what it is held against, by their places in `measured`.

    They are not stored, since a later report may choose another baseline. The first of each group in `measured` is
    that group's baseline.
    """
    places = {variant.id: place for place, variant in enumerate(measured)}
    first_build, *later_builds = builds_of(benchmark.variants)
    wanted: list[tuple[int, VariantId]] = []
    if later_builds:
        for build in later_builds:
            own = [variant.id for variant in measured if variant.id.build == build]
            wanted += [(places[variant], replace(variant, build=first_build)) for variant in own]
    else:
        for first, *others in in_groups(measured, range(len(measured))):
            baseline = measured[first].id
            for place in others:
                if not judging.fail_on_regression:
                    wanted.append((place, baseline))
                elif measured[place].id.name != baseline.name:
                    # A sweep is meant to change the time, so a gate holds a variant against the baseline at its point.
                    wanted.append((place, _at_point_of(measured[place].id, baseline)))
    return [(place, places[other]) for place, other in wanted if other in places]


def _at_point_of(variant: VariantId, baseline: VariantId) -> VariantId:
    """On an axis that only the baseline has, it keeps its own value."""
    values = dict(variant.point)
    return replace(baseline, point=tuple((axis, values.get(axis, own)) for axis, own in baseline.point))
