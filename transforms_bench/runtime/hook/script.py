"""The hook of --script and --command, which follows one process until it reaches the training loader.

It imports nothing heavy, and does nothing until the script imports torch. Training must never begin, since it might
replace a checkpoint. So the process is stopped at a loader or at the first sign of training, and it ends if the engine
does.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..patches import around_import
from ..process import die_with, is_loaders_worker
from .exiting import (
    ExitWatch,
    before_exit,
    drop_exit_handlers,
    has_work_in_progress,
    note_temporary_folders,
    uncaught_error,
)
from .settings import LIFELINE, MADE_AT, MEASURING, HookSettings, LoaderChoice, LoaderChooser, ProcessExit

if TYPE_CHECKING:
    from .interception import Sign, SignKind


def install() -> None:
    settings = HookSettings.from_environment()
    if settings is None:
        return
    note_temporary_folders(settings.folder)
    if settings.is_stopped:
        # A spawned worker imports the script again, which may register its exit handlers there too.
        before_exit(drop_exit_handlers)
    else:
        ScriptHook(settings).install()


def _seed_generators(seed: int) -> None:
    import random

    import torch

    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    with contextlib.suppress(ImportError):
        import numpy

        numpy.random.seed(seed)


class ScriptHook:
    """Follows one process of the command, until it reaches the loader that is to be measured."""

    def __init__(self, settings: HookSettings) -> None:
        self._settings = settings
        self._chooser = LoaderChooser(settings.nth_loader)
        self._lifeline: socket.socket | None = None
        # Python forgets it once the script has ended.
        self._main_file: str | None = None
        self._stopping = threading.Lock()
        # The parameters of each optimizer that has stepped, by the list's id.
        self._stepped: dict[int, Any] = {}
        # The script's other threads at the time of the stop.
        self._stopped_threads: list[threading.Thread] = []

    def install(self) -> None:
        settings = self._settings
        is_started_by_engine = os.getppid() == settings.engine_id or sys.argv[0] == settings.script
        if settings.main_id is None and is_started_by_engine:
            settings.main_id = os.getpid()
            settings.pass_on()
        if settings.main_id == os.getpid():
            # The engine tells of an error, with the user's own line.
            sys.excepthook = lambda *_: None
        self._exits = ExitWatch()
        before_exit(self._on_exit)
        os.register_at_fork(after_in_child=self._forget_loaders)
        around_import("torch", before=self._hold_lifeline, after=self._intercept)

    def _hold_lifeline(self) -> None:
        if os.path.exists(os.path.join(self._settings.folder, MEASURING)):
            return  # The engine takes no more connections. A fork server from before the stop starts workers so.
        self._lifeline = socket.socket(socket.AF_UNIX)
        try:
            self._lifeline.connect(os.path.join(self._settings.folder, LIFELINE))
        except OSError:
            # Without the engine, it would train for real.
            os.write(2, b"transforms-bench has ended or is on another machine, so this process ends too.\n")
            os._exit(1)
        die_with(self._lifeline.fileno())

    def _intercept(self) -> None:
        from .interception import intercept

        intercept(self)
        if self._settings.seed is not None:
            _seed_generators(self._settings.seed)

    def made(self, loader: Any) -> None:
        from ..user_code import is_users

        if self._is_script():
            self._chooser.made(loader, self._line())
            stack = [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe())]
            MADE_AT[id(loader)] = [(code, line) for code, line in stack if is_users(code.co_filename)]

    def iterate(self, loader: Any, own_iter: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        from ..patches import iterator_proxy
        from .interception import has_gradients

        self._hold_if_stopped()
        if not self._is_script():
            return own_iter()
        self._stop_at(self._chooser.iterating(loader, self._line(), has_gradients()))

        def next_batch(iterator: Iterator[Any]) -> Any:
            batch = next(iterator)
            self._hold_if_stopped()
            if self._is_script():
                self._stop_at(self._chooser.gave_batch(loader))
            return batch

        return own_iter() if self._settings.nth_loader else iterator_proxy(own_iter(), next_batch)

    def before_sign(self, sign: Sign) -> None:
        self._hold_if_stopped()
        if self._is_script() and not self._is_step_of_set_up(sign):
            self._stop_at(self._chooser.before_training())
            self._give_up(ProcessExit(is_final=True, began_to_train=True))

    def after_sign(self, kind: SignKind) -> None:
        pass

    def _is_step_of_set_up(self, sign: Sign) -> bool:
        """Scripts step an optimizer once without gradients, to make its state or to quiet a scheduler's warning."""
        from .interception import SignKind

        if sign.kind != SignKind.OPTIMIZER or id(sign.tensors) in self._stepped:
            return False
        self._stepped[id(sign.tensors)] = sign.tensors
        return all(getattr(one, "grad", None) is None for one in sign.tensors)

    def _on_exit(self) -> None:
        self._hold_if_stopped()
        if not self._is_script():
            return
        error = uncaught_error()
        has_failed = error is not None or self._exits.has_failed
        if not has_failed:
            self._stop_at(self._chooser.ending())
        is_main = self._settings.main_id == os.getpid()
        if is_main:
            drop_exit_handlers()
        if is_main or error or self._chooser.iterated:
            from ..user_code import describe_error

            ending = ProcessExit(is_main, error=describe_error(error) if error else None)
            ending.left_work_running = is_main and not has_failed and has_work_in_progress()
            self._tell(ending)

    def _forget_loaders(self) -> None:
        """A forked helper must not take its parent's loader for its own when it ends."""
        self._chooser = LoaderChooser(self._settings.nth_loader)

    def _hold_if_stopped(self) -> None:
        """A thread of a stopped script goes no further."""
        if threading.current_thread() in self._stopped_threads:
            threading.Event().wait()

    def _is_script(self) -> bool:
        """False in a DataLoader's worker, and for the measuring itself."""
        return not self._stopping.locked() and not is_loaders_worker()

    def _line(self) -> str:
        from ..user_code import calling_line

        self._main_file = getattr(sys.modules["__main__"], "__file__", self._main_file)
        return calling_line()

    def _stop_at(self, choice: LoaderChoice | None) -> None:
        if choice is None:
            return
        if not self._stopping.acquire(blocking=False):
            threading.Event().wait()
        self._stopped_threads = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
        # No exception may reach the script: it would run its `finally` blocks, or be caught.
        try:
            from .stop import serve_loader

            problem = serve_loader(self._settings, choice, self._chooser.candidates(), self._main_file)
            self._give_up(ProcessExit(is_final=True, refusal=problem))
        except (EOFError, ConnectionError):
            pass  # The engine has ended.
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        finally:
            os._exit(1)

    def _give_up(self, ending: ProcessExit) -> None:
        self._tell(ending)
        # The engine ends all of the command at once. If this process went first, its parent might act on that.
        threading.Event().wait()

    def _tell(self, ending: ProcessExit) -> None:
        ending.iterated = len(self._chooser.iterated)
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        with contextlib.suppress(OSError):
            ending.write(self._settings.folder)
