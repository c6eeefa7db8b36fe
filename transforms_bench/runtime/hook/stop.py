"""Turning a script's process into a worker, at the loader that was chosen.

The thread that asked for the loader serves the engine from then on, and never returns. So no `finally` block, exit
handler or signal handler of the script's runs.
"""

from __future__ import annotations

import ast
import contextlib
import multiprocessing.spawn
import os
import pickle
import signal
import sys
import threading
import traceback
import types
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from ..model.messages import ScriptLoaders, SeenLoader
from ..model.names import InputError
from ..patches import Patches
from ..process import has_process_group, missing_requirement, own_rank
from ..user_code import apply_file
from .settings import CALLS, HookSettings, LoaderChoice, MadeLoader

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

    from ..channel import send, serve
    from ..runner import LocalRunner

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
    send(connection, (_describe(choice, candidates), main_file, os.getpid()))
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

    from ..variants.datasets import batch_size_of, length_of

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


# --- A spawned worker imports the script. One that has no guard for `__main__` would run again there, and train.


def keep_unguarded_script_from_workers(main_file: str) -> None:
    """The workers then have all that the script imported, but nothing that it defined itself."""
    if _is_behind_guard(main_file):
        return
    own_preparation = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {key: value for key, value in own_preparation(name).items() if not key.startswith("init_main_from")}

    def reducer_override(_: Any, value: Any) -> Any:
        is_defined_there = isinstance(value, (type, types.FunctionType)) and value.__module__ == "__main__"
        if is_defined_there and multiprocessing.context.get_spawning_popen():
            raise pickle.PicklingError(
                f"a spawned worker would run the script again to get {value.__name__}. "
                'Put the script\'s work under: if __name__ == "__main__":'
            )
        return NotImplemented

    patches = Patches()
    patches.set(multiprocessing.spawn, "get_preparation_data", get_preparation_data)
    patches.set(ForkingPickler, "reducer_override", reducer_override)


def _is_behind_guard(main_file: str) -> bool:
    """Whether the line that is running lies under an `if` on `__name__`. Where none is running, any will do."""
    try:
        body = ast.parse(Path(main_file).read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False
    guards = [node for node in body if isinstance(node, ast.If) and "__name__" in ast.dump(node.test)]
    for frame, line in traceback.walk_stack(None):
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename == main_file:
            return any(guard.lineno <= line <= (guard.end_lineno or line) for guard in guards)
    return bool(guards)
