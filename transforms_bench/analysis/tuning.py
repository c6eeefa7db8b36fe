"""What `tune` reports. Ratios are tuned over original. `--format json` prints it as it is."""

import msgspec

from ..model.enums import Agreement, Tolerance, Verdict
from ..model.loaders import ScriptLoaders
from ..results.schema import Environment
from .summary import JudgedRatio
from .wording import Notice


class Kept(msgspec.Struct):
    """A rewrite that is part of the tuned pipeline."""

    name: str
    description: str
    # To the pipeline with the rewrites before it, as the search measured it.
    ratio: float


class Rejected(msgspec.Struct):
    """A rewrite that was left out, with the reason."""

    name: str
    reason: str


class Idea(msgspec.Struct):
    """A change that alters the output."""

    name: str
    description: str
    ratio: float
    end_to_end: JudgedRatio | None


class LoaderGain(msgspec.Struct):
    """What a script's own DataLoader delivers as it is configured, in samples a second."""

    workers: int
    original: float
    tuned: float


def tuned_title(task: str, variant: str) -> str:
    """A script is both the task and its only variant, and is named once."""
    return task if task == variant else f"{task}: {variant}"


class Tuned(msgspec.Struct):
    """What tuning one variant gave. With no rewrite the pipeline is the original, so its ratios are 1."""

    task: str
    variant: str
    outputs: Agreement = Agreement.IDENTICAL
    ratio: float = 1.0
    low: float | None = 1.0
    high: float | None = 1.0
    # For a script, that of its whole loader, where `loader` is set.
    end_to_end: JudgedRatio | None = msgspec.field(
        default_factory=lambda: JudgedRatio(ratio=1.0, low=1.0, high=1.0, verdict=Verdict.SAME)
    )
    rewrites: list[Kept] = []
    rejected: list[Rejected] = []
    ideas: list[Idea] = []
    notes: list[str] = []
    # The whole module.
    code: str | None = None
    # The two lines that adopt it, and where the second goes.
    edit: str | None = None
    edit_place: str | None = None
    # Where the module was written.
    file: str | None = None
    # Always empty, since the file needs none of the user's steps. Programs may still read it.
    not_importable: list[str] = []
    loader: LoaderGain | None = None
    # Whether the samples of two fresh runs of the script were compared.
    checked_on_script: bool = False


class Tuning(msgspec.Struct):
    """All that one run of `tune` found."""

    tuned: list[Tuned]
    tolerance: Tolerance
    source: str
    environment: Environment
    loaders: list[ScriptLoaders] = []
    warnings: list[Notice] = []
