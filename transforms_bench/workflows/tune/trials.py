"""Timing pipelines against each other with the one engine, on one half of the samples."""

from dataclasses import dataclass
from typing import Any

from ...analysis.summarise import summarise
from ...analysis.summary import BenchmarkSummary
from ...model.interfaces import Progress
from ...protocol.stopping import Budget, StoppingRule
from ...runtime.variants.user_dataset import is_dataset
from ...study.schema import Study
from ..jobs import Job
from ..run import run_study

# The search sees one half. The other is kept for the check and for the gain that is reported.
SEARCH = 0
FRESH = 1
_LEAST_SAMPLES = 12
_MOST_PASSES = 3
_PROMISING = 0.97
_LONGER = 4


@dataclass
class Trials:
    """Short runs of one task's samples, with other variants each time."""

    study: Study
    job: Job

    def decide(self, variants: dict[str, Any], half: int, seconds: float, **options: Any) -> BenchmarkSummary:
        """A gain that lies in a few slow samples needs a longer run to be sure. The first one is then set aside."""
        found = self.run(variants, half, seconds, **options)
        unsure = any(one.ratio < _PROMISING and (one.high is None or one.high >= 1) for one in found.comparisons)
        return self.run(variants, half, _LONGER * seconds, **options) if unsure else found

    def run(self, variants: dict[str, Any], half: int, seconds: float, **options: Any) -> BenchmarkSummary:
        study = self.study
        job = self.job
        values: dict[str, Any] = {
            "seed": study.data.seed,
            "num_samples": study.data.num_samples,
            "shard": f"{half}/2",
            "audit_samples": 0,
        }
        values |= {"threads": study.process.threads, "time_limit": study.process.time_limit, "name": job.spec.name}
        if not any(map(is_dataset, variants.values())):
            values |= {"samples": job.data.sample_file, "kind": job.spec.kind, "like_for_like": job.spec.like_for_like}
            values |= {"target_keys": study.what.target_keys, "keep_mode": study.data.keep_mode}
        stopping = StoppingRule(_MOST_PASSES, budget=Budget(seconds, _LEAST_SAMPLES))
        outcome = run_study(
            Study(**values | options), Progress(), in_memory=variants, stopping=stopping, whole_batches=False
        )
        if outcome.interrupted:
            raise KeyboardInterrupt
        return summarise(outcome.record).benchmarks[0]
