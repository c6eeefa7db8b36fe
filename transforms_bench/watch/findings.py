"""The faults that `watch` finds in a loader.

Each is a function from the `Evidence` to a finding or None, and `list_findings` names them all. A false finding is
worse than a missed one, so each has limits that a sound loader does not reach.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations

from ..bench.answer import SPLIT_STREAM
from ..bench.findings import has_8_bit_source, wrong_samples
from ..report.words import count, size
from ..runtime.model.names import AuditFindingKind, WatchFindingKind
from ..runtime.model.records import ImageFacts, SampledBatch, SampleRecord, StepCall, ThreadUse, WorkerTrace
from .summary import (
    LEAST_COST_NS,
    LEAST_SAMPLED_BATCHES,
    SHORT_OF_PROCESSORS,
    Evidence,
    LoaderFinding,
    finding,
    milliseconds,
    share,
)


def list_findings(evidence: Evidence) -> list[LoaderFinding]:
    loader = evidence.loader
    wrong = [
        finding(fault.kind, fault.text, fault.line or evidence.own_line, fault.remedy)
        for fault in wrong_samples(loader.records)
        if loader.trains or fault.kind != AuditFindingKind.UNUSED_AUGMENTATION
    ]
    # Wrong data comes before slow data.
    checks = [
        _repeated_samples,
        _repeated_draws,
        _epoch_start,
        _slow_sampler,
        _slow_collate,
        _slow_storage,
        _oversubscribed,
        _memory_growth,
    ]
    return [*wrong, *filter(None, (check(evidence) for check in checks)), *_waste(evidence)]


# --- A stream is not shared out, so that each worker reads all of it.

_LEAST_SAMPLES = 8
# Where many samples are equal by design, it says nothing that two workers have the same.
_LEAST_DISTINCT_SHARE = 0.9


def _repeated_samples(evidence: Evidence) -> LoaderFinding | None:
    facts = evidence.loader.facts
    for one, other in itertools.combinations(evidence.loader.traces, 2):
        count = max(_count_repeated(one.outputs, other.outputs), _count_repeated(one.inputs, other.inputs))
        if one.start == other.start and count:
            low, high = sorted((one.id, other.id))
            text = (
                f"Workers {low} and {high} began with the same {count} samples, in the same order. Each worker reads "
                f"the whole stream, so with {facts.workers} workers an epoch has each sample {facts.workers} times."
            )
            remedy = (
                "Share the stream out in __iter__: with info = torch.utils.data.get_worker_info(), give a worker only "
                "the files or samples whose number % info.num_workers is info.id."
            )
            return finding(WatchFindingKind.REPEATED_SAMPLES, text, facts.dataset_line or facts.made_line, remedy)
    return None


def _count_repeated(one: list[int | None], other: list[int | None]) -> int:
    """0 unless all that both have are the same."""
    count = min(len(one), len(other))
    common = one[:count]
    if count < _LEAST_SAMPLES or None in common or common != other[:count]:
        return 0
    return count if len(set(common)) >= _LEAST_DISTINCT_SHARE * count else 0


# --- Workers or epochs draw the same random numbers, since each starts from a copy of one generator.

_MOST_NAMES = 3
_LIBRARIES_REMEDIES = {
    "albumentations": (
        "In worker_init_fn, call set_random_seed(torch.utils.data.get_worker_info().seed % 2**32) on the Compose of "
        "get_worker_info().dataset."
    ),
    "monai": "Use monai.data.DataLoader, which seeds MONAI's transforms in each worker.",
}


def _repeated_draws(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    # Validation may well be meant to draw alike each time.
    if not loader.trains:
        return None
    # A coin with p=1 moves a generator too, and decides nothing.
    if (
        loader.records
        and not any(record.drew for record in loader.records)
        and loader.facts.collate_name == "default_collate"
    ):
        return None
    repeated = []
    who = set()
    for one, other in itertools.combinations(loader.traces, 2):
        # With equal seeds, the script has chosen to repeat itself, as between two folds.
        if one.seed != other.seed and (shared := [draws for draws in one.draws if draws in other.draws]):
            repeated += shared
            who.add("workers" if one.start == other.start else "epochs")
    if not repeated:
        return None
    first = repeated[0]
    names = list(dict.fromkeys(draws.name for draws in repeated))
    others = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    text = (
        f"The {' and the '.join(sorted(who, reverse=True))} draw the same random numbers: each starts from the same "
        f"state of {', '.join(names[:_MOST_NAMES])}{others}. So the augmentation repeats itself."
    )
    if first.is_global:
        line = loader.facts.worker_init_line
        remedy = "Do not seed it in the workers: torch gives each worker a seed of its own, in each epoch."
    elif first.package in _LIBRARIES_REMEDIES:
        line = loader.facts.made_line
        remedy = _LIBRARIES_REMEDIES[first.package]
    else:
        line = first.line or loader.facts.dataset_line
        remedy = (
            "Draw from the global generator of torch, NumPy or random, which torch seeds in each worker. Or seed this "
            "one in worker_init_fn, from torch.utils.data.get_worker_info().seed % 2**32."
        )
    return finding(WatchFindingKind.REPEATED_DRAWS, text, line or loader.facts.made_line, remedy)


# --- Each epoch starts its workers anew, and the loop waits for that.

# Of the loop's time, what the starts after the first must take.
_LEAST_START_SHARE = 0.15


def _epoch_start(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    tally = loader.tally
    if tally.starts < 2 or not evidence.is_waited_for:
        return None
    each_ns = tally.start_ns / tally.starts
    avoidable_ns = tally.start_ns - each_ns
    if avoidable_ns < LEAST_COST_NS or share(avoidable_ns, evidence.loop_ns) < _LEAST_START_SHARE:
        return None
    text = (
        f"The workers were started {tally.starts:,} times, and the loop waited {milliseconds(each_ns)} each time for "
        f"them to start and end. That is {share(tally.start_ns, evidence.loop_ns):.0%} of its time."
    )
    facts = loader.facts
    has_one_batch = facts.length is not None and facts.length <= (facts.batch_size or 1)
    if tally.batches <= tally.starts and not has_one_batch:
        remedy = (
            "Call iter() once and take each batch from that iterator: next(iter(loader)) starts an epoch each time."
        )
    elif loader.facts.is_persistent:
        remedy = "Make the DataLoader once, and not for each epoch, so that its persistent workers stay."
    else:
        remedy = (
            "Pass persistent_workers=True to the DataLoader, and make it only once. The workers then no longer see "
            "changes that the script makes to the Dataset between epochs."
        )
    return finding(WatchFindingKind.EPOCH_START, text, loader.facts.made_line, remedy)


# --- The sampler runs in the training process, so no number of workers hides its time.

# Of the loop's time.
_LEAST_SAMPLER_SHARE = 0.1
# torch's own samplers take less for each sample, and nothing would be gained by replacing them.
_LEAST_SAMPLE_NS = 10_000


def _slow_sampler(evidence: Evidence) -> LoaderFinding | None:
    facts = evidence.loader.facts
    tally = evidence.loader.tally
    of_loop = share(tally.sampler_ns, evidence.loop_ns)
    # A library's sampler shuffles a whole epoch at its start, however little of it was watched.
    drawn = tally.samples if facts.sampler_line else max(tally.samples, (facts.length or 0) * tally.epochs)
    least_ns = max(LEAST_COST_NS, _LEAST_SAMPLE_NS * drawn)
    if facts.is_stream or not evidence.is_waited_for or tally.sampler_ns < least_ns or of_loop < _LEAST_SAMPLER_SHARE:
        return None
    text = (
        f"The sampler, {facts.sampler_name}, takes {evidence.batch_ms(tally.sampler_ns)} for each batch, which is "
        f"{of_loop:.0%} of the loop's time. It runs in the training process, so more workers cannot help."
    )
    remedy = (
        "Work out what the sampler needs once, in its constructor, or draw a whole epoch's indices in one call of "
        "NumPy or torch."
    )
    return finding(WatchFindingKind.SLOW_SAMPLER, text, facts.sampler_line or facts.made_line, remedy)


# --- The collate_fn takes much of a batch's time, and far longer than copying the batch would.

# Of a batch's time.
_LEAST_COLLATE_SHARE = 0.3


def _slow_collate(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    of_work = evidence.share_of_work(_collating_ns)
    if not evidence.is_waited_for or of_work < _LEAST_COLLATE_SHARE or of_work * loader.tally.work_ns < LEAST_COST_NS:
        return None
    if not evidence.work_limits_the_loop or not evidence.collates_slowly:
        return None
    time_ns = statistics.fmean(map(_collating_ns, loader.sampled))
    megabytes = statistics.fmean(batch.bytes for batch in loader.sampled) / 1e6
    size = f" of {megabytes:,.1f} MB" if megabytes >= 0.1 else ""
    text = (
        f"The collate_fn, {loader.facts.collate_name}, takes {milliseconds(time_ns)} for a batch{size}. That is "
        f"{of_work:.0%} of the time that the batch takes to make, and far more than copying it would take."
    )
    if loader.facts.collate_name == "default_collate":
        remedy = "Have the Dataset return a few arrays or tensors. Lists are collated one number at a time."
    else:
        remedy = (
            "If it gives torch.tensor a list of arrays, use torch.stack or numpy.stack, which do not read one number "
            "at a time. Work that is the same in every epoch can be done once, before training."
        )
    line = evidence.slowest_line("collate") or loader.facts.collate_line or loader.facts.dataset_line
    return finding(WatchFindingKind.SLOW_COLLATE, text, line, remedy)


def _collating_ns(batch: SampledBatch) -> int:
    return batch.collate_ns - batch.collate_queued_ns


# --- The Dataset spends its time asleep, as it does while it waits for reads.

# Of a batch's time.
_LEAST_STORAGE_SHARE = 0.4


def _slow_storage(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    # A worker also sleeps while its helper threads wait for a processor.
    if not evidence.is_waited_for or len(loader.sampled) < LEAST_SAMPLED_BATCHES or has_busy_helpers(loader.traces):
        return None
    # Or while it waits for another loader, which has findings of its own.
    if loader.tally.inner_wait_ns:
        return None
    idle = evidence.share_of_work(lambda batch: batch.idle_ns)
    idle_ns = idle * loader.tally.work_ns
    # One stall, as after Ctrl-Z, is no slow storage.
    others = sorted(loader.sampled, key=lambda batch: batch.idle_ns)[:-1]
    usual = share(sum(batch.idle_ns for batch in others), sum(batch.fetch_ns + batch.collate_ns for batch in others))
    if min(idle, usual) < _LEAST_STORAGE_SHARE or idle_ns < LEAST_COST_NS or not evidence.work_limits_the_loop:
        return None
    text = (
        f"The Dataset is asleep for {evidence.batch_ms(idle_ns)} of each batch, which is {idle:.0%} of its time, and "
        "uses no processor meanwhile. Most likely it waits for reads, from a disk or a network."
    )
    remedy = (
        "Copy the data to a local SSD, or pack small files into a few large ones that are read in order. More workers "
        "help too, even beyond the number of processors, until the storage is at its limit."
    )
    return finding(
        WatchFindingKind.SLOW_STORAGE, text, evidence.slowest_line("load", "other") or loader.facts.dataset_line, remedy
    )


# --- The workers' native libraries run more threads than there are processors, and those take turns.

# Of a worker's processor time: what its helpers must use, and how long its threads must queue.
_LEAST_HELPERS_SHARE = 0.25
_LEAST_QUEUED_SHARE = 0.25
_LEAST_CPU_NS = 100_000_000
_CALLS = {"torch": "torch.set_num_threads(1)", "OpenCV": "cv2.setNumThreads(0)"}


def has_busy_helpers(traces: list[WorkerTrace]) -> bool:
    return any(trace.threads and _helpers_are_busy(trace.threads) for trace in traces)


def _helpers_are_busy(use: ThreadUse) -> bool:
    return use.cpu_ns >= _LEAST_CPU_NS and share(use.helpers_cpu_ns, use.cpu_ns) >= _LEAST_HELPERS_SHARE


def _oversubscribed(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    uses = [trace.threads for trace in loader.traces if trace.threads and _helpers_are_busy(trace.threads)]
    if not uses or not evidence.is_waited_for:
        return None
    use = max(uses, key=lambda one: one.cpu_ns)
    threads = 1 + use.busy_helpers
    workers = loader.facts.workers
    processors = evidence.process.processors
    if threads * workers <= processors or use.queued_ns < _LEAST_QUEUED_SHARE * use.cpu_ns:
        return None
    libraries = {name: count for name, count in use.settings.items() if count > 1 and name in _CALLS}
    settings = "".join(f" {name} is set to {count} threads there." for name, count in libraries.items())
    text = (
        f"Each worker keeps {threads} threads busy, which makes {threads * workers} on {processors:g} "
        f"processors. They wait for a free processor {share(use.queued_ns, use.queued_ns + use.cpu_ns):.0%} of the "
        f"time in which they could run.{settings}"
    )
    if libraries:
        remedy = (
            f"Give each worker one thread: call {' and '.join(map(_CALLS.__getitem__, libraries))} in worker_init_fn."
        )
    else:
        remedy = "Give each worker one thread: set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1 before Python starts."
    line = loader.facts.worker_init_line or loader.facts.made_line
    return finding(WatchFindingKind.OVERSUBSCRIBED, text, line, remedy)


# --- A worker's memory keeps growing: it copies its parent's pages, or holds on to what it has made.

_LEAST_COPIED_BYTES = 64e6
# Besides, the allocator keeps the room of a few batches.
_LEAST_ALLOCATED_BYTES = 256e6
_BATCHES_KEPT = 4


def _memory_growth(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    traces = [trace for trace in loader.traces if len(trace.memory) > 2]
    if not traces:
        return None
    trace = max(traces, key=lambda one: _steady_growth([reading.proportional_bytes for reading in one.memory]))
    allocated = _steady_growth([reading.mapped_bytes for reading in trace.memory])
    copied = _steady_growth([reading.proportional_bytes - reading.mapped_bytes for reading in trace.memory])
    batch_bytes = max((batch.bytes for batch in loader.sampled), default=0)
    if copied >= _LEAST_COPIED_BYTES:
        cause = "It copies pages that it shared with the training process, since reading a Python object writes to it."
        remedy = "Keep the Dataset's records in NumPy arrays, tensors or an Arrow table, and not in lists or dicts."
    # A stream's shuffle buffer fills by design.
    elif allocated >= _LEAST_ALLOCATED_BYTES + _BATCHES_KEPT * batch_bytes and not loader.facts.is_stream:
        cause = "It holds on to what it has made, as a cache does, and each worker has its own."
        remedy = "Limit what the Dataset keeps, or keep it where the workers share it, such as in a memory-mapped file."
    else:
        return None
    first = trace.memory[0]
    last = trace.memory[-1]
    text = (
        f"A worker's memory grew from {first.proportional_bytes / 1e6:,.0f} MB to {last.proportional_bytes / 1e6:,.0f} "
        f"MB between its batches {first.batches:,} and {last.batches:,}. {cause}"
    )
    return finding(WatchFindingKind.MEMORY_GROWTH, text, loader.facts.dataset_line, remedy)


def _steady_growth(sizes: list[int]) -> int:
    """Without the largest step, which may be one garbage collection, or another process that ended."""
    steps = [after - before for before, after in itertools.pairwise(sizes)]
    return sum(steps) - max(steps)


# --- Work that training waits for and need not: each finding says how much of it there is, and the most that it can
# gain.
#
# All need a training loader that is waited for a tenth of the time, and a gain that is worth an edit. All but the first
# go by the records of sampled calls, so they hold for any step.

_LEAST_GAIN = 1.3
_LEAST_RECORDS = 4
_MOST_SURVIVING = 0.1
# Of an image, the smallest share that a RandomResizedCrop usually takes.
_LEAST_WINDOW = 0.08
# A result that is larger than its source is worth keeping only if it takes longer than this to make.
_NS_A_KEPT_BYTE = 3
_LEAST_SENT_BYTES = 2_000_000
# A loader that sleeps so much of its time may wait for a disk, which more workers need not make faster.
_MOST_IDLE_SHARE = 0.2
# Where a trainer makes the DataLoader, by its package: what it calls num_workers.
_WORKER_SETTINGS = {
    "transformers": "dataloader_num_workers",
    "ultralytics": "workers",
    "detectron2": "DATALOADER.NUM_WORKERS",
    "mmengine": "train_dataloader.num_workers",
}


def _waste(evidence: Evidence) -> Iterator[LoaderFinding]:
    """The greatest gain first."""
    if not evidence.loader.trains or not evidence.is_waited_for:
        return
    found = [_few_workers(evidence)]
    if len(evidence.loader.records) >= _LEAST_RECORDS:
        found += [_wasted_pixels(evidence), _repeated_work(evidence), _costly_sending(evidence)]
    worthwhile = [one for one in found if one and (one.most_gain or 0) >= _LEAST_GAIN]
    yield from sorted(worthwhile, key=lambda one: -(one.most_gain or 0))


def _few_workers(evidence: Evidence) -> LoaderFinding | None:
    loader, process = evidence.loader, evidence.process
    tally, facts = loader.tally, loader.facts
    is_idle = evidence.share_of_work(lambda batch: batch.idle_ns) >= _MOST_IDLE_SHARE
    if is_idle or evidence.queued_share >= SHORT_OF_PROCESSORS or not evidence.work_limits_the_loop:
        return None
    # More workers start no sooner, and do not help the sampler.
    if process.busy_processors is None or tally.start_ns + tally.sampler_ns + tally.first_work_ns > tally.wait_ns / 2:
        return None
    workers = min(math.ceil(tally.work_ns / max(evidence.body_ns, 1)), int(process.processors))
    if workers <= facts.workers or evidence.has_idle_workers:
        return None
    # The loop cannot be faster than its steps, than those workers, or than all processors together.
    busy_ns = process.busy_processors * evidence.loop_ns + (tally.work_ns if facts.workers else 0)
    unchanged_ns = evidence.body_ns + tally.sampler_ns + tally.start_ns
    by_workers_ns = max(tally.work_ns, facts.workers * evidence.loop_ns) / workers
    least_ns = max(unchanged_ns, by_workers_ns, busy_ns / process.processors, 1)
    setting = next((_WORKER_SETTINGS[one] for one in facts.makers if one in _WORKER_SETTINGS), "num_workers")
    has = count(facts.workers, "worker") if facts.workers else "no workers"
    return finding(
        WatchFindingKind.FEW_WORKERS,
        f"The loader has {has}, although the job has {process.processors:g} processors.",
        facts.made_line,
        f"Set {setting}={workers}{SPLIT_STREAM if facts.is_stream and workers > 1 else ''}.",
        evidence.loop_ns / least_ns,
    )


def _share_of_sample(evidence: Evidence, part_ns: Callable[[SampleRecord], float]) -> float:
    """Of all the work on a sample, its collating included."""
    records = evidence.loader.records
    of_dataset = share(sum(map(part_ns, records)), sum(record.time_ns for record in records))
    return of_dataset * evidence.share_of_work(lambda batch: batch.fetch_ns)


def _gain(evidence: Evidence, saved_share: float) -> float:
    """If that share of the work on each batch went."""
    saved_ns = saved_share * evidence.loader.tally.work_ns / max(evidence.used_workers, 1)
    return evidence.loop_ns / max(evidence.loop_ns - min(saved_ns, evidence.felt_wait_ns), 1)


def _pixels(images: list[ImageFacts]) -> int:
    return sum(image.pixels for image in images)


def _discarding(record: SampleRecord) -> dict[str, tuple[float, float]]:
    """For loading, under "", and each kind of step that works on far more pixels than the sample keeps.

    It gives the time that goes to those which are discarded, and the share that survives.
    """
    kept = _pixels(record.outputs)
    pixels, times_ns = Counter({"": _pixels(record.loaded)}), Counter({"": record.load_ns})
    for call in record.calls:
        if not call.has_inner_steps:
            pixels[call.step] += max(_pixels(call.inputs), _pixels(call.outputs))
            times_ns[call.step] += call.time_ns
    # Only its name tells that a step enlarges a random window, for which the stored image must be larger.
    zooming = {call.step for call in record.calls if call.random_state is not None and "ResizedCrop" in call.step}
    parts = {}
    for name in pixels:
        most = _MOST_SURVIVING * (_LEAST_WINDOW if zooming and name in ("", *zooming) else 1)
        if 0 < kept < most * pixels[name]:
            parts[name] = times_ns[name] * (1 - kept / pixels[name]), kept / pixels[name]
    return parts


def _wasted_pixels(evidence: Evidence) -> LoaderFinding | None:
    records = evidence.loader.records
    wasted = _share_of_sample(evidence, lambda record: sum(time_ns for time_ns, _ in _discarding(record).values()))
    if wasted <= 0.5:
        return None
    parts = [(name, *figures) for record in records for name, figures in _discarding(record).items()]
    times_ns: Counter[str] = Counter()
    for name, time_ns, _ in parts:
        times_ns[name] += round(time_ns)
    ((costliest, _),) = times_ns.most_common(1)
    surviving = statistics.median(one for name, _, one in parts if name == costliest)
    calls = [call for record in records for call in record.calls if not call.has_inner_steps]
    shrinking = max(calls, key=lambda call: _pixels(call.inputs) - _pixels(call.outputs), default=None)
    if shrinking and _pixels(shrinking.inputs) < 2 * _pixels(shrinking.outputs):
        shrinking = None
    # Only its name tells a window from a smaller scale.
    crops = shrinking is not None and "Crop" in shrinking.step and "Resize" not in shrinking.step
    if shrinking and costliest not in ("", shrinking.step):
        remedy = f"{'Crop' if crops else 'Shrink'} first: move {shrinking.step} ahead of {costliest}."
    else:
        remedy = "Store the images as tiles." if crops else "Store smaller images, or tiles where you crop."
    text = (
        f"{wasted:.0%} of a sample's time goes to pixels that are then discarded, most of it in "
        f"{costliest or 'decoding'}. Only {surviving:.1%} of them survive."
    )
    line = shrinking.line if shrinking else ""
    return finding(WatchFindingKind.WASTED_PIXELS, text, line or evidence.own_line, remedy, _gain(evidence, wasted))


def _fixed_calls(record: SampleRecord) -> list[StepCall]:
    """The steps ahead of the first draw, in a sample that has one."""
    return [
        call
        for call in record.calls
        if record.drew and not (call.follows_draw or call.has_inner_steps) and call.random_state is None
    ]


def _repeated_work(evidence: Evidence) -> LoaderFinding | None:
    records = evidence.loader.records
    if evidence.loader.facts.is_stream or not all(map(_fixed_calls, records)) or _changes_between_epochs(records):
        return None
    in_steps = _share_of_sample(evidence, lambda record: sum(call.time_ns for call in _fixed_calls(record)))
    in_loading = _share_of_sample(evidence, lambda record: record.load_ns)
    if in_steps < in_loading or _gain(evidence, in_steps) < _LEAST_GAIN:
        return None
    times_ns: Counter[str] = Counter()
    for call in (call for record in records for call in _fixed_calls(record)):
        times_ns[call.step] += call.time_ns
    ((name, _),) = times_ns.most_common(1)
    call = next(call for record in records for call in _fixed_calls(record) if call.step == name)
    if _is_too_large_to_keep(records):
        return None
    if call.package == "monai":
        remedy = "Use monai.data.CacheDataset, or PersistentDataset if the results do not fit in memory."
    else:
        remedy = f"Run the steps up to {_fixed_calls(records[0])[-1].step} once, and have the Dataset read the results."
    text = (
        f"The steps ahead of the first random one, {name} above all, give the same result in every epoch. They take "
        f"{in_steps:.0%} of a sample's time."
    )
    gain = _gain(evidence, in_steps + in_loading)
    return finding(WatchFindingKind.REPEATED_WORK, text, call.line or evidence.own_line, remedy, gain)


def _is_too_large_to_keep(records: list[SampleRecord]) -> bool:
    """As floats are that were made of 8-bit images of the same size. Reading those would cost what it saves."""
    source_bytes = sum(image.bytes for record in records for image in record.sources)
    kept_bytes = sum(image.bytes for record in records for image in _fixed_calls(record)[-1].outputs)
    time_ns = sum(call.time_ns for record in records for call in _fixed_calls(record))
    return kept_bytes > source_bytes and time_ns < _NS_A_KEPT_BYTE * kept_bytes


def _changes_between_epochs(records: list[SampleRecord]) -> bool:
    """As a step's result does that draws in a way which cannot be seen, or that follows a schedule."""
    marked = [record for record in records if record.index is not None]
    return any(
        [call.outputs for call in _fixed_calls(one)] != [call.outputs for call in _fixed_calls(other)]
        for one, other in combinations(marked, 2)
        if one.index == other.index
    )


