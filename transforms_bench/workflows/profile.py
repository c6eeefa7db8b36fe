"""`profile`: looking inside each step, apart from any timed run."""

import itertools
import math
import os
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from ..analysis.notices import hints_on_data, notices_on_loaders
from ..analysis.profile import COLLATE, WHOLE_SAMPLE, Profile, VariantProfile, step_profile
from ..analysis.summarise import name_failures
from ..analysis.wording import NoticeKind
from ..model.enums import DataKind
from ..model.errors import InputError
from ..model.ids import find_variant, sample_seed
from ..model.interfaces import Progress
from ..model.spec import is_user_file
from ..protocol.pool import RunnerPool
from ..results.store import check_output, is_result_file
from ..study.option import check_number
from ..study.schema import Study
from ..study.scripts import refuse_file_of_script, script_names
from .jobs import Checkout, Job, Runners, TaskVariants, environments_of, open_study

DEFAULT_SAMPLES = 16
# Profilers are very slow on a sample of many Python objects.
LONGEST_S = 20
# A trace of many samples is too large to open.
_TRACED_SAMPLES = 4


class ProfileChoice(msgspec.Struct):
    """Which variant and which samples to profile, and where to write a trace."""

    variant: str | None = None
    sample: str | None = None
    # From 1.
    pass_number: int = 1
    trace: str | None = None
    # Where --num-samples was given to the command itself, and not by a study that is meant for a run.
    samples: int | None = None


def profile_study(
    study: Study, choice: ProfileChoice, progress: Progress, in_memory: Any = None, checkout: Checkout | None = None
) -> Profile:
    check_number("--pass", choice.pass_number, 1)
    if choice.sample is None:
        # A draw's first samples are the same however many follow.
        study = study.replace(
            num_samples=choice.samples or min(study.data.num_samples or DEFAULT_SAMPLES, DEFAULT_SAMPLES)
        )
    traces = trace_files(choice.trace, study)
    for trace in traces:
        refuse_file_of_script(study.what, trace, "--trace")
        if is_result_file(Path(trace)):
            raise InputError(f"--trace {trace} holds a result, which the trace would replace. Name another file.")
        check_output(Path(trace), overwrite=True, option="--trace")
    # torch's profiler would log two lines for each sample, and an error if there is no GPU.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")

    with (
        open_study(study, progress, in_memory, whole_batches=False, observes=True, checkout=checkout) as (
            jobs,
            runners,
        ),
    ):
        tasks = [_ProfiledTask(job, runners, choice, study.data.seed) for job in jobs]
        process = study.process
        environment, interpreters = environments_of(runners, process.threads, process.device)
        profile = Profile(
            source="; ".join(dict.fromkeys(f"{job.data.kind} ({job.data.source})" for job in jobs)),
            variants=[],
            failures=[],
            environment=environment,
            interpreters=interpreters,
            warnings=[notice for job in jobs for notice in notices_on_loaders(job.data)],
            loaders=[loaders for job in jobs for loaders in job.data.loaders],
        )
        for task in tasks:
            task.add_to(profile, progress)
        if checkout:
            checkout.verify(checkout.against, has_run=True)
        if traces:
            for runner in runners:
                runner.start_trace(process.device)
            for task in tasks:
                task.trace()
            for runner, trace in zip(runners, traces, strict=True):
                runner.save_trace(os.path.abspath(trace))
    return profile


class _ProfiledTask:
    """One task, with the samples and the variants that were chosen of it."""

    def __init__(self, job: Job, runners: Runners, choice: ProfileChoice, seed: int) -> None:
        self._job = job
        self._seed = seed
        self._pass_index = choice.pass_number - 1
        self._positions = _positions(job, choice.sample)
        self._longest_s = math.inf if choice.samples else LONGEST_S
        self._all = TaskVariants(job, runners)
        self._chosen = _variants(self._all, job, choice.variant)

    def add_to(self, profile: Profile, progress: Progress) -> None:
        job = self._job
        if job.position_samples > 1:
            profile.warnings.append(NoticeKind.PROFILED_BATCHES.notice(job.position_samples))
        pool = self._all.pool([], [])
        probes = []
        with progress.stage(f"Profiling {job.spec.name}", len(self._positions)) as advance:
            start = time.monotonic()
            for position in self._positions:
                probes.append(pool.retrying(partial(self._call, pool, "probe", position)))
                advance()
                if time.monotonic() - start > self._longest_s:
                    break
        if len(probes) < len(self._positions):
            profile.warnings.append(NoticeKind.PROFILE_ENDED.notice(self._longest_s, len(probes), len(self._positions)))
            self._positions = self._positions[: len(probes)]
        self._chosen = [index for index in self._chosen if index in pool.placements]
        profile.failures += name_failures(pool.failures, self._all.names)
        if pool.failures and is_user_file(job.spec.task):
            profile.warnings += hints_on_data(job.data)
        ids = [job.source.id_at(position) for position in self._positions]
        for index in self._chosen:
            names = self._all.variants[index].step_names()
            if job.data.kind == DataKind.DATASET:
                names.append(WHOLE_SAMPLE)
                if all(len(seen[index]) > len(names) for seen in probes):
                    names.append(COLLATE)
            steps = [step_profile(name, [seen[index][step] for seen in probes]) for step, name in enumerate(names)]
            profile.variants.append(VariantProfile(job.spec.name, self._all.names[index], ids, steps))

    def trace(self) -> None:
        pool = self._all.pool([], [])
        for position in self._positions[:_TRACED_SAMPLES]:
            pool.retrying(partial(self._call, pool, "trace", position))

    def _call(self, pool: RunnerPool, method: str, position: int) -> dict[int, Any]:
        pool.keep_only(self._chosen)
        item = self._job.source[position]
        pool.load(item)
        return pool.each(self._chosen, method, sample_seed(self._seed, item.id, self._pass_index))


def trace_files(trace: str | None, study: Study) -> list[str]:
    """One for each process: trace.json becomes trace.old.json and trace.new.json."""
    if not trace:
        return []
    # What tells the processes apart, in their order.
    axes = [names for names in (list(study.process.builds()), script_names(study.what)) if len(names) > 1]
    stem, dot, endings = Path(trace).name.partition(".")
    stems = [".".join([stem, *(quote(name, safe="") for name in names)]) for names in itertools.product(*axes)]
    return [str(Path(trace).with_name(f"{one}{dot}{endings}")) for one in stems] if axes else [trace]


def _positions(job: Job, wanted: str | None) -> list[int]:
    positions = [n for n in range(len(job.source)) if wanted in (None, str(job.source.id_at(n)))]
    if not positions:
        raise InputError(
            f"--sample {wanted} is not among the {len(job.source):,} samples of {job.spec.name}. "
            "Give the same data options, --num-samples and --seed as in the run that named it."
        )
    return positions


def _variants(variants: TaskVariants, job: Job, wanted: str | None) -> list[int]:
    """A name without its build chooses that variant in every build, and they then stand side by side."""
    builds: dict[str, list[int]] = {}
    for index, variant in enumerate(variants.variants):
        builds.setdefault(str(variant.id.without_build()), []).append(index)
    if not wanted:
        return [index for indices in builds.values() for index in indices]
    choices = dict(builds)
    for index, name in enumerate(variants.names):
        choices.setdefault(name, [index])
    return list(choices.values())[find_variant(wanted, list(choices), "--variant", job.spec.name)]
