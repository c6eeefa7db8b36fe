"""One build of a --python result, as a result of its own."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from ..model.errors import InputError, suggest
from ..model.interfaces import VariantInfo
from .plan import make_plan
from .schema import AuditedSample, Benchmark, Record


def pick_build(record: Record, build: str | None, option: str) -> Record:
    """Without a name, the whole record."""
    if build is None:
        return record
    if build not in record.interpreters:
        remedy = (
            suggest(build, record.interpreters) if record.interpreters else "It was run without --python: omit this."
        )
        raise InputError(f"{option}: that result has no build {build!r}. {remedy}")
    if not all(any(one.id.build == build for one in benchmark.variants) for benchmark in record.benchmarks):
        raise InputError(f"{option}: that result measured nothing in {build!r}. Name another build.")
    return replace(
        record,
        study=record.study.replace(python={}, against=None, fail_on_regression=False, strict=False),
        environment=record.interpreters[build],
        interpreters={},
        against=None,
        benchmarks=[_of_build(benchmark, build) for benchmark in record.benchmarks],
    )


def _of_build(benchmark: Benchmark, build: str) -> Benchmark:
    own = [index for index, variant in enumerate(benchmark.variants) if variant.id.build == build]
    places = {index: place for place, index in enumerate(own)}
    variants = [_without_build(benchmark.variants[index]) for index in own]

    def renumbered(items: Iterable[Any], replace: Callable[..., Any] = replace) -> list[Any]:
        return [replace(item, variant=places[item.variant]) for item in items if item.variant in places]

    audit = []
    for audited in benchmark.audit:
        # Two results are compared by their checksums alone.
        outputs = {places[index]: audited.outputs[index] for index in own if index in audited.outputs}
        audit.append(AuditedSample(audited.sample_id, outputs, [], added=audited.added))
    return replace(
        benchmark,
        variants=variants,
        plan=make_plan(variants, benchmark.dataset.kind),
        rows=[replace(row, attempts=tuple(renumbered(row.attempts))) for row in benchmark.rows],
        audit=audit,
        failures=renumbered(benchmark.failures),
        remarks=renumbered(benchmark.remarks, dataclasses.replace),
        imports=[dataclasses.replace(one, build=None) for one in benchmark.imports if one.build == build],
        left_out=[replace(one, build=None) for one in benchmark.left_out if one.build == build],
    )


def _without_build(variant: VariantInfo) -> VariantInfo:
    labels = {key: value for key, value in variant.labels.items() if key != "interpreter"}
    return dataclasses.replace(variant, id=variant.id.without_build(), labels=labels)
