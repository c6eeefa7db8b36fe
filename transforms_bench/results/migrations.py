"""Reading a result of any version. Nothing else knows how the versions differ.

Version 1 named variants by their printed names, kept only the attempts that were used, and did not audit every leaf.
Version 2 had no plan, and held some facts only inside printed text. In version 3, `watch` timed each DataLoader's own
loop, and not the training. Until then, an output's checksum covered only a part of it.

Where the shape of the JSON changed, it is upgraded before it is decoded. All else is upgraded afterwards, so that a
large result needs no more memory than a new one.
"""

import itertools
import re
from collections.abc import Callable
from typing import Any

import msgspec

from ..data.notes import CONVERTED, FLAT
from ..options.schema import Study
from ..options.study import parse_values
from ..runtime.model.names import Agreement, AuditFindingKind, Group, RemarkKind, format_point
from .schema import VERSION, Attempt, AuditedSample, Benchmark, Record, make_plan

Fields = dict[str, Any]


def decode_record(text: str, version: int, is_watched: bool, apply_journal: Callable[[Record], None]) -> Record:
    if version < 2:
        record = msgspec.convert(_upgrade_version_1(msgspec.json.decode(text)), Record, dec_hook=_as_study)
    elif version == 3 and is_watched:
        record = msgspec.convert(_upgrade_watched_version_3(msgspec.json.decode(text)), Record, dec_hook=_as_study)
    else:
        record = msgspec.json.decode(text, type=Record, dec_hook=_as_study)
    apply_journal(record)
    if version < 3:
        _upgrade_version_2(record)
    if version < 4:
        _upgrade_version_3(record)
    record.version = VERSION
    return record


def _as_study(_: type, values: Any) -> Study:
    """Checked as a user's would be, but for the number of samples asked for, which had no limit at first."""
    return Study(**parse_values({**values, "num_samples": None}) | {"num_samples": values.get("num_samples")})


def _upgrade_version_3(record: Record) -> None:
    """Any of them may hold what version 1 measured, since a result can be resumed or saved again."""
    for benchmark in record.benchmarks:
        if benchmark.loader and not benchmark.loader.start_method:
            benchmark.loader.start_method = str(record.study.loading.start_method)
        for audited in benchmark.audit:
            is_of_version_1 = any(output.digest is None for output in audited.outputs.values())
            if is_of_version_1:
                _add_pairs(audited)
            for output in audited.outputs.values():
                output.checksum_kind = "first-image" if is_of_version_1 else "first-image-and-sketch"


def _add_pairs(audited: AuditedSample) -> None:
    """Version 1 did not look at every leaf, so it can only show a difference."""
    for output in audited.outputs.values():
        if not output.shape:
            output.opaque = [output.dtype]
    for (a, first), (b, second) in itertools.combinations(sorted(audited.outputs.items()), 2):
        if any({a, b} & {*seen.variants} and {a, b} & {*seen.against} for seen in audited.observations):
            audited.pairs.setdefault(Agreement.DIFFERENT, []).append((a, b))
        elif first.group == second.group and first.shape and second.shape:
            audited.pairs.setdefault(Agreement.UNCHECKED, []).append((a, b))


def _upgrade_watched_version_3(record: Fields) -> Fields:
    """The loop of the training loader that was waited for longest stands in for the training, as it did then."""
    for process in record["watched"]["processes"]:
        loaders = process["loaders"]
        for loader in loaders:
            lines = {"load": loader["slowest_fetch_line"], "collate": loader["slowest_collate_line"]}
            loader["lines"] = {stage: {line: [0, 0]} for stage, line in lines.items() if line}
        process["timelines"] = {loader["name"]: loader["timeline"] for loader in loaders}
        for tally in [loader[key] for loader in loaders for key in ("tally", "other_epochs")]:
            tally["stall_ns"] = tally["wait_ns"] + tally["others_wait_ns"]
        if training := [loader for loader in loaders if loader["trains"]]:
            leading = max(training, key=lambda loader: loader["tally"]["wait_ns"] - loader["tally"]["inner_wait_ns"])
            tally = leading["tally"]
            process["training"] = {
                "batches": tally["batches"],
                "time_ns": tally["wait_ns"] + tally["body_ns"],
                "wait_ns": tally["stall_ns"],
                "first_bodies_ns": leading["first_bodies_ns"],
                "overlaps_with": "thread" if leading["is_fetched_ahead"] else process["accelerator"],
                "has_only_loaders": True,
            }
    return record


