"""Passing signals on to a command that shares our process group, so that it gets each of them once."""

import contextlib
import signal
import subprocess
from collections.abc import Iterator

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
# For a signal to the whole group or job to reach the witness too.
_WITNESS_S = 0.1


class SignalRelay:
    """Ctrl-C and a scheduler signal the whole group. A second SIGINT from us would cut a script's last save short.

    A handler is not told who else got its signal. So an idle process stands in the group, and dies of any such signal.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self._witness: subprocess.Popen[bytes] | None = None

    def place_witness(self) -> None:
        self.remove_witness()
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", "ulimit -c 0; read _"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={}
        )

    def remove_witness(self) -> None:
        if self._witness:
            self._witness.kill()
            self._witness.communicate()
            self._witness = None

    def pass_on(self, command: subprocess.Popen[bytes]) -> None:
        while self.received:
            number = self.received.pop(0)
            if not self._has_killed_witness(number):
                command.send_signal(number)

    def _has_killed_witness(self, number: int) -> bool:
        assert self._witness
        try:
            status = self._witness.wait(_WITNESS_S)
        except subprocess.TimeoutExpired:
            return False
        # Whatever else has come meanwhile was for the group too, as with `timeout`, which signals us and then that.
        self.received[:] = [other for other in self.received if other != number]
        self.place_witness()
        return status == -number


@contextlib.contextmanager
def relayed_signals() -> Iterator[SignalRelay]:
    """Within the block, none ends this process. One that is ignored, as under nohup, stays so for the command."""
    relay = SignalRelay()
    with contextlib.ExitStack() as restore:
        for name in _PASSED_ON:
            number = getattr(signal, name)
            if signal.getsignal(number) is not signal.SIG_IGN:
                previous = signal.signal(number, lambda received, _: relay.received.append(received))
                restore.callback(signal.signal, number, previous)
        restore.callback(relay.remove_witness)
        yield relay
