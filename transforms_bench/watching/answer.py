"""The few sentences that lead the report of a watched run."""

from ..model.enums import LoaderFault, WatchEnding
from ..model.ids import STAGE_WORDS
from ..render.numbers import amount, count
from .evidence import share
from .summarise import LEAST_BATCHES, SHORT_OF_PROCESSORS
from .summary import (
    LEAST_WAIT_SHARE,
    Bottleneck,
    TrainingSummary,
    WatchedLoaderSummary,
    WatchedSummary,
    leading_loader,
)
from .training import LEAST_SEEN_SHARE

_LEAST_TOLD_SHARE = 0.02
# Below this, the sampled batches do not stand for all.
_LEAST_TIMED_SHARE = 0.7
# Of the wait, what a cause must take to be named.
_LEAST_PART = 0.25
# A training with few batches gets a first answer once it has run so long.
_LEAST_SECONDS = 30
_OVERLAPPING = {"cuda": "the GPU", "mps": "the GPU", "xpu": "the GPU", "thread": "another thread"}
_NO_LOADER = (
    "No DataLoader was iterated, as far as the hook could see. It reaches each Python of the command, from 3.9 on, "
    "through PYTHONPATH. So a command that sets that variable must keep what is there, and in a container `watch` must "
    "run inside."
)
_NO_LOADER_IN_BLOCK = "No DataLoader was iterated in the block, and no training step ran."
_NO_STEP = "No backward pass or optimizer's step was seen, so nothing counts as training."
_NO_FEED = (
    "The waiting share is not known. No DataLoader feeds the training, and iterators, queues and functions such as "
    f"get_batch take under {LEAST_SEEN_SHARE:.0%} of its time. So it does not wait, unless its batches are made in the "
    "loop itself, which cannot be told from the step. If they are, move that code into a function named get_batch."
)


def answer_sentences(watched: WatchedSummary, is_block: bool) -> list[str]:
    training = watched.training
    loader = leading_loader(watched.loaders, watched.slowest_rank)
    sentences = []
    if applied := dict.fromkeys(f"'{one.name}'" for one in watched.loaders if one.applied):
        sentences.append(f"{watched.apply} was applied to {' and '.join(applied)}.")
    if training:
        sentences += _of_training(watched, training) if training.is_feed_seen else [_NO_FEED]
        return sentences + _validation(watched, training)
    if loader:
        return [_NO_STEP, *sentences, *_of_loop(loader)]
    if watched.faults:
        return [f"There is no answer, since {fault}." for fault in watched.faults]
    if watched.exit_status:
        return ["No DataLoader was iterated before that."]
    return [_NO_LOADER_IN_BLOCK if is_block else _NO_LOADER]


def ending_sentences(watched: WatchedSummary, is_block: bool) -> list[str]:
    if watched.ending == WatchEnding.BATCHES:
        return ["The run was ended at the limit of batches that it was given."]
    if watched.ending == WatchEnding.OLD_FILE:
        batches = count(watched.training.batches if watched.training else 0, "batch")
        return [
            f"The run was ended after {batches}, just before it would have replaced or removed {watched.spared_file}, "
            "which is older than it. To watch for longer, have the script save somewhere new."
        ]
    if watched.exit_status:
        return ["The block raised an error." if is_block else f"The command ended with status {watched.exit_status}."]
    return []


def answer_so_far(watched: WatchedSummary) -> str | None:
    """None while the training has hardly begun."""
    training = watched.training
    if training is None or not training.is_feed_seen:
        return None
    if training.batches < LEAST_BATCHES and training.seconds < _LEAST_SECONDS:
        return None
    return f"After {count(training.batches, 'batch')}: {_headline(watched, training)} The report follows at the end."


def loader_to_blame(watched: WatchedSummary) -> WatchedLoaderSummary | None:
    """The training loader that takes a good part of the wait, where there is a wait."""
    training = watched.training
    loader = leading_loader(watched.loaders, watched.slowest_rank)
    if not (training and loader and loader.trains and _waits(watched, training)):
        return None
    is_large = loader.wait_seconds >= _LEAST_PART * training.own_wait_share * training.seconds
    return loader if is_large and loader.bottleneck != Bottleneck.NOTHING else None


def _training_loaders(watched: WatchedSummary, training: TrainingSummary) -> list[WatchedLoaderSummary]:
    return [loader for loader in watched.loaders if loader.trains and loader.rank == training.rank]


def _waits(watched: WatchedSummary, training: TrainingSummary) -> bool:
    """Workers that keep up still take a moment to start, and to hand each batch over. No tuning ends that."""
    loaders = _training_loaders(watched, training)
    keep_up = bool(loaders) and all(one.workers and one.bottleneck == Bottleneck.NOTHING for one in loaders)
    return training.warm_wait_share >= (2 if keep_up else 1) * LEAST_WAIT_SHARE


