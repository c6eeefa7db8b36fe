"""The stand-in for `python`, held to what a fresh interpreter does."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import wait_until, write

PROGRAM = """
import atexit, os, signal, sys, threading
print(__name__, sys.argv, sys.orig_argv[1:], sys.path, globals().get("__file__"))
print(os.getcwd(), os.environ["FROM_USER"], input(), sys.modules["__main__"].__dict__ is globals())
print(threading.current_thread() is threading.main_thread(), signal.getsignal(signal.SIGUSR2))
print("to standard error", file=sys.stderr)
atexit.register(print, "at exit")
threading.Timer(0.01, lambda: threading.main_thread().join() or print("from a thread")).start()
unclosed = open("unclosed", "w")
unclosed.write("kept")
sys.exit(5)
"""
WAITING = "import pathlib, time\npathlib.Path('waiting').touch()\nfor _ in range(6000): time.sleep(0.1)"


def outcome_of(python, *arguments, **options):
    done = subprocess.run([python, *arguments], capture_output=True, text=True, **options)
    return done.returncode, done.stdout, done.stderr.splitlines()[-1:]


@pytest.mark.parametrize("program", [["code/program.py"], ["-m", "program"], ["-c", PROGRAM]], ids=["file", "-m", "-c"])
def test_a_program_runs_as_in_a_fresh_interpreter(forked_python, program):
    write("code/program.py", PROGRAM)
    write("hook/sitecustomize.py", "import sys\nprint('hook', sys.argv, sys.path)")
    options = {
        "input": "typed\n",
        "env": os.environ | {"FROM_USER": "yes", "PYTHONPATH": "hook:code"},
        "preexec_fn": lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
    }
    found = outcome_of(forked_python.path, *program, "a b", "-c", **options)
    assert found[0] == 5
    assert Path("unclosed").read_text() == "kept"
    assert found == outcome_of(sys.executable, *program, "a b", "-c", **options)


@pytest.mark.parametrize(
    "code", ["", "1 / 0", "(", "raise SystemExit('why')", "raise KeyboardInterrupt", "import os; os.abort()"]
)
def test_it_ends_as_a_fresh_interpreter_does(forked_python, code):
    assert outcome_of(forked_python.path, "-c", code) == outcome_of(sys.executable, "-c", code)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_client_ends_the_program(forked_python, stop):
    with subprocess.Popen([forked_python.path, "-c", WAITING]) as client:
        wait_until(Path("waiting").exists)
        program = forked_python.process_of(client.pid)
        client.send_signal(stop)
    assert client.returncode == -stop
    wait_until(lambda: not program.is_running(), 30)


def test_torch_is_imported_unless_an_option_needs_a_fresh_interpreter(forked_python):
    code = "import sys; print('torch' in sys.modules, 'transforms_bench' in sys.modules)"
    assert outcome_of(forked_python.path, "-c", code)[1] == "True False\n"
    assert outcome_of(forked_python.path, "-u", "-c", code)[1] == "False False\n"


def test_each_program_draws_its_own_numbers(forked_python):
    code = "import numpy, random, torch; print(numpy.random.rand(), random.random(), torch.rand(1, dtype=float).item())"
    first, second = (outcome_of(forked_python.path, "-c", code)[1].split() for _ in range(2))
    assert len({*first, *second}) == 6