def _upgrade_version_2(record: Record) -> None:
    """It was read with the defaults of the fields that it lacks."""
    for benchmark in record.benchmarks:
        for variant in benchmark.variants:
            if "transform" in variant.labels:
                variant.group = Group(str(variant.labels["transform"]), str(variant.labels["input"]))
            for span in [span for step in variant.steps for span in (step, *step.descendants())]:
                numbered = re.fullmatch(r"(.*) #\d+", span.name)
                span.transform = numbered[1] if numbered else None
        for audited in benchmark.audit:
            for seen in audited.observations:
                if seen.kind == AuditFindingKind.VALUES and seen.paths:
                    seen.place = re.sub(r"(\[\d+\])+$", "", seen.paths[0])
        data = benchmark.dataset
        data.converted_share = _count_in(data.notes, CONVERTED) / max(data.size, 1)
        data.flat_share = _count_in(data.notes, FLAT) / max(data.size, 1)
        benchmark.plan = make_plan(benchmark.variants, data.kind)
        undo_one_sided_rechecks(benchmark)


def _count_in(notes: list[str], cause: str) -> int:
    """The count of one cause, from notes that were saved as text."""
    matches = (re.match(rf"{cause}: ([0-9,]+)", note) for note in notes)
    return sum(int(match[1].replace(",", "")) for match in matches if match)


def undo_one_sided_rechecks(benchmark: Benchmark) -> None:
    """Version 2 measured a sample again where a ratio departed from the usual one.

    Where it then saw that this removed a real cost, each variant's first sound attempt counts. A journal, or another
    shard, may hold rows from before it saw that.
    """
    if not benchmark.has_remark(RemarkKind.ONE_SIDED):
        return
    for row in [row for row in benchmark.rows if row.rechecks]:
        for variant in {attempt.variant for attempt in row.attempts if attempt.used}:
            own = [attempt for attempt in row.attempts if attempt.variant == variant]
            first = min(own, key=Attempt.disturbance)
            for attempt in own:
                attempt.used = attempt is first


def _upgrade_version_1(record: Fields) -> Fields:
    """To version 2."""
    benchmarks = [_benchmark(benchmark) for benchmark in record["benchmarks"]]
    loaders = [benchmark["loader"] for benchmark in record["benchmarks"] if benchmark["loader"]]
    study = record["study"] | (_loader_options(loaders) if loaders else {})
    return record | {"version": 2, "study": study, "benchmarks": benchmarks}


def _loader_options(loaders: list[Fields]) -> Fields:
    cells = [cell for loader in loaders for cell in loader["cells"]]
    options = {key: loaders[0][key] for key in ("start_method", "target_rate")}
    return options | ({"workers": sorted({cell["workers"] for cell in cells})} if cells else {})


def _benchmark(old: Fields) -> Fields:
    places = {variant["name"]: index for index, variant in enumerate(old["variants"])}

    def failures(listed: list[Fields]) -> list[Fields]:
        return [failure | {"variant": places[failure["variant"]]} for failure in listed]

    new = old | {
        "variants": [_variant(variant) for variant in old["variants"]],
        "failures": failures(old["failures"]),
        "audit": [_audited(audited, places) for audited in old["audit"]],
        "rows": [_row(row) for row in old["rows"]],
    }
    if loader := old["loader"]:
        new["loader"] = loader | {"failures": failures(loader["failures"])}
        new["epochs"] = [
            cell | {"variant": places[cell["variant"]], "seconds": seconds}
            for cell in loader["cells"]
            for seconds in cell["seconds"]
        ]
    return new


def _variant(old: Fields) -> Fields:
    point = format_point(old["point"])
    return {
        "id": {"name": old["series"], "point": point, "build": old["interpreter"], "twin": old["control"]},
        "labels": old["labels"] | old["point"],
        "steps": [{"name": name} for name in old["steps"]],
    }


def _audited(old: Fields, places: dict[str, int]) -> Fields:
    observations = [
        seen | {side: [places[name] for name in seen[side]] for side in ("variants", "against")}
        for seen in old["observations"]
    ]
    outputs = {places[name]: output for name, output in old["outputs"].items()}
    return old | {"outputs": outputs, "observations": observations}


def _row(old: Fields) -> Fields:
    attempts = [[index, times] for index, times in enumerate(old["times_ns"]) if times is not None]
    return old | {"attempts": attempts, "repeats": old["attempts"] - 1}
