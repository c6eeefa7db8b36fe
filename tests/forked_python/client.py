"""`client.py FOLDER ARGUMENTS` has the server in FOLDER run `python ARGUMENTS`, and ends as that does."""

import contextlib
import marshal
import os
import resource
import signal
import socket
import sys

FORWARDED = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2]


def needs_a_fresh_interpreter(arguments):
    """A child can take neither the interpreter's own options nor files beside the standard streams."""
    if not arguments:
        return True
    if arguments[0].startswith("-") and arguments[0] not in ("-c", "-m"):
        return True
    # The listing also names the descriptor that read it, which is closed by now.
    return any(int(name) > 2 and os.path.exists(f"/dev/fd/{name}") for name in os.listdir("/dev/fd"))


def forward(number, child):
    with contextlib.suppress(ProcessLookupError):
        os.kill(child, number)


def end_with(status):
    if status >= 0:
        os._exit(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)


def main(folder, *arguments):
    if needs_a_fresh_interpreter(arguments):
        os.execv(sys.executable, [sys.executable, *arguments])
    # Signals wait until there is a child to take them.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
    request = {
        "client": os.getpid(),
        "arguments": list(arguments),
        "environment": dict(os.environ),
        "directory": os.getcwd(),
        "umask": os.umask(0),
        "ignored": [int(number) for number in FORWARDED if signal.getsignal(number) == signal.SIG_IGN],
    }
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.path.join(folder, "socket"))
    socket.send_fds(connection, [b"."], [0, 1, 2])
    connection.sendall(marshal.dumps(request))
    replies = connection.makefile()
    child = int(replies.readline())
    for number in FORWARDED:
        signal.signal(number, lambda number, _: forward(number, child))
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    end_with(int(replies.readline()))


if __name__ == "__main__":
    main(*sys.argv[1:])
