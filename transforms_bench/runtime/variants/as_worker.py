"""Having this process act as a DataLoader's worker, for a Dataset that expects to run in one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torch.utils.data import DataLoader
from torch.utils.data._utils import worker

T = TypeVar("T")


def worker_info(dataset: Any) -> Any:
    """Of the only worker, so that a stream which shares itself out gives all of its samples."""
    return worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=dataset)


def call_as_worker(info: Any, call: Callable[..., T], *arguments: Any) -> T:
    """`get_worker_info()` gives `info` meanwhile."""
    before = worker._worker_info
    worker._worker_info = info
    try:
        return call(*arguments)
    finally:
        worker._worker_info = before


class ActingWorker:
    """Makes a Dataset's calls as its loader's worker would. Where the loader has no workers, they are plain calls."""

    def __init__(self, loader: DataLoader[Any] | None) -> None:
        self.info = None
        self._initialise: Callable[[int], None] | None = None
        if loader is not None and loader.num_workers:
            self.info = worker_info(loader.dataset)
            self._initialise = loader.worker_init_fn
        self._has_started = False
        self._datasets: list[Any] = []
        self._undo = contextlib.ExitStack()

    def start(self) -> None:
        """Runs the `worker_init_fn`, unless that has been done."""
        if not self._initialise or self._has_started:
            return
        self._has_started = True
        saved = [dict(vars(one)) for one in self._datasets]
        try:
            self.call(self._initialise, 0)
        finally:
            for one, before in zip(self._datasets, saved):
                if vars(one).keys() != before.keys() or any(vars(one)[name] is not before[name] for name in before):
                    self._undo.callback(_put_back, one, before)

    def call(self, call: Callable[..., T], *arguments: Any) -> T:
        return call_as_worker(self.info, call, *arguments)

    @contextlib.contextmanager
    def undone(self, objects: Iterable[Any]) -> Iterator[None]:
        """A real worker sets up its own copy of the Dataset. So those of these objects that it changes are put back.

        The others keep what making samples has done to them, since only a part of that could be undone.
        """
        self._datasets = [one for one in objects if _is_dataset_with_attributes(one)]
        try:
            yield
        finally:
            self._has_started = False
            self._undo.close()


def _put_back(dataset: Any, attributes: dict[str, Any]) -> None:
    vars(dataset).clear()
    vars(dataset).update(attributes)


def _is_dataset_with_attributes(one: Any) -> bool:
    gives_items = hasattr(type(one), "__getitem__") or hasattr(type(one), "__iter__")
    return gives_items and isinstance(getattr(one, "__dict__", None), dict)
