"""Passing signals on to a command, so that it gets each of them once.

Ctrl-C signals the whole group and a scheduler the whole job, and a second SIGINT from us would cut a script's last
save short. A handler is not told who else got its signal. So one shell stands in our process group as a witness, and
another outside it, which only a scheduler's signal reaches.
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


class _Witness:
    """A shell that does nothing but tell of its signals."""

    def __init__(self, numbers: list[int], is_in_group: bool) -> None:
        traps = "".join(f"trap 'echo {number}; signalled=1' {number}; " for number in numbers)
        script = f'{traps}echo; while signalled=; read _ || [ "$signalled" ]; do :; done'
        pipe = subprocess.PIPE
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=pipe, stdout=pipe, env={}, start_new_session=not is_in_group
        )
        assert self._shell.stdout
        self._told = self._shell.stdout.fileno()
        os.read(self._told, 1)
        os.set_blocking(self._told, False)

    def take_signals(self) -> set[int]:
        with contextlib.suppress(BlockingIOError):
            return set(map(int, os.read(self._told, 2**16).split()))
        return set()

    def close(self) -> None:
        self._shell.kill()
        self._shell.communicate()


class SignalRelay:
    """It collects the signals that we get."""

    def __init__(self, numbers: list[int]) -> None:
        self.received: list[int] = []
        self._witnesses = _Witness(numbers, is_in_group=True), _Witness(numbers, is_in_group=False)

    def take_witnessed(self) -> list[set[int]]:
        """Those that came to our group, and those that came to the whole job."""
        return [witness.take_signals() for witness in self._witnesses]

    def pass_on(self, command: subprocess.Popen[bytes]) -> None:
        if not self.received:
            return
        count = len(self.received)
        time.sleep(_WITNESS_S)
        of_group, of_job = self.take_witnessed()
        own = [number for number in self.received[:count] if number not in of_group]
        # What has come meanwhile may have been witnessed too, as with `timeout`, which signals us and then the group.
        self.received[:] = [number for number in self.received[count:] if number not in of_group]
        for number in own:
            command.send_signal(number)
        with contextlib.suppress(ProcessLookupError):
            # Started by a shell, a command that makes a group of its own would have had that one signalled.
            if os.getpgid(command.pid) == command.pid:
                for number in of_group - of_job:
                    os.killpg(command.pid, number)

    def close(self) -> None:
        for witness in self._witnesses:
            witness.close()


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
