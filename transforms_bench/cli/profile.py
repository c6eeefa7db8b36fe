"""`profile`: why each step is slow."""

from argparse import Namespace

from ..render.progress import progress_on_stderr
from ..workflows.profile import DEFAULT_SAMPLES, Choice, profile_study
from ..workflows.reports import profile_report
from .flags import study_from
from .output import Status, prints_to_stderr, say
from .reporting import deliver, report_format


def execute(arguments: Namespace) -> int:
    format, study = report_format(arguments), study_from(arguments)
    if arguments.sample is None and not arguments.option_num_samples:
        # A draw's first samples are the same however many follow.
        study.data.num_samples = min(study.data.num_samples or DEFAULT_SAMPLES, DEFAULT_SAMPLES)
    choice = Choice(arguments.variant, arguments.sample, arguments.pass_number, arguments.trace)
    with prints_to_stderr():
        profile = profile_study(study, choice, progress_on_stderr())
    deliver(profile_report(profile), format, arguments.output)
    if choice.trace:
        say(f"Trace written to {choice.trace}. Open it in Perfetto.")
    return Status.INCOMPLETE if profile.failures else Status.DONE
