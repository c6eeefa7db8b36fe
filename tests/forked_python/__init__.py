"""A stand-in for `python` that saves the seconds which importing torch takes.

A server imports torch once. The stand-in is a small client, which has the server fork a child to run the program.
It runs SCRIPT, -m and -c with the caller's arguments, environment, folder and standard streams, and honours PYTHONPATH
and a sitecustomize there. It differs from a fresh interpreter in these ways:

- torch and the other modules named in conftest.py are imported before sitecustomize runs, so no import hook sees them.
- Variables that are read at start-up have no effect, such as OMP_NUM_THREADS, PYTHONHASHSEED and the locale.
- It seems to have no glibc, so the harness does not warm its heap.
- The program leads a session of its own, and is not the caller's child. HUP, INT, QUIT, TERM, USR1 and USR2 are
  forwarded. For SIGSTOP, the program's children, or a kill that must be complete when `wait` returns, use `process_of`.
- With an interpreter option such as -u, or an inherited file beside the standard streams, it starts a fresh
  interpreter. So a spawned worker is always fresh.
"""

import contextlib
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent


@dataclass
class ForkedPython:
    folder: Path

    @property
    def path(self):
        return str(self.folder / "bin/python")

    def process_of(self, client_id):
        """The process that runs a client's program, once that has begun."""
        return psutil.Process(int((self.folder / f"{client_id}.pid").read_text()))


@contextlib.contextmanager
def serve(python, modules):
    """A stand-in for the interpreter `python`, in which `modules` are imported already."""
    # Not under TMPDIR: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="python.", dir="/tmp") as folder:
        stand_in = ForkedPython(Path(folder))
        client = shlex.join([python, "-I", "-S", str(HERE / "client.py"), folder])
        Path(folder, "bin").mkdir()
        Path(stand_in.path).write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        Path(stand_in.path).chmod(0o755)
        # Each child gets the PYTHONPATH of its client.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [python, HERE / "server.py", folder, *modules]
        # If pytest is killed, its closed input ends the server. In a session of its own, no Ctrl-C reaches it.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, cwd=folder, start_new_session=True
        ) as server:
            assert server.stdout.readline() == b"ready\n", f"the server for {python} did not start"
            try:
                yield stand_in
            finally:
                # A process that a test forked may hold its input open.
                server.terminate()
