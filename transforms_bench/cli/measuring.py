"""The commands that measure: `run`, `loader`, `profile` and `tune`."""

from argparse import Namespace
from collections.abc import Callable

from ..dispatch import measure, report_of, run_any
from ..render.profile import profile_report
from ..render.progress import progress_on_stderr
from ..study.scripts import refuse_file_of_script
from ..tuning.report import tuning_report
from ..workflows import interrupts
from ..workflows.loader.workflow import run_loaders
from ..workflows.outcome import Outcome
from ..workflows.profile import ProfileChoice, profile_study, trace_files
from .flags import new_result_path, repeat_command, study_from
from .output import Status, prints_to_stderr, say
from .reporting import deliver, report_form, report_format, show_result


def run_command(arguments: Namespace) -> int:
    return run_and_report("run", run_any, arguments)


def run_and_report(command: str, workflow: Callable[..., Outcome], arguments: Namespace) -> int:
    study = study_from(arguments, command)
    study.saving.output = study.saving.output or new_result_path(study)
    with interrupts.handled():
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
    with interrupts.handled(), prints_to_stderr():
        profile = measure(profile_study, study, choice, progress_on_stderr())
    for trace in trace_files(choice.trace, study):
        say(f"Trace written to {trace}. Open it in Perfetto.")
    deliver(profile_report(profile, repeat_command(arguments, study)), form, arguments.output)
    return Status.INCOMPLETE if profile.failures else Status.DONE


def tune_command(arguments: Namespace) -> int:
    from ..tuning.workflow import tune_study, wishes_from

    study = study_from(arguments, "tune")
    wishes = wishes_from(
        arguments.tolerance, arguments.also, arguments.decoded_dir, arguments.decoded_limit, study.data.cache_dir
    )
    with interrupts.handled(), prints_to_stderr():
        found = tune_study(study, arguments.variant, wishes, arguments.output, progress_on_stderr())
    deliver(tuning_report(found, repeat_command(arguments, study)), study.saving)
    return Status.DONE
