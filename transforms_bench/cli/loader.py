"""`loader`: what a real DataLoader delivers."""

from argparse import Namespace
from collections.abc import Callable

from ..model.errors import InputError
from ..model.progress import progress_on_stderr
from ..results.schema import Benchmark
from ..study.validate import check_number, refuse_options
from ..workflows.jobs import Job
from .flags import study_from
from .run import run_and_report

# Each is loaded for every variant, worker count and round.
_DEFAULT_SAMPLES = 256


def execute(arguments: Namespace) -> int:
    study = study_from(arguments)
    refuse_options(study, "loader", ("python", "shard", "device"))
    # A warm heap would be inherited by forked workers, and count as their memory.
    study.cold_heap, study.fail_on_regression = True, False
    study.num_samples = study.num_samples or (None if study.samples else _DEFAULT_SAMPLES)
    counts = arguments.workers.replace(",", " ").split()
    if not counts or not all(count.isdecimal() and int(count) <= 1024 for count in counts):
        raise InputError(f"--workers {arguments.workers}: give counts from 0 to 1024, such as 0,1,2.")
    rounds = arguments.loader_rounds
    for field, value in (
        ("batch_size", arguments.batch_size),
        ("rounds", rounds),
        ("target_rate", arguments.target_rate),
    ):
        check_number(field, value, 1)

    def measure(job: Job, benchmark: Benchmark, checkpoint: Callable[[], None]) -> None:
        # Imports torch, so bad input is refused first.
        from ..workflows.loader import LoaderOptions, measure_loaders

        workers = sorted(set(map(int, counts)))
        options = LoaderOptions(workers, arguments.batch_size, rounds, arguments.start_method, arguments.target_rate)
        measure_loaders(study, options, job, benchmark, progress_on_stderr(), checkpoint)

    return run_and_report(study, arguments, measure)
