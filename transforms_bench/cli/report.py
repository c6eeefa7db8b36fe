"""`report`: render a saved result again."""

from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..results.store import read_record
from ..study.validate import check_number
from .output import DONE
from .reporting import report_format, show_result


def execute(arguments: Namespace) -> int:
    format = report_format(arguments)
    check_number("threshold", arguments.threshold, 0)
    record = read_record(Path(arguments.result))
    if arguments.full_env and not record.full_environment:
        raise InputError(
            f"--full-env: {arguments.result} does not hold collect_env. Give --full-env to the run itself."
        )
    if arguments.baseline and len(record.study.python) > 1:
        raise InputError("--baseline: this result compares builds, and its first one is the baseline. Leave it out.")
    for field in ("baseline", "threshold", "fail_on_regression", "full_env"):
        if getattr(arguments, field) is not None:
            setattr(record.study, field, getattr(arguments, field))
    status = show_result(record, format, arguments.report_file)
    return status if arguments.fail_on_regression else DONE
