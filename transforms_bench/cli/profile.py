"""`profile`: why each step is slow."""

import os
from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..model.progress import progress_on_stderr
from ..results.store import check_output, is_result_file
from ..study.validate import check_number, refuse_options
from ..workflows.jobs import open_jobs
from ..workflows.reports import profile_report
from .flags import study_from
from .output import DONE, INCOMPLETE, prints_to_stderr, say
from .reporting import deliver, report_format

_DEFAULT_SAMPLES = 16


def execute(arguments: Namespace) -> int:
    format, study = report_format(arguments), study_from(arguments)
    refuse_options(study, "profile", ("python", "shard"))
    check_number("pass", arguments.pass_number, 1)
    trace = Path(arguments.trace) if arguments.trace else None
    if trace:
        if is_result_file(trace):
            raise InputError(f"--trace {trace} holds a result, which the trace would replace. Name another file.")
        check_output(trace, overwrite=True, option="--trace")
    if arguments.sample is None:
        # A draw's first samples are the same however many follow.
        study.num_samples = arguments.num_samples or min(study.num_samples or _DEFAULT_SAMPLES, _DEFAULT_SAMPLES)
    # torch's profiler would log two lines for each sample, and an error if there is no GPU.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    progress = progress_on_stderr()
    with prints_to_stderr(), open_jobs(study, progress) as jobs:
        from ..workflows.profile import Choice, profile_jobs

        profile = profile_jobs(
            study, jobs, Choice(arguments.variant, arguments.sample, arguments.pass_number - 1), trace, progress
        )
    deliver(profile_report(profile, format), format, arguments.report_file)
    if trace:
        say(f"Trace written to {trace}. Open it in Perfetto.")
    return INCOMPLETE if profile.failures else DONE
