"""Watching a block of code in this process. Where a command is killed, a block is left by an exception."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from ..model.enums import WatchEnding
from ..model.interfaces import Progress
from ..results.schema import Record
from ..runtime.attach.watching.files import FileGuard
from ..runtime.attach.watching.watcher import Watcher
from ..study.schema import Study
from .gathering import open_gathering

_INTERRUPTED_STATUS = 130


class _LeftEarly(BaseException):
    """No Exception, so that the training's own `except Exception` lets it pass."""


@contextlib.contextmanager
def watch_block(
    study: Study, batches: int | None, progress: Progress, on_end: Callable[[Record], None]
) -> Iterator[Record]:
    """It gives the record, which is filled in however the block ends. `on_end` is called then."""
    own_thread = threading.get_ident()

    def stop() -> None:
        if threading.get_ident() == own_thread:
            raise _LeftEarly

    def end_before(path: str) -> None:
        gathering.watched.spared_file = path
        watcher.stop_soon()
        # That ends any other thread without a traceback.
        raise _LeftEarly if threading.get_ident() == own_thread else SystemExit

    with open_gathering(study, batches, "", progress) as gathering:
        files = FileGuard(gathering.settings, end_before, saves=None)
        watcher = Watcher(gathering.settings, stop)
        watcher.start()
        if batches:
            files.start()
        ending = WatchEnding.EXITED
        status = 0
        try:
            yield gathering.record
        except _LeftEarly:
            ending = WatchEnding.OLD_FILE if gathering.watched.spared_file else WatchEnding.BATCHES
        except BaseException as error:
            status = _INTERRUPTED_STATUS if isinstance(error, KeyboardInterrupt) else 1
            raise
        finally:
            files.close()
            watcher.close()
            outcome = gathering.finish(ending, status)
            if outcome.saved_to and outcome.saved_to.parent == gathering.folder.parent:
                progress.say(f"Result saved to {outcome.saved_to}")
            on_end(outcome.record)
