"""`watch` and `--script` do the user's files no harm."""

import os
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from support import need_library, start, write

import transforms_bench

pytestmark = pytest.mark.usefixtures("forked")
TRAINS = """
import os, pathlib, shutil, subprocess, sys, tempfile, threading, time, torch
{before}
for number, batch in enumerate(torch.utils.data.DataLoader(range(12)), 1):
    torch.ones(1, requires_grad=True).backward()
    if number == 3:
        {action}
"""


def script(action="pass", before=""):
    return write("train.py", TRAINS.format(action=action, before=before))


def old_files(*names):
    for name in names:
        os.utime(write(name, "old"), (1, 1))


def left_a_block(action):
    """The file before which it was left, if any."""
    with transforms_bench.watch(batches=6, progress=False) as result:
        exec(TRAINS.format(action=action, before=""), {})
    found = result.summary()["watched"]
    assert found["training"]["batches"] == (3 if found["spared_file"] else 6)
    return found["spared_file"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning", "ignore:.*torch.jit")
@pytest.mark.parametrize(
    "action",
    [
        "torch.save({}, 'run/last.pt')",
        "torch.save({}, f=pathlib.Path('run/last.pt'))",
        "open('run/last.pt', 'wb')",
        "open('run/last.pt', 'r+b')",
        "os.open(b'run/last.pt', os.O_WRONLY | os.O_TRUNC)",
        "open('new', 'w').close(); os.replace('new', 'run/last.pt')",
        "shutil.copyfile('other', 'run/last.pt')",
        "os.rename('run/last.pt', 'previous.pt')",
        "os.rename('run', 'elsewhere')",
        "os.truncate('run/last.pt', 0)",
        "pathlib.Path('run/last.pt').unlink()",
        "shutil.rmtree('run')",
        "os.symlink('run/last.pt', 'link'); open('link', 'w')",
        "open('run/last.pt', 'a').close(); os.utime('run/last.pt'); os.remove('run/last.pt')",
        "pathlib.Path('run/last.pt').touch(); torch.save({}, 'run/last.pt')",
        "torch.jit.save(torch.jit.script(torch.nn.ReLU()), 'run/last.pt')",
        "thread = threading.Thread(target=os.remove, args=['run/last.pt']); thread.start(); thread.join()",
        "import safetensors.torch; safetensors.torch.save_file({}, 'run/last.pt')",
    ],
)
def test_the_run_ends_just_before_an_old_file_would_change(action):
    if "safetensors" in action:
        need_library("safetensors")
    old_files("run/last.pt", "other")
    assert left_a_block(action) == os.path.realpath("run/last.pt") and Path("run/last.pt").read_text() == "old"
    # The guard ends with the block.
    os.remove("run/last.pt")


@pytest.mark.parametrize("name", ["logs/last.ckpt", "cache/model.bin", "catalog.json", "history.csv", "blocks.txt"])
def test_a_name_that_only_looks_like_a_log_or_a_cache_is_spared(name):
    old_files(name)
    assert left_a_block(f"open({name!r}, 'w')") and Path(name).read_text() == "old"


def test_tensors_in_a_cache_and_a_file_from_the_future_are_spared():
    old_files("cache/best.bin")
    os.utime(write("later", "old"), (2**32, 2**32))
    assert left_a_block("torch.save({}, 'cache/best.bin')") and left_a_block("open('later', 'w')")


def test_logs_locks_links_caches_and_the_runs_own_files_do_not_end_it():
    rewritten = ["train.log", "run/log.txt", "run/train_log.csv", "x.lock", ".cache/index.json", "__pycache__/a.b"]
    old_files(*rewritten, "results.csv", "data.txt")
    os.utime(write("empty", ""), (1, 1))
    os.symlink("data.txt", "latest")
    os.utime("latest", (1, 1), follow_symlinks=False)
    actions = [
        f"[open(name, 'w').close() for name in {[*rewritten, 'empty', os.devnull]}]",
        "open('results.csv', 'a').close()",
        "os.remove('latest')",
        "shutil.copy2('data.txt', 'copy'); shutil.copy2('data.txt', 'copy'); os.remove('copy')",
        "time.sleep(0.02); torch.save({}, 'new.pt'); torch.save({}, 'new.pt'); os.remove('new.pt')",
    ]
    assert left_a_block("; ".join(actions)) is None


def test_the_set_up_may_change_old_files_and_so_may_a_run_without_a_limit(watch):
    old_files("config.yaml", "last.pt")
    assert (
        watch(sys.executable, script(before="open('config.yaml', 'w')"), options=["--batches", 6])["ending"]
        == "batches"
    )
    os.remove("run.json")
    assert watch(sys.executable, script("open('last.pt', 'w')"))["ending"] == "exited"
    assert not Path("config.yaml").read_text() and not Path("last.pt").read_text()


def test_another_python_of_the_command_is_stopped_too(watch):
    old_files("last.pt")
    action = "subprocess.run([sys.executable, '-u', '-c', 'open(\"last.pt\", \"w\")'])"
    found = watch(sys.executable, script(action), options=["--batches", 6])
    assert (found["ending"], found["spared_file"], Path("last.pt").read_text()) == ("old-file", "last.pt", "old")


def test_the_scratch_file_of_a_save_that_is_stopped_goes(watch):
    old_files("last.pt")
    watch(sys.executable, script("torch.save({}, 'x.tmp'); os.replace('x.tmp', 'last.pt')"), options=["--batches", 6])
    assert Path("last.pt").read_text() == "old" and not Path("x.tmp").exists()


SLOW_SAVE = """
def save():
    with open('step.tmp', 'wb') as file:
        begun.set()
        time.sleep(1.5)
        file.write(b'whole')
    os.replace('step.tmp', 'step.bin')
    open('second.bin', 'w').write('whole')
"""


@pytest.mark.parametrize("maker", ["threading.Thread", "multiprocessing.get_context('fork').Process"])
def test_ending_waits_for_a_save_in_another_thread_or_process(watch, maker):
    before = f"import multiprocessing; begun = multiprocessing.Event(){SLOW_SAVE}"
    # The loop's own file stays open, and is not waited for.
    action = f"metrics = open('metrics.bin', 'w'); {maker}(target=save).start(); begun.wait()"
    # Nor is a monitor's.
    action += "; threading.Thread(target=lambda: (open('usage.csv', 'w'), time.sleep(600))).start()"
    found = watch(sys.executable, script(action, before), options=["--batches", 3])
    assert Path("step.bin").read_text() == Path("second.bin").read_text() == "whole"
    assert found["ending"] == "batches" and "cut-file" not in found["warnings"]


def test_a_save_that_never_ends_is_named(watch, monkeypatch):
    monkeypatch.setattr(import_module("transforms_bench.watch.workflow"), "_QUIET_SAVE_S", 0)
    monkeypatch.setattr(import_module("transforms_bench.watch.workflow"), "_LONGEST_SAVE_S", 0.3)
    before = f"begun = threading.Event(){SLOW_SAVE.replace('1.5', '600')}"
    found = watch(
        sys.executable, script("threading.Thread(target=save).start(); begun.wait()", before), options=["--batches", 3]
    )
    assert "cut-file" in found["warnings"] and "step.tmp was still open" in found["err"]


def test_nothing_of_ours_is_near_the_script_while_it_runs(cli, monkeypatch):
    monkeypatch.setattr(import_module("transforms_bench.watch.workflow"), "_SAVE_INTERVAL_S", 0)
    train = script("time.sleep(0.5); assert os.listdir() == ['train.py']; os.makedirs('run')")
    cli("watch", "--output", "run/w.json", "--", sys.executable, train)
    assert os.listdir("run") == ["w.json"]


def test_a_file_that_the_script_has_given_the_outputs_name_stays(cli):
    err = cli("watch", "--output", "run.json", "--", sys.executable, script("open('run.json', 'w').write('mine')")).err
    saved = Path(err.partition("Result saved to ")[2].splitlines()[0])
    assert Path("run.json").read_text() == "mine" and transforms_bench.load(saved).summary()["watched"]["loaders"]
    saved.unlink()


STAGES = """
staged, kept = tempfile.TemporaryDirectory(dir='.', prefix='staged'), tempfile.mkdtemp(dir='.', prefix='kept')
pathlib.Path(staged.name, 'data').touch()
assert tempfile.gettempdir() == os.environ['TMPDIR']
"""


@pytest.mark.parametrize("command", [["watch", "--batches", 2, "--", "python"], ["--script"]], ids=["watch", "script"])
def test_a_script_that_we_end_leaves_no_temporary_directory(cli, command, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("staging")))
    cli(*[sys.executable if word == "python" else word for word in command], script(before=STAGES))
    assert not list(Path().glob("staged*")) and list(Path().glob("kept*"))


