"""`merge`: join shards into one result, and report it."""

from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..results.identity import data_differences, study_differences
from ..results.merge import merge_files
from ..results.schema import Record
from ..results.store import check_output, is_result_file, read_record, write_record
from .flags import check_result_name
from .output import say
from .reporting import show_result


def execute(arguments: Namespace) -> int:
    check_result_name(arguments.output)
    output = Path(arguments.output)
    paths = [path for name in arguments.results for path in _shards_in(Path(name), output)]
    save_merged(record := merge_files(paths), output, bool(arguments.overwrite))
    return show_result(record, arguments.format or "text")


def _shards_in(path: Path, output: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in ("shards/*.json", "shard*.json", "*.json"):
        if found := [
            file for file in sorted(path.glob(pattern)) if file.resolve() != output.resolve() and is_result_file(file)
        ]:
            return found
    raise InputError(f"{path} holds no shard's result. See whether they have run, with: transforms-bench status {path}")


def save_merged(record: Record, output: Path, overwrite: bool) -> None:
    if not overwrite and is_partial_merge(output):
        earlier = read_record(output)
        overwrite = not study_differences(earlier, record) and not data_differences(earlier, record)
    check_output(output, overwrite)
    write_record(record, output)
    say(f"Result saved to {output}")


def is_partial_merge(path: Path) -> bool:
    """Such a file is meant to be merged again, once its missing shards have run."""
    record = read_record(path) if is_result_file(path) else None
    return bool(record and record.shard_count and not record.is_finished())
