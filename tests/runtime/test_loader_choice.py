"""Which of a script's DataLoaders is taken. Here a loader is any object, and each event is a word."""

import random

import pytest

from transforms_bench.runtime.hook.settings import LoaderChooser


def first_choice(events, nth=None):
    """The loader's name and the reason, and how many events had happened."""
    chooser = LoaderChooser(nth)
    loaders = {}
    for number, event in enumerate(events, 1):
        verb, _, name = event.partition(" ")
        loader = loaders.setdefault(name, [name])
        if verb == "make":
            chooser.made(loader, "")
            continue
        choice = {
            "train": lambda loader=loader: chooser.iterating(loader, "", True),
            "check": lambda loader=loader: chooser.iterating(loader, "", False),
            "batch": lambda loader=loader: chooser.gave_batch(loader),
            "backward": chooser.before_training,
            "end": chooser.ending,
        }[verb]()
        if choice:
            return choice.candidate.loader[0], choice.reason, number
    return None


@pytest.mark.parametrize(
    ("events", "nth", "expected"),
    [
        (["make a", "make b", "train b"], None, ("b", "trains", 3)),
        (["check a", *["batch a"] * 4, "train b"], None, ("b", "trains", 6)),
        (["check a", *["batch a"] * 5, "train b"], None, ("a", "many-batches", 6)),
        (["check a", *["batch a"] * 3, "check a", *["batch a"] * 2], None, ("a", "many-batches", 7)),
        (["check a", "batch a", "train a"], None, ("a", "trains", 3)),
        (["check a", "check b", "end"], None, ("a", "script-ended", 3)),
        (["check a", "check b", "backward"], None, ("b", "backward-pass", 3)),
        (["make a", "make b", "backward"], None, ("a", "backward-pass", 3)),
        (["make a", "end"], None, None),
        (["backward"], None, None),
        (["check a", "train b"], 1, ("a", "nth-loader", 1)),
        (["train a", *["batch a"] * 9, "train a", "check b"], 2, ("b", "nth-loader", 12)),
        (["make a", "make b", "make c", "train b", "backward"], 3, ("c", "nth-loader", 5)),
        (["make a", "train a", "backward", "end"], 2, None),
    ],
)
def test_the_rule(events, nth, expected):
    assert first_choice(events, nth) == expected


def test_each_number_that_a_report_lists_takes_that_loader():
    rng = random.Random(0)
    for _ in range(200):
        names = rng.sample("abcdef", rng.randint(1, 6))
        checked = rng.choices(names, k=rng.randint(0, 4))
        events = [*(f"make {name}" for name in names), *(f"check {name}" for name in checked), "backward"]
        listed = list(dict.fromkeys(checked + names))
        assert [first_choice(events, number)[0] for number in range(1, len(names) + 1)] == listed
