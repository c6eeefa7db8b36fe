"""Trying each rewrite on the best pipeline so far."""

from dataclasses import dataclass, field, replace
from typing import Any

from ...analysis.sameness import Mismatch
from ...analysis.summary import BenchmarkSummary
from ...analysis.tuning import Kept, Rejected
from ...model.enums import Agreement, Tolerance
from ...model.interfaces import Progress
from ...runtime.speed_up.switch import Switch
from . import rules
from .changes import Changes
from .check import check_steps
from .observing import Called
from .original import CHECKED_SAMPLES, Original
from .parts import Rewrite
from .sites import SiteKey, Sites, why_unsound
from .trials import FRESH, SEARCH, Trials
from .writing import has_changes, load, module_text

TRIAL_S = 2.0
# A smaller gain is not worth a change to anyone's code.
_LEAST_GAIN = 0.01
# A candidate is checked on so many. The file that is written gets all.
_SAMPLES_FOR_A_CANDIDATE = 6


class Candidate:
    """Some changes, as the module that makes them."""

    def __init__(self, root: Any, changes: Changes, text: str | None = None) -> None:
        self.changes = changes
        self.module = load(text or module_text(root, changes))
        self.switch = Switch(root, self.module.speed_up if text else self.module.apply_to)


@dataclass
class RewriteSearch:
    """Tries the rewrites in turn, and keeps those that pass the check and are faster."""

    original: Original
    trials: Trials
    unchanged: Candidate
    called: list[Called]
    tolerance: Tolerance
    progress: Progress
    kept: list[Kept] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    # The names of the steps that a rewrite was tried on, and of those whose rewrite the tolerance does not allow.
    tried_steps: set[str] = field(default_factory=set)
    barred_steps: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.best = self.unchanged

    def run(self) -> None:
        for rewrite in rules.REWRITES:
            tried: set[tuple[SiteKey, int]] = set()
            while sites := self._next_sites(rewrite, tried):
                if self.keep_if_faster(rewrite.name, rewrite.description, replace(self.best.changes, sites=sites)):
                    tried = set()

    def keep_if_faster(self, name: str, description: str, changes: Changes) -> bool:
        self.progress.say(f"Trying {name} ...")
        candidate = Candidate(self.original.root, changes)
        try:
            if changes.sites is not self.best.changes.sites:
                self.check(candidate, _SAMPLES_FOR_A_CANDIDATE)
        except Mismatch as mismatch:
            self.reject(name, f"it failed the check: {mismatch}")
            return False
        found = self.time(self.best, candidate, SEARCH, TRIAL_S)
        changes_reading = changes.reading != self.best.changes.reading
        if reason := why_not_faster(found, changes_reading):
            self.reject(name, reason)
            return False
        self.kept.append(Kept(name, description, _deciding(found, changes_reading).ratio))
        self.best = candidate
        return True

    def check(self, candidate: Candidate, samples: int | None = None) -> Agreement:
        """Each list of steps that it changes, on its own."""
        limit_s = self.trials.study.process.time_limit
        return Agreement.worst(
            check_steps(called.container, candidate.module, called.inputs[:samples], self.tolerance, limit_s)
            for called in self.called
            if has_changes(called.container, candidate.changes.sites)
        )

    def time(self, before: Candidate, after: Candidate, half: int, seconds: float) -> BenchmarkSummary:
        variants = {"before": self.original.as_variant(before.switch), "after": self.original.as_variant(after.switch)}
        if not after.changes.keeps_pixels:
            return self.trials.decide(variants, half, seconds)
        # As in a second epoch: only samples that both have made already are timed.
        for candidate in (before, after):
            self.original.make_samples(candidate.switch)
        return self.trials.decide(variants, FRESH, seconds, num_samples=CHECKED_SAMPLES)

    def reject(self, name: str, reason: str) -> None:
        if Rejected(name, reason) not in self.rejected:
            self.rejected.append(Rejected(name, reason))

    def _next_sites(self, rewrite: Rewrite, tried: set[tuple[SiteKey, int]]) -> Sites | None:
        """The next sound way to apply it, at all sites at once, since the views of one sample gain little each."""
        sites = best = self.best.changes.sites
        for key, site in best.items():
            for number, changed in enumerate(site.changes(rewrite)):
                if (key, number) in tried:
                    continue
                tried.add((key, number))
                reason = why_unsound(sites | {key: changed}, self.tolerance)
                if reason is None:
                    self.tried_steps.update(changed.touched)
                    sites = sites | {key: changed}
                    break
                self.reject(rewrite.name, reason)
                if not why_unsound(sites | {key: changed}, Tolerance.EACH_STEP):
                    self.barred_steps.update(changed.touched)
        return None if sites is best else sites


def _deciding(found: BenchmarkSummary, changes_reading: bool) -> Any:
    """A change to reading shows only end to end."""
    comparison = found.comparisons[0]
    return comparison.end_to_end if changes_reading else comparison


def why_not_faster(found: BenchmarkSummary, changes_reading: bool) -> str | None:
    if found.failures or not found.comparisons:
        return "it could not be timed" + "".join(f": {failure.message}" for failure in found.failures[:1])
    deciding = _deciding(found, changes_reading)
    if deciding.high is None or deciding.high >= 1 or deciding.ratio > 1 - _LEAST_GAIN:
        what = "a sample takes" if changes_reading else "the steps take"
        return f"it is not surely faster here: {what} {deciding.ratio:.2f} of the time"
    whole = found.comparisons[0].end_to_end
    if whole and whole.low is not None and whole.low > 1:
        return f"the steps are faster, but a sample takes {whole.ratio:.2f} of the time end to end"
    return None