def _headline(watched: WatchedSummary, training: TrainingSummary) -> str:
    if training.samples_per_second:
        rate = f"{amount(training.samples_per_second)} samples/s"
    else:
        rate = f"{amount(training.ranks * training.batches / training.seconds)} batches/s"
    loaders = _training_loaders(watched, training)
    if training.ranks > 1:
        rate += f" over {training.ranks} ranks"
    elif len(loaders) == 1:
        rate += f" from {count(loaders[0].workers, 'worker')}"
    if not _waits(watched, training):
        return (
            f"Training does not wait for data: getting batches costs {training.wait_share:.1%} of its time, at {rate}."
        )
    bound = "at least " if training.is_lower_bound else ""
    if training.overlaps_with:
        bound = "at most "
    return f"Training waits for data {bound}{training.wait_share:.0%} of the time, at {rate}."


def _of_training(watched: WatchedSummary, training: TrainingSummary) -> list[str]:
    sentences = [_headline(watched, training)]
    if not _waits(watched, training):
        return [*sentences, "Faster loading would gain next to nothing."]
    if training.overlaps_with:
        what = _OVERLAPPING.get(training.overlaps_with, f"the {training.overlaps_with} device")
        sentences.append(f"That is an upper bound: {what} works on while the loop waits.")
    elif training.is_lower_bound:
        sentences.append("The whole is not known: beside a busy thread, short stretches of plain Python are missed.")
    elif training.device:
        sentences.append("That is the time in which the GPU stands idle for it.")
    warms_up = training.warm_wait_share - training.wait_share >= LEAST_WAIT_SHARE
    if warms_up:
        sentences.append(
            f"Without the {amount(training.warm_up_seconds)} s in which its first steps warmed up, it waits "
            f"{training.warm_wait_share:.0%}."
        )
    if training.ranks > 1:
        sentences.append(_ranks(training))
    sentences += _outside(training)
    if loader := loader_to_blame(watched):
        if len(_training_loaders(watched, training)) > 1:
            of_training = share(loader.wait_seconds, training.seconds)
            sentences.append(f"Of its loaders, it waits longest for '{loader.name}': {of_training:.0%} of the time.")
        sentences += _cause(loader)
    if training.warm_wait_share < 1 and not training.overlaps_with and not training.is_lower_bound:
        gain = 1 / (1 - (training.warm_wait_share if warms_up else training.wait_share))
        subject = "the warm training" if warms_up else "it"
        sentences.append(f"Faster loading could make {subject} at most {amount(gain)} times as fast.")
    return sentences


def _outside(training: TrainingSummary) -> list[str]:
    outside_share = min(sum(one.share for one in training.outside), training.own_wait_share)
    if outside_share < max(_LEAST_PART * training.own_wait_share, _LEAST_TOLD_SHARE):
        return []
    first = training.outside[0]
    where = "most of it" if first.share > outside_share / 2 else f"the largest part ({first.share:.0%})"
    place = f"{first.function} ({first.line})"
    return [f"It waits outside any DataLoader for {outside_share:.0%} of the time, {where} in {place}."]


def _ranks(training: TrainingSummary) -> str:
    if not training.ranks_wait_for_each_other:
        return f"That is for rank {training.rank}, the slowest of {training.ranks}."
    return (
        "The ranks wait for each other, so the longest wait of each step counts. By itself, rank "
        f"{training.rank}, the slowest of {training.ranks}, waits {training.own_wait_share:.0%} of the time."
    )


def _validation(watched: WatchedSummary, training: TrainingSummary) -> list[str]:
    of_rank = [loader for loader in watched.loaders if loader.rank == training.rank]
    waits = {one.name: one.other_wait_seconds if one.trains else one.wait_seconds for one in of_rank}
    name = max(waits, key=waits.__getitem__, default="")
    seconds = max(training.validation_seconds, waits.get(name, 0))
    if seconds < _LEAST_TOLD_SHARE * training.seconds:
        return []
    sentence = f"Validation and other passes that do not train took {amount(seconds)} s more"
    if waits.get(name, 0) >= 2 * LEAST_WAIT_SHARE * seconds:
        sentence += f", of which they waited {amount(waits[name])} s for '{name}'"
    return [f"{sentence}."]


def _of_loop(loader: WatchedLoaderSummary) -> list[str]:
    """Where nothing trains. No step tells of a device, so a GPU may have worked on."""
    rate = f"{amount(loader.samples_per_second)} samples/s from {count(loader.workers, 'worker')}"
    sentence = f"The loop over '{loader.name}' spends {loader.wait_share:.0%} of its time in that loader, at {rate}."
    return [sentence] if loader.bottleneck == Bottleneck.NOTHING else [sentence, *_cause(loader)]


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
            f"{sentence} if each had a processor, but making a batch waits for a free one {loader.queued_share:.0%} of "
            f"the time. This job has {processors}, which its training uses too."
        )
    return f"{sentence}."
