"""`server.py FOLDER MODULES` imports the modules, and forks a child for each client of FOLDER/socket.

It runs no torch operation: the threads that one starts would be missing in a child. It also runs in other
environments, so it needs only the standard library.
"""

import builtins
import contextlib
import gc
import importlib
import importlib.util
import io
import marshal
import os
import platform
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import types
from pathlib import Path


def accept_clients(folder):
    """Returns only in a forked process, with its client's connection."""
    # Nobody waits for the forked processes.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            connection, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    os._exit(0)


def supervise(child, connection):
    """Tells the client how the child ended, and kills the child if the client ends first."""

    def kill_with_client():
        with contextlib.suppress(OSError):
            connection.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_with_client).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(OSError):
        connection.sendall(b"%d\n" % status)
    os._exit(0)


def take_streams(descriptors):
    unbuffered = bool(os.environ.get("PYTHONUNBUFFERED"))
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        os.dup2(descriptors[number], number)
        os.close(descriptors[number])
        buffering = 0 if unbuffered and name != "stdin" else -1
        binary = open(number, "rb" if name == "stdin" else "wb", buffering, closefd=False)  # noqa: SIM115
        old = getattr(sys, name)
        by_line = name == "stderr" or binary.isatty()
        stream = io.TextIOWrapper(binary, old.encoding, old.errors, line_buffering=by_line, write_through=unbuffered)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def take_settings(request):
    os.chdir(request["directory"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["environment"])
    tempfile.tempdir = None
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in request["ignored"]:
        signal.signal(number, signal.SIG_IGN)


def reseed():
    """Or every child would draw the same numbers. `random` sees to that itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def run(arguments):
    """As `python ARGUMENTS` does, in the same order."""
    first, *rest = arguments
    sys.orig_argv = [sys.executable, *arguments]
    sys.argv = [first, *rest[1:]] if first in ("-c", "-m") else arguments
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    main.__builtins__ = builtins
    if paths := os.environ.get("PYTHONPATH"):
        sys.path[:0] = map(os.path.abspath, paths.split(os.pathsep))
    importlib.invalidate_caches()
    sys.modules.pop("sitecustomize", None)
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    except Exception as error:
        print(f"Error in sitecustomize:\n{type(error).__name__}: {error}", file=sys.stderr)

    if first == "-c":
        sys.path.insert(0, "")
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    elif first == "-m":
        sys.path.insert(0, os.getcwd())
        # The function that the interpreter itself calls.
        runpy._run_module_as_main(rest[0])
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(first)))
        main.__file__ = os.path.join(os.getcwd(), first)
        try:
            source = Path(first).read_bytes()
        except OSError as error:
            print(f"{sys.executable}: can't open file {main.__file__!r}: {error.strerror}", file=sys.stderr)
            sys.exit(2)
        exec(compile(source, main.__file__, "exec"), vars(main))


def main(folder, modules):
    # Python put this file's folder there.
    del sys.path[0]
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    # A child's collections then leave these objects alone, and copy none of their pages.
    gc.freeze()
    gc.enable()
    # A child then warms no heap, which takes longer than most tests' work.
    platform.libc_ver = lambda: ("", "")

    connection = accept_clients(folder)
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as requests:
        request = marshal.load(requests)
    if child := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        supervise(child, connection)

    # As the client leads its own, a signal to the program's group must not reach the server.
    os.setsid()
    take_settings(request)
    take_streams(descriptors)
    reseed()
    # What the program starts with it is forked too.
    sys.executable = str(folder / "bin/python")
    (folder / f"{request['client']}.pid").write_text(str(os.getpid()))
    with connection:
        connection.sendall(b"%d\n" % os.getpid())
    # The interpreter then ends as ever: it prints an exception, joins threads and calls the atexit handlers.
    run(request["arguments"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
