"""DataLoaders as plain data: those that a script has, how one is set up for an epoch, and what that epoch took."""

from __future__ import annotations

from dataclasses import dataclass

from .enums import ChoiceReason, LoaderUse


@dataclass
class SeenLoader:
    """A DataLoader that a script has made."""

    # What --nth-loader takes it by.
    number: int
    loader_class: str
    dataset_class: str
    # Of its Dataset, if that has one.
    length: int | None
    batch_size: int | None
    workers: int
    use: LoaderUse
    # Where the script first iterated it, or else where it made it.
    line: str
    made_line: str = ""
    is_stream: bool = False


@dataclass
class ScriptLoaders:
    """The DataLoader at which a script was stopped, and the others that it had."""

    taken: SeenLoader
    reason: ChoiceReason
    others: list[SeenLoader]
    # The script as its variant is named.
    script: str = ""
    # Of the process that is measured, and how many of the command's processes reached a loader on this machine.
    rank: int = 0
    processes: int = 1


@dataclass(frozen=True)
class LoaderSetup:
    """How a DataLoader loads."""

    workers: int
    # None where it makes no batches of one size.
    batch_size: int | None
    start_method: str
    # Whether its workers are to stay even where the user's do not.
    persistent: bool = False


@dataclass
class OwnLoader:
    """What a runner tells of a variant that is a user's DataLoader."""

    setup: LoaderSetup
    can_change_batch_size: bool


@dataclass(frozen=True)
class Cell:
    """One variant's DataLoader with one setup, which gives one rate."""

    # Its place among its runner's variants.
    index: int
    setup: LoaderSetup
    # In each epoch, unless the DataLoader is the user's own.
    samples: int
    # Whether the process and the workers have as many threads as a script gives them.
    keeps_threads: bool = False


@dataclass
class Cut:
    """What is known of an epoch that was stopped before its end."""

    # Until each worker had delivered one batch.
    start_up_seconds: float
    start_up_samples: float
    # Of the whole epoch; None where the loader has no length.
    whole_samples: float | None


@dataclass
class EpochTiming:
    """What one pass through a DataLoader delivered, and how long that took."""

    seconds: float
    samples: int
    batches: int
    cut: Cut | None = None
    # It started workers that stay for the later epochs.
    has_one_time_start: bool = False


def whole_epoch(samples: float, seconds: float, cut: Cut | None) -> tuple[float, float]:
    """Its samples and seconds, as far as those are known."""
    if cut is None:
        return samples, seconds
    steady_samples = samples - cut.start_up_samples
    steady_seconds = seconds - cut.start_up_seconds
    if cut.whole_samples is None:
        return steady_samples, steady_seconds
    rest = cut.whole_samples - cut.start_up_samples
    return cut.whole_samples, cut.start_up_seconds + rest * steady_seconds / steady_samples
