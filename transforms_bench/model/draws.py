"""Which samples of a user's Dataset a run measures, and how several variants come to measure the same ones."""

from __future__ import annotations

import contextlib
import operator
from dataclasses import dataclass, field, replace
from typing import Any

from .errors import InputError


@dataclass
class Draw:
    """The items that were drawn from a Dataset. An item is a sample, or a ready batch of them."""

    count: int
    # None where they cannot be handed on, so that each variant keeps those that it drew itself.
    indices: list[Any] | None
    # Of the whole Dataset; 0 for a stream.
    size: int
    source: str
    is_stream: bool = False
    # The name of the sampler's class.
    sampler: str = ""
    # Of a batch sampler of the user's own: after how many items each batch ends.
    batch_ends: list[int] = field(default_factory=list)
    # How many indices go to one call of __getitems__; 0 where each is fetched alone.
    fetched_together: int = 0
    # The mean number of samples in an item.
    item_samples: float = 1
    has_own_collate: bool = False
    # Whether the audit must see a batch too, since variants in several processes may collate differently.
    audits_batches: bool = False
    notes: list[str] = field(default_factory=list)

    def rows(self) -> list[range]:
        """For each measurement, the places of the items that it fetches."""
        if self.fetched_together and self.batch_ends:
            ends = [end for end in self.batch_ends if end < self.count]
        else:
            length = self.fetched_together or 1
            ends = list(range(length, self.count, length))
        return [range(start, end) for start, end in zip([0, *ends], [*ends, self.count])]

    def row_samples(self) -> float:
        """The mean number of samples in one measurement."""
        return self.item_samples * self.count / len(self.rows())

    def ids(self) -> list[int]:
        """Each measurement goes by its first index, or by its place where the indices are no whole numbers."""
        numbers = self.portable().indices or range(self.count)
        return [numbers[row.start] for row in self.rows()]

    def portable(self) -> Draw:
        """As another process can be told of it."""
        if self.indices is not None:
            with contextlib.suppress(TypeError):
                return replace(self, indices=[operator.index(index) for index in self.indices])
        return replace(self, indices=None)


def agree(draws: list[Draw]) -> Draw:
    """The draw that all variants follow, so that they are compared in pairs."""
    _refuse_other_sizes(draws)
    # A batch sampler's order may be what its collate_fn needs, so the first that has one leads.
    leader = max(draws, key=lambda draw: (bool(draw.batch_ends), draw.fetched_together))
    sizes = {draw.size for draw in draws if not draw.is_stream}
    fewest = min(draw.count for draw in draws)
    if not fewest:
        raise InputError("the Dataset gives no samples. Check its path and its arguments.")
    common = replace(leader, size=min(sizes, default=0), notes=_notes(draws, leader))
    if any(draw.is_stream for draw in draws):
        # A stream can only be read in its own order, which the others then follow.
        indices = list(range(fewest))
        return replace(common, count=fewest, indices=indices, is_stream=True, batch_ends=[], fetched_together=0)
    if len(sizes) > 1 or any(draw.indices is None for draw in draws):
        return replace(common, count=fewest, indices=None, fetched_together=0)
    return replace(common, fetched_together=max(draw.fetched_together for draw in draws))


def _refuse_other_sizes(draws: list[Draw]) -> None:
    """The same data may well be cut into another number of ready batches."""
    sizes = {draw.size for draw in draws if not draw.is_stream and draw.item_samples == 1}
    if len(sizes) > 1:
        lengths = " and ".join(f"{size:,}" for size in sorted(sizes))
        raise InputError(
            f"the Datasets have {lengths} samples, so an index cannot mean the same in each. Give them the same data."
        )


def _notes(draws: list[Draw], leader: Draw) -> list[str]:
    notes = [note for draw in draws for note in draw.notes]
    if len(draws) > 1 and (leader.batch_ends or len({draw.sampler for draw in draws}) > 1):
        notes.append("All variants follow one sampler's order here. `loader` times each with its own.")
    if len({round(draw.item_samples) for draw in draws}) > 1:
        notes.append("The variants' items hold different numbers of samples, so their outputs cannot be paired.")
    return list(dict.fromkeys(notes))
