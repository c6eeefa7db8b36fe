"""Every command, flag, exit status and Python name of commit e2e2788."""

import inspect
import signal

import pytest
from support import RELEASE, TINY, read_json, write

import transforms_bench
from transforms_bench.cli.parsers import make_parser

INTERFACE = read_json(RELEASE / "expected/interface.json")
SIGNATURES = {
    "run": "task_or_variants progress=True options",
    "load": "path",
    "Result.report": "self format='text'",
    "Result.summary": "self",
    "Result.save": "self path overwrite=False",
    "Result.times": "self task=None",
    "Result.sample_ids": "self task=None",
}


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_flags_still_take_a_value_or_none(command):
    actions = make_parser(command)._actions
    takes_a_value = {flag: action.nargs != 0 for action in actions for flag in action.option_strings}
    assert takes_a_value.items() >= INTERFACE["flags"][command].items()


def test_python_names():
    assert set(INTERFACE["names"]) <= set(transforms_bench.__all__)
    assert all(hasattr(transforms_bench, name) for name in transforms_bench.__all__)
    assert issubclass(transforms_bench.InputError, Exception)


@pytest.mark.parametrize("name", SIGNATURES)
def test_python_arguments(name):
    owner, _, attribute = name.rpartition(".")
    function = getattr(getattr(transforms_bench, owner) if owner else transforms_bench, attribute)
    released = SIGNATURES[name].split()
    # An argument that was required may have gained a default.
    found = [
        one.name if one.default is one.empty or one.name in released else f"{one.name}={one.default!r}"
        for one in inspect.signature(function).parameters.values()
    ]
    assert [argument for argument in found if argument in released or "=" not in argument] == released


def test_every_option_of_a_study_is_a_keyword():
    options = read_json(RELEASE / "control.json")["study"] | {"samples": RELEASE / "coco.samples", "output": None}
    del options["tasks"]
    assert transforms_bench.run(RELEASE / "mine.py", **options).summary()["benchmarks"][0]["control"]


def test_a_loaders_rounds_are_still_a_keyword():
    result = transforms_bench.loader({"a": [lambda image: image]}, num_samples=2, workers=0, rounds=2)
    assert result.summary()["benchmarks"][0]["loader"]["rounds"] == 2


def test_exit_statuses(cli):
    cli("report", RELEASE / "failed.json", status=0)
    cli("report", RELEASE / "control.json", "--fail-on-regression", "--baseline", "plain", status=1)
    cli("report", "absent.json", status=2)
    cli("report", RELEASE / "failed.json", "--fail-on-regression", status=3)
    stop = f"import signal\nvariants = {{'a': [lambda _: signal.raise_signal({signal.SIGINT.value})]}}"
    cli(write("mine.py", stop), *TINY, status=130)
