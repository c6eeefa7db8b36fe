"""However a script's run ends, nothing more of the script runs, and nothing of it is left."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest
from support import start, wait_until, write

# All that a script can leave to run later. Each child writes its id into `children`.
CLINGING = """
import atexit, os, pathlib, signal, subprocess, sys, threading, time

def save(why):
    pathlib.Path("checkpoint").write_text(why)
    print("saved", why)

atexit.register(save, "at exit")
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda *_: save("on a signal"))
threading.Thread(target=threading.Event().wait).start()
subprocess.Popen("echo $$ >> children; exec env -i sleep 600", shell=True)
subprocess.run("setsid sh -c 'echo $$ >> children; exec sleep 600' &", shell=True)
while not os.path.exists("children") or len(open("children").readlines()) < 2:
    time.sleep(0.01)
open("children", "a").write(f"{os.getpid()}\\n")
print("set-up", end="")
"""
TRAINS = """
from torch.utils.data import DataLoader

class Numbers:
    __len__ = lambda self: 8
    def __getitem__(self, index):
        {fetch}
        return index

try:
    {before}
    list(DataLoader(Numbers(), 4, num_workers=1, persistent_workers=True))
finally:
    save("finally")
"""
HOLD = "open('children', 'a').write(f'{os.getpid()}\\n'), open('waiting', 'w'), time.sleep(600)"


def clinging_script(before="pass", fetch="pass"):
    return write("train.py", CLINGING + TRAINS.format(before=before, fetch=fetch))


def left_behind():
    def is_alive(process_id):
        try:
            return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    process_ids = list(map(int, Path("children").read_text().split()))
    assert len(process_ids) >= 3
    return list(filter(is_alive, process_ids))


def test_a_finished_run_leaves_the_checkpoint_and_the_report_alone(forked):
    out, err = start("loader", "--script", clinging_script(), "--epochs", 1, "--format", "json").communicate()
    assert json.loads(out)["benchmarks"][0]["loader"]["rates"] and "set-up" in err.rpartition("Waiting")[2]
    assert not Path("checkpoint").exists() and not left_behind()


@pytest.mark.parametrize(
    ("command", "hold", "number"),
    [
        ("run", "before", signal.SIGINT),
        ("run", "fetch", signal.SIGTERM),
        ("loader", "fetch", signal.SIGINT),
        ("profile", "before", signal.SIGTERM),
        ("tune", "fetch", signal.SIGTERM),
    ],
)
@pytest.mark.slow
def test_a_signal_ends_all_of_it(forked, command, hold, number):
    # Until it reaches its loader, a script is found as the command's descendant, which a forked one is not.
    fresh = ["-u"] if hold == "before" else []
    process = start(command, "--command", "--", sys.executable, *fresh, clinging_script(**{hold: HOLD}))
    wait_until(Path("waiting").exists)
    process.send_signal(number)
    _, err = process.communicate()
    assert process.returncode == 130 and "Traceback" not in err
    assert not Path("checkpoint").exists() and not left_behind()


def test_the_script_and_its_workers_end_with_a_killed_run(forked):
    write(
        "train.py",
        "import os, time\n" + TRAINS.format(before="open('children', 'w').write(f'{os.getpid()} ' * 2)", fetch=HOLD),
    )
    process = start("loader", "--script", "train.py")
    wait_until(Path("waiting").exists)
    process.kill()
    process.communicate()
    wait_until(lambda: not left_behind())


def test_a_schedulers_signal_to_the_stopped_script_runs_no_handler(forked, cli):
    found = cli("--script", clinging_script(fetch="os.kill(os.getpid(), signal.SIGTERM)"), "--format", "json", status=3)
    assert "killed by SIGTERM" in found.benchmark["failures"][0]["message"]
    assert not Path("checkpoint").exists() and not left_behind()


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("raise KeyError('path')", "failed before it reached the DataLoader"),
        ("", "have it wait for that with join()"),
        ("import ctypes, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)", "SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed by SIGKILL"),
    ],
)
def test_a_script_that_ends_by_itself_is_named_and_cannot_hold_us(refused, ending, said):
    assert said in refused("--script", write("train.py", CLINGING + ending))
    assert not Path("checkpoint").exists() and not left_behind()


def test_under_a_shell_the_crash_or_the_error_is_named(refused):
    write("train.py", "import os, sys\nos.kill(os.getpid(), 9) if sys.argv[1:] else {}['path']")
    assert "after SIGKILL" in refused("--command", "--", "sh", "-c", f"{sys.executable} train.py kill || exit")
    assert "train.py, line 2" in refused("--command", "--", "sh", "-c", f"{sys.executable} train.py || exit")


def test_a_crash_in_an_epoch_costs_only_that_rate(forked, cli):
    fetch = "os.getpid() == main and not os.path.exists('crashed') and (open('crashed', 'w'), os.kill(main, 9))"
    options = ["--workers", 0, "--epochs", 1, "--format", "json"]
    found = cli("loader", "--script", clinging_script("main = os.getpid()", fetch), *options).benchmark
    assert "no rate with 0 workers: it was killed by SIGKILL" in str(found["warnings"])
    assert found["loader"]["rates"][0]["as_configured"] and found["variants"] and not left_behind()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows shared memory as files")
def test_the_scripts_shared_memory_is_freed(refused):
    code = "from multiprocessing.shared_memory import SharedMemory\nmemory = SharedMemory(create=True, size=8)\n"
    refused("--script", write("train.py", code + "open('name', 'w').write(memory.name)\n" + CLINGING))
    assert not Path("/dev/shm", Path("name").read_text()).exists()


def test_a_long_set_up_is_shown_to_be_waited_for(forked, cli, monkeypatch):
    monkeypatch.setattr("transforms_bench.bench.scripts._FIRST_REMINDER_S", 0)
    write("train.py", "import time, torch\ntime.sleep(0.6)\nlist(torch.utils.data.DataLoader(range(4)))")
    assert "Still waiting for train.py" in cli("--script", "train.py").err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which libraries a process has loaded")
def test_a_python_that_the_hook_cannot_reach_is_stopped_before_it_trains(refused):
    write("train.py", "import torch, time\ntime.sleep(60)\nopen('trained', 'w')")
    message = refused("--command", "--", "sh", "-c", f"PYTHONPATH=. {sys.executable} train.py")
    assert "the hook cannot reach" in message and not Path("trained").exists()
