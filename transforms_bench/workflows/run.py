"""A whole run of a study: the loop for each task, with its rules, and saving along the way."""

import datetime
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from .. import __version__
from ..model.errors import InputError
from ..model.ids import find_variant
from ..model.interfaces import Progress
from ..protocol.auditor import Auditor
from ..protocol.loop import Loop
from ..protocol.rules import repeat_rule, schedule_of, stop_rules
from ..protocol.stopping import Budget, StopRule
from ..render.pictures import MOST_PICTURES, draw_output
from ..results.identity import continue_from
from ..results.journal import Saver
from ..results.schema import Benchmark, Record
from ..results.store import check_output, read_record, sole_writer
from ..study.schema import Study
from . import interrupts
from .jobs import Job, Runners, TaskVariants, open_study

# More work on a measured task. It calls the function whenever the record may be saved.
AfterTask = Callable[[Job, Runners, Benchmark, Callable[[], None]], None]


class Outcome(msgspec.Struct):
    record: Record
    interrupted: bool
    saved_to: Path | None


def run_study(
    study: Study,
    progress: Progress,
    command: str = "",
    in_memory: Any = None,
    after_task: AfterTask | None = None,
    ending: tuple[Sequence[StopRule], Budget] | None = None,
    check: Callable[[TaskVariants], None] = lambda _: None,
) -> Outcome:
    """`ending` replaces the rules for stopping that the study asks for. `check` may refuse variants before any work."""
    output = Path(study.saving.output) if study.saving.output else None
    if output:
        check_output(output, study.saving.overwrite or study.saving.resume)
    with sole_writer(output), open_study(study, progress, in_memory) as (jobs, runners):
        earlier = read_record(output) if output and study.saving.resume and output.exists() else None
        casts = [checked_variants(job, runners, study) for job in jobs]
        for cast in casts:
            check(cast)
        record = _new_record(study, command, runners, jobs, casts)
        node = 0
        if earlier:
            record, node = continue_from(earlier, record, str(output))
        saver = Saver(record, output, progress)

        def checkpoint() -> None:
            saver.save_if_due()
            interrupts.check()

        start_up = max(runner.start_up_s for runner in runners.values())
        interrupted = False
        whole = Budget(study.measuring.budget or math.inf)
        saver.save()
        try:
            for job, benchmark, cast in zip(jobs, record.benchmarks, casts, strict=True):
                if not benchmark.finished:
                    pool = cast.pool(benchmark.failures, benchmark.incidents)
                    # What one task leaves of the budget goes to those that follow.
                    share = (whole.seconds - whole.spent()) / sum(not one.finished for one in record.benchmarks)
                    stops, budget = ending or (stop_rules(study, len(jobs), pool), Budget(share, start_up=start_up))
                    repeats = repeat_rule(study, benchmark, job.repeatable)
                    auditor = Auditor(
                        benchmark, pool, study.measuring.audit_samples, draw_output, MOST_PICTURES // len(jobs)
                    )
                    rules = schedule_of(study, len(job.source)), repeats, stops, auditor
                    loop = Loop(
                        benchmark, job.source, pool, *rules, study.data.seed, node, progress, checkpoint, budget
                    )
                    loop.audit()
                    loop.measure()
                if after_task:
                    after_task(job, runners, benchmark, checkpoint)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            saved_to = saver.save_at_last()
    return Outcome(record, interrupted, saved_to)


def checked_variants(job: Job, runners: Runners, study: Study) -> TaskVariants:
    if study.measuring.control and not job.repeatable:
        raise InputError(
            f"--control: {job.spec.name} is a stream, which gives each sample once. Add a second variant instead."
        )
    cast = TaskVariants(job.spec, runners, study.measuring.control)
    find_variant(study.judging.baseline, cast.names, "--baseline", job.spec.name)
    if study.judging.fail_on_regression and len(cast.names) < 2:
        raise InputError(f"--fail-on-regression: {job.spec.name} has one variant. Add another, or a second --python.")
    return cast


def _new_record(study: Study, command: str, runners: Runners, jobs: list[Job], casts: list[TaskVariants]) -> Record:
    process = study.process
    environments = {name: runner.environment(process.threads, process.device) for name, runner in runners.items()}
    full = [
        (f"--python {name}\n" if name else "") + runner.full_environment()
        for name, runner in runners.items()
        if study.saving.full_env
    ]
    sizes = [len(study.measuring.positions(len(job.source))) for job in jobs]
    benchmarks = [
        Benchmark(
            job.spec.name, job.spec.kind, cast.digest, job.data, planned, variants=cast.variants, left_out=cast.left_out
        )
        for job, cast, planned in zip(jobs, casts, sizes, strict=True)
    ]
    for benchmark, cast in zip(benchmarks, casts, strict=True):
        benchmark.stops_when_tight = bool(study.measuring.precision)
        for index, news in cast.news.items():
            benchmark.note(news, index)
    return Record(
        tool_version=__version__,
        created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        command=command,
        # Set-up lines may hold secrets, and a result is passed around.
        study=study.replace(slurm={}),
        task_paths=[job.spec.task for job in jobs],
        environment=next(iter(environments.values())),
        interpreters={name: environment for name, environment in environments.items() if name is not None},
        full_environment="\n\n".join(full) or None,
        benchmarks=benchmarks,
    )
