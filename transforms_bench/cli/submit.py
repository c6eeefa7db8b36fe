"""`submit`: run a study in shards."""

from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..model.progress import progress_on_stderr
from ..results.merge import merge_files
from ..results.store import check_output
from ..study.schema import Study
from ..workflows.cluster.folder import Folder
from ..workflows.cluster.states import StateReader
from ..workflows.cluster.submission import batch_script, check_scheduler, submit, wait
from ..workflows.interrupts import Interrupts
from .flags import study_from
from .merge import is_partial_merge, save_merged
from .output import DONE, INCOMPLETE, prints_to_stderr, say, show
from .reporting import show_result


def execute(arguments: Namespace) -> int:
    study = study_from(arguments)
    folder = check_scheduler(study)
    if arguments.dry_run:
        show([batch_script(study, folder)])
        return DONE
    waits = arguments.wait or study.slurm.executor == "local"
    if arguments.output and not waits:
        raise InputError("--output names the merged result, which --wait makes. Add that, or give --output to merge.")
    if waits and study.output:
        check_output(Path(study.output), study.overwrite or is_partial_merge(Path(study.output)))
    with Interrupts().installed(), prints_to_stderr():
        submit(study, folder, progress_on_stderr())
        if not waits:
            say(f"To follow it: {folder.status_command()}\nTo join the shards: {folder.merge_command()}")
            return DONE
        wait(folder, progress_on_stderr())
    return _merge_and_report(study, folder)


def _merge_and_report(study: Study, folder: Folder) -> int:
    shards = StateReader(folder).read()
    for shard in shards:
        if shard.state == "failed":
            say(f"error: shard {shard.index} failed: {shard.detail}. Its log is {shard.log}")
    paths = [path for shard in shards if (path := folder.shard_result(shard.index)).exists()]
    if not paths:
        return INCOMPLETE
    record = merge_files(paths)
    for field in ("baseline", "threshold", "fail_on_regression"):
        setattr(record.study, field, getattr(study, field))
    # The folder's own result is only ever made from its shards.
    save_merged(record, Path(study.output or folder.result), study.overwrite or not study.output)
    return show_result(record, study.format)
