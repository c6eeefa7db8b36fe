import csv
import fcntl
import io
import json
import os
import pty
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from support import FIXTURES, PROGRAM, ROOT, TINY, read_json, start, write

from transforms_bench import __version__
from transforms_bench.cli.parsers import COMMANDS, HELP, make_parser
from transforms_bench.options.commands import mark_of
from transforms_bench.options.schema import FLAT_GROUPS, options_of

RESULT = FIXTURES / "result-v1.json"


def names(outcome):
    return [variant["name"] for variant in outcome.benchmark["variants"]]


def test_the_main_job_on_synthetic_data(cli):
    outcome = cli("detection-ssdlite", "--num-samples", 3)
    assert outcome.out.count("Results computed for 3 samples and reported in µs") == 5
    assert "input_type='Datapoint', api_version='v2'" in outcome.out and "Data: SYNTHETIC" in outcome.out
    (saved,) = Path("results").iterdir()
    assert str(saved) in outcome.err and cli("report", saved).out == outcome.out
    assert {"python", "torch", "pillow", "jpeg", "cpu_capability", "allocator", "host"} < read_json(saved)[
        "environment"
    ].keys()


def test_json_and_csv_have_their_fixed_fields(cli):
    found = cli("detection-ssdlite", *TINY, "--control", "--format", "json", "--output", "run.json").benchmark
    assert found["variants"][1]["labels"] == {"input_type": "Tensor", "api_version": "v2"}
    assert found["variants"][1]["total"].keys() == {"name", "min", "q25", "median", "q75", "max", "mean", "p99"}
    assert {"variant", "baseline", "ratio", "low", "high", "verdict"} < found["comparisons"][0].keys()
    assert "1,000 samples were asked for; all 4" in found["dataset"]["notes"][0]
    header, *rows = csv.reader(io.StringIO(cli("report", "run.json", "--format", "csv").out))
    assert header == ["task", "variant", "sample_id", "step_index", "step", "time_us"] and len(rows) == 4 * 28
    total = sum(float(row[5]) for row in rows if row[1] == "Tensor, v2")
    assert total / 4 == pytest.approx(found["variants"][1]["total"]["mean"])


def test_several_target_keys_share_one_matrix_and_one_v1(cli):
    keys = ["--target-keys", "default", "--target-keys", "boxes,masks,labels"]
    outcome = cli("detection-ssdlite", *TINY, *keys, "--input-types", "TENSOR", "--format", "json")
    assert names(outcome) == ["Tensor, v1", "Tensor, v2 [default]", "Tensor, v2 [boxes,masks,labels]"]


def test_variants_are_selected_in_any_case(cli):
    selection = ["--input-types", "datapoint,pil", "--api-versions", "V2"]
    assert names(cli("detection-ssdlite", *TINY, *selection, "--format", "json")) == ["PIL, v2", "Datapoint, v2"]


