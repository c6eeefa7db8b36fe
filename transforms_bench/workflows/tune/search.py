"""Trying each rewrite on the best pipeline so far."""

from dataclasses import dataclass, field
from typing import Any

from ...analysis.sameness import Mismatch
from ...analysis.summary import BenchmarkSummary
from ...analysis.tuning import Kept, Rejected
from ...model.enums import Agreement
from ...model.interfaces import Progress
from ...runtime.speed_up.switch import Switch
from . import rules
from .check import check_steps
from .observing import Called
from .original import Original
from .parts import Rewrite
from .sites import SiteKey, Sites, why_unsound
from .trials import SEARCH, Trials
from .writing import has_changes, load, module_text

_TRIAL_S = 3.0
# A smaller gain is not worth a change to anyone's code.
_LEAST_GAIN = 0.01
# A candidate is checked on so many. The file that is written gets all.
_SAMPLES_FOR_A_CANDIDATE = 6


@dataclass
class RewriteSearch:
    """Tries the rewrites in turn, and keeps those that pass the check and are faster."""

    original: Original
    trials: Trials
    # The best so far.
    sites: Sites
    called: list[Called]
    most_levels: float
    progress: Progress
    kept: list[Kept] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)

    def run(self) -> None:
        root = self.original.root
        best = Switch(root)
        for rewrite in rules.REWRITES:
            tried: set[tuple[SiteKey, int]] = set()
            while candidate := self._next_candidate(rewrite, tried):
                self.progress.say(f"Trying {rewrite.name} ...")
                module = load(module_text(root, candidate))
                try:
                    self.check(module, candidate, _SAMPLES_FOR_A_CANDIDATE)
                except Mismatch as mismatch:
                    self._reject(rewrite, f"it failed the check: {mismatch}")
                    continue
                switch = Switch(root, module.apply_to)
                found = self.time(best, switch, SEARCH, _TRIAL_S)
                if reason := why_not_faster(found):
                    self._reject(rewrite, reason)
                    continue
                self.kept.append(Kept(rewrite.name, rewrite.description, found.comparisons[0].ratio))
                self.sites = candidate
                best = switch
                tried = set()

    def check(self, module: Any, sites: Sites, samples: int | None = None) -> Agreement:
        """Each list of steps that the module changes, on its own."""
        limit_s = self.trials.study.process.time_limit
        found = []
        for called in self.called:
            if has_changes(called.container, sites):
                switch = Switch(called.container, module.apply_to)
                found.append(check_steps(called.container, switch, called.inputs[:samples], self.most_levels, limit_s))
        return Agreement.worst(found)

    def time(self, before: Switch, after: Switch, half: int, seconds: float) -> BenchmarkSummary:
        variants = {"before": self.original.as_variant(before), "after": self.original.as_variant(after)}
        return self.trials.decide(variants, half, seconds)

    def _next_candidate(self, rewrite: Rewrite, tried: set[tuple[SiteKey, int]]) -> Sites | None:
        """The next sound way to apply it, at all sites at once, since the views of one sample gain little each."""
        candidate = self.sites
        for key, site in self.sites.items():
            for number, changed in enumerate(site.changes(rewrite)):
                if (key, number) in tried:
                    continue
                tried.add((key, number))
                reason = why_unsound(candidate | {key: changed}, self.most_levels)
                if reason is None:
                    candidate = candidate | {key: changed}
                    break
                self._reject(rewrite, reason)
        return None if candidate is self.sites else candidate

    def _reject(self, rewrite: Rewrite, reason: str) -> None:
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
