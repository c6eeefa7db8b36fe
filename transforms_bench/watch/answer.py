"""The answer of a watched run: how long training waits, what for, and what to do about it.

Batches that are wrong come before batches that are slow, and a finding before a cause that is only the largest.
"""

import shlex

from ..bench.answer import NOTHING, SPLIT_STREAM, beyond_tune, costliest_stage, go_on
from ..bench.context import place_of, sample_bars
from ..options.commands import PROGRAM
from ..report.blocks import Answer, Bars, Next
from ..report.words import amount, count, duration, size
from ..runtime.model.names import WatchEnding
from .summarise import LEAST_BATCHES, LEAST_SEEN_SHARE
from .summary import (
    LEAST_SAMPLED_BATCHES,
    LEAST_WAIT_SHARE,
    SHORT_OF_PROCESSORS,
    Bottleneck,
    LoaderFinding,
    TrainingSummary,
    WatchedLoaderSummary,
    WatchedSummary,
    leading_loader,
)

# Below this, the sampled batches do not stand for all.
_LEAST_TIMED_SHARE = 0.7
# Of the wait, what a cause must take to be named.
_LEAST_PART = 0.25
# A training with few batches gets a first answer once it has run so long.
_LEAST_SECONDS = 30
_LARGE_SAMPLE_BYTES = 100_000
_OVERLAPPING = {"cuda": "the GPU", "mps": "the GPU", "xpu": "the GPU", "thread": "another thread"}
# From here on, a status tells of a signal. Ctrl-C is an ordinary way to end watching.
_KILLED_BY_SIGNAL = 128
_MEND = Next("failure", "mend that error, and watch again.")
_NO_LOADER = Answer(
    "No DataLoader was iterated, and no training step ran, as far as the hook could see.",
    Next(
        "reach-python",
        "check that the hook reaches the training. It enters each Python of the command, from 3.9 on, through "
        "PYTHONPATH. So a command that sets that variable must keep what is there, and in a container `watch` must run "
        "inside.",
    ),
)
_NO_LOADER_IN_BLOCK = Answer(
    "No DataLoader was iterated in the block, and no training step ran.",
    Next("reach-python", "put the training loop inside the block."),
)
_NO_FEED = Answer(
    "The waiting share is not known.",
    Next("name-feed", "if the loop makes its batches itself, move that code into a function named get_batch."),
    [
        "No DataLoader feeds the training, and iterators, queues and functions such as get_batch take under "
        f"{LEAST_SEEN_SHARE:.0%} of its time. So it does not wait, unless its batches are made in the loop itself, "
        "which cannot be told from the step."
    ],
)


def watch_answer(watched: WatchedSummary, command: list[str]) -> Answer:
    """`command` is the one that trained, and is empty for a block of Python."""
    training = watched.training
    loader = leading_loader(watched.loaders, watched.slowest_rank)
    has_failed = 0 < (watched.exit_status or 0) < _KILLED_BY_SIGNAL
    if training and not training.is_feed_seen:
        return _NO_FEED
    if training:
        answer = Answer(_result(watched, training), NOTHING, kind="does-not-wait")
        if _waits(watched, training):
            answer.kind = "waits"
            _explain_wait(answer, watched, training, command)
    elif loader and has_failed:
        result = f"{ending_sentence(watched, command)} No training step was seen before that."
        return Answer(result, _MEND, kind="incomplete")
    elif loader:
        # No step tells of a device, so a GPU may have worked on.
        result = (
            f"No training step was seen. The loop over {loader.use} spends {loader.wait_share:.0%} of its time in it."
        )
        answer = Answer(result, NOTHING, kind="no-training")
        if loader.bottleneck != Bottleneck.NOTHING:
            _explain_loader(answer, loader, watched, command)
    else:
        return _nothing_seen(watched, command)
    if loader and not answer.cause:
        answer.bars = _bars(loader)
    if finding := leading_finding(watched):
        # It says more of a bottleneck than the bottleneck's own sentence does.
        fact, remedy = finding_in_short(finding)
        answer.cause = [fact, *([] if answer.next.kind in list(Bottleneck) else answer.cause)]
        if finding.most_gain and answer.next.kind == "tune" and answer.next.code:
            answer.next = Next(finding.kind, f"{go_on(remedy)} Or measure every fix:", answer.next.code)
        else:
            answer.next = Next(finding.kind, go_on(remedy))
    if training:
        _explain_validation(answer, watched, training)
    answer.cause += _short_of_processors(watched)
    if has_failed:
        answer.result = f"{ending_sentence(watched, command)} Until then: {answer.result}"
        answer.kind, answer.next = "incomplete", _MEND
    return answer


def _nothing_seen(watched: WatchedSummary, command: list[str]) -> Answer:
    if watched.faults:
        return Answer(
            f"There is no answer, since {'; and '.join(watched.faults)}.", Next("fault", "please report this.")
        )
    if watched.exit_status:
        result = f"{ending_sentence(watched, command)} No DataLoader was iterated before that."
        return Answer(result, _MEND, kind="incomplete")
    return _NO_LOADER if command else _NO_LOADER_IN_BLOCK


