"""Profiling a study's variants, apart from any timed run."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from ..analysis.names import find_variant
from ..analysis.profile import Profile, VariantProfile
from ..model.errors import InputError
from ..model.files import copy_file
from ..model.progress import Progress
from ..protocol.order import sample_seed
from ..results.schema import Failure, SampleId
from ..runtime.bench import Bench
from ..runtime.probes import Probe, labelled_calls
from ..runtime.state import preserved_state
from ..runtime.timer import StepFailed
from ..study.schema import Study
from .jobs import Job

# A trace of many samples is too large to open.
TRACED_SAMPLES = 4


@dataclass
class Choice:
    variant: str | None = None
    sample: str | None = None
    pass_index: int = 0


def profile_jobs(study: Study, jobs: list[Job], choice: Choice, trace: Path | None, progress: Progress) -> Profile:
    positions = [_positions(job, choice.sample) for job in jobs]
    bench = Bench(study.time_limit)

    def load(job: Job, chosen: list[int]) -> Iterator[tuple[SampleId, int]]:
        for position in chosen:
            bench.load(sample := job.samples[position])
            yield sample.id, sample_seed(study.seed, sample.id, choice.pass_index)

    sources = dict.fromkeys(f"{job.samples.collection.kind} ({job.samples.collection.source})" for job in jobs)
    profile = Profile("; ".join(sources), [], [], bench.environment(study.threads, study.device))
    profiled = []
    with preserved_state(study.device):
        indices = [_variants(bench, job, choice) for job in jobs]
        for job, chosen, variants in zip(jobs, positions, indices, strict=True):
            bench.select(job.spec)
            with progress.stage(f"Profiling {job.spec.name}", len(variants) * len(chosen)) as advance:
                for index in variants:
                    variant = bench.variants[index]
                    probe, ids = Probe(bench, variant), []
                    try:
                        for sample_id, seed in load(job, chosen):
                            ids.append(sample_id)
                            probe.add_sample(seed)
                            advance()
                    except StepFailed as failure:
                        profile.failures.append(Failure(variant.name, failure.message, failure.step, sample_id, seed))
                    else:
                        profile.variants.append(VariantProfile(job.spec.name, variant.name, ids, probe.steps()))
                        profiled.append((job, chosen, index))
        if trace:
            activities = [getattr(torch.profiler.ProfilerActivity, name) for name in {"CPU", study.device.upper()}]
            with torch.profiler.profile(activities=activities) as profiler:
                for job, chosen, index in profiled:
                    bench.select(job.spec)
                    variant = bench.variants[index]
                    for sample_id, seed in load(job, chosen[:TRACED_SAMPLES]):
                        with torch.profiler.record_function(_plain(f"{variant.name}, sample {sample_id}")):
                            bench.run(
                                variant, seed, labelled_calls(variant, [_plain(step.name) for step in variant.steps])
                            )
            _save_trace(profiler, trace)
    return profile


def _positions(job: Job, wanted: str | None) -> list[int]:
    positions = [n for n, entry in enumerate(job.samples.entries) if wanted in (None, str(entry.id))]
    if not positions:
        raise InputError(
            f"--sample {wanted} is not among the {len(job.samples):,} samples of {job.spec.name}. "
            "Give the same data options, --num-samples and --seed as in the run that named it."
        )
    return positions


def _variants(bench: Bench, job: Job, choice: Choice) -> list[int]:
    names = [variant["name"] for variant in bench.select(job.spec)["variants"]]
    if choice.variant is None:
        return list(range(len(names)))
    return [find_variant(choice.variant, names, "--variant", job.spec.name)]


def _plain(name: str) -> str:
    """The profiler writes names into its JSON without escaping them."""
    return "".join(letter if letter.isprintable() and letter not in '"\\' else "_" for letter in name)


def _save_trace(profiler: torch.profiler.profile, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "trace.json.gz" if path.suffix == ".gz" else "trace.json")
        profiler.export_chrome_trace(str(scratch))
        copy_file(scratch, path, "Choose another --trace, or free some space.")
