import json

import pytest
from support import TINY, write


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
