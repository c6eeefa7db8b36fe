"""What each command does with its parsed arguments, apart from `watch`.

Each function makes a study or opens results, calls the command's own code, and delivers its report. It returns the exit
status. Whatever can be refused is refused before any work, and a user's prints go to standard error, so that they stay
out of the report.
"""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from ..bench.jobs import open_jobs
from ..bench.run import handling_interrupts
from ..cluster.folder import Folder
from ..cluster.states import ShardState, StateReader, tally
from ..cluster.submission import batch_script, check_scheduler, submit, wait
from ..data.cache import cached_files, clear_cache, decoded_folders
from ..data.sample_file import SampleFile
from ..data.storage import cache_folder
from ..dispatch import comparison_of, measure, report_of, run_any
from ..loader import run_loaders
from ..options.parse import flag
from ..options.schema import Judging, Saving, Study
from ..options.study import check_brief, check_judging, parse_values, refuse_file_of_script
from ..profile import ProfileChoice, profile_report, profile_study, trace_files
from ..report.blocks import Answer, Block, Code, Heading, Next, Report, Table
from ..report.formats import as_text, export
from ..report.progress import progress_on_stderr
from ..report.words import count, size
from ..results.merge import merge_files, save_merged, shards_in
from ..results.store import Outcome, is_result_file, read_any_record
from ..results.summary import Summary
from ..runtime.model.files import atomic_write, copy_file, harmless, refuse_existing, refuse_source
from ..runtime.model.names import FORMAT_BY_SUFFIX, Format, InputError
from ..runtime.model.tasks import KERNELS, TASKS, VARIANTS, variant_recipes
from ..tune.report import tuning_report
from .output import Status, prints_to_stderr, say, show
from .parsers import check_result_name, given_options, new_result_path, repeat_command, study_from


def run_command(arguments: Namespace) -> int:
    return run_and_report("run", run_any, arguments)


def run_and_report(command: str, workflow: Callable[..., Outcome], arguments: Namespace) -> int:
    study = study_from(arguments, command)
    study.saving.output = study.saving.output or new_result_path(study)
    with handling_interrupts():
        with prints_to_stderr():
            outcome = measure(workflow, study, progress_on_stderr(), repeat_command(arguments, study))
        try:
            status = show_result(report_of(outcome.record), study.saving)
        finally:
            if outcome.saved_to:
                say(f"Result saved to {outcome.saved_to}")
            else:
                say("error: the result could not be saved.")
    if outcome.interrupted:
        if outcome.saved_to:
            say(f"Interrupted. To go on, repeat the command with: --resume --output {outcome.saved_to}")
        return Status.INTERRUPTED
    return status if outcome.saved_to else Status.INCOMPLETE


def loader_command(arguments: Namespace) -> int:
    return run_and_report("loader", run_loaders, arguments)


def profile_command(arguments: Namespace) -> int:
    form = report_form(arguments, report_format(arguments))
    study = study_from(arguments, "profile")
    choice = ProfileChoice(
        variant=arguments.variant,
        sample=arguments.sample,
        pass_number=arguments.pass_number,
        trace=arguments.trace,
        samples=arguments.option_num_samples,
    )
    refuse_file_of_script(study.what, arguments.output)
    with handling_interrupts(), prints_to_stderr():
        profile = measure(profile_study, study, choice, progress_on_stderr())
    for trace in trace_files(choice.trace, study):
        say(f"Trace written to {trace}. Open it in Perfetto.")
    deliver(profile_report(profile, repeat_command(arguments, study)), form, arguments.output)
    return Status.INCOMPLETE if profile.failures else Status.DONE


def tune_command(arguments: Namespace) -> int:
    study = study_from(arguments, "tune")
    # Only now, since it imports torch.
    from ..tune.workflow import tune_study, wishes_from

    wishes = wishes_from(
        arguments.tolerance, arguments.also, arguments.decoded_dir, arguments.decoded_limit, study.data.cache_dir
    )
    with handling_interrupts(), prints_to_stderr():
        found = tune_study(study, arguments.variant, wishes, arguments.output, progress_on_stderr())
    deliver(tuning_report(found, repeat_command(arguments, study)), study.saving)
    return Status.DONE


