"""Trying each rewrite on the best pipeline so far."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...analysis.summary import BenchmarkSummary
from ...analysis.tuning import Kept, Rejected
from ...model.interfaces import Progress
from . import rules
from .check import Inputs, Mismatch, check
from .original import OriginalPipeline
from .parts import Part, Rewrite, why_too_far
from .sites import Site, find_sites, observed
from .trials import SEARCH, Trials
from .writing import Module, UserModule, Writer

_TRIAL_S = 3.0
# A smaller gain is not worth a change to anyone's code.
_LEAST_GAIN = 0.01
_OBSERVED_SAMPLES = 8
_CHECKED_SAMPLES = 6

Sites = dict[int, Site]


@dataclass
class RewriteSearch:
    """Tries the rewrites in turn, and keeps those that pass the check and are faster."""

    original: OriginalPipeline
    trials: Trials
    user_module: UserModule
    # Real inputs from the half that the search does not time.
    samples: list[Inputs]
    most_levels: float
    title: str
    progress: Progress
    kept: list[Kept] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)

    def best(self) -> Module | None:
        whole = self.original.pipeline
        sites = self._observe(find_sites(whole))
        module = None
        pipeline = whole
        for rewrite in rules.REWRITES:
            tried: set[tuple[int, int]] = set()
            while candidate := self._next_candidate(rewrite, sites, tried):
                self.progress.say(f"Trying {rewrite.name} ...")
                written = Writer(candidate, self.user_module).module(whole, self.title)
                tuned = written.load(self.user_module)
                ratio = self._ratio_if_kept(rewrite, pipeline, tuned)
                if ratio is not None:
                    self.kept.append(Kept(rewrite.name, rewrite.description, ratio))
                    sites = self._observe(candidate)
                    module = written
                    pipeline = tuned
                    tried = set()
        return module

    def _observe(self, sites: Sites) -> Sites:
        def outputs(pipeline: Any) -> Iterator[Any]:
            positions = range(SEARCH, len(self.original.source), 2)[:_OBSERVED_SAMPLES]
            return (self.original.output(pipeline, position) for position in positions)

        return observed(self.original.pipeline, sites, outputs)

    def _next_candidate(self, rewrite: Rewrite, sites: Sites, tried: set[tuple[int, int]]) -> Sites | None:
        """The next sound way to apply it, at all sites at once, since the views of one sample gain little each."""
        changes = {}
        for key, site in sites.items():
            for number, parts in enumerate(rewrite.apply(site.parts)):
                if (key, number) not in tried:
                    tried.add((key, number))
                    reason = self._why_unsound(site, parts)
                    if reason is None:
                        changes[key] = replace(site, parts=parts, changed=True)
                        break
                    self._reject(rewrite, reason)
        return sites | changes if changes else None

    def _why_unsound(self, site: Site, parts: list[Part]) -> str | None:
        if not any(part.error for part in parts):
            return None
        if not site.is_final:
            return "your own code may work on its output, and could magnify a small difference"
        if not self.most_levels and not why_too_far(parts, rules.MOST_LEVELS):
            return "it changes pixels slightly, which --tolerance close would allow"
        return why_too_far(parts, rules.MOST_LEVELS)

    def _ratio_if_kept(self, rewrite: Rewrite, before: Any, after: Any) -> float | None:
        """Its ratio to the best so far, if it is to be kept."""
        try:
            check(
                self.original.pipeline,
                after,
                self.samples[:_CHECKED_SAMPLES],
                self.most_levels,
                self.trials.study.process.time_limit,
            )
        except Mismatch as mismatch:
            return self._reject(rewrite, f"it failed the check: {mismatch}")
        variants = {"before": self.original.as_variant(before), "after": self.original.as_variant(after)}
        found = self.trials.decide(variants, SEARCH, _TRIAL_S)
        if reason := why_not_faster(found):
            return self._reject(rewrite, reason)
        return found.comparisons[0].ratio

    def _reject(self, rewrite: Rewrite, reason: str) -> Any:
        rejected = Rejected(rewrite.name, reason)
        if rejected not in self.rejected:
            self.rejected.append(rejected)


def why_not_faster(found: BenchmarkSummary) -> str | None:
    if found.failures or not found.comparisons:
        return "it could not be timed" + "".join(f": {failure.message}" for failure in found.failures[:1])
    steps = found.comparisons[0]
    if steps.high is None or steps.high >= 1 or steps.ratio > 1 - _LEAST_GAIN:
        return f"it is not surely faster here: the steps take {steps.ratio:.2f} of the time"
    whole = steps.end_to_end
    if whole and whole.low is not None and whole.low > 1:
        return f"the steps are faster, but a sample takes {whole.ratio:.2f} of the time end to end"
    return None
