"""The summary: all that a report says of a run, in µs. `--format json` prints it as it is.

It is never stored. `bench/summarise.py` makes it from a result, and the reports and the exit status read nothing else.
The kinds of warning come first, each with its words.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from ..runtime.model.messages import ScriptLoaders
from ..runtime.model.names import (
    NO_TRANSFORM,
    Agreement,
    AuditFindingKind,
    DataKind,
    EndedBy,
    EpochKind,
    SampleId,
    VariantId,
    Verdict,
    Word,
)
from .schema import Against, Environment, LeftOut


class NoticeKind(Word):
    """A kind of warning: its name in JSON, and its message with places for the facts."""

    wording: str

    def __new__(cls, value: str, wording: str = "") -> NoticeKind:
        member = str.__new__(cls, value)
        member._value_ = value
        member.wording = wording
        return member

    def notice(self, *facts: Any, **named: Any) -> Notice:
        return Notice(self, self.wording.format(*facts, **named))

    FEW_SAMPLES = (
        "few-samples",
        "Only {}: rare slow ones may be missing, which makes the intervals too narrow. {}",
    )
    BUSY_MACHINE = (
        "busy-machine",
        "The machine was busy: {:,} of {:,} samples were disturbed, and {:,} stayed so. Close other programs; on "
        "Slurm, submit with --exclusive.",
    )
    BUSY_KERNELS = (
        "disturbed-cases",
        "The machine was busy: {:,} of {:,} measurements stayed disturbed, however often they were repeated. Close "
        "other programs.",
    )
    CUT_SHORT = (
        "cut-short",
        "The run ended before it could judge the cases that may have changed ({:,}). Raise --budget, or choose fewer "
        "transforms with --only.",
    )
    NOISY_CONTROL = (
        "noisy-control",
        "The baseline differs from its own twin, so differences of that size mean nothing here. Run again on a "
        "quieter machine, and check that no step keeps state between calls.",
    )
    PRECISION_MISSED = (
        "precision-missed",
        "--precision {:g} was not reached in {} passes; the widest interval is +/-{:.2g}%. {}",
    )
    SATURATED = (
        "saturated-machine",
        "The machine was so busy that samples stayed disturbed however often they were measured, so the repeats were "
        "left out while that lasted. Those times include the wait for a processor.",
    )
    ONE_SIDED = (
        "one-sided-repeats",
        "One variant was often slow on a sample and fast when that was measured again, so the cost is its own: it "
        "keeps state, such as a cache or a buffer. Every sample's first times count, and such repeats were stopped.",
    )
    DRIFT = (
        "drift",
        "The ratio of '{}' moved from {:.3f} to {:.3f} between parts of the run, which is more than its interval "
        "allows for. The machine's speed changes, and not alike for both, so another run may differ as much.",
    )
    MOSTLY_UNCLEAR = ("mostly-unclear", "Most changes are unclear, so a regression could hide among them. Raise {}.")
    BASELINE_FAILED = ("baseline-failed", "The baseline '{}' failed, so '{}' stands in for it.")
    KIND = ("kind", 'The steps were given an image alone. If they need targets, set kind = "detection".')
    ONE_INPUT = (
        "kind-unwanted",
        "The steps were given an image and a target. If they take an image alone, leave kind out.",
    )
    CONVERTED = (
        "converted-to-rgb",
        "The images were converted to RGB. If the steps expect their files' own mode, such as grey, add --keep-mode.",
    )
    FLAT_IMAGES = (
        "flat-images",
        "Most images are of nearly one colour, so outputs can agree although the variants do other work. Check them "
        "on images with more contrast.",
    )
    NOT_AUDITED = (
        "not-audited",
        "The audit cannot compare the output of {}: {}. Return tensors, arrays, PIL images, numbers or text, in "
        "tuples, lists, dicts or dataclasses.",
    )
    LAYOUTS = (
        "different-layouts",
        "The variants return different memory layouts: {}, on {} of {} audited samples. Collation and the model then "
        "do other work, which the steps' times leave out. End them all alike, for example with .contiguous().",
    )
    IGNORED_INPUT = (
        "ignored-input",
        "In {variants}, {step} did nothing: it was given a {detail}, a type that it passes on untouched. Convert "
        "first, for example with ToImage.",
    )
    UNSEEDED = (
        "unseeded",
        "In {variants}, {step} gave another output from the same seed: it draws from a generator that is not seeded, "
        "or keeps state. The variants then do other work on a sample, and their outputs cannot be compared. Draw from "
        "torch, np.random or random, or give the step a method set_random_seed(seed).",
    )
    SETTING = (
        "changed-setting",
        "A step of {variants} changes {detail}. That held for its own variant alone here, but in a program it holds "
        "for all code that follows.",
    )
    SHADOW = (
        "shadowed-module",
        "With --python {build}, the pipeline imports {detail}. Every build then times that same code. Move the "
        "pipeline file away from it.",
    )
    UNSCREENED = (
        "unscreened",
        "The outputs of {variants} may differ on more samples than the audit could compare in full, so they count as "
        "unchecked. Raise --audit-samples to compare more.",
    )
    UNJUDGED = (
        "nothing-judged",
        "The gate could judge nothing in {}. It needs two variants or builds at the same point of any sweep, and "
        "enough samples, rounds and --budget for an interval.",
    )
    NOT_TRAINING = (
        "not-training-loader",
        "The DataLoader that was taken of {} does not look like training's: {}. If another is meant, give its number "
        "to --nth-loader.",
    )
    OTHER_LOADING = (
        "different-loading",
        "The scripts' DataLoaders differ in their workers ({}). This run times samples in one process, which does not "
        "show that. `loader` compares what they deliver.",
    )
    COSTLY_START = (
        "costly-start",
        "In '{}', the first sample took {:.0%} of all the time, as where a stream opens or fills a buffer. That cost "
        "is spread over the {:,} samples that were timed, so the mean holds only for an epoch of that length.",
    )
    PROFILED_BATCHES = (
        "ready-batches",
        "Each item of the Dataset is a ready batch of about {:.0f} samples, and the figures are for a whole item.",
    )
    PROFILE_ENDED = (
        "profile-ended",
        "Profiling ended after {:g} s, with {} of {} samples. With --num-samples it takes as long as those need.",
    )
    INCIDENT = ("incident", "{}")
    MISSING_SHARDS = ("missing-shards", "Partial result: shards {} of {} are missing. Run them, and merge again.")
    PARTIAL = ("partial", "Partial result: the run stopped after {} samples. {}.")
    SHARD = ("shard", "This is shard {} alone. Join the shards with `merge`.")
    DIFFERENT_NODES = (
        "different-nodes",
        "The samples ran on {} nodes that differ in {}. Each ratio is paired on one node, but the times in the tables "
        "mix them. --constraint keeps to one kind of node.",
    )
    OVERSUBSCRIBED = (
        "oversubscribed",
        "{}{} thread(s) exceed the {:g} processors that this job may use, so they take turns. Use fewer, or ask for "
        "more processors.",
    )
    SEPARATE_RUNS = (
        "separate-runs",
        "These are separate runs. The ratios include the machine's drift between them, which their samples cannot "
        "show, so the intervals are too narrow. To be sure, measure both builds in one run with --python.",
    )
    SHARED_SAMPLES = ("shared-samples", "Only the {:,} samples that both have compare.")
    OTHER_DATA = ("different-data", "The data differs: {}. That alone can change the times: keep it the same.")
    OTHER_MACHINE = ("different-machine", "The machine differs: {}. That alone can change the times: keep it the same.")
    OTHER_STUDY = ("different-study", "The study differs: {}. That alone can change the times: keep it the same.")
    HOOK_FAULT = (
        "hook-fault",
        "In the training, {}. Training went on, and the figures are those from before. Please report this.",
    )
    END_UNSEEN = (
        "end-unseen",
        "A process was killed or is still running, so its figures are those that it last saved, a moment before.",
    )
    MISSING_RANKS = (
        "missing-ranks",
        "Only {} of {} ranks were seen, so the slowest may be missing. The others do not train, or cannot see this "
        "package or the cache folder. On a cluster, keep both on a shared file system (TRANSFORMS_BENCH_CACHE).",
    )
    ONLY_LOADERS = (
        "only-loaders",
        "Only the calls of DataLoaders were timed, by an earlier release or in a Python without the GIL. The share "
        "may be far off where there are several loaders, a wrapper or a thread.",
    )
    CUT_FILE = ("cut-file", "{} was still open after a minute, when the run was ended. It may be incomplete.")
    OTHER_LENGTH = (
        "different-length",
        "The runs differ in length ({:,} against {:,} batches), and the start weighs more in the shorter. Give both "
        "the same --batches.",
    )
    UNWATCHED = (
        "unwatched-loaders",
        "Some DataLoaders ({:,}) count in the wait, but have no figures of their own: the script has too many, or they "
        "skip DataLoader's constructor.",
    )
    NOT_APPLIED = (
        "not-applied",
        "{} was not applied to {}'{}'. Either the file raised an error, as it does on other steps than were tuned, or "
        "that loader runs with gradients off.",
    )
    FEW_BATCHES = (
        "few-batches",
        "The training had few batches ({}), so its start weighs heavily. Watch {} or more.",
    )


class Notice(msgspec.Struct):
    """One warning, as a report shows it."""

    kind: NoticeKind
    message: str


# --- The summary: all that a report says, in µs. `--format json` prints it as it is.


class Figures(msgspec.Struct):
    """The quantiles and the mean of a series of times."""

    name: str
    min: float
    q25: float
    median: float
    q75: float
    max: float
    mean: float
    p99: float


class StepFigures(Figures):
    """The figures of a step or an inner span. Those of a span are over the samples that took it."""

    taken: float = 1.0
    children: list[StepFigures] = []


class Stages(msgspec.Struct):
    """The mean time of one sample in each stage from file to batch."""

    load: float
    transform: float
    other: float
    collate: float

    @property
    def whole(self) -> float:
        return self.load + self.transform + self.other + self.collate


class VariantSummary(msgspec.Struct):
    """The figures of one variant."""

    name: str
    letter: str
    labels: dict[str, Any]
    steps: list[StepFigures]
    total: Figures
    samples_per_second: float
    # None where they were not measured, as with set-up steps and in a loop.
    stages: Stages | None = None
    # For `other` and `collate`, where they are large: the lines that take most of them, the slowest first.
    slow_lines: dict[str, list[str]] = {}
    # Of the lines in `other`, each one's share of that stage.
    line_shares: dict[str, float] = {}
    # Of the steps' time, the share of each library, as a few samples showed it. The user's own steps are under "".
    packages: dict[str, float] = {}
    # Whether --decoders works for it.
    takes_decoders: bool = True


class Ratio(msgspec.Struct):
    """A ratio of mean times, with its interval."""

    ratio: float
    # None where too little was measured for an interval.
    low: float | None
    high: float | None

    def is_past(self, threshold: float) -> bool:
        """Whether the estimate is slower by more than that many percent, however wide its interval is."""
        return self.ratio > 1 + threshold / 100


class JudgedRatio(Ratio):
    """A ratio with its verdict."""

    verdict: Verdict

    def fields(self) -> tuple[float, float | None, float | None, Verdict]:
        return self.ratio, self.low, self.high, self.verdict


class Contribution(msgspec.Struct):
    """What one step adds to the difference between two variants."""

    # One of these is None for a step that only the other side has.
    step: str | None
    baseline_step: str | None
    difference_us: float


class Comparison(JudgedRatio):
    """One variant's whole time against its baseline's."""

    variant: str
    baseline: str
    samples_needed: int | None = None
    steps: list[Contribution] = []
    outputs: Agreement = Agreement.UNCHECKED
    # Of the stages' sum.
    end_to_end: JudgedRatio | None = None
    # As `steps`, but of all the innermost steps, the largest first.
    leaves: list[Contribution] = []


class Change(JudgedRatio):
    """One step or Total in one build or run, against the same in another."""

    variant: str
    step: str
    old_us: float
    new_us: float
    # None for a Total.
    transform: str | None = None
    # In `kernels`, the kind of input.
    input: str | None = None


class Unmatched(msgspec.Struct):
    """A variant or a step that only one side has."""

    variant: str
    # None for the whole variant.
    step: str | None
    only_in: str


class Changes(msgspec.Struct):
    """Every step and Total of one build or run against another, the largest change first."""

    old: str
    new: str
    entries: list[Change]
    unmatched: list[Unmatched]


class Finding(msgspec.Struct):
    """One cause of differing outputs, over all audited samples."""

    kind: AuditFindingKind
    variants: list[str]
    against: list[str]
    samples: int
    message: str
    # Between two builds or runs of one variant, not between variants.
    across_builds: bool = False
    # Of the first few leaves that differ.
    paths: list[str] = []
    # Each way in which they differ, such as "masks" or "dtype".
    causes: list[str] = []


class FailureSummary(msgspec.Struct):
    """Why a variant was given up, and where."""

    variant: str
    message: str
    step: str | None
    sample_id: SampleId | None
    seed: int | None


class SlowSample(msgspec.Struct):
    """One of the slowest samples, with the step that took longest on it."""

    sample_id: SampleId
    pass_index: int
    variant: str
    step: str
    total_us: float
    # The same among the innermost steps.
    leaf: str
    leaf_us: float


class SweepPoint(Ratio):
    """One value of a sweep's axis, against the first."""

    value: Any
    mean_us: float


