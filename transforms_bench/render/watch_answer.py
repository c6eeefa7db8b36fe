"""The few sentences that lead the report of a watched run."""

from ..analysis.watching.evidence import share
from ..analysis.watching.summarise import SHORT_OF_PROCESSORS
from ..analysis.watching.summary import (
    LEAST_WAIT_SHARE,
    Bottleneck,
    WatchedLoaderSummary,
    WatchedSummary,
    leading_loader,
)
from ..model.enums import LoaderFault, WatchEnding
from ..model.ids import STAGE_WORDS
from .numbers import amount, count

_LEAST_TOLD_SHARE = 0.02
# Below this, the sampled batches do not stand for all.
_LEAST_TIMED_SHARE = 0.7
_DEVICES = {"cuda": "GPU", "mps": "GPU", "xpu": "GPU"}
_NO_LOADER = (
    "No DataLoader was iterated, as far as the hook could see. It reaches each Python of the command, from 3.9 on, "
    "through PYTHONPATH. So a command that sets that variable must keep what is there, and in a container `watch` must "
    "run inside."
)
_NO_LOADER_IN_BLOCK = "No DataLoader was iterated in the block. An iterator that was made before it is not seen."


def answer_sentences(watched: WatchedSummary, is_block: bool) -> list[str]:
    loader = leading_loader(watched.loaders)
    if loader is None:
        if watched.exit_status:
            return ["No DataLoader was iterated before that."]
        return [_NO_LOADER_IN_BLOCK if is_block else _NO_LOADER]
    sentences = [] if loader.trains else ["No backward pass followed any loader's batches, so none counts as training."]
    if applied := dict.fromkeys(f"'{one.name}'" for one in watched.loaders if one.applied):
        sentences.append(f"{watched.apply} was applied to {' and '.join(applied)}.")
    sentences += _waiting(loader) if loader.bottleneck != Bottleneck.NOTHING else _not_waiting(loader)
    if watched.slowest_rank is not None:
        sentences.append(_ranks(watched, loader))
    return sentences + _other_loaders(watched, loader)


def ending_sentences(watched: WatchedSummary, is_block: bool) -> list[str]:
    if watched.ending == WatchEnding.BATCHES:
        return ["The run was ended at the limit of batches that it was given."]
    if watched.exit_status:
        return ["The block raised an error." if is_block else f"The command ended with status {watched.exit_status}."]
    return []


def _subject(loader: WatchedLoaderSummary) -> str:
    return "Training" if loader.trains else f"The loop over '{loader.name}'"


def _rate(loader: WatchedLoaderSummary) -> str:
    return f"{amount(loader.samples_per_second)} samples/s from {count(loader.workers, 'worker')}"


def _not_waiting(loader: WatchedLoaderSummary) -> list[str]:
    return [
        f"{_subject(loader)} does not wait for data: fetching batches takes {loader.wait_share:.1%} of its time, at "
        f"{_rate(loader)}. Tuning its loader would gain nothing."
    ]


def _waiting(loader: WatchedLoaderSummary) -> list[str]:
    bound = "at most " if loader.overlaps_with else ""
    joint_share = loader.wait_share + loader.others_wait_share
    if loader.others_wait_share >= _LEAST_TOLD_SHARE:
        sentences = [
            f"{_subject(loader)} waits for data {bound}{joint_share:.0%} of the time, for several loaders. It waits "
            f"longest for '{loader.name}': {loader.wait_share:.0%} of the time, at {_rate(loader)}."
        ]
    else:
        sentences = [
            f"{_subject(loader)} waits for data {bound}{loader.wait_share:.0%} of the time, at {_rate(loader)}."
        ]
    if loader.overlaps_with == "thread":
        sentences.append("That is an upper bound: another thread fetches the batches, and training works on meanwhile.")
    elif loader.overlaps_with:
        device = _DEVICES.get(loader.overlaps_with, f"{loader.overlaps_with} device")
        sentences.append(f"That is an upper bound: the {device} works on while the loop waits.")
    if loader.warm_wait_share - joint_share >= LEAST_WAIT_SHARE:
        sentences.append(
            f"Without the {amount(loader.warm_up_seconds)} s in which its first steps warmed up, it waits "
            f"{loader.warm_wait_share:.0%}."
        )
    sentences += _cause(loader)
    if loader.most_gain:
        sentences.append(f"Faster loading could make it at most {amount(loader.most_gain)} times as fast.")
    return sentences


