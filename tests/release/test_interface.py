"""Every command, flag, exit status and Python name of the releases."""

import inspect
import signal

import pytest
from support import FIRST_RELEASE, RELEASES, TINY, read_json, write

import transforms_bench
from transforms_bench.cli.parsers import make_parser

INTERFACES = [read_json(release / "expected/interface.json") for release in RELEASES]
LOADER_ONLY = ("workers", "batch_size", "loader_rounds", "start_method", "target_rate", "epoch_limit")
# CHANGELOG.md has their upgrade steps.
GONE = {("loader", "--rounds"), ("submit", "--memory"), ("submit", "--max-passes")}
# Those of the first release, which its fixtures do not list.
FIRST_ARGUMENTS = {
    "run": "task_or_variants progress=True **options",
    "load": "path",
    "Result.report": "self format='text'",
    "Result.summary": "self",
    "Result.save": "self path overwrite=False",
    "Result.times": "self task=None",
    "Result.sample_ids": "self task=None",
}


ARGUMENTS = [(name, text.split()) for name, text in FIRST_ARGUMENTS.items()]
ARGUMENTS += [item for interface in INTERFACES[1:] for item in interface["arguments"].items()]


@pytest.mark.parametrize(("command", "flags"), [item for one in INTERFACES for item in one["flags"].items()])
def test_flags_still_take_a_value_or_none(command, flags):
    actions = make_parser(command)._actions
    takes_a_value = {flag: action.nargs != 0 for action in actions for flag in action.option_strings}
    assert {(command, flag) for flag, _ in flags.items() - takes_a_value.items()} <= GONE


def test_python_names():
    assert {name for one in INTERFACES for name in one["names"]} <= set(transforms_bench.__all__)
    assert all(hasattr(transforms_bench, name) for name in transforms_bench.__all__)
    assert issubclass(transforms_bench.InputError, Exception)


@pytest.mark.parametrize(("name", "released"), ARGUMENTS)
def test_python_arguments(name, released):
    owner, _, attribute = name.rpartition(".")
    function = getattr(getattr(transforms_bench, owner) if owner else transforms_bench, attribute)
    # An argument that was required may have gained a default.
    found = [
        one.name if one.name in released else str(one.replace(annotation=one.empty))
        for one in inspect.signature(function).parameters.values()
    ]
    assert [argument for argument in found if argument in released or "=" not in argument] == released


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_option_of_a_study_is_a_keyword(release):
    def options_in(name):
        study = read_json(release / name)["study"]
        del study["tasks"]
        return study | {"samples": release / "coco.samples", "output": None}

    options = {key: value for key, value in options_in("control.json").items() if key not in LOADER_ONLY}
    assert transforms_bench.run(release / "mine.py", **options).summary()["benchmarks"][0]["control"]
    options = options_in("loader.json") | {"workers": 0, "loader_rounds": 1, "rounds": None}
    assert transforms_bench.loader(release / "mine.py", **options).summary()["benchmarks"][0]["loader"]["rates"]


def test_a_loaders_rounds_are_refused_and_not_ignored():
    with pytest.raises(transforms_bench.InputError, match="epochs="):
        transforms_bench.loader({"a": [lambda image: image]}, num_samples=2, workers=0, rounds=2)


def test_exit_statuses(cli):
    cli("report", FIRST_RELEASE / "failed.json", status=0)
    cli("report", FIRST_RELEASE / "control.json", "--fail-on-regression", "--baseline", "plain", status=1)
    cli("report", "absent.json", status=2)
    cli("report", FIRST_RELEASE / "failed.json", "--fail-on-regression", status=3)
    stop = f"import signal\nvariants = {{'a': [lambda _: signal.raise_signal({signal.SIGINT.value})]}}"
    cli(write("mine.py", stop), *TINY, status=130)
