"""Progress on standard error.

A terminal gets a bar, and a log a few plain lines. Neither has a thread, which would run while a step is on the clock.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ..runtime.model.files import harmless
from ..runtime.model.messages import Progress

# A stage that is shorter gets no line but its title.
_QUIET_S = 5


class LogProgress(Progress):
    """A few plain lines on standard error: one at each quarter, once a stage has taken a while."""

    def say(self, message: str) -> None:
        # A closed log must not cost the run.
        with contextlib.suppress(OSError):
            print(harmless(message), file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[], object]]:
        start = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal start, done
            if done == 0:
                # The first item may carry the set-up, which says nothing of the rest.
                start = time.monotonic()
            done += 1
            elapsed = time.monotonic() - start
            if done < total and _ends_a_quarter(done, total) and elapsed > _QUIET_S:
                seconds_left = elapsed / (done - 1) * (total - done)
                self.say(f"{title}: {done}/{total}, about {seconds_left:.0f} s left")

        self.say(f"{title} ...")
        yield advance


def _ends_a_quarter(done: int, total: int) -> bool:
    return done * 4 // total > (done - 1) * 4 // total


class BarProgress(LogProgress):
    """A bar for each stage, for a terminal."""

    @contextlib.contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[], object]]:
        from tqdm import tqdm

        class Bar(tqdm):
            """tqdm without its monitor, a background thread that would run while a step is on the clock."""

            monitor_interval = 0

        with Bar(
            total=total, desc=harmless(title), leave=False, miniters=1, mininterval=0.25, dynamic_ncols=True
        ) as bar:
            yield bar.update


def progress_on_stderr() -> Progress:
    return BarProgress() if sys.stderr.isatty() else LogProgress()
