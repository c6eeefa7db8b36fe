"""`report`: render a saved result again."""

from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..results.store import read_record
from .flags import flags_over
from .output import Status
from .reporting import report_format, show_result


def execute(arguments: Namespace) -> int:
    format = report_format(arguments)
    record = read_record(Path(arguments.result))
    if arguments.option_full_env and not record.full_environment:
        raise InputError(
            f"--full-env: {arguments.result} does not hold collect_env. Give --full-env to the run itself."
        )
    if arguments.option_baseline and len(record.study.process.python) > 1:
        raise InputError("--baseline: this result compares builds, and its first one is the baseline. Leave it out.")
    record.study = flags_over(record.study, arguments)
    status = show_result(record, format, arguments.output)
    return status if arguments.option_fail_on_regression else Status.DONE