@pytest.mark.parametrize(
    "step",
    [
        "torch.func.grad(torch.sum)(weight)",
        "torch.autograd.grad(weight.sum(), weight)",
        "weight.grad = torch.ones(1); optimizer.step()",
    ],
)
def test_script_stops_at_each_sign_of_training(refused, step):
    text = f"""
    import torch
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    {step}
    torch.save(weight, "last.pt")
    """
    assert "began to train" in refused("--script", write("train.py", text)) and not Path("last.pt").exists()


def test_script_lets_an_optimizers_first_step_without_gradients_pass(cli):
    cli("--script", script(before="torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1).step()"))


def run_case(cases, name, *options):
    command = "watch", *options, "--", sys.executable, cases / "files_at_risk.py", name
    out, err = (process := start(*command)).communicate()
    assert process.returncode == 0, err
    return out.strip(), " ".join(err.split())


def test_the_case_of_a_checkpoint_in_each_epoch(cases):
    torch.save({"epoch": 99}, "last.pt")
    _, err = run_case(cases, "each_epoch", "--batches", 200)
    assert torch.load("last.pt") == {"epoch": 99} and "after 50 batches" in err and "last.pt" in err


@pytest.mark.slow
def test_the_case_of_a_save_in_the_background(cases):
    run_case(cases, "in_background", "--batches", 22)
    assert torch.load("step-20.pt") == {"step": 20}


def test_the_case_of_classes_in_the_current_folder(cases):
    assert run_case(cases, "classes_here")[0] == "['cat', 'dog']"


def test_the_case_of_a_script_that_makes_the_outputs_folder(cases):
    run_case(cases, "own_output", "--output", "run/w.json")
    assert transforms_bench.load("run/w.json").summary()["watched"]["training"]["batches"] == 10


def test_the_case_of_staged_data(cases):
    folder, _ = run_case(cases, "staged", "--batches", 20)
    assert folder and not os.path.exists(folder)
