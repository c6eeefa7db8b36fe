"""The lists of steps that rewrites may change, and whether a set of changes keeps the tolerance."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...model.enums import Tolerance
from ...runtime.speed_up.outline import CHOICES, is_container, name_of, steps_of, texts_of
from ...runtime.speed_up.plan import Given
from ...runtime.tree.libraries import step_name
from .parts import MOST_LEVELS, MOST_LEVELS_OF_A_STEP, Change, Part, Rewrite, changed, why_too_far

# A site's outline. The written file knows a list of steps by that alone, so lists that look alike are one site.
SiteKey = tuple[str, ...]


@dataclass(frozen=True)
class Site:
    """One list of steps."""

    container: Any
    parts: list[Part]
    # How often each original step was given each form of input.
    seen: list[Counter[Given]]
    # The user's own code may work on its output, and so make a small difference large.
    is_followed: bool = False
    # The names of the original steps that the latest change has touched.
    touched: tuple[str, ...] = ()

    def changes(self, rewrite: Rewrite) -> Iterator["Site"]:
        for change in rewrite.apply(self.parts):
            # The options of a choice do not follow each other.
            is_possible = change.end - change.start == 1 or not isinstance(self.container, CHOICES)
            if is_possible and self.seen[self.parts[change.start].origin.start]:
                yield self.after(change)

    def after(self, change: Change) -> "Site":
        touched = tuple(step_name(part.original.step) for part in self.parts[change.start : change.end])
        return replace(self, parts=changed(self.parts, change), touched=touched)

    def checked_on(self, position: int) -> list[Given]:
        """The commonest input of an original step, and those that a rule treats in the same way."""
        usual = _commonest(self.seen[position])
        alike = [one for one in self.seen[position] if (one.image, one.pixels) == (usual.image, usual.pixels)]
        return sorted(one for one in alike if one.alone == usual.alone)


Sites = dict[SiteKey, Site]


def key_of(container: Any) -> SiteKey:
    return tuple(texts_of(container))


def new_site(container: Any, seen: list[Counter[Given]], is_followed: bool) -> Site:
    steps = steps_of(container)
    names = [re.sub(r"\W|(?<=[A-Za-z])(?=[A-Z][a-z])", "_", name_of(step)).lower() for step in steps]
    parts = []
    for position, (step, name) in enumerate(zip(steps, names, strict=True)):
        code = f"{name}_{position}" if names.count(name) > 1 else name
        parts.append(Part(step, code, range(position, position + 1), _commonest(seen[position])))
    return Site(container, parts, seen, is_followed)


def _commonest(seen: Counter[Given]) -> Given:
    return max(seen, key=seen.__getitem__, default=Given("other"))


def why_unsound(sites: Sites, tolerance: Tolerance) -> str | None:
    for site in sites.values():
        for _, replacement in itertools.groupby(site.parts, lambda part: part.origin):
            if reason := why_too_far(list(replacement), MOST_LEVELS_OF_A_STEP):
                return reason
    with_errors = [(site, parts) for site in sites.values() if _error_of(parts := _with_inner_errors(site, sites))]
    if tolerance == Tolerance.EACH_STEP or not with_errors:
        return None
    reasons = [why_too_far(parts, MOST_LEVELS) for _, parts in with_errors]
    if any(site.is_followed for site, _ in with_errors):
        reasons.insert(0, "your own code may work on its output, and could magnify a small difference")
    if reason := next(filter(None, reasons), None):
        return f"{reason}. --tolerance step would allow it"
    return "it changes pixels slightly, which --tolerance close would allow" if tolerance == Tolerance.EXACT else None


def _error_of(parts: list[Part]) -> float:
    return sum(part.error for part in parts)


def _with_inner_errors(site: Site, sites: Sites) -> list[Part]:
    """A step that has steps of its own has their errors."""
    parts = []
    for part in site.parts:
        inner = sites.get(key_of(part.step)) if is_container(part.step) else None
        parts.append(replace(part, error=_error_of(_with_inner_errors(inner, sites))) if inner else part)
    return parts
