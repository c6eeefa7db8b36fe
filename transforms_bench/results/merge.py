"""Finding the shards of one study, and joining them into an ordinary result."""

import os
from pathlib import Path

import msgspec

from ..model.errors import InputError
from .identity import data_differences, software_differences, study_differences
from .migrations import undo_one_sided_rechecks
from .schema import Benchmark, Record
from .store import check_output, is_result_file, read_record, write_record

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
