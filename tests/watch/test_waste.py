"""From made-up records of calls to the findings of waste. One worker takes 40 ms for a batch, and a step 10 ms."""

from dataclasses import replace

import pytest
from watched_results import MS, process, result_of

from transforms_bench.runtime.model.records import ImageFacts, SampleRecord, StepCall, ValueFacts


def image(side, dtype="uint8", checksum=1):
    size = 3 * side**2 * (4 if dtype == "float32" else 1)
    return ImageFacts(side, side, 3, side**2, dtype, size, ValueFacts(0, 255, 255, checksum))


def record(load_ms, source, *steps):
    """A step is its name, its time in ms, and its output. One with `Random` in its name draws."""
    calls, given, drew = [], source, False
    for number, (name, ms, output) in enumerate(steps):
        state = 1 if "Random" in name else None
        calls.append(StepCall(name, "", f"steps.py, line {number}", drew, [given], [output], ms * MS, False, state))
        given, drew = output, drew or state is not None
    time_ns = load_ms * MS + sum(call.time_ns for call in calls)
    return SampleRecord(calls, [source], [given], 1, time_ns, load_ms * MS, drew, is_inspected=True)


def findings(records=(), trains=True, **changes):
    watched = process(**changes)
    watched.loaders[0].records, watched.loaders[0].trains = list(records), trains
    return {one["kind"]: one for one in result_of(watched).summary()["watched"]["findings"]}


LARGE, SMALL = image(1000), image(100)
CROP_LAST = record(1, LARGE, ("RandomBlur", 8, LARGE), ("RandomCrop", 1, SMALL))
PATCH = record(9, LARGE, ("RandomCrop", 1, SMALL))
THUMBNAIL = record(6, LARGE, ("Resize", 3, SMALL), ("RandomFlip", 1, SMALL))
SAME_WORK = record(1, SMALL, ("Denoise", 8, SMALL), ("RandomFlip", 1, SMALL))
FLOATS = record(5, LARGE, ("ToTensor", 1, image(1000, "float32")))
SENDING = {"fetch_ns": 10 * MS, "collate_ns": 15 * MS, "send_ns": 15 * MS, "bytes": 96 * 10**6}
WASTE = {
    "crop last": ("wasted-pixels", CROP_LAST, {}, "move RandomCrop ahead of RandomBlur", 1),
    "patch": ("wasted-pixels", PATCH, {}, "as tiles", 0),
    "thumbnail": ("wasted-pixels", THUMBNAIL, {}, "smaller images", 0),
    "same work": ("repeated-work", SAME_WORK, {}, "up to Denoise once", 0),
    "floats": ("costly-sending", FLOATS, {"batch": SENDING}, "uint8", 0),
}


@pytest.mark.parametrize("name", WASTE)
def test_waste_has_its_remedy_its_line_and_its_gain(name):
    kind, one, changes, remedy, line = WASTE[name]
    (finding,) = findings([one] * 4, **changes).values()
    assert (finding["kind"], finding["line"]) == (kind, f"steps.py, line {line}") and remedy in finding["remedy"]
    assert 1.3 <= finding["most_gain"] <= 4


@pytest.mark.parametrize("name", WASTE)
def test_waste_needs_a_training_that_waits_and_several_records(name):
    _, one, changes, _, _ = WASTE[name]
    assert not findings([one] * 3, **changes)
    assert not findings([one] * 4, trains=False, **changes)
    # A wait of a fifth leaves a gain of 1.25.
    assert not findings([one] * 4, wait_ns=800 * MS, body_ns=3200 * MS, **changes)


def test_the_figures_of_the_evidence():
    assert "Only 1.0% of them survive" in findings([PATCH] * 4)["wasted-pixels"]["text"]
    text = findings([FLOATS] * 4, batch=SENDING)["costly-sending"]["text"]
    assert text.index("12.0 MB") < text.index("3.0 MB")
    # Denoise and loading are nine tenths of fetching, which is 38 ms of 40. All the wait of 3 s would go.
    assert findings([SAME_WORK] * 4)["repeated-work"]["most_gain"] == 4


NO_WASTE = {
    "a tenth survives": [record(9, LARGE, ("RandomCrop", 1, image(320)))] * 4,
    "a random zoom": [record(6, LARGE, ("RandomResizedCrop", 4, image(224)))] * 4,
    "costly after the crop": [record(2, LARGE, ("RandomCrop", 1, SMALL), ("Denoise", 7, SMALL))] * 4,
    "decoding alone": [record(8, SMALL, ("Convert", 1, SMALL), ("RandomFlip", 1, SMALL))] * 4,
    "no random step": [record(1, SMALL, ("Denoise", 9, SMALL))] * 4,
    "another result in each epoch": [
        replace(record(1, SMALL, ("Denoise", 8, image(100, checksum=epoch)), ("RandomFlip", 1, SMALL)), index=0)
        for epoch in range(4)
    ],
    "floats that are cheap to send": [FLOATS] * 4,
}


@pytest.mark.parametrize("name", NO_WASTE)
def test_what_only_looks_like_waste_gets_no_finding(name):
    assert not findings(NO_WASTE[name])


def test_monai_is_told_in_its_own_terms():
    one = replace(SAME_WORK, calls=[replace(call, package="monai") for call in SAME_WORK.calls])
    assert "CacheDataset" in findings([one] * 4)["repeated-work"]["remedy"]


@pytest.mark.parametrize(
    ("changes", "setting", "gain"),
    [
        ({}, "num_workers=4", 4),
        ({"processors": 2, "busy": 0}, "num_workers=2", 2),
        ({"facts": {"makers": ["accelerate", "transformers"]}}, "dataloader_num_workers=4", 4),
        ({"batch": {"idle_ns": 10 * MS}}, None, None),
        ({"batch": {"queued_ns": 10 * MS}}, None, None),
        ({"processors": 2, "busy": 0.9}, None, None),
        ({"busy": None}, None, None),
    ],
)
def test_more_workers_are_advised_only_where_processors_are_free_to_help(changes, setting, gain):
    finding = findings(**{"busy": 0.2} | changes).get("few-workers")
    assert (finding and (finding["remedy"], finding["most_gain"])) == (setting and (f"Set {setting}.", gain))