class Sweep(msgspec.Struct):
    """One variant along one axis; ratios are to its first value."""

    axis: str
    series: str
    points: list[SweepPoint]
    # Cost grows about as (the value, or the pixels of image_size) to this power.
    exponent: float | None


class NodeSummary(msgspec.Struct):
    """The comparisons on the samples that one machine measured."""

    host: str
    cpu: str
    num_samples: int
    comparisons: list[Comparison]


class LoaderRate(msgspec.Struct):
    """What one variant's DataLoader delivered with one number of workers."""

    variant: str
    workers: int
    samples_per_second: float
    slowest_round: float
    fastest_round: float
    # None where the steps could not be timed.
    predicted: float | None
    efficiency: float | None
    peak_memory_mb: float
    # True for a script's own settings.
    as_configured: bool
    batch_size: int
    epochs: EpochKind


class LoaderComparison(JudgedRatio):
    """The time that one script's DataLoader takes for a sample against the first's, both as they are configured."""

    variant: str
    baseline: str
    # Persistent workers start once in a whole training, so the epoch that has their start is left out.
    without_first_epoch: bool


class WorkersNeeded(msgspec.Struct):
    """How many workers one variant needs for the target rate."""

    variant: str
    workers: int
    estimate: bool


class LoaderSummary(msgspec.Struct):
    """The rates of all DataLoaders of a task."""

    batch_size: int
    start_method: str
    rounds: int
    rates: list[LoaderRate]
    target_rate: float | None
    workers_needed: list[WorkersNeeded]
    comparisons: list[LoaderComparison]

    def configured_rates(self) -> list[LoaderRate]:
        return [rate for rate in self.rates if rate.as_configured]


