"""Which LoaderWatch a DataLoader has. A script that makes its loader anew for each epoch still has one loader."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field, replace
from typing import Any

from ....model.ids import distinct_names
from ....model.watching import LoaderFacts
from ...user_files.lines import calling_line, calling_packages
from ..interception import has_gradients
from ..roles import own_rank
from .facts import read_facts
from .loaders import LoaderWatch

MOST_LOADERS = 32
# From so many on, loaders that differ only in their lengths count as one, even while both are alive.
_MOST_LOADERS_KEPT_APART = 16


@dataclass
class _Known:
    """A DataLoader that is alive."""

    # Its callback forgets the loader.
    reference: weakref.ref[Any]
    made_line: str = ""
    makers: list[str] = field(default_factory=list)
    is_used: bool = False
    watched: LoaderWatch | None = None


class Registry:
    """It goes by identity, since a subclass may compare in its own way."""

    def __init__(self) -> None:
        self.watched: list[LoaderWatch] = []
        self.unwatched = 0
        self._known: dict[int, _Known] = {}

    def made(self, loader: Any) -> None:
        known = self._find(loader)
        known.made_line, known.makers = calling_line(), calling_packages()

    def watch_of(self, loader: Any) -> LoaderWatch | None:
        known = self._find(loader)
        if not known.is_used:
            known.is_used = True
            # A subclass may leave out DataLoader's constructor, and only wrap another loader.
            if "dataset" in vars(loader) and "batch_sampler" in vars(loader):
                known.watched = self._earlier_or_new(read_facts(loader, known.made_line, known.makers))
            if known.watched:
                known.watched.loader = known.reference
            else:
                self.unwatched += 1
        return known.watched

    def _find(self, loader: Any) -> _Known:
        key = id(loader)
        if key not in self._known:
            self._known[key] = _Known(weakref.ref(loader, lambda _: self._known.pop(key, None)))
        return self._known[key]

    def _earlier_or_new(self, facts: LoaderFacts) -> LoaderWatch | None:
        purpose = calling_line(), has_gradients()
        alike = [one for one in self.watched if one.purpose == purpose and _differs_in_length_at_most(one.facts, facts)]
        for earlier in alike:
            if earlier.is_gone() and earlier.facts.length == facts.length:
                return earlier
        if alike and len(self.watched) >= _MOST_LOADERS_KEPT_APART:
            return alike[-1]
        if len(self.watched) >= MOST_LOADERS:
            return None
        classes = [one.facts.dataset_class for one in self.watched]
        name = distinct_names([*classes, facts.dataset_class])[-1]
        self.watched.append(LoaderWatch(name, facts, purpose, own_rank().count))
        return self.watched[-1]


def _differs_in_length_at_most(one: LoaderFacts, other: LoaderFacts) -> bool:
    return replace(one, length=None) == replace(other, length=None)
