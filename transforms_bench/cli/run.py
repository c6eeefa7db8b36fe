"""The default command: measure, save and report."""

from argparse import Namespace
from collections.abc import Callable

from ..render.progress import progress_on_stderr
from ..workflows.interrupts import Interrupts
from ..workflows.run import Outcome, run_study
from .flags import new_result_path, repeat_command, study_from
from .output import Status, prints_to_stderr, say
from .reporting import show_result


def execute(arguments: Namespace) -> int:
    return run_and_report(run_study, arguments)


def run_and_report(workflow: Callable[..., Outcome], arguments: Namespace) -> int:
    study = study_from(arguments)
    study.saving.output = study.saving.output or new_result_path(study)
    interrupts = Interrupts()
    with interrupts.installed():
        with prints_to_stderr():
            command = repeat_command(arguments, study)
            outcome = workflow(study, progress_on_stderr(), command=command, interrupts=interrupts)
        try:
            status = show_result(outcome.record, study.saving.format)
        finally:
            say(f"Result saved to {outcome.saved_to}" if outcome.saved_to else "error: the result could not be saved.")
    if outcome.interrupted:
        if outcome.saved_to:
            say(f"Interrupted. To go on, repeat the command with: --resume --output {outcome.saved_to}")
        return Status.INTERRUPTED
    return status if outcome.saved_to else Status.INCOMPLETE