# --- The commands that read saved results: `report`, `compare` and `merge`.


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


# --- The commands that measure nothing: `list` and `cache`.


def list_command(arguments: Namespace) -> int:
    blocks: list[Block] = []
    for name, task in TASKS.items():
        lines = [task.about]
        for input_type, api_version in VARIANTS:
            steps = ", ".join(recipe["transform"] for recipe in variant_recipes(task, input_type, api_version))
            variant = f"{input_type}, {api_version}"
            lines.append(f"{variant:15}{steps}")
        blocks += [Heading(name), Code("\n".join(lines))]
    about = "Every public v2 transform alone, on each kind of input. --only chooses among them."
    show([as_text([*blocks, Heading(KERNELS), Code(about)])])
    return Status.DONE


def cache_command(arguments: Namespace) -> int:
    if bool(arguments.what) == bool(arguments.list or arguments.clear):
        raise InputError("give either a task, as in `cache detection-ssdlite`, or one of --list and --clear.")
    folder = cache_folder(arguments.option_cache_dir)
    if arguments.list:
        sizes = cached_files(folder) | decoded_folders(folder)
        lines = [f"{size(byte_count):>9}  {path.name}  {_describe(path)}" for path, byte_count in sizes.items()]
        lines.append(f"{size(sum(sizes.values()))} in {count(len(sizes), 'file')}, in {folder}")
    elif arguments.clear:
        sizes = clear_cache(folder)
        lines = [f"Freed {size(sum(sizes.values()))} in {count(len(sizes), 'file')}, in {folder}"]
    else:
        lines = _build(arguments)
    show(f"{harmless(line)}\n" for line in lines)
    return Status.DONE


def _describe(path: Path) -> str:
    if path.is_dir():
        return "decoded images, kept by a file of `tune`"
    try:
        with contextlib.closing(SampleFile(path)) as file:
            return "; ".join(f"{count(len(one.entries), 'sample')}, {one.source}" for one in file.manifest.collections)
    except InputError:
        return "unfinished or damaged"


def _build(arguments: Namespace) -> list[str]:
    if arguments.output:
        refuse_existing(Path(arguments.output), arguments.option_overwrite)
    study = study_from(arguments)
    with prints_to_stderr(), open_jobs(study, progress_on_stderr()) as jobs:
        path = Path(jobs[0].data.sample_file)
        if arguments.output:
            copy_file(path, Path(arguments.output))
            path = Path(arguments.output)
        lines = []
        # Tasks that share their samples are described once.
        distinct = {(job.data.fingerprint, job.data.size): job.data for job in jobs}
        for data in distinct.values():
            lines.append(f"{count(data.size, 'sample')}, {data.kind} ({data.source})")
            lines += [f"- {note}" for note in data.notes]
    return [*lines, f"Sample file: {path} ({size(path.stat().st_size)})"]


# --- The commands for shards: `submit` and `status`.


def submit_command(arguments: Namespace) -> int:
    study = study_from(arguments, "submit")
    folder = check_scheduler(study, progress_on_stderr())
    if arguments.dry_run:
        show([harmless(batch_script(study, folder))])
        return Status.DONE
    waits = arguments.wait or study.slurm.executor == "local"
    if arguments.option_output and not waits:
        raise InputError("--output names the merged result, which --wait makes. Add that, or give --output to merge.")
    if not waits:
        study.saving.output = None
    with handling_interrupts(), prints_to_stderr():
        submit(study, folder, progress_on_stderr())
        if not waits:
            say(f"To follow it: {folder.status_command()}\nTo join the shards: {folder.merge_command()}")
            return Status.DONE
        wait(folder, progress_on_stderr())
    return _merge_and_report(study, folder)


