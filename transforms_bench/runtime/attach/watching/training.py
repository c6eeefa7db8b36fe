"""Which loaders a backward pass trains on."""

from __future__ import annotations

from .loaders import LoaderWatch


class TrainedLoaders:
    """It is told of each batch and each backward pass, in their order."""

    def __init__(self) -> None:
        # The loaders that have given a batch since the last backward pass, the latest last.
        self._since_backward: dict[LoaderWatch, None] = {}
        self._before_last_backward: list[LoaderWatch] = []
        self.last_trained: list[LoaderWatch] = []

    def gave_batch(self, watched: LoaderWatch) -> None:
        self._since_backward.pop(watched, None)
        self._since_backward[watched] = None

    def backward(self) -> list[LoaderWatch]:
        """Without a new batch to train on, it goes on with the old ones."""
        candidates = list(self._since_backward)
        self._since_backward.clear()
        if trained := self._choose(candidates):
            self.last_trained = trained
        if candidates:
            self._before_last_backward = candidates
        return trained or [one for one in self.last_trained if one.loop.epoch_trains]

    def _choose(self, candidates: list[LoaderWatch]) -> list[LoaderWatch]:
        """A loader that has run out or was left, as after validation, counts only where no other can be meant."""
        with_gradients = [one for one in candidates if one.had_gradients]
        running = [one for one in with_gradients if one.is_in_epoch()]
        if running:
            # A look at one batch leaves an iterator running too. A loader that trains gives batches for each step.
            regular = [one for one in running if one.loop.trains or one in self._before_last_backward]
            return regular or running[-1:]
        known = [one for one in candidates if one.loop.epoch_trains or (one.had_gradients and one.loop.trains)]
        if known or self.last_trained:
            return known
        return (with_gradients or candidates)[-1:]