def _costly_sending(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    records = loader.records
    is_8_bit = any(map(has_8_bit_source, records))
    images = [image for record in records for image in record.outputs]
    samples = sum(record.samples for record in records)
    sent_bytes = sum(image.bytes for image in images) / samples
    if not loader.facts.workers or sent_bytes < _LEAST_SENT_BYTES or evidence.collates_slowly:
        return None
    value_bytes = 1 if is_8_bit else 2
    least_bytes = sum(min(one.bytes, one.pixels * one.channels * value_bytes) for one in images) / samples
    sending = evidence.sending_share
    text = (
        f"A sample has {size(sent_bytes)}, and collating and sending take {sending:.0%} of its time. As "
        f"{'uint8' if is_8_bit else 'float16'} it would have {size(least_bytes)}."
    )
    remedy = (
        "Return uint8, and convert and normalise on the GPU."
        if is_8_bit
        else "Return float16, if that is exact enough."
    )
    conversions = [call for record in records for call in record.calls if _converts_to_float(call)]
    line = conversions[0].line if conversions else ""
    gain = _gain(evidence, sending * (1 - least_bytes / sent_bytes))
    return finding(WatchFindingKind.COSTLY_SENDING, text, line or evidence.own_line, remedy, gain)


def _converts_to_float(call: StepCall) -> bool:
    is_float = [any(image.is_float for image in images) for images in (call.inputs, call.outputs)]
    return is_float == [False, True] and not call.has_inner_steps
