"""The commands that read saved results: `report`, `compare` and `merge`."""

from argparse import Namespace
from pathlib import Path

from ..dispatch import comparison_of, report_of
from ..model.enums import Format
from ..model.errors import InputError
from ..results.merge import merge_files, save_merged, shards_in
from ..results.store import read_any_record
from ..study.option import flag
from ..study.schema import Judging, Study
from ..study.validate import check_judging, parse_values
from .flags import check_result_name, given_options
from .output import Status, say
from .reporting import report_form, report_format, show_result


def report_command(arguments: Namespace) -> int:
    form = report_form(arguments, report_format(arguments))
    if arguments.replay and form.format != Format.HTML:
        raise InputError("--replay makes the pictures of an HTML report. Add --output FILE.html, or leave it out.")
    _checked_judging(arguments)  # Refuses bad options before the result is read.
    record = read_any_record(Path(arguments.result))
    if record.watched:
        _check_options_for_watched(arguments, ["replay"])
    if arguments.option_full_env and not record.full_environment:
        raise InputError(f"--full-env: {arguments.result} lacks collect_env. Give --full-env to the run itself.")
    if arguments.option_baseline and len(record.study.process.builds()) > 1:
        raise InputError("--baseline: this result compares builds, and its first one is the baseline. Leave it out.")
    record.study = record.study.replace(**parse_values(given_options(arguments)))
    status = show_result(report_of(record, bool(arguments.replay)), form, arguments.output)
    return status if arguments.option_fail_on_regression else Status.DONE


def _check_options_for_watched(arguments: Namespace, own_flags: list[str]) -> None:
    """`own_flags` are those of the command that are no options of a study."""
    unused = given_options(arguments).keys() - {"format", "brief", "verbose"}
    unused |= {name for name in own_flags if getattr(arguments, name)}
    if unused:
        raise InputError(f"{flag(min(unused))}: a result of `watch` has no use for it. Leave it out.")


def compare_command(arguments: Namespace) -> int:
    form = report_form(arguments, report_format(arguments))
    judging = _checked_judging(arguments)
    old = read_any_record(Path(arguments.old))
    new = read_any_record(Path(arguments.new))
    if old.watched or new.watched:
        _check_options_for_watched(arguments, ["old_build", "new_build"])
    report = comparison_of(old, new, judging, arguments.old_build, arguments.new_build)
    return show_result(report, form, arguments.output)


def merge_command(arguments: Namespace) -> int:
    check_result_name(arguments.output)
    output = Path(arguments.output)
    form = report_form(arguments, Format(arguments.option_format or Format.TEXT))
    paths = []
    for name in arguments.results:
        paths += shards_in(Path(name), output)
    record = merge_files(paths)
    save_merged(record, output, bool(arguments.option_overwrite))
    say(f"Result saved to {output}")
    return show_result(report_of(record), form)


def _checked_judging(arguments: Namespace) -> Judging:
    judging = Study(**parse_values(given_options(arguments))).judging
    check_judging(judging)
    return judging
