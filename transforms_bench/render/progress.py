"""Progress on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ..model.files import harmless
from ..model.interfaces import Progress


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
            # The first item may carry the set-up, which says nothing of the rest.
            start = start if done else time.monotonic()
            done = done + 1
            elapsed = time.monotonic() - start
            if done < total and done * 4 // total > (done - 1) * 4 // total and elapsed > 5:
                self.say(f"{title}: {done}/{total}, about {elapsed / (done - 1) * (total - done):.0f} s left")

        self.say(f"{title} ...")
        yield advance


class BarProgress(LogProgress):
    @contextlib.contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[], object]]:
        from tqdm import tqdm

        class Bar(tqdm):
            # tqdm's monitor is a background thread, which would run while a step is on the clock.
            monitor_interval = 0

        with Bar(
            total=total, desc=harmless(title), leave=False, miniters=1, mininterval=0.25, dynamic_ncols=True
        ) as bar:
            yield bar.update


def progress_on_stderr() -> Progress:
    return BarProgress() if sys.stderr.isatty() else LogProgress()
