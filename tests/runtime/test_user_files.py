import json
import sys
from pathlib import Path

import pytest
import torch
from support import TINY, read_json, write
from torch.utils.data import DataLoader

from transforms_bench.runtime.user_code import describe_error


def step_names(outcome):
    return [[step["name"] for step in variant["steps"]] for variant in outcome.benchmark["variants"]]


def test_composes_open_into_distinct_names(cli):
    write("code/helper.py", "def same(image):\n    print('chatter')\n    return image")
    write(
        "code/mine.py",
        """
        from torchvision.transforms import v2
        from helper import same
        flip = v2.RandomHorizontalFlip()
        variants = {"only": v2.Compose([v2.ToImage(), v2.Compose([flip, flip]), same, lambda image: image])}
        """,
    )
    outcome = cli("code/mine.py", *TINY, "--format", "json")
    assert step_names(outcome) == [
        ["ToImage", "RandomHorizontalFlip", "RandomHorizontalFlip #2", "same", "lambda (line 4)"]
    ]
    assert outcome.benchmark["slowdown"] == [[1]] and "chatter" in outcome.err


@pytest.mark.parametrize(
    ("kind", "check", "first"),
    [
        ("detection", "target['boxes'].canvas_size == (64, 96)", ["WrapCocoSampleForTransforms"]),
        ("segmentation", "target.shape == (64, 96) and target.any()", []),
    ],
)
def test_kinds(cli, kind, check, first):
    write(
        "mine.py",
        f"kind = {kind!r}\ndef check(x, target):\n assert {check}\n return x, target\nvariants = {{'a': [check]}}",
    )
    assert step_names(cli("mine.py", *TINY, "--format", "json")) == [[*first, "check"]]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("x = 1\nvariants = {'a': [undefined]}", "mine.py, line 2: variants = {'a': [undefined]}"),
        ("x = 1\nvariants = {", "mine.py, line 2"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("pipelines = {}", "does not set `variants`"),
        ("variants = [abs]", "must be a dict"),
        ("variants = {'a': []}", "has no steps"),
        ("variants = {'a': [3]}", "3 is not callable"),
        ("from torchvision.transforms import v2\nvariants = {'a': [v2.ToImage]}", "ToImage(...)"),
        ("kind = 'detect'\nvariants = {'a': [abs]}", "Did you mean 'detection'"),
    ],
)
def test_mistakes_are_named(refused, code, said):
    assert said in refused(write("mine.py", code), *TINY)


def test_a_variant_that_raises_is_reported_and_the_others_go_on(cli):
    write(
        "mine.py",
        """
        import itertools
        calls = itertools.count()
        def fragile(image):
            return image if next(calls) < 10 else 1 / 0
        variants = {"fragile": [lambda image: image, fragile], "sound": [lambda image: image]}
        """,
    )
    outcome = cli("mine.py", "--num-samples", 12, "--audit-samples", 0, "--format", "json", status=3)
    (failure,) = outcome.benchmark["failures"]
    assert (failure["variant"], failure["step"]) == ("fragile", "fragile") and "mine.py, line 4" in failure["message"]
    assert failure["sample_id"] in range(1, 13) and type(failure["seed"]) is int
    assert [variant["name"] for variant in outcome.benchmark["variants"]] == ["sound"]
    assert outcome.benchmark["dataset"]["num_samples"] == 12


def test_a_step_that_never_returns_ends_at_the_time_limit(cli):
    write(
        "mine.py",
        """
        from torchvision.transforms import v2
        kind = "detection"
        variants = {"endless": [v2.RandomIoUCrop(sampler_options=[0.9999], max_scale=0.31)], "sound": [v2.ToImage()]}
        """,
    )
    words = cli("mine.py", *TINY, "--time-limit", 2, status=3).words
    assert "FAILED: 'endless' in RandomIoUCrop on sample" in words and "within 2 s (--time-limit)" in words
    assert "variant='sound'" in words


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "json", "html"])
def test_every_variant_failing_still_reports(cli, format):
    outcome = cli(write("mine.py", "variants = {'a': [lambda image: None]}"), *TINY, "--format", format, status=3)
    assert "returned None" in outcome.out + outcome.err


def test_two_files_with_neighbours_of_one_name(cli):
    for name in ("one", "two"):
        write(f"{name}/helper.py", f"def {name}(image): return image\nstep = {name}")
        write(f"{name}/{name}.py", "import helper\nvariants = {'a': [helper.step]}")
    benchmarks = json.loads(cli("one/one.py", "two/two.py", *TINY, "--format", "json").out)["benchmarks"]
    assert [benchmark["variants"][0]["steps"][0]["name"] for benchmark in benchmarks] == ["one", "two"]


def test_an_import_inside_a_step_finds_its_own_files_neighbour(cli):
    for name in ("one", "two"):
        write(f"{name}/helper.py", f"name = {name!r}")
        step = f"def step(image):\n import helper\n assert helper.name == {name!r}\n return image"
        write(f"{name}/{name}.py", step + "\nvariants = {'a': [step]}")
    for command in ([], ["profile", "--trace", "trace.json"]):
        assert "FAILED" not in cli(*command, "one/one.py", "two/two.py", *TINY).out


def test_a_forgotten_kind_gets_a_hint(cli):
    write("mine.py", "variants = {'a': [lambda image, target: (image, target)]}")
    assert 'set kind = "detection"' in cli("mine.py", *TINY, status=3).words