class DatasetSummary(msgspec.Struct, omit_defaults=True):
    """The samples that were measured."""

    kind: DataKind
    source: str
    num_samples: int
    num_annotations: int
    notes: list[str]
    # Only for scripts.
    loaders: list[ScriptLoaders] = []


class TableSummary(msgspec.Struct):
    """The table whose cells are the groups of a plan, as for `kernels`."""

    rows: list[str] = msgspec.field(name="transforms")
    columns: list[str] = msgspec.field(name="inputs")
    left_out: list[LeftOut]
    # Cases that looked changed were left before they could be judged.
    cut_short: bool = False


class BenchmarkSummary(msgspec.Struct, kw_only=True):
    """All that a report says of one task."""

    task: str
    dataset: DatasetSummary
    passes: int = 1
    # Counted once for each pass.
    measurements: int = 0
    remeasured: int = 0
    disturbed: int = 0
    # Left out where there are none.
    rechecked: int | msgspec.UnsetType = msgspec.UNSET
    # Only between builds or scripts.
    rounds: int | None = None
    ended_by: EndedBy | None = None
    variants: list[VariantSummary] = []
    # By each name that stands for a variant in this summary, the parts that it is made of.
    ids: dict[str, VariantId] = {}
    slowdown: list[list[float]] = []
    confidence: float = 0.95
    comparisons: list[Comparison] = []
    control: JudgedRatio | None = None
    changes: list[Changes] = []
    sweeps: list[Sweep] = []
    nodes: list[NodeSummary] = []
    loader: LoaderSummary | None = None
    table: TableSummary | None = msgspec.field(default=None, name="kernels")
    audited_samples: int = 0
    # On how many of them the steps' calls were checked for wrong samples too.
    recorded_samples: int = 0
    # False where no two outputs are meant to agree, as along a sweep.
    outputs_compared: bool = False
    # The worst of all pairs that are meant to agree.
    outputs: Agreement = Agreement.UNCHECKED
    findings: list[Finding] = []
    slowest: list[SlowSample] = []
    failures: list[FailureSummary] = []
    warnings: list[Notice] = []

    # Whether verdicts on whole variants go by the stages' sum, and not by the steps alone.
    judged_end_to_end: bool = False

    def variants_with_steps(self) -> list[VariantSummary]:
        """A Dataset may have none, and then its table of steps would hold only zeros."""
        return [variant for variant in self.variants if any(step.name != NO_TRANSFORM for step in variant.steps)]

    def steps_compare(self) -> bool:
        return 0 < len(self.variants_with_steps()) == len(self.variants)

    def decisive(self, comparison: Comparison) -> JudgedRatio:
        return (self.judged_end_to_end and comparison.end_to_end) or comparison

    def comparisons_in(self, side: str) -> list[Comparison]:
        """Those of one build or run against the first."""
        return [one for one in self.comparisons if self.ids[one.variant].build == side]

    def verdicts(self) -> list[Verdict]:
        """Those that a gate goes by."""
        entries: list[JudgedRatio] = [entry for changes in self.changes for entry in changes.entries]
        return [one.verdict for one in entries or map(self.decisive, self.comparisons)]

    def regressions(self) -> list[str]:
        return self._names(lambda one: one.verdict == Verdict.SLOWER)

    def likely_regressions(self, threshold: float) -> list[str]:
        """What is unclear, with an estimate past the threshold."""
        return self._names(lambda one: one.verdict == Verdict.UNCLEAR and one.is_past(threshold))

    def _names(self, is_wanted: Callable[[JudgedRatio], bool]) -> list[str]:
        if not self.changes:
            return [one.variant for one in self.comparisons if is_wanted(self.decisive(one))]
        entries = [entry for changes in self.changes for entry in changes.entries if is_wanted(entry)]
        return list(dict.fromkeys(one.step if self.table else f"{one.step} in {one.variant}" for one in entries))


