"""Joining measurements that were made apart: the shards of one study, or a run and its resumption.

Both are sound only where the study, the code, the data and the software are the same. So each difference is looked for
and named first. `compare` warns of the same differences.
"""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from ..runtime.model.files import digest_of_code
from ..runtime.model.messages import Import
from ..runtime.model.names import ChoiceReason, InputError
from .migrations import undo_one_sided_rechecks
from .schema import Benchmark, DataInfo, Environment, Record
from .store import check_output, encode_json, is_result_file, read_record, write_record

_PICTURED_SAMPLES = 3


def merge_files(paths: list[Path]) -> Record:
    """In the order of the shards, whatever that of the files."""
    shards = [(path, read_record(path)) for path in paths]
    for path, shard in shards:
        if not shard.study.measuring.shard:
            raise InputError(f"{path} is not a shard. Merge only results that were run with --shard I/N.")
    shards.sort(key=lambda entry: entry[1].study.measuring.shard_numbers())
    merged: Record | None = None
    seen: dict[int, Path] = {}
    for path, shard in shards:
        index, count = shard.study.measuring.shard_numbers()
        merged = merged or _empty(shard, count)
        found = study_differences(merged, shard) + data_differences(merged, shard) + software_differences(merged, shard)
        if count != merged.shard_count:
            found.append(f"the number of shards ({merged.shard_count} against {count})")
        if found:
            raise InputError(
                f"{path} is of another study than {shards[0][0]}: it differs in {'; '.join(found)}. Omit it."
            )
        if index in seen:
            raise InputError(f"shard {index} is repeated, in {seen[index]} and {path}. Name each shard once.")
        seen[index] = path
        nodes = [merged.node_index(node) for node in shard.nodes()]
        for whole, part in zip(merged.benchmarks, shard.benchmarks, strict=True):
            _add(whole, part, nodes, index)
    assert merged, "the caller names at least one file"
    merged.merged_shards = sorted(seen)
    for benchmark in merged.benchmarks:
        undo_one_sided_rechecks(benchmark)
        benchmark.rows.sort(key=lambda row: (row.pass_index, row.position))
        positions = {row.sample_id: row.position for row in benchmark.rows}
        benchmark.audit.sort(key=lambda audited: positions.get(audited.sample_id, len(positions)))
        for audited in [audited for audited in benchmark.audit if audited.pictures][_PICTURED_SAMPLES:]:
            audited.pictures = {}
    return merged


def _empty(shard: Record, count: int) -> Record:
    benchmarks = [
        Benchmark(
            old.task,
            old.kind,
            old.digest,
            old.dataset,
            old.dataset.size,
            plan=old.plan,
            variants=old.variants,
            finished=True,
        )
        for old in shard.benchmarks
    ]
    study = shard.study.replace(shard=None, output=None, resume=False)
    return msgspec.structs.replace(shard, study=study, other_nodes=[], shard_count=count, benchmarks=benchmarks)


def _add(whole: Benchmark, part: Benchmark, nodes: list[int], index: int) -> None:
    first_round = whole.count_rounds()
    for row in part.rows:
        row.node = nodes[row.node]
        row.round = row.round + first_round
    whole.rows += part.rows
    whole.ended_by = whole.ended_by or part.ended_by
    failed = {failure.variant for failure in whole.failures}
    whole.failures += [failure for failure in part.failures if failure.variant not in failed]
    whole.incidents += part.incidents
    whole.audit += part.audit
    whole.remarks += [remark for remark in part.remarks if remark not in whole.remarks]
    whole.imports += [one for one in part.imports if one not in whole.imports]
    if not part.finished:
        whole.finished = False
        whole.incidents.append(f"shard {index} stopped after {len(part.rows):,} of {part.planned:,} samples")


