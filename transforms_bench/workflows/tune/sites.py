"""The lists of steps that rewrites may change, and whether a set of changes keeps the tolerance."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...runtime.speed_up.outline import CHOICES, CONTAINERS, is_plain, name_of, steps_of, texts_of
from ...runtime.speed_up.plan import Given
from .parts import MOST_LEVELS, Change, Part, Rewrite, changed, why_too_far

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

    def changes(self, rewrite: Rewrite) -> Iterator["Site"]:
        for change in rewrite.apply(self.parts):
            # The options of a choice do not follow each other.
            is_possible = change.end - change.start == 1 or not isinstance(self.container, CHOICES)
            if is_possible and self.seen[self.parts[change.start].origin.start]:
                yield self.after(change)

    def after(self, change: Change) -> "Site":
        return replace(self, parts=changed(self.parts, change))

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
    names = [re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])", "_", name_of(step)).lower() for step in steps]
    parts = []
    for position, (step, name) in enumerate(zip(steps, names, strict=True)):
        code = f"{name}_{position}" if names.count(name) > 1 else name
        parts.append(Part(step, code, range(position, position + 1), _commonest(seen[position])))
    return Site(container, parts, seen, is_followed)


def _commonest(seen: Counter[Given]) -> Given:
    return max(seen, key=seen.__getitem__, default=Given("other"))


def why_unsound(sites: Sites, most_levels: float) -> str | None:
    with_errors = [(site, parts) for site in sites.values() if _error_of(parts := _with_inner_errors(site, sites))]
    if any(site.is_followed for site, _ in with_errors):
        return "your own code may work on its output, and could magnify a small difference"
    for _, parts in with_errors:
        if reason := why_too_far(parts, MOST_LEVELS):
            return reason
    return (
        "it changes pixels slightly, which --tolerance close would allow" if with_errors and not most_levels else None
    )


def _error_of(parts: list[Part]) -> float:
    return sum(part.error for part in parts)


def _with_inner_errors(site: Site, sites: Sites) -> list[Part]:
    """A step that has steps of its own has their errors."""
    parts = []
    for part in site.parts:
        inner = sites.get(key_of(part.step)) if is_plain(part.step, CONTAINERS) else None
        parts.append(replace(part, error=_error_of(_with_inner_errors(inner, sites))) if inner else part)
    return parts