class Summary(msgspec.Struct, kw_only=True):
    """All that a report says of a run, or of two runs against each other."""

    benchmarks: list[BenchmarkSummary]
    environment: Environment
    interpreters: dict[str, Environment] = {}
    against: Against | msgspec.UnsetType = msgspec.UNSET
    full_environment: str | None = None
    partial: bool = False
    # In percent.
    threshold: float
    gated: bool = False
    strict: bool = False
    # From `compare`.
    separate_runs: bool = False
    warnings: list[Notice] = []
    command: str = ""
    created: str = ""

    def regressions(self) -> list[str]:
        return self._of_all_tasks(BenchmarkSummary.regressions)

    def likely_regressions(self) -> list[str]:
        return self._of_all_tasks(lambda one: one.likely_regressions(self.threshold))

    def _of_all_tasks(self, names_of: Callable[[BenchmarkSummary], list[str]]) -> list[str]:
        several = len(self.benchmarks) > 1
        return [f"{name} of {one.task}" if several else name for one in self.benchmarks for name in names_of(one)]

    def gate_is_blind(self) -> bool:
        """A gate that has no interval at all has judged nothing. Nor may a budget leave one task without any."""
        if self.gated and self.is_cut_short():
            return True
        blind = [benchmark for benchmark in self.benchmarks if all(one.low is None for one in benchmark.comparisons)]
        return self.gated and (len(blind) == len(self.benchmarks) or any(one.ended_by for one in blind))

    def is_cut_short(self) -> bool:
        return any(one.table and one.table.cut_short for one in self.benchmarks)

    def gate_is_unsure(self) -> bool:
        """Nor may a build pass by renaming a variant, by a module that hides its own, or with --strict by a loss."""
        verdicts = {verdict for benchmark in self.benchmarks for verdict in benchmark.verdicts()}
        is_lost = is_renamed = False
        for benchmark in self.benchmarks:
            for changes in benchmark.changes:
                sides = {one.only_in for one in changes.unmatched if one.step is None}
                is_lost |= changes.old in sides
                is_renamed |= len(sides) > 1 and not benchmark.table
        warnings = {
            warning.kind for benchmark in self.benchmarks if benchmark.changes for warning in benchmark.warnings
        }
        is_hidden = NoticeKind.SHADOW in warnings
        return self.gated and (is_renamed or is_hidden or (self.strict and (is_lost or Verdict.UNCLEAR in verdicts)))

    def is_incomplete(self) -> bool:
        return self.partial or any(benchmark.failures for benchmark in self.benchmarks)
