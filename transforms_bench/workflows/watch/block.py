"""Watching a block of code in this process."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from ...model.enums import WatchEnding
from ...model.interfaces import Progress
from ...results.schema import Record
from ...runtime.attach.watching.watcher import Watcher
from ...study.schema import Study
from .gathering import open_gathering

_INTERRUPTED_STATUS = 130


class _HadItsBatches(BaseException):
    """No Exception, so that the training's own `except Exception` lets it pass."""


@contextlib.contextmanager
def watch_block(
    study: Study, batches: int | None, progress: Progress, on_end: Callable[[Record], None]
) -> Iterator[Record]:
    """It gives the record, which is filled in however the block ends. `on_end` is called then."""
    own_thread = threading.get_ident()

    def stop() -> None:
        if threading.get_ident() == own_thread:
            raise _HadItsBatches

    with open_gathering(study, batches, "", progress) as gathering:
        watcher = Watcher(gathering.settings, stop)
        watcher.start()
        ending = WatchEnding.EXITED
        status = 0
        try:
            yield gathering.record
        except _HadItsBatches:
            ending = WatchEnding.BATCHES
        except BaseException as error:
            status = _INTERRUPTED_STATUS if isinstance(error, KeyboardInterrupt) else 1
            raise
        finally:
            watcher.close()
            on_end(gathering.finish(ending, status).record)
