"""The commands that read saved results: `report`, `compare` and `merge`."""

from argparse import Namespace
from pathlib import Path

from ..analysis.runs import compare_runs
from ..model.enums import Format
from ..model.errors import InputError
from ..results.merge import merge_files, save_merged, shards_in
from ..results.store import read_record
from ..study.schema import Judging, Saving, Study
from ..study.validate import check_brief, check_judging, parse_values
from ..workflows.reports import changes_report
from .flags import check_result_name, given_options
from .output import Status, say
from .reporting import report_format, show_result, show_summary


def report_command(arguments: Namespace) -> int:
    form = _form(arguments, report_format(arguments))
    if arguments.replay and form.format != Format.HTML:
        raise InputError("--replay makes the pictures of an HTML report. Add --output FILE.html, or leave it out.")
    _checked_judging(arguments)  # Refuses bad options before the result is read.
    record = read_record(Path(arguments.result))
    if arguments.option_full_env and not record.full_environment:
        raise InputError(f"--full-env: {arguments.result} lacks collect_env. Give --full-env to the run itself.")
    if arguments.option_baseline and len(record.study.process.python) > 1:
        raise InputError("--baseline: this result compares builds, and its first one is the baseline. Leave it out.")
    record.study = record.study.replace(**parse_values(given_options(arguments)))
    status = show_result(record, form, arguments.output, replay=bool(arguments.replay))
    return status if arguments.option_fail_on_regression else Status.DONE


def compare_command(arguments: Namespace) -> int:
    form = _form(arguments, report_format(arguments))
    judging = _checked_judging(arguments)
    old = read_record(Path(arguments.old))
    new = read_record(Path(arguments.new))
    summary = compare_runs(old, new, judging, arguments.old_build, arguments.new_build)
    return show_summary(summary, changes_report(summary), form, arguments.output)


def merge_command(arguments: Namespace) -> int:
    check_result_name(arguments.output)
    output = Path(arguments.output)
    form = _form(arguments, Format(arguments.option_format or Format.TEXT))
    paths = []
    for name in arguments.results:
        paths += shards_in(Path(name), output)
    record = merge_files(paths)
    save_merged(record, output, bool(arguments.option_overwrite))
    say(f"Result saved to {output}")
    return show_result(record, form)


def _form(arguments: Namespace, format: Format) -> Saving:
    check_brief(arguments.option_brief, format)
    return Saving(format=format, brief=bool(arguments.option_brief))


def _checked_judging(arguments: Namespace) -> Judging:
    judging = Study(**parse_values(given_options(arguments))).judging
    check_judging(judging)
    return judging
