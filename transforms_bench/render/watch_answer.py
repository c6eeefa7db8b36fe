"""The few sentences that lead the report of a watched run."""

from ..analysis.watching.summarise import SHORT_OF_PROCESSORS
from ..analysis.watching.summary import (
    LEAST_WAIT_SHARE,
    Bottleneck,
    WatchedLoaderSummary,
    WatchedSummary,
    leading_loader,
)
from ..model.enums import LoaderFault, WatchEnding
from .numbers import amount, count

_STAGES = {"load": "reading and decoding", "other": "the Dataset's own code", "collate": "collating"}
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
    sentences += _waiting(loader) if loader.bottleneck != Bottleneck.NOTHING else _not_waiting(loader)
    if watched.slowest_rank is not None:
        sentences.append(_ranks(watched, loader))
    return sentences + _other_loaders(watched, loader)


def ending_sentences(watched: WatchedSummary, is_block: bool) -> list[str]:
    if watched.ending == WatchEnding.BATCHES:
        return ["The run was ended after its number of batches."]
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
    sentences = [f"{_subject(loader)} waits for data {bound}{loader.wait_share:.0%} of the time, at {_rate(loader)}."]
    if loader.overlaps_with == "thread":
        sentences.append("That is an upper bound: another thread fetches the batches, and training works on meanwhile.")
    elif loader.overlaps_with:
        device = _DEVICES.get(loader.overlaps_with, f"{loader.overlaps_with} device")
        sentences.append(f"That is an upper bound: the {device} works on while the loop waits.")
    if loader.warm_wait_share - loader.wait_share >= LEAST_WAIT_SHARE:
        sentences.append(
            f"Without the {amount(loader.warm_up_seconds)} s in which its first steps warmed up, it waits "
            f"{loader.warm_wait_share:.0%}."
        )
    sentences += _cause(loader)
    if loader.most_gain:
        sentences.append(f"A faster loader could make it at most {amount(loader.most_gain)} times as fast.")
    return sentences


def _cause(loader: WatchedLoaderSummary) -> list[str]:
    no_help = "so more workers would not end the wait."
    if loader.bottleneck == Bottleneck.SAMPLER:
        return [f"The sampler costs most, with {loader.sampler_share:.0%} of the time, {no_help}"]
    if loader.bottleneck == Bottleneck.START:
        return [f"Starting and ending the workers costs most, with {loader.start_share:.0%} of the time, {no_help}"]
    if loader.bottleneck == Bottleneck.HANDOVER:
        return [
            f"The workers are mostly idle, {no_help} What costs most is handing each batch over, or pinning it. Larger "
            "batches, or fewer tensors in each, cost less."
        ]
    sentences = []
    if costliest := loader.costliest:
        what = costliest.name if costliest.is_step else f"{_STAGES[costliest.name]} ({costliest.name})"
        sentences.append(f"What costs most is {what}, with {costliest.share:.0%} of a sample's time.")
        steps_share = loader.stages.transform / loader.stages.whole if loader.stages and loader.stages.whole else 0
        if len(loader.steps) > 1 and steps_share > costliest.share:
            sentences.append(f"The transforms together take {steps_share:.0%}.")
    if loader.start_share >= LEAST_WAIT_SHARE:
        sentences.append(f"Starting and ending the workers takes {loader.start_share:.0%} of the loop's time.")
    return [*sentences, _workers(loader)] if loader.stages else sentences


def _workers(loader: WatchedLoaderSummary) -> str:
    needed = loader.workers_needed
    if needed is None:
        return (
            "On average the workers keep up, so the wait comes from each epoch's first batch, or from a few slow ones. "
            "A larger prefetch_factor helps with those."
        )
    sentence = f"{'At most' if loader.overlaps_with else 'About'} {count(needed, 'worker')} would end the wait"
    is_asleep = any(finding.kind == LoaderFault.SLOW_STORAGE for finding in loader.findings)
    is_short = needed > loader.processors and not is_asleep
    processors = f"{loader.processors:g} processor{'' if loader.processors == 1 else 's'}"
    if is_short:
        return f"{sentence} if each had a processor, but this job has {processors}, so make a sample cheaper too."
    if loader.queued_share >= SHORT_OF_PROCESSORS:
        return (
            f"{sentence} if each had a processor, but they stand in the queue for one {loader.queued_share:.0%} of "
            f"their time. This job has {processors}, which its training uses too."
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
    least_seconds = max(LEAST_WAIT_SHARE * leading.seconds, 1)
    sentences = []
    for one in of_rank:
        if one is not leading and one.wait_seconds >= least_seconds:
            use = "which trains too" if one.trains else "which does not train"
            sentences.append(f"The run also waits {amount(one.wait_seconds)} s for '{one.name}', {use}.")
        if one.other_wait_seconds >= least_seconds:
            sentences.append(
                f"The run also waits {amount(one.other_wait_seconds)} s for '{one.name}' in epochs that do not train."
            )
    return sentences