def test_more_than_26_variants(cli):
    write("many.py", "variants = {f'v{n}': [lambda image: image] for n in range(28)}")
    assert (
        cli("many.py", *TINY, "--baseline", "ab", "--format", "json").benchmark["comparisons"][0]["baseline"] == "v27"
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("detection-sdlite", "Did you mean 'detection-ssdlite'"),
        ("detection-ssdlite --target-keys boxes,label", "image_id, boxes, labels, masks"),
        ("detection-ssdlite --target-keys masks,labels", "need boxes"),
        ("classification-eval --target-keys all", "detection only"),
        ("detection-ssdlite --input-types Datapoint --api-versions v1", "no variant is left"),
        ("detection-ssdlite --num-samples 0", "--num-samples"),
        ("detection-ssdlite --threshold nan", "--threshold"),
        ("detection-ssdlite --shard 4/4", "--shard"),
        ("detection-ssdlite --resume", "--output"),
        ("detection-ssdlite --python env", "NAME=PATH"),
        ("detection-ssdlite --output report.html", "--format html > report.html"),
        ("detection-ssdlite --synthetic --coco x", "different sources"),
        ("loader detection-ssdlite --workers two", "--workers"),
        ("loader detection-ssdlite --batch-size 0", "--batch-size"),
        ("cache", "--list"),
        ("status .", "--folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(refused, arguments, said):
    message = refused(*arguments.split())
    assert message.startswith("error: ") and said in message
    assert not list(Path().rglob("*.json"))


@pytest.mark.parametrize("command", [*COMMANDS, "kernels"])
def test_help_has_an_example_of_its_command(cli, command):
    text = cli(command, "--help").out
    assert text.startswith("usage: transforms-bench")
    assert f"\n  transforms-bench {command if command != 'run' else 'detection-ssdlite'}" in text


@pytest.mark.parametrize(
    ("command", "shown", "absent"),
    [
        ("run", "--precision --rounds", "--epochs --shards"),
        ("kernels", "--only --python --rounds", "--script --control --precision --shard --device --target-keys WHAT"),
        ("submit", "--budget --sbatch", "--precision --max-passes --resume --script"),
        ("loader", "--epochs", "round submit"),
        ("tune", "--tolerance", "--python sweep repeat loader's"),
    ],
)
def test_help_shows_only_what_the_command_uses(cli, command, shown, absent):
    text = cli(command, "--help").out
    assert all(word in text for word in shown.split()) and not [word for word in absent.split() if word in text]


def test_a_commands_own_help_is_of_options_that_exist():
    assert all(one.options.keys() <= options_of(*FLAT_GROUPS).keys() for one in HELP.values())


def test_every_option_with_help_is_a_flag_of_some_command():
    with_help = [name for name, option in options_of(*FLAT_GROUPS).items() if option.help]
    assert all(any(mark_of(name, command) in "Ff" for command in COMMANDS) for name in with_help)


def test_help_begins_with_the_few_options_that_most_people_need(cli):
    text = cli("run", "--help").out
    assert text.index("most often needed") < text.index("\n  --against") < text.index("\n  --precision")


def test_full_env(cli, refused):
    assert "PyTorch version" in cli("classification-eval", *TINY, "--full-env").out
    assert "--full-env to the run" in refused("report", RESULT, "--full-env")


def test_help_imports_no_code_of_a_command():
    command = [sys.executable, "-X", "importtime", "-m", "transforms_bench", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "transforms_bench.cli.parsers" in imported
    assert not [name for name in ("numpy", "options.study", "runtime.process", "cli.output") if name in imported]


def test_light_commands_do_not_import_torch():
    commands = [["report", RESULT], ["report", RESULT, "--format", "html"], ["compare", RESULT, RESULT], ["list"]]
    commands += [["cache", "detection-ssdlite", *TINY], ["watch", "--", "true"]]
    commands = [list(map(str, command)) for command in commands]
    code = f"""
import sys
from transforms_bench.cli.main import main
assert [main(command) for command in {commands}] == [0] * 6
assert main(["tune", "segmentation", "--python", "old=python"]) == 2
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.DEVNULL).returncode == 0


def test_an_ascii_locale():
    environment = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    write("naïve.json", RESULT.read_text("utf-8").replace("Tensor, v1", "Tensör µ"))
    command = [*PROGRAM, "report", "naïve.json"]
    assert b"reported in us" in subprocess.check_output(command, env=environment)
    summary = json.loads(subprocess.check_output([*command, "--format", "json"], env=environment))
    assert summary["benchmarks"][0]["variants"][0]["name"] == "Tensör µ"


def test_a_closed_pipe():
    process = start("report", RESULT)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_terminal_gets_a_bar_with_the_time_left():
    terminal, screen = pty.openpty()
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    subprocess.check_call(
        [*PROGRAM, "cache", "detection-ssdlite", "--num-samples", "5", "--cache-dir", "cache"], stderr=screen
    )
    assert b"0/5 [00:00<" in os.read(terminal, 10_000)


def test_scripts_bench_works_from_any_folder():
    if not (ROOT / ".venv/installed").exists():
        pytest.skip("the tests were not set up by scripts/test")
    assert (
        subprocess.check_output([ROOT / "scripts/bench", "--version"], text=True) == f"transforms_bench {__version__}\n"
    )


def test_input_past_a_limit_is_refused_at_once():
    many = list(range(3, 103))
    write("points.toml", f"task = 'segmentation'\n[sweep]\nimage_size = {many}\nRandomCrop.size = {many}")
    write("threads.toml", f"task = 'segmentation'\nthreads = {many}\n[sweep]\nimage_size = [1, 2, 3]")
    write("size.toml", "task = 'segmentation'\n[sweep]\nimage_size = [100000]")
    write("sizes.toml", f"task = 'segmentation'\n[sweep]\nimage_size = {list(range(8000, 8100))}")
    commands = [[f"{name}.toml"] for name in ("points", "threads", "size", "sizes")]
    commands += [
        ["segmentation", flag, "9" * digits]
        for flag in ("--num-samples", "--threads", "--rounds")
        for digits in (9, 400)
    ]
    commands += [
        ["segmentation", "--shard", "0/999999999"],
        ["submit", "segmentation", "--shards", "999999999", "--folder", "x"],
    ]
    code = f"""
import resource, sys
from transforms_bench.cli.main import main
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2), resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
assert [main(command) for command in {commands}] == [2] * {len(commands)} and "torch" not in sys.modules
"""
    errors = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stderr
    assert all("limit" in line or " to 1024" in line or " to 8192" in line for line in errors.splitlines())


def test_a_steps_size_has_a_limit_too(refused):
    write("study.toml", "[[variants]]\nname = 'a'\nsteps = [{ transform = 'Resize', size = [100000, 9] }]")
    assert "past the limit of 8,192" in refused("study.toml", *TINY)


@pytest.mark.parametrize("name", ["train.py", "study.toml", "launch", "link.json"])
@pytest.mark.parametrize(
    "command",
    [
        ["segmentation", *TINY, "--overwrite", "--output"],
        ["loader", "segmentation", *TINY, "--overwrite", "--output"],
        ["cache", "segmentation", *TINY, "--overwrite", "--output"],
        ["report", RESULT, "--format", "text", "--output"],
        ["profile", "segmentation", *TINY, "--format", "json", "--output"],
        ["profile", "segmentation", *TINY, "--trace"],
    ],
    ids=lambda command: f"{command[0]} {command[-1]}",
)
def test_no_output_replaces_a_source_file(refused, command, name):
    sources = {"train.py": "x = 1\n", "study.toml": "seed = 1\n", "launch": "#!/bin/sh\n"}
    for source, text in sources.items():
        write(source, text)
    os.symlink("train.py", "link.json")
    assert "source file" in refused(*command, name)
    assert {source: Path(source).read_text() for source in sources} == sources


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_each_default_once(command):
    for action in make_parser(command)._actions:
        assert (action.help or "").count("default") <= 1, action.option_strings
