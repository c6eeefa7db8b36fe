"""What is tuned: a DataLoader. A variant that has none gets one, and a list of steps also gets a Dataset."""

import io
import itertools
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from PIL import Image
from torch.utils.data import DataLoader, Dataset, get_worker_info
from torchvision.transforms import v2

from ..model.errors import InputError
from ..model.interfaces import Source
from ..model.loaders import Cell
from ..model.sample import StoredImage
from ..model.spec import TaskSpec
from ..model.tasks import TARGET_STEPS
from ..runtime.epochs.open_loader import OpenLoader
from ..runtime.loaders import handover
from ..runtime.loaders.dataset import DatasetMaker
from ..runtime.loaders.inputs import Inputs
from ..runtime.process.machine import has_started_cuda
from ..runtime.process.settings import OPENCV_THREADS, Settings, apply_settings, read_settings
from ..runtime.user_files.loading import describe_error
from ..runtime.variants.user_dataset import UserDataset, length_of
from ..runtime.variants.variant import Variant

T = TypeVar("T")
_BATCH_SIZE = 16


class Subject:
    """One variant of a runner."""

    def __init__(self, runner: Any, index: int, spec: TaskSpec, source: Source, ranks: int = 1) -> None:
        given = runner.makers[index]
        variant = given.variant
        own = variant.dataset
        self.name = str(variant.id)
        self.clock, self.seed, self.ranks = given.clock, spec.seed, ranks
        self._spec = spec
        self._settings = runner.guarded.settings_of(variant)
        self._script_settings = runner.guarded.task_settings if spec.script else None
        self.is_stream = bool(own and own.is_stream)
        self.has_own_loader = bool(own and own.loader is not None)
        self.has_opencv_threads = bool(spec.script) and read_settings().get(OPENCV_THREADS, 0) > 1
        # None where the user has given a Dataset.
        self.pipeline = None if own else _as_compose(variant)
        dataset = own.dataset if own else _StoredImages(_InputMaker(variant, source), self.pipeline)
        self.indices = list(own.indices) if own else list(range(len(source)))
        self.length = length_of(dataset) if own and not self.is_stream else None
        # A worker of ours must be forked, which OpenMP's threads and CUDA do not survive.
        self._can_fork = sys.platform == "linux" and variant.threads == 1 and not has_started_cuda()
        workers: dict[str, Any] = {"num_workers": 1, "multiprocessing_context": "fork"} if self._can_fork else {}
        shuffle = not self.is_stream
        self.loader: Any = own.loader if self.has_own_loader else None
        if self.loader is None:
            self.loader = DataLoader(dataset, _BATCH_SIZE, shuffle, collate_fn=handover.collate, **workers)
            own = UserDataset(self.loader)
            given = DatasetMaker(replace(variant, steps=[], dataset=own), own, given.recorder, given.clock, spec)
        self._timed = given

    def open(self, cell: Cell) -> OpenLoader:
        """Only a script's loader has threads of its own."""
        settings = self._script_settings if cell.keeps_threads else None
        cell = replace(cell, keeps_threads=bool(settings))
        # The pickle of a spawned worker must have the Dataset itself, with its mark.
        return OpenLoader(
            self._timed, cell, replace(self._spec, script=True), settings or self._settings, None, self.clock
        )

    def in_worker(self, work: Callable[[UserDataset], T]) -> T:
        """Where the loader has workers, one of them does it. The Dataset here stays as the script has made it."""
        loader = self.loader
        job = _Job(work, self.indices, None if self._script_settings else self._settings)
        if not loader.num_workers:
            found = job.run(loader.dataset)
        else:
            forks = self._can_fork and not self._spec.script
            one_batch = DataLoader(
                loader.dataset,
                batch_size=None,
                sampler=None if self.is_stream else self.indices[:1],
                num_workers=1,
                collate_fn=job,
                worker_init_fn=loader.worker_init_fn,
                multiprocessing_context="fork" if forks else loader.multiprocessing_context,
            )
            try:
                (found,) = itertools.islice(one_batch, 1)
            except Exception as error:
                raise InputError(f"making a sample fails: {describe_error(error)}") from None
        if isinstance(found, Exception):
            raise found
        return found


@dataclass
class _Job:
    """It stands in for a collate_fn, which is the one place where a worker runs code and sends the result back."""

    work: Callable[[UserDataset], Any]
    indices: list[Any]
    settings: Settings | None
    has_run: bool = False

    def __call__(self, _: Any) -> Any:
        info = get_worker_info()
        assert info
        # A stream's worker goes on to a second batch.
        is_first, self.has_run = not self.has_run, True
        return self.run(info.dataset) if is_first else None

    def run(self, dataset: Any) -> Any:
        apply_settings(self.settings or {}, read_settings())
        own = UserDataset(dataset)
        own.indices = self.indices
        try:
            return self.work(own)
        except InputError as error:
            return error
        except Exception:  # It is ours, and must not be taken for the Dataset's.
            return RuntimeError(traceback.format_exc())


def _as_compose(variant: Variant) -> Any:
    # The step that turns COCO's records into a target is the dataset's, and no part of the pipeline.
    return v2.Compose(
        [step.call for step in variant.steps if step.name not in TARGET_STEPS.values()] or [v2.Identity()]
    )


class _InputMaker:
    """It has slots, so that no search for transforms finds the variant's steps a second time."""

    __slots__ = ("_source", "_variant")

    def __init__(self, variant: Variant, source: Source) -> None:
        self._variant = variant
        self._source: Any = source

    def __len__(self) -> int:
        return len(self._source)

    def inputs(self, position: int) -> tuple[Any, ...]:
        stored = Inputs(self._source[position], decode=False)
        inputs, _ = stored.decoded_by(_decode_as_datasets_do, self._variant, time.perf_counter_ns)
        first = self._variant.steps[0]
        return tuple(first.call(*inputs)) if first.name in TARGET_STEPS.values() else inputs


def _decode_as_datasets_do(encoded: bytes, keep_mode: bool) -> Image.Image:
    image = Image.open(io.BytesIO(encoded))
    return image.convert("RGB") if image.mode == "RGB" else StoredImage(0, encoded, keep_mode=keep_mode).decode()


class _StoredImages(Dataset[Any]):
    """A variant's list of steps on the samples of a run."""

    def __init__(self, maker: _InputMaker, transform: Any) -> None:
        self._maker = maker
        self.transform = transform

    def __len__(self) -> int:
        return len(self._maker)

    def __getitem__(self, position: int) -> Any:
        return self.transform(*self._maker.inputs(position))
