"""Each kind of warning, with what it says and what to do about it."""

from typing import Any

import msgspec

from ..model.enums import Word


class NoticeKind(Word):
    """A kind of warning: its name in JSON, and its message with places for the facts."""

    wording: str

    def __new__(cls, value: str, wording: str = "") -> "NoticeKind":
        member = str.__new__(cls, value)
        member._value_ = value
        member.wording = wording
        return member

    def notice(self, *facts: Any, **named: Any) -> "Notice":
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
        "{} was not applied to {}'{}', which has other steps than those that were tuned, or loads with gradients off.",
    )
    FEW_BATCHES = (
        "few-batches",
        "The training had few batches ({}), so its start weighs heavily. Watch {} or more.",
    )


class Notice(msgspec.Struct):
    """One warning, as a report shows it."""

    kind: NoticeKind
    message: str
