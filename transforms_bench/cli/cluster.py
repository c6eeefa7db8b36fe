"""The commands for shards: `submit` and `status`."""

from argparse import Namespace
from pathlib import Path

from ..dispatch import report_of
from ..model.enums import Format
from ..model.errors import InputError
from ..model.files import harmless
from ..render.blocks import Table
from ..render.export import Answer, Next, Report
from ..render.progress import progress_on_stderr
from ..results.merge import merge_files, save_merged
from ..study.schema import Study
from ..workflows import interrupts
from ..workflows.cluster.folder import Folder
from ..workflows.cluster.states import ShardState, StateReader, tally
from ..workflows.cluster.submission import batch_script, check_scheduler, submit, wait
from .flags import study_from
from .output import Status, prints_to_stderr, say, show
from .reporting import deliver, report_form, show_result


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
    with interrupts.handled(), prints_to_stderr():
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
