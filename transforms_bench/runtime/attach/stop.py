"""Turning a script's process into a worker, at the loader that was chosen. The script never goes on."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from typing import Any

from ...model.errors import InputError
from ...model.loaders import ScriptLoaders, SeenLoader
from ..worker.requirements import missing_requirement
from .applying import apply_file
from .channel import CALLS, HookSettings
from .choice import LoaderChoice, MadeLoader
from .main_module import keep_unguarded_script_from_workers
from .roles import has_process_group, own_rank

# A script may make one for each class or file.
_MOST_LISTED_LOADERS = 12


def serve_loader(
    settings: HookSettings, choice: LoaderChoice, candidates: list[MadeLoader], main_file: str | None
) -> str:
    """Returns only with the reason why this process cannot be measured."""
    settings.is_stopped = True
    settings.pass_on()
    _drop_signal_handlers()
    _restore_streams()
    if problem := missing_requirement("torchvision", "PIL", "numpy"):
        return problem

    from multiprocessing.connection import Client

    from ..runner import LocalRunner
    from ..worker import wire
    from ..worker.serving import serve

    if main_file:
        sys.modules["__main__"].__file__ = main_file
        keep_unguarded_script_from_workers(main_file)
    if settings.apply:
        try:
            apply_file(settings.apply, choice.candidate.loader)
        except InputError as error:
            return str(error)
    connection = Client(os.path.join(settings.folder, CALLS), "AF_UNIX")
    # Or the workers would keep the connection open, and hide a crash of this process.
    os.register_at_fork(after_in_child=connection.close)
    wire.send(connection, (_describe(choice, candidates), main_file, os.getpid()))
    serve(connection, LocalRunner(settings.time_limit, choice.candidate.loader, interruptible=False))


def _drop_signal_handlers() -> None:
    """A handler may save a checkpoint when a scheduler's signal comes. SIGCHLD is torch's, and SIGIO the lifeline's."""
    signal.setitimer(signal.ITIMER_REAL, 0)
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals() - {signal.SIGCHLD, signal.SIGIO}:
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)


def _restore_streams() -> None:
    """The script may have redirected these, and will never put them back or flush them."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    sys.stdout = sys.stderr = sys.__stderr__


def _describe(choice: LoaderChoice, candidates: list[MadeLoader]) -> ScriptLoaders:
    numbers = {candidate: number for number, candidate in enumerate(candidates, 1)}
    others = [candidate for candidate in candidates if candidate is not choice.candidate]
    rank = own_rank()
    return ScriptLoaders(
        taken=_seen(choice.candidate, numbers[choice.candidate]),
        reason=choice.reason,
        others=[_seen(candidate, numbers[candidate]) for candidate in others[:_MOST_LISTED_LOADERS]],
        rank=rank.number,
        processes=rank.local_count or (rank.count if has_process_group() else 1),
    )


def _seen(candidate: MadeLoader, number: int) -> SeenLoader:
    from torch.utils.data import IterableDataset

    from ..variants.user_dataset import batch_size_of, length_of

    loader: Any = candidate.loader
    return SeenLoader(
        number,
        loader_class=type(loader).__name__,
        dataset_class=type(loader.dataset).__name__,
        length=length_of(loader.dataset),
        batch_size=batch_size_of(loader),
        workers=loader.num_workers,
        use=candidate.use,
        line=candidate.line,
        made_line=candidate.made_line,
        is_stream=isinstance(loader.dataset, IterableDataset),
    )
