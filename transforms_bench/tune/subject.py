"""What is tuned: a DataLoader.

A variant that has none gets one, and a list of steps also gets a Dataset, so that all are measured alike. The search
runs in a worker of that loader, where the Dataset expects to be.
"""

from __future__ import annotations

import contextlib
import enum
import inspect
import io
import itertools
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, get_worker_info
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ..runtime.epochs import OpenLoader
from ..runtime.model.messages import Cell, Source
from ..runtime.model.names import InputError
from ..runtime.model.samples import StoredImage
from ..runtime.model.tasks import TARGET_STEPS, TaskSpec, is_user_file
from ..runtime.process import has_started_cuda
from ..runtime.state import OPENCV_THREADS, Settings, apply_settings, read_settings
from ..runtime.timing.libraries import is_function, is_sequence, library_of
from ..runtime.timing.tree import ATTRIBUTE, FIELD, GLOBAL, ITEM, Tree
from ..runtime.user_code import describe_error, file_of, last_loaded
from ..runtime.variants.datasets import UserDataset, length_of
from ..runtime.variants.inputs import Inputs
from ..runtime.variants.makers import DatasetMaker, collate_samples
from ..runtime.variants.variant import Variant
from .rewrites import Appendix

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
            self.loader = DataLoader(dataset, _BATCH_SIZE, shuffle, collate_fn=collate_samples, **workers)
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


# --- The written file's `pipeline`: the whole transform after `speed_up`, for callers that have none of their own.
#
# That of a .py file is imported from there. That of a built-in task is written out, step by step.

_HOMES = {"v2": v2, "transforms": transforms, "tv_tensors": tv_tensors}
_ACCESS = {ITEM: "[{!r}]", ATTRIBUTE: ".{}", FIELD: ".{}", GLOBAL: ".__globals__[{!r}]"}
# Arguments that are kept under another name.
_KEPT_AS = {"sampler_options": "options"}
_FROM_FILE = '''def __getattr__(name):
    """`pipeline` is your own object after speed_up(). Your file is imported only when that is asked for."""
    if name != "pipeline":
        raise AttributeError(name)
    sys.path.insert(0, str((Path(__file__).parent / {folder!r}).resolve()))
    variant = importlib.import_module({module!r}).variants[{variant!r}]
    return globals().setdefault(name, speed_up({transform}))


if __name__ == "<run_path>":  # runpy gives only the names that are set.
    pipeline = __getattr__("pipeline")'''


class _Unspellable(Exception):
    """No expression makes this object again."""


def pipeline_ending(subject: Subject, spec: TaskSpec, output: Path) -> Appendix | None:
    """None where the transform can be neither imported nor made again."""
    if spec.script:
        return None
    if is_user_file(spec.task) and not spec.variants:
        return _imported(Path(spec.task), subject, output)
    with contextlib.suppress(_Unspellable):
        ending = Appendix(imports=[("torchvision.transforms", "v2")])
        steps = "".join(f"    {_spell(step, ending)},\n" for step in getattr(subject.pipeline, "transforms", ()))
        ending.text = f"# A new pipeline like the one that was tuned.\npipeline = speed_up(v2.Compose([\n{steps}]))"
        return ending if steps else None
    return None


def _imported(file: Path, subject: Subject, output: Path) -> Appendix | None:
    is_another_module = file.stem == output.stem or file_of(sys.modules.get(file.stem)) not in ("", str(file))
    if "." in file.stem or is_another_module:
        return None
    given = last_loaded().variants[subject.name]
    imports = [("", "importlib"), ("", "sys"), ("pathlib", "Path")]
    if subject.pipeline is None:
        nodes = [node for node in Tree(subject.loader.dataset).descendants() if not is_function(node.target)]
        if not nodes or any(key.kind not in _ACCESS for key in nodes[0].path):
            return None
        dataset = "variant.dataset" if isinstance(given, DataLoader) else "variant"
        transform = dataset + "".join(_ACCESS[key.kind].format(key.name) for key in nodes[0].path)
    elif is_sequence(given) or (callable(given) and not is_function(given) and not library_of(given)):
        transform = "variant"
    else:
        transform = "v2.Compose(tree_flatten(variant)[0])"
        imports += [("torch.utils._pytree", "tree_flatten"), ("torchvision.transforms", "v2")]
    folder = os.path.relpath(file.parent, output.parent)
    return Appendix(
        _FROM_FILE.format(folder=folder, module=file.stem, variant=subject.name, transform=transform), imports
    )


def _spell(value: Any, ending: Appendix) -> str:
    """It adds to the ending's needs what the expression names."""
    if value is None or type(value) in (bool, int, float, str, torch.dtype):
        return repr(value)
    if type(value) in (list, tuple):
        items = ", ".join(_spell(item, ending) for item in value)
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    if type(value) is dict:
        return "{" + ", ".join(f"{_spell(key, ending)}: {_spell(one, ending)}" for key, one in value.items()) + "}"
    if isinstance(value, enum.Enum):
        return f"{_spell(type(value), ending)}.{value.name}"
    if not isinstance(value, type):
        arguments = ", ".join(f"{name}={_spell(one, ending)}" for name, one in _arguments_of(value).items())
        return f"{_spell(type(value), ending)}({arguments})"
    for home, module in _HOMES.items():
        if value in vars(module).values():
            ending.imports.append((module.__name__.rpartition(".")[0], home))
            return f"{home}.{value.__name__}"
    if not value.__module__.startswith("transforms_bench.runtime.tasks."):
        raise _Unspellable
    ending.definitions.append((value.__module__, value.__name__))
    return value.__name__


def _arguments_of(step: Any) -> dict[str, Any]:
    """Those that differ from their defaults. ColorJitter keeps an argument of 0 as None, which it does not take."""
    found = {}
    for name, parameter in inspect.signature(type(step)).parameters.items():
        value = getattr(step, name if hasattr(step, name) else _KEPT_AS.get(name, name), parameter.default)
        if repr(value) != repr(parameter.default) and (value is not None or parameter.default != 0):
            found[name] = value
    with contextlib.suppress(Exception):
        if repr(type(step)(**found)) == repr(step):
            return found
    raise _Unspellable
