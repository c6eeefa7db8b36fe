"""The default command: measure, save and report."""

from argparse import Namespace

from ..model.progress import progress_on_stderr
from ..study.schema import Study
from ..workflows.interrupts import Interrupts
from ..workflows.run import AfterTask, run_study
from .flags import new_result_path, repeat_command, study_from
from .output import INCOMPLETE, INTERRUPTED, prints_to_stderr, say
from .reporting import show_result


def execute(arguments: Namespace) -> int:
    return run_and_report(study_from(arguments), arguments)


def run_and_report(study: Study, arguments: Namespace, after_task: AfterTask | None = None) -> int:
    study.output = study.output or new_result_path(study)
    interrupts = Interrupts()
    with interrupts.installed():
        with prints_to_stderr():
            command = repeat_command(arguments, study)
            outcome = run_study(study, progress_on_stderr(), command, interrupts=interrupts, after_task=after_task)
        try:
            status = show_result(outcome.record, study.format)
        finally:
            say(f"Result saved to {outcome.saved_to}" if outcome.saved_to else "error: the result could not be saved.")
    if outcome.interrupted:
        if outcome.saved_to:
            say(f"Interrupted. To go on, repeat the command with: --resume --output {outcome.saved_to}")
        return INTERRUPTED
    return status if outcome.saved_to else INCOMPLETE
