"""The processes of a user's command, however far they have moved from it."""

import contextlib
import os
import signal
import time

import psutil

_LONGEST_DYING_S = 5
_DYING_TICK_S = 0.01


class CommandProcesses:
    """The command, its descendants, and whatever has its mark in the environment, as a daemon does."""

    def __init__(self, command_id: int, mark: str) -> None:
        self._mark = mark
        self._roots: list[psutil.Process] = []
        self._groups = {command_id}
        self.add(command_id)

    def add(self, process_id: int) -> None:
        """With its descendants, and with its group if it leads one. A launcher gives each rank a group of its own."""
        with contextlib.suppress(psutil.Error, OSError):
            self._roots.append(psutil.Process(process_id))
            if os.getpgid(process_id) == process_id:
                self._groups.add(process_id)

    def with_torch(self) -> psutil.Process | None:
        """One that has loaded torch, where the system tells that."""
        for process in _with_descendants(self._roots):
            with contextlib.suppress(OSError), open(f"/proc/{process.pid}/maps", "rb") as maps:
                if b"/libtorch_python." in maps.read():
                    return process
        return None

    def end(self) -> None:
        """All are frozen first, so that none sees another die, and runs a handler or a `finally` block on that."""
        found: set[psutil.Process] = set()
        frozen: set[psutil.Process] = set()
        try:
            while new := _with_descendants([*self._roots, *self._strays()]) - found:
                found |= new
                running = {process for process in new if not _cleans_up(process)}
                frozen |= running
                _send(running, signal.SIGSTOP)
        finally:
            _send(frozen, signal.SIGKILL)
        deadline = time.monotonic() + _LONGEST_DYING_S
        while any(map(_is_alive, found)) and time.monotonic() < deadline:
            time.sleep(_DYING_TICK_S)
        _send(found - frozen, signal.SIGKILL)

    def _strays(self) -> list[psutil.Process]:
        """Those whose parent has ended are nobody's descendants."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) in self._groups or self._mark in "".join(process.environ().values()):
                    found.append(process)
        return found


def _with_descendants(roots: list[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for root in roots:
        if root not in found:
            with contextlib.suppress(psutil.Error):
                found |= {root, *root.children(recursive=True)}
    return found


def _cleans_up(process: psutil.Process) -> bool:
    """Such a helper acts once the others are gone, and then ends by itself.

    Python's and torch's free shared memory. The one that srun forks ends the job step on all nodes.
    """
    with contextlib.suppress(psutil.Error):
        parent = process.parent()
        if parent and process.name() == parent.name() == "srun":
            return True
        command = " ".join(process.cmdline())
        return "from multiprocessing.resource_tracker import main" in command or "torch_shm_manager" in command
    return False


def _send(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def is_running(process_id: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return _is_alive(psutil.Process(process_id))
    return False


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