def _merge_and_report(study: Study, folder: Folder) -> int:
    shards = StateReader(folder).read()
    for shard in shards:
        if shard.state == ShardState.FAILED:
            say(f"error: shard {shard.index} failed: {shard.detail}. Its log is {shard.log}")
    results = [folder.shard_result(shard.index) for shard in shards]
    paths = [path for path in results if path.exists()]
    if not paths:
        return Status.INCOMPLETE
    record = merge_files(paths)
    record.study.judging = study.judging
    output = Path(study.saving.output or folder.result)
    # The folder's own result is only ever made from its shards.
    overwrite = study.saving.overwrite or not study.saving.output
    save_merged(record, output, overwrite)
    say(f"Result saved to {output}")
    return show_result(report_of(record), study.saving)


def status_command(arguments: Namespace) -> int:
    form = report_form(arguments, Format.TEXT)
    folder = Folder(Path(arguments.folder))
    reader = StateReader(folder)
    try:
        shards = reader.read()
    except InputError as error:
        shards = reader.read(ask_slurm=False)
        say(f"warning: {error}")
    rows = [[str(shard.index), shard.state, shard.job, shard.detail, shard.log] for shard in shards]
    table = Table(["shard", "state", "job", "detail", "log"], rows, align="rllll")
    if any(shard.needs_a_job for shard in shards):
        step = Next("submit", "run what is missing:", folder.resubmit_command())
    elif all(shard.finished for shard in shards):
        step = Next("merge", "join the shards:", folder.merge_command())
    else:
        step = Next("wait", "wait for the jobs, and ask again:", folder.status_command())
    deliver(Report("status", Answer(f"Shards: {tally(shards)}.", step), body=[table]), form)
    if any(shard.state in (ShardState.FAILED, ShardState.UNKNOWN) for shard in shards):
        return Status.INCOMPLETE
    return Status.DONE


# --- Where a report goes, and the exit status that it gives.


def show_result(report: Report, form: Saving, file: str | None = None) -> Status:
    deliver(report, form, file)
    summary = report.content
    if not isinstance(summary, Summary):
        return Status.DONE
    if summary.is_incomplete():
        return Status.INCOMPLETE
    if not summary.gated:
        return Status.DONE
    if summary.regressions():
        return Status.REGRESSION
    is_unsure = summary.gate_is_blind() or summary.likely_regressions() or summary.gate_is_unsure()
    return Status.INCOMPLETE if is_unsure else Status.DONE


def report_format(arguments: Namespace) -> Format:
    """Also refuses, before any work, a report file that would replace a result or a source file."""
    file = arguments.output
    if file and is_result_file(Path(file)):
        raise InputError(f"--output {file} holds a result, which the report would replace. Name another file.")
    if file:
        refuse_source(Path(file))
    suffix = Path(file or "").suffix.lower()
    if suffix and suffix not in FORMAT_BY_SUFFIX and not arguments.option_format:
        raise InputError(f"--output {file}: no format has this ending. Use {', '.join(FORMAT_BY_SUFFIX)}, or --format.")
    return Format(arguments.option_format or FORMAT_BY_SUFFIX.get(suffix, Format.TEXT))


def report_form(arguments: Namespace, format: Format) -> Saving:
    check_brief(arguments.option_brief, arguments.option_verbose, format)
    return Saving(format=format, brief=bool(arguments.option_brief), verbose=bool(arguments.option_verbose))


def deliver(report: Report, form: Saving, file: str | None = None) -> None:
    """Of `form`, only the format, --brief and --verbose count."""
    report = report.shown(form.brief, form.verbose)
    to_stdout = not file or file == "-"
    # For a page, --replay runs the user's code. Text must see whether standard output is a terminal.
    with prints_to_stderr() if form.format == Format.HTML else contextlib.nullcontext():
        pieces = export(report, form.format, sys.stdout if to_stdout else None)
    if form.format == Format.CSV:
        # It has no place for the answer, nor for what speaks against its rows.
        say(as_text(report.shown(brief=True, verbose=False).blocks(Format.TEXT)).rstrip())
    if to_stdout:
        show(pieces, form.format)
        return
    with atomic_write(Path(file or "")) as stream:
        stream.writelines(piece.encode("utf-8", "backslashreplace") for piece in pieces)
    say(f"Report written to {file}")