def test_a_hint_fits_its_cause(cli):
    for fault in ("1 / 0", "{}['labels']"):
        assert "kind" not in cli(write("mine.py", f"variants = {{'a': [lambda _: {fault}]}}"), *TINY, status=3).words
    write("mine.py", "kind = 'detection'\nvariants = {'a': [lambda image: image]}")
    assert "leave kind out" in cli("mine.py", *TINY, status=3).words


@pytest.mark.parametrize("error", ["asyncio.CancelledError", "GeneratorExit", "BaseException", "Unprintable"])
def test_any_exception_is_a_failed_variant(cli, refused, error):
    start = "import asyncio\nclass Unprintable(Exception):\n __str__ = None\n"
    write("mine.py", f"{start}def bad(_):\n raise {error}\nvariants = {{'bad': [bad], 'good': [lambda image: image]}}")
    found = cli("mine.py", *TINY, "--format", "json", status=3).benchmark
    assert error.rpartition(".")[2] in found["failures"][0]["message"] and len(found["variants"]) == 1
    assert "could not be loaded" in refused(write("mine.py", f"{start}raise {error}"), *TINY)


@pytest.mark.parametrize(
    "change",
    [
        "whole.register_forward_hook(lambda *_: own())",
        "whole.register_forward_pre_hook(lambda *_: own())",
        "whole.forward = lambda image: own() or image",
        "whole._compiled_call_impl = lambda image: own() or image",
    ],
)
@pytest.mark.parametrize("container", ["torch.nn.Sequential(v2.ToImage())", "v2.Compose([v2.ToImage()])"])
def test_a_container_that_runs_in_its_own_way_is_timed_whole(cli, container, change):
    start = "import torch\nfrom torchvision.transforms import v2\nown = lambda: print('own way')"
    outcome = cli(
        write("mine.py", f"{start}\nwhole = {container}\n{change}\nvariants = {{'a': whole}}"),
        *TINY,
        "--format",
        "json",
    )
    assert step_names(outcome) in ([["Sequential"]], [["Compose"]]) and "own way" in outcome.err


@pytest.mark.parametrize("command", [[], ["loader", "--workers", 0, "--epochs", 1], ["profile"]])
def test_a_setting_that_a_step_changes_stays_with_its_variant(cli, command):
    write(
        "mine.py",
        """
        import torch

        def settings():
            return torch.backends.mkldnn.enabled, torch.get_num_threads(), torch.get_default_dtype()

        def change(image, done=[]):
            if not done:
                done.append(1)
                torch.backends.mkldnn.enabled = False
                torch.set_num_threads(2)
                torch.set_default_dtype(torch.float64)
            assert settings() == (False, 2, torch.float64)
            return image

        def check(image):
            assert settings() == (True, 1, torch.float32)
            return image

        variants = {"changes": [change], "checks": [check]}
        """,
    )
    words = cli(*command, "mine.py", *TINY).words
    assert command == ["profile"] or "A step of 'changes' changes torch.backends.mkldnn.enabled" in words
    assert torch.backends.mkldnn.enabled and torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("where", ["os.chdir(AWAY)", "kind = os.chdir(AWAY) or 'classification'", ""])
@pytest.mark.parametrize("command", [[], ["loader", "--workers", 0, "--epochs", 1], ["profile"]])
def test_chdir_moves_no_output(cli, tmp_path, where, command):
    kept = write("away/run.json", "precious")
    step = "lambda image: os.chdir(AWAY) or image"
    write("mine.py", f"import os\nAWAY = {str(tmp_path / 'away')!r}\n{where}\nvariants = {{'a': [{step}]}}")
    cli(*command, "mine.py", *TINY, "--output", "run.json")
    assert Path.cwd() == tmp_path and read_json("run.json") and kept.read_text() == "precious"
    assert list(Path("away").iterdir()) == [kept]


@pytest.mark.parametrize("folder", ["elsewhere", "env/site-packages"])
@pytest.mark.parametrize("late", [False, True])
def test_resume_refuses_an_edit_to_a_module_wherever_it_lies(cli, refused, tmp_path, monkeypatch, folder, late):
    name = f"far_{folder[:3]}_{late}"
    write(f"{folder}/{name}/__init__.py", "from . import inner"), write(f"{folder}/{name}/inner.py", "")
    monkeypatch.syspath_prepend(tmp_path / folder)
    step = f"def step(image):\n import {name}\n return image\nvariants = {{'a': [step]}}"
    arguments = [write("code/mine.py", ("" if late else f"import {name}\n") + step), *TINY, "--output", "run.json"]
    cli(*arguments), cli(*arguments, "--resume")
    write(f"{folder}/{name}/inner.py", "changed = True")
    for loaded in (name, f"{name}.inner"):
        del sys.modules[loaded]
    assert f"the module {name}" in refused(*arguments, "--resume")


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "json", "html"])
def test_control_characters_do_not_reach_the_terminal(cli, format):
    write(
        "mi\x1bne.py",
        "variants = {'a\\x1b[2J\\x9b': [lambda image: image], 'b\\x07': [lambda _: int('\\x1b') or exit('\\x1b')]}",
    )
    outcome = cli("mi\x1bne.py", *TINY, "--format", format, status=3)
    assert not {*"\x1b\x9b\x07"} & {*outcome.out, *outcome.err}
    assert format != "json" or outcome.benchmark["variants"][0]["name"] == "a\x1b[2J\x9b"


def test_a_workers_error_keeps_its_type_and_all_its_lines():
    def fail(_):
        raise ValueError("bad file\nsecond line")

    with pytest.raises(ValueError) as raised:
        next(iter(DataLoader([0], num_workers=1, collate_fn=fail)))
    assert describe_error(raised.value).startswith("ValueError: bad file\nsecond line\n  " + __file__)