def _cause(loader: WatchedLoaderSummary) -> list[str]:
    no_help = "so more workers would not end the wait."
    if loader.bottleneck == Bottleneck.SAMPLER:
        return [f"The sampler costs most, with {loader.sampler_share:.0%} of the time, {no_help}"]
    if loader.bottleneck == Bottleneck.START:
        return [f"Starting and ending the workers costs most, with {loader.start_share:.0%} of the time, {no_help}"]
    if loader.bottleneck == Bottleneck.FIRST_BATCH:
        return [f"Making each epoch's first batch costs most, as when a stream fills its shuffle buffer, {no_help}"]
    if loader.bottleneck == Bottleneck.HANDOVER and not loader.workers:
        return ["The samples are cheap. What costs most is the DataLoader's own work on each batch, or pinning it."]
    if loader.bottleneck == Bottleneck.HANDOVER:
        return [
            f"The workers are mostly idle, {no_help} What costs most is handing each batch over, or pinning it. Each "
            "tensor is sent by itself, so a few large ones cost less than many small ones."
        ]
    sentences = _costliest(loader)
    if loader.start_share >= LEAST_WAIT_SHARE:
        sentences.append(f"Starting and ending the workers takes {loader.start_share:.0%} of the loop's time.")
    return [*sentences, _workers(loader)] if loader.stages else sentences


def _costliest(loader: WatchedLoaderSummary) -> list[str]:
    costliest = loader.costliest
    if costliest is None or loader.stages is None:
        return []
    what = costliest.name if costliest.is_step else f"{STAGE_WORDS[costliest.name]} ({costliest.name})"
    if loader.timed_share < _LEAST_TIMED_SHARE:
        return [
            f"Rare slow samples or batches take {1 - loader.timed_share:.0%} of the loader's work, and were not among "
            f"those timed in detail. In the usual sample, {what} costs most."
        ]
    sentences = [f"What costs most is {what}, with {costliest.share:.0%} of a sample's time."]
    steps_share = share(loader.stages.transform, loader.stages.whole)
    if len(loader.steps) > 1 and steps_share > costliest.share:
        sentences.append(f"The transforms together take {steps_share:.0%}.")
    return sentences


def _workers(loader: WatchedLoaderSummary) -> str:
    needed = loader.workers_needed
    if needed is None:
        return (
            "On average the workers keep up, so the wait comes in bursts: from slow batches, or from a loop that takes "
            "several at once. A larger prefetch_factor evens out short bursts."
        )
    sentence = f"{'At most' if loader.overlaps_with else 'About'} {count(needed, 'worker')} would end the wait"
    is_asleep = any(finding.kind == LoaderFault.SLOW_STORAGE for finding in loader.findings)
    is_short = needed > loader.processors and not is_asleep
    processors = f"{loader.processors:g} processor{'' if loader.processors == 1 else 's'}"
    if is_short:
        return f"{sentence} if each had a processor, but this job has {processors}, so make a sample cheaper too."
    if loader.queued_share >= SHORT_OF_PROCESSORS:
        return (
            f"{sentence} if each had a processor, but they wait for a free one {loader.queued_share:.0%} of "
            f"the time. This job has {processors}, which its training uses too."
        )
    return f"{sentence}."


def _ranks(watched: WatchedSummary, slowest: WatchedLoaderSummary) -> str:
    peers = [one for one in watched.loaders if one.trains == slowest.trains and one.name == slowest.name]
    ranks = len({one.rank for one in watched.loaders})
    least = min(one.wait_share for one in peers)
    return (
        f"These are the figures of rank {slowest.rank}, the slowest of {ranks}. The rank that waits least does so "
        f"{least:.0%} of the time; waiting for other ranks counts as computing."
    )


def _other_loaders(watched: WatchedSummary, leading: WatchedLoaderSummary) -> list[str]:
    """Validation may wait where training does not."""
    of_rank = [one for one in watched.loaders if one.rank == leading.rank]
    has_told_training = leading.others_wait_share >= _LEAST_TOLD_SHARE
    least_seconds = max(LEAST_WAIT_SHARE * leading.seconds, 1)
    sentences = []
    for one in of_rank:
        if one is not leading and one.wait_seconds >= least_seconds and not (one.trains and has_told_training):
            use = "which trains too" if one.trains else "which does not train"
            sentences.append(f"The run also waits {amount(one.wait_seconds)} s for '{one.name}', {use}.")
        if one.other_wait_seconds >= least_seconds:
            sentences.append(
                f"The run also waits {amount(one.other_wait_seconds)} s for '{one.name}' in epochs that do not train."
            )
    return sentences