def ending_sentence(watched: WatchedSummary, command: list[str]) -> str:
    """Empty where the run ended as it was meant to."""
    if watched.ending == WatchEnding.OLD_FILE:
        batches = count(watched.training.batches if watched.training else 0, "batch")
        return (
            f"The run was ended after {batches}, just before it would have replaced or removed {watched.spared_file}, "
            "which is older than it. To watch for longer, have the script save somewhere new."
        )
    if not watched.exit_status:
        return ""
    return f"The command ended with status {watched.exit_status}." if command else "The block raised an error."


def answer_so_far(watched: WatchedSummary) -> str | None:
    """None while the training has hardly begun."""
    training = watched.training
    if training is None or not training.is_feed_seen:
        return None
    if training.batches < LEAST_BATCHES and training.seconds < _LEAST_SECONDS:
        return None
    return f"After {count(training.batches, 'batch')}: {_result(watched, training)} The report follows at the end."


def finding_in_short(finding: LoaderFinding) -> tuple[str, str]:
    """Its evidence, and its remedy with the place and the gain."""
    notes = [place_of(finding.line)] if finding.line else []
    notes += [f"at most {amount(finding.most_gain)} times as fast"] if finding.most_gain else []
    remedy = f"{finding.remedy.removesuffix('.')} ({'; '.join(notes)})." if notes else finding.remedy
    return finding.text.removesuffix(f" See {finding.line}"), remedy


def leading_finding(watched: WatchedSummary) -> LoaderFinding | None:
    """Of the training, if there is one, and of its slowest rank first."""
    loaders = [loader for loader in watched.loaders if loader.trains or not watched.training]
    loaders.sort(key=lambda loader: loader.rank != watched.slowest_rank)
    return next((finding for loader in loaders for finding in loader.findings), None)


def _training_loaders(watched: WatchedSummary, training: TrainingSummary) -> list[WatchedLoaderSummary]:
    return [loader for loader in watched.loaders if loader.trains and loader.rank == training.rank]


def _waits(watched: WatchedSummary, training: TrainingSummary) -> bool:
    """Workers that keep up still take a moment to start, and to hand each batch over. No tuning ends that."""
    loaders = _training_loaders(watched, training)
    keep_up = bool(loaders) and all(one.workers and one.bottleneck == Bottleneck.NOTHING for one in loaders)
    return training.warm_wait_share >= (2 if keep_up else 1) * LEAST_WAIT_SHARE


def _result(watched: WatchedSummary, training: TrainingSummary) -> str:
    share = training.wait_share
    if not _waits(watched, training):
        return f"Training does not wait for data: getting batches costs {share:.1%} of its time."
    if training.overlaps_with:
        what = _OVERLAPPING.get(training.overlaps_with, f"the {training.overlaps_with} device")
        return f"Training waits for data at most {share:.0%} of the time: {what} works on while the loop waits."
    if training.is_lower_bound:
        return (
            f"Training waits for data at least {share:.0%} of the time. The whole is not known: beside a busy thread, "
            "short stretches of plain Python are missed."
        )
    result = f"Training waits for data {share:.0%} of the time{', with the GPU idle' if training.device else ''}"
    if training.warm_wait_share - share >= LEAST_WAIT_SHARE:
        share = training.warm_wait_share
        result += f", and {share:.0%} after its warm-up of {amount(training.warm_up_seconds)} s"
    return f"{result}." + (
        f" Faster loading could make it {amount(1 / (1 - share))} times as fast." if share < 1 else ""
    )


def _explain_wait(answer: Answer, watched: WatchedSummary, training: TrainingSummary, command: list[str]) -> None:
    least_share = _LEAST_PART * training.own_wait_share
    loader = leading_loader(watched.loaders, watched.slowest_rank)
    of_loader = loader.wait_seconds / training.seconds if loader and loader.trains else 0
    outside = min(sum(one.share for one in training.outside), training.own_wait_share)
    answer.next = Next("unknown", "no single cause stands out. Watch for longer, with more --batches.")
    if loader and loader.trains and of_loader >= least_share and loader.bottleneck != Bottleneck.NOTHING:
        if _training_loaders(watched, training)[1:]:
            answer.cause.append(f"Of its loaders, it waits longest for {loader.use}: {of_loader:.0%} of the time.")
        _explain_loader(answer, loader, watched, command)
    if outside and outside >= least_share:
        first = training.outside[0]
        answer.cause.append(
            f"It waits outside any DataLoader for {outside:.0%} of the time, most in {first.function} ({first.line})."
        )
        if outside > of_loader:
            text = f"make {first.function} faster, or move its work into a Dataset, whose workers run beside the step."
            answer.next = Next("outside", text)


def _explain_validation(answer: Answer, watched: WatchedSummary, training: TrainingSummary) -> None:
    """Its wait is no part of the share, but may be much of the run."""
    loaders = [loader for loader in watched.loaders if loader.rank == training.rank]
    waits = [one.other_wait_seconds if one.trains else one.wait_seconds for one in loaders]
    share = sum(waits) / (training.seconds + max(training.validation_seconds, sum(waits)))
    if share < 2 * LEAST_WAIT_SHARE:
        return
    answer.cause.append(f"Validation waits {duration(1e6 * sum(waits))} for data, which is {share:.0%} of the run.")
    if answer.next == NOTHING:
        setting = _more_workers(loaders[waits.index(max(waits))]) or "make its samples cheaper"
        answer.next = Next("validation", f"for validation, {setting}, or validate less often.")


