"""Passing signals on to a command that shares our process group, so that it gets each of them once.

Ctrl-C and a scheduler signal the whole group, and a second SIGINT from us would cut a script's last save short. A
handler is not told who else got its signal. So a shell stands in the group as a witness, and prints each that it gets.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator

# These cannot be caught, end no process, or tell of a fault that would come again as soon as a handler returned.
_NOT_PASSED_ON = "KILL STOP CHLD CONT TSTP TTIN TTOU URG WINCH INFO SEGV BUS FPE ILL"
# For a signal to the whole group or job to reach the witness too.
_WITNESS_S = 0.1


class SignalRelay:
    """It collects the signals that we get."""

    def __init__(self, numbers: list[int]) -> None:
        self.received: list[int] = []
        traps = "".join(f"trap 'echo {number}; signalled=1' {number}; " for number in numbers)
        script = f'{traps}echo; while signalled=; read _ || [ "$signalled" ]; do :; done'
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}
        )
        assert self._witness.stdout
        self._told = self._witness.stdout.fileno()
        os.read(self._told, 1)
        os.set_blocking(self._told, False)

    def take_witnessed(self) -> set[int]:
        with contextlib.suppress(BlockingIOError):
            return set(map(int, os.read(self._told, 2**16).split()))
        return set()

    def pass_on(self, command: subprocess.Popen[bytes]) -> None:
        if not self.received:
            return
        count = len(self.received)
        time.sleep(_WITNESS_S)
        witnessed = self.take_witnessed()
        own = [number for number in self.received[:count] if number not in witnessed]
        # What has come meanwhile may have been witnessed too, as with `timeout`, which signals us and then the group.
        self.received[:] = [number for number in self.received[count:] if number not in witnessed]
        for number in own:
            command.send_signal(number)

    def close(self) -> None:
        self._witness.kill()
        self._witness.communicate()


@contextlib.contextmanager
def relayed_signals() -> Iterator[SignalRelay]:
    """Within the block, none ends this process. One that is ignored, as under nohup, stays so for the command."""
    left_alone = {getattr(signal, f"SIG{name}", None) for name in _NOT_PASSED_ON.split()}
    numbers = [int(one) for one in signal.valid_signals() - left_alone if signal.getsignal(one) is not signal.SIG_IGN]
    relay = SignalRelay(numbers)
    with contextlib.ExitStack() as restore:
        restore.callback(relay.close)
        for number in numbers:
            previous = signal.signal(number, lambda received, _: relay.received.append(received))
            restore.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield relay
