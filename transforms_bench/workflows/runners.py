"""Where variants run: in this process, or in one worker for each --python."""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol

from ..model.errors import InputError
from ..model.sample import Sample
from ..model.spec import Spec
from ..runtime.remote import Worker, WorkerLost
from ..runtime.snapshot import Snapshot
from ..runtime.timer import Timing
from ..study.schema import Study


class Runner(Protocol):
    def environment(self, threads: list[int], device: str) -> dict[str, Any]: ...
    def full_environment(self) -> str: ...
    def select(self, spec: Spec) -> dict[str, Any]: ...
    def load(self, sample: Sample) -> None: ...
    def time(self, index: int, seed: int) -> Timing: ...
    def snapshot(self, index: int, seed: int) -> Snapshot: ...


# By interpreter name; None is this process.
Runners = dict[str | None, Runner]


@contextlib.contextmanager
def open_runners(study: Study, in_memory: Any = None) -> Iterator[Runners]:
    if not study.python:
        from ..runtime.bench import Bench
        from ..runtime.state import preserved_state

        with preserved_state(study.device):
            yield {None: Bench(study.time_limit, in_memory)}
        return
    workers = [Worker(name, path, study.time_limit) for name, path in study.python.items()]
    try:
        start(workers)
        yield {worker.name: worker for worker in workers}
    except WorkerLost as lost:  # While measuring, the engine handles this itself.
        raise InputError(f"--python {lost.worker.name}: {lost}. Check that the pipeline loads there.") from None
    finally:
        for worker in workers:
            worker.stop()


def start(workers: list[Worker]) -> None:
    for worker in workers:
        worker.launch()
    for worker in workers:
        worker.wait_ready()
