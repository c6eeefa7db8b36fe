"""`merge`: join shards into one result, and report it."""

from argparse import Namespace
from pathlib import Path

from ..model.enums import Format
from ..results.merge import merge_files
from ..workflows.merge import save_merged, shards_in
from .flags import check_result_name
from .output import say
from .reporting import show_result


def execute(arguments: Namespace) -> int:
    check_result_name(arguments.output)
    output = Path(arguments.output)
    record = merge_files([path for name in arguments.results for path in shards_in(Path(name), output)])
    save_merged(record, output, bool(arguments.option_overwrite))
    say(f"Result saved to {output}")
    return show_result(record, Format(arguments.option_format or Format.TEXT))
