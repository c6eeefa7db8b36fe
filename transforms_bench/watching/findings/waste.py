"""Work that training waits for and need not: each finding says how much of it there is, and the most that it can gain.

All need a training loader that is waited for a tenth of the time, and a gain that is worth an edit. All but the first
go by the records of sampled calls, so they hold for any step.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations

from ...analysis.wrong_samples import has_8_bit_source
from ...model.calls import ImageFacts, SampleRecord, StepCall
from ...model.enums import WatchFindingKind
from ...render.advice import SPLIT_STREAM
from ...render.numbers import count, size
from ..evidence import SHORT_OF_PROCESSORS, Evidence, finding, share
from ..summary import LoaderFinding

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


def find(evidence: Evidence) -> Iterator[LoaderFinding]:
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
    if workers <= facts.workers:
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
    saved_ns = saved_share * evidence.loader.tally.work_ns / max(evidence.loader.facts.workers, 1)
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
