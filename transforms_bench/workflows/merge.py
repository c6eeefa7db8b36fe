"""`merge`: finding the shards, and saving them as one result."""

from pathlib import Path

from ..model.errors import InputError
from ..results.identity import data_differences, study_differences
from ..results.schema import Record
from ..results.store import check_output, is_result_file, read_record, write_record


def shards_in(path: Path, output: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in ("shards/*.json", "shard*.json", "*.json"):
        files = [file for file in sorted(path.glob(pattern)) if file.resolve() != output.resolve()]
        if found := list(filter(is_result_file, files)):
            return found
    raise InputError(f"{path} holds no shard's result. See whether they have run, with: transforms-bench status {path}")


def save_merged(record: Record, output: Path, overwrite: bool) -> None:
    if not overwrite and (earlier := partial_merge(output)):
        overwrite = not study_differences(earlier, record) and not data_differences(earlier, record)
    check_output(output, overwrite)
    write_record(record, output)


def partial_merge(path: Path) -> Record | None:
    """Such a file is meant to be merged again, once its missing shards have run."""
    record = read_record(path) if is_result_file(path) else None
    return record if record and record.shard_count and not record.is_finished() else None
