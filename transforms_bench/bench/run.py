"""A whole run of a study: the loop for each task, and saving along the way.

`run_study` opens the jobs and runners, and makes a result with nothing measured, or takes up the one that is resumed.
The loop then fills it in. It is saved every few seconds and at any ending, so that a Ctrl-C or a scheduler's signal
loses nothing.
"""

from __future__ import annotations

import contextlib
import math
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .. import __version__
from ..options.schema import Study
from ..report.pictures import MOST_PICTURES, draw_output
from ..results.merge import continue_from
from ..results.schema import Benchmark, Plan, Record, now_as_text
from ..results.store import Outcome, Saver, check_output, read_record, sole_writer
from ..runtime.model.messages import Progress
from ..runtime.model.names import InputError, find_variant
from ..runtime.model.tasks import built_in_tasks
from .audit import Auditor
from .jobs import Checkout, Job, Runners, TaskVariants, environments_of, open_study
from .loop import MOST_REPEATS, Loop
from .schedule import WARM_UP_SAMPLES, Budget, StoppingRule, schedule_of, stopping_rule


@dataclass
class TaskRun:
    """One task of a run, for a workflow that measures more of it."""

    job: Job
    variants: TaskVariants
    benchmark: Benchmark
    # The usual audit and measuring, unless the benchmark has them already.
    measure_steps: Callable[[], None]
    # To be called whenever the record may be saved.
    checkpoint: Callable[[], None]


def run_study(
    study: Study,
    progress: Progress,
    command: str = "",
    in_memory: Any = None,
    checkout: Checkout | None = None,
    measure_task: Callable[[TaskRun], None] = lambda task: task.measure_steps(),
    stopping: Callable[[Study, Plan, int, Budget], StoppingRule] = stopping_rule,
    check: Callable[[TaskVariants], None] = lambda _: None,
    observes: bool = True,
) -> Outcome:
    """`check` may refuse variants before any work.

    Unless `observes` is off, a Dataset makes a sample at once, to show which steps it calls.
    """
    output = Path(study.saving.output) if study.saving.output else None
    if output:
        check_output(output, study.saving.overwrite or study.saving.resume)
    with (
        sole_writer(output),
        open_study(study, progress, in_memory, observes=observes, checkout=checkout) as (jobs, runners),
    ):
        earlier = read_record(output) if output and study.saving.resume and output.exists() else None
        tasks = [checked_variants(job, runners, study) for job in jobs]
        for variants in tasks:
            check(variants)
        record = _new_record(study, command, runners, jobs, tasks)
        if checkout:
            record.against = checkout.against
            # A built-in task imports nothing later.
            checkout.verify(record.against, has_run=all(job.spec.task in built_in_tasks() for job in jobs))
        node = 0
        if earlier:
            record, node = continue_from(earlier, record, str(output))
        saver = Saver(record, output, progress)

        def checkpoint() -> None:
            if checkout and record.against:
                checkout.verify(record.against, has_run=all(benchmark.rows for benchmark in record.benchmarks))
            saver.save_if_due()
            check_interrupted()

        start_up = max(runner.start_up_s for runner in runners)
        whole_budget = Budget(study.measuring.budget or math.inf)

        def measure_steps(job: Job, benchmark: Benchmark, variants: TaskVariants) -> None:
            if benchmark.finished:
                return
            pool = variants.pool(benchmark.failures, benchmark.incidents)
            # What one task leaves of the budget goes to those that follow.
            tasks_left = sum(not one.finished for one in record.benchmarks)
            budget = Budget((whole_budget.seconds - whole_budget.spent()) / tasks_left, start_up=start_up)
            audited = job.positions_for(study.measuring.audit_samples)
            loop = Loop(
                benchmark,
                job.source,
                pool,
                schedule_of(study, benchmark.plan, len(job.source), job.positions_for(WARM_UP_SAMPLES)),
                stopping(study, benchmark.plan, len(jobs), budget),
                Auditor(benchmark, pool, audited, draw_output, MOST_PICTURES // len(jobs)),
                most_repeats=MOST_REPEATS if job.repeatable else 0,
                seed=study.data.seed,
                node=node,
                progress=progress,
                checkpoint=checkpoint,
            )
            loop.audit()
            loop.measure()

        interrupted = False
        saver.save()
        try:
            for job, benchmark, variants in zip(jobs, record.benchmarks, tasks, strict=True):
                measure_task(
                    TaskRun(job, variants, benchmark, partial(measure_steps, job, benchmark, variants), checkpoint)
                )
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
    variants = TaskVariants(job, runners, twins=study.measuring.control)
    find_variant(study.judging.baseline, variants.names, "--baseline", job.spec.name)
    if study.judging.fail_on_regression and len(variants.names) < 2:
        raise InputError(f"--fail-on-regression: {job.spec.name} has one variant. Add another, or --against REV.")
    return variants


def _new_record(study: Study, command: str, runners: Runners, jobs: list[Job], tasks: list[TaskVariants]) -> Record:
    environment, interpreters = environments_of(runners, study.process.threads, study.process.device)
    benchmarks = []
    for job, variants in zip(jobs, tasks, strict=True):
        benchmark = variants.new_benchmark(planned=len(study.measuring.positions(len(job.source))))
        benchmark.stops_when_tight = bool(study.measuring.precision)
        benchmarks.append(benchmark)
    return Record(
        tool_version=__version__,
        created=now_as_text(),
        command=command,
        # Set-up lines may hold secrets, and a result is passed around.
        study=study.replace(slurm={}),
        task_paths=[job.spec.task for job in jobs],
        environment=environment,
        interpreters=interpreters,
        full_environment=_full_environment(runners) if study.saving.full_env else None,
        benchmarks=benchmarks,
    )


def _full_environment(runners: Runners) -> str:
    parts = []
    for name, runner in {runner.build: runner for runner in runners}.items():
        title = f"--python {name}\n" if name else ""
        parts.append(title + runner.full_environment())
    return "\n\n".join(parts)


# --- Ctrl-C and SIGTERM end a run once, and cannot cut its last save short.

_seen: list[int] = []


def _handle(number: int, _: Any) -> None:
    _seen.append(number)
    if len(_seen) == 1:
        raise KeyboardInterrupt


def check_interrupted() -> None:
    """For the case that a step or a finalizer swallowed the exception."""
    if _seen:
        raise KeyboardInterrupt


@contextlib.contextmanager
def handling_interrupts() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        restore.callback(_seen.clear)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number is None:
                continue
            # nohup's choice stands.
            if name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN:
                continue
            previous = signal.signal(number, _handle)
            restore.callback(signal.signal, number, previous)
        yield
