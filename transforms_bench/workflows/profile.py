"""`profile`: looking inside each step, apart from any timed run."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from ..analysis.notices import hints_on_data
from ..analysis.profile import Profile, VariantProfile, step_profile
from ..analysis.summarise import name_failures
from ..model.enums import DataKind
from ..model.errors import InputError
from ..model.ids import find_variant, sample_seed
from ..model.interfaces import Progress
from ..model.spec import is_user_file
from ..protocol.pool import RunnerPool
from ..results.store import check_output, is_result_file
from ..study.option import check_number
from ..study.schema import Study
from ..study.validate import refuse_options
from .jobs import Job, TaskVariants, open_study

DEFAULT_SAMPLES = 16
# A trace of many samples is too large to open.
_TRACED_SAMPLES = 4


class Choice(msgspec.Struct):
    variant: str | None = None
    sample: str | None = None
    # From 1.
    pass_number: int = 1
    trace: str | None = None
    # Where --num-samples was given to the command itself, and not by a study that is meant for a run.
    samples: int | None = None


def profile_study(study: Study, choice: Choice, progress: Progress, in_memory: Any = None) -> Profile:
    refuse_options(study, "profile", "shard")
    check_number("--pass", choice.pass_number, 1)
    if choice.sample is None:
        # A draw's first samples are the same however many follow.
        study = study.replace(
            num_samples=choice.samples or min(study.data.num_samples or DEFAULT_SAMPLES, DEFAULT_SAMPLES)
        )
    traces = trace_files(choice.trace, list(study.process.python))
    for trace in traces:
        if is_result_file(Path(trace)):
            raise InputError(f"--trace {trace} holds a result, which the trace would replace. Name another file.")
        check_output(Path(trace), overwrite=True, option="--trace")
    # torch's profiler would log two lines for each sample, and an error if there is no GPU.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")

    def call(pool: RunnerPool, job: Job, method: str, position: int) -> dict[int, Any]:
        pool.load(item := job.source[position])
        return pool.each(list(pool.placements), method, sample_seed(study.data.seed, item.id, choice.pass_number - 1))

    with open_study(study, progress, in_memory) as (jobs, runners):
        plans = [(job, _positions(job, choice.sample), TaskVariants(job.spec, runners)) for job in jobs]
        chosen = [_variants(cast, job, choice.variant) for job, _, cast in plans]
        sources = "; ".join(dict.fromkeys(f"{job.data.kind} ({job.data.source})" for job in jobs))
        process = study.process
        environments = {name: runner.environment(process.threads, process.device) for name, runner in runners.items()}
        builds = {name: environment for name, environment in environments.items() if name}
        profile = Profile(sources, [], [], next(iter(environments.values())), builds)

        def pools() -> Iterator[tuple[Job, list[int], TaskVariants, RunnerPool]]:
            for (job, positions, cast), variants in zip(plans, chosen, strict=True):
                pool = cast.pool([], [])
                pool.placements = {index: pool.placements[index] for index in variants}
                yield job, positions, cast, pool
                variants[:] = pool.placements

        for job, positions, cast, pool in pools():
            seen = []
            with progress.stage(f"Profiling {job.spec.name}", len(positions)) as advance:
                for position in positions:
                    seen.append(pool.retrying(partial(call, pool, job, "probe", position)))
                    advance()
            profile.failures += name_failures(pool.failures, cast.names)
            profile.warnings += hints_on_data(job.data) if pool.failures and is_user_file(job.spec.task) else []
            for index in pool.placements:
                names = cast.variants[index].step_names() + ["(the whole sample)"] * (job.data.kind == DataKind.DATASET)
                by_step = zip(names, *(probes[index] for probes in seen), strict=True)
                steps = [step_profile(name, probes) for name, *probes in by_step]
                ids = list(map(job.source.id_at, positions))
                profile.variants.append(VariantProfile(job.spec.name, cast.names[index], ids, steps))
        if traces:
            for runner in runners.values():
                runner.start_trace(process.device)
            for job, positions, _, pool in pools():
                for position in positions[:_TRACED_SAMPLES]:
                    pool.retrying(partial(call, pool, job, "trace", position))
            for runner, trace in zip(runners.values(), traces, strict=True):
                runner.save_trace(os.path.abspath(trace))
    return profile


def trace_files(trace: str | None, builds: list[str]) -> list[str]:
    """One for each process: trace.json becomes trace.old.json and trace.new.json."""
    if not trace or len(builds) < 2:
        return [trace] if trace else []
    stem, dot, endings = Path(trace).name.partition(".")
    return [str(Path(trace).with_name(f"{stem}.{quote(build, safe='')}{dot}{endings}")) for build in builds]


def _positions(job: Job, wanted: str | None) -> list[int]:
    positions = [n for n in range(len(job.source)) if wanted in (None, str(job.source.id_at(n)))]
    if not positions:
        raise InputError(
            f"--sample {wanted} is not among the {len(job.source):,} samples of {job.spec.name}. "
            "Give the same data options, --num-samples and --seed as in the run that named it."
        )
    return positions


def _variants(cast: TaskVariants, job: Job, wanted: str | None) -> list[int]:
    """A name without its build chooses that variant in every build, and they then stand side by side."""
    builds: dict[str, list[int]] = {}
    for index, variant in enumerate(cast.variants):
        builds.setdefault(str(replace(variant.id, build=None)), []).append(index)
    if not wanted:
        return [index for indices in builds.values() for index in indices]
    if wanted not in builds and " @ " in wanted:
        return [find_variant(wanted, cast.names, "--variant", job.spec.name)]
    return list(builds.values())[find_variant(wanted, list(builds), "--variant", job.spec.name)]