def _explain_loader(answer: Answer, loader: WatchedLoaderSummary, watched: WatchedSummary, command: list[str]) -> None:
    if loader.bottleneck == Bottleneck.SAMPLES:
        answer.bars = _bars(loader)
        answer.cause += _doubts(loader)
        answer.next = _faster_samples(loader, watched, command)
        return
    cause, remedy = {
        Bottleneck.SAMPLER: (
            f"The sampler costs most, with {loader.sampler_share:.0%} of the time.",
            "make the sampler faster. It runs in the training process, so more workers cannot help.",
        ),
        Bottleneck.START: (
            f"Starting and ending the workers costs most, with {loader.start_share:.0%} of the time.",
            "watch for longer. If the workers start again in each epoch, pass persistent_workers=True.",
        ),
        Bottleneck.FIRST_BATCH: (
            "Making each epoch's first batch costs most, as when a stream fills its shuffle buffer.",
            "make that buffer smaller, or the epochs longer. More workers cannot help.",
        ),
        Bottleneck.HANDOVER: (
            "The samples are cheap. What costs most is handing each batch over to the loop, or pinning it.",
            "make larger batches of fewer tensors, since each is handled by itself. More workers cannot help.",
        ),
    }[loader.bottleneck]
    answer.cause.append(cause)
    answer.next = Next(loader.bottleneck, remedy)


def _bars(loader: WatchedLoaderSummary) -> Bars | None:
    if loader.timed_batches < LEAST_SAMPLED_BATCHES:
        return None
    is_large = loader.workers and loader.sample_bytes >= _LARGE_SAMPLE_BYTES
    return sample_bars(loader, on_collate=f"{size(loader.sample_bytes)} a sample" if is_large else "")


def _doubts(loader: WatchedLoaderSummary) -> list[str]:
    if not loader.stages:
        return [
            "Its steps were not timed. That needs torch's own iterator, and workers that start while it is watched "
            "or else the main thread."
        ]
    if loader.timed_batches < LEAST_SAMPLED_BATCHES:
        return ["Too few batches were timed to say where their time goes."]
    if loader.timed_share < _LEAST_TIMED_SHARE:
        return [f"Rare slow samples take {1 - loader.timed_share:.0%} of the work, and are not among those timed here."]
    return []


def _faster_samples(loader: WatchedLoaderSummary, watched: WatchedSummary, command: list[str]) -> Next:
    if loader.workers and loader.stages and loader.workers_needed is None:
        return Next("prefetch", "raise prefetch_factor: the workers keep up on average, so the wait comes in bursts.")
    if step := beyond_tune(loader):
        return step
    stage = costliest_stage(loader)
    if stage == "other" or (watched.apply and stage != "load"):
        words = ["profile", *(["--apply", watched.apply] if watched.apply else [])]
        aim = "see which functions take the time"
    elif watched.apply:
        words, aim = ["tune"], "measure what keeping the decoded images gains"
    else:
        words, aim = ["tune"], "measure every fix"
    if not command:
        return Next(words[0], f"{aim}, by giving the DataLoader to {words[0]}().")
    words += ["--command"] * (words[0] != "tune")
    return Next(words[0], f"{aim}:", shlex.join([PROGRAM, *words, "--", *command]))


def _more_workers(loader: WatchedLoaderSummary) -> str:
    """Empty where they would not help."""
    workers = min(loader.workers_needed or 0, int(loader.processors))
    if workers <= loader.workers or _is_short(loader):
        return ""
    where = f" at {place_of(loader.made_line)}" if loader.made_line else ""
    return f"set num_workers={workers}{where}{SPLIT_STREAM if loader.is_stream and workers > 1 else ''}"


def _is_short(loader: WatchedLoaderSummary) -> bool:
    """Whether its workers have queued for a processor, or fill them all and still do not keep up."""
    fills_all = loader.workers >= max(int(loader.processors), 1) and (loader.workers_needed or 0) > loader.workers
    return loader.queued_share >= SHORT_OF_PROCESSORS or fills_all


def _short_of_processors(watched: WatchedSummary) -> list[str]:
    loaders = [loader for loader in watched.loaders if _is_short(loader)]
    loader = leading_loader(loaders, None)
    if loader is None:
        return []
    if not loader.workers:
        return [f"The machine was short of processors: making batches queued {loader.queued_share:.0%} of the time."]
    whose = "The workers" if loader.trains or not watched.training else f"The workers of {loader.use}"
    queued = f" They queued {loader.queued_share:.0%} of the time." * (loader.queued_share >= SHORT_OF_PROCESSORS)
    supply = f"this job has {loader.processors:g}, for {count(loader.workers, 'worker')} and the loop"
    return [f"{whose} were short of processors: {supply}.{queued}"]