def shards_in(path: Path, output: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in ("shards/*.json", "shard*.json", "*.json"):
        files = [file for file in sorted(path.glob(pattern)) if file.resolve() != output.resolve()]
        if found := list(filter(is_result_file, files)):
            return found
    raise InputError(f"{path} holds no shard's result. See whether they have run, with: transforms-bench status {path}")


def save_merged(record: Record, output: Path, overwrite: bool) -> None:
    refuse_shard(output)
    earlier = None if overwrite else partial_merge(output)
    if earlier:
        overwrite = not study_differences(earlier, record) and not data_differences(earlier, record)
    check_output(output, overwrite)
    write_record(record, output)


def refuse_shard(output: Path) -> None:
    """Not even --overwrite replaces one: it may be the only copy of those measurements."""
    try:
        shard = read_record(output).study.measuring.shard if os.path.isfile(output) else None
    except InputError:
        return
    if shard:
        raise InputError(
            f"--output {output} holds shard {shard}, which the merged result would replace. Name another file."
        )


def partial_merge(path: Path) -> Record | None:
    """Such a file is meant to be merged again, once its missing shards have run."""
    record = read_record(path) if is_result_file(path) else None
    return record if record and record.shard_count and not record.is_finished() else None


# --- Whether two results measured the same thing in the same place.

MACHINE_FIELDS = ("cpu", "cpu_capability", "cpus", "gpu", "os", "host")


def _stored(value: Any) -> Any:
    """As it would come back from a file."""
    return msgspec.json.decode(encode_json(value))


def study_differences(old: Record, new: Record) -> list[str]:
    """Leaves the data out: see `data_differences`."""
    found = []
    loader = any(benchmark.loader for benchmark in old.benchmarks)
    earlier, later = _stored([record.study.measured(loader) for record in (old, new)])
    for field, before in earlier.items():
        after = later[field]
        if field == "python":  # The environments say more than the paths.
            before = list(before)
            after = list(after)
        if before != after:
            found.append(field if field in ("variants", "sweep") else f"{field} ({before} against {after})")
    first_commit, second_commit = (record.against.commit[:10] if record.against else "none" for record in (old, new))
    if first_commit != second_commit:
        found.append(f"--against ({first_commit}, and then {second_commit})")
    elif old.against and new.against and old.against.digest != new.against.digest:
        found.append("the working tree")
    tasks = [[benchmark.task for benchmark in record.benchmarks] for record in (old, new)]
    if _stored(tasks[0]) != _stored(tasks[1]):
        return [*found, f"tasks ({', '.join(tasks[0])} against {', '.join(tasks[1])})"]
    for first, second in zip(old.benchmarks, new.benchmarks, strict=True):
        if first.digest != second.digest:
            found.append(f"the code of {first.task} or its neighbours")
        elif not found and _stored(list(map(asdict, first.variants))) != _stored(list(map(asdict, second.variants))):
            found.append(f"the variants of {first.task}")
        # Two scripts may each have a module of one name.
        now: dict[tuple[str | None, str], set[str]] = {}
        for one in second.imports:
            now.setdefault((one.build, one.name), set()).add(one.digest)
        found += _modules(
            [one for one in first.imports if one.digest not in now.get((one.build, one.name), {one.digest})]
        )
    return found


def _modules(changed: list[Import]) -> list[str]:
    return list(dict.fromkeys(f"the module {one.name} ({one.path})" for one in changed))[:3]


def _changed_on_disk(earlier: Record, fresh: Record) -> list[str]:
    """The modules that only a step imports, which the fresh run has not yet met."""
    if fresh.against:
        return []  # Its commit and digest cover them, and the commit's own files are gone.
    met = {(one.build, one.name) for benchmark in fresh.benchmarks for one in benchmark.imports}
    later = [one for benchmark in earlier.benchmarks for one in benchmark.imports if (one.build, one.name) not in met]
    return _modules([one for one in later if digest_of_code(one.path) != one.digest])


def data_differences(old: Record, new: Record) -> list[str]:
    datasets = {benchmark.task: benchmark.dataset for benchmark in old.benchmarks}
    found = []
    for benchmark in new.benchmarks:
        before = datasets.get(benchmark.task)
        after = benchmark.dataset
        if before and before.fingerprint != after.fingerprint:
            found.append(f"the samples of {benchmark.task} ({_how_samples_differ(before, after)})")
        elif before and _taken(before) != _taken(after):
            found.append(f"the DataLoader that was taken of {benchmark.task}")
    return found


def _how_samples_differ(before: DataInfo, after: DataInfo) -> str:
    if before.kind != after.kind:
        return f"{before.kind} against {after.kind}"
    if before.size != after.size:
        return f"{before.size:,} against {after.size:,}"
    return "as many, but not the same"


def _taken(data: DataInfo) -> list[int]:
    """A result that does not say took its script's --nth-loader, which is compared among the options."""
    return [one.taken.number for one in data.loaders if one.taken.number > 1 and one.reason != ChoiceReason.ASKED_FOR]


def differing_fields(old: Environment, new: Environment, machine: bool) -> list[str]:
    """Among the machine's fields, or else the software's."""
    return [key for key in old | new if (key in MACHINE_FIELDS) == machine and old.get(key) != new.get(key)]


def environment_differences(old: Environment, new: Environment, machine: bool) -> list[str]:
    return [f"{key} ({old.get(key)} against {new.get(key)})" for key in differing_fields(old, new, machine)]


def software_differences(old: Record, new: Record) -> list[str]:
    found = environment_differences(old.environment, new.environment, machine=False)
    for name in list(old.interpreters)[1:]:
        differences = environment_differences(old.interpreters[name], new.interpreters.get(name, {}), machine=False)
        found += [f"{difference} in {name}" for difference in differences]
    return found


def continue_from(earlier: Record, fresh: Record, path: str) -> tuple[Record, int]:
    """The record that --resume goes on with, and this machine's index among its nodes."""
    found = study_differences(earlier, fresh) + data_differences(earlier, fresh) + _changed_on_disk(earlier, fresh)
    before = earlier.study.measuring.shard
    after = fresh.study.measuring.shard
    if before != after or earlier.shard_count:
        found.append(f"shard ({before or 'none'} against {after or 'none'})")
    what = "study"
    if not found:
        what = "environment"
        found = software_differences(earlier, fresh)
        # A requeued shard may land on any node. Each of its samples is still paired on one.
        if not after:
            found += environment_differences(earlier.environment, fresh.environment, machine=True)
    if found:
        raise InputError(
            f"cannot resume {path}: it is of another {what}, and differs in {'; '.join(found)}. "
            "Repeat its command where it ran, or choose another --output."
        )
    earlier.study = fresh.study
    earlier.full_environment = earlier.full_environment or fresh.full_environment
    return earlier, earlier.node_index(fresh.environment)
