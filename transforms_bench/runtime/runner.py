"""Running variants on one sample in this process. A worker in another process serves this same class.

`select` builds a task's variants, `load` takes a sample, and `time` runs one variant on it from a seed. Each call has
the variant's own settings and a time limit, and an error in it fails that variant alone.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from . import profiling as probes
from .epochs import OpenLoader, describe_loader
from .model.messages import (
    Cell,
    EpochTiming,
    Import,
    LineCosts,
    OwnLoader,
    Position,
    Remark,
    ScriptLoaders,
    Source,
    StepFailed,
    TaskDescription,
    Timing,
    VariantInfo,
)
from .model.names import InputError, Kind, RemarkKind
from .model.records import Snapshot
from .model.samples import StoredImage
from .model.tasks import TaskSpec, built_in_tasks
from .state import (
    OPENCV_THREADS,
    THREADS,
    Settings,
    apply_settings,
    collect_env,
    describe_environment,
    read_settings,
    warm_heap,
    with_threads,
)
from .timing import timer
from .timing.libraries import parts_of
from .timing.outputs import leaves, take_snapshot
from .timing.spans import AroundStep, LiveSpan, Recorder
from .timing.tree import CalledStep
from .user_code import ImportWatch
from .variants.build import build_variants, transforms_left_out
from .variants.inputs import Inputs
from .variants.makers import Batch, DatasetMaker, SampleMaker, draw_samples, makers_of
from .variants.variant import Variant

T = TypeVar("T")


class LocalRunner:
    """The Runner that has a task's variants in this process."""

    environment = staticmethod(describe_environment)
    full_environment = staticmethod(collect_env)
    build: str | None = None
    side = None
    start_up_s = 0.0
    script_loaders: ScriptLoaders | None = None

    def __init__(
        self,
        limit_s: float,
        in_memory: Any = None,
        clock: timer.Clock = time.perf_counter_ns,
        usage: Callable[[], timer.Usage] | None = None,
        interruptible: bool = True,
    ) -> None:
        self._in_memory = in_memory
        self._clock = clock
        self.guarded = GuardedCalls(limit_s, usage or timer.usage_reader(), interruptible)
        self._recorder = Recorder(clock)
        # What puts the user's objects back as they were; None while they are untouched.
        self._changes: contextlib.ExitStack | None = None
        self._heap: object = None
        self._selected = ""
        self._open_loaders: dict[Cell, OpenLoader] = {}
        self.variants: list[Variant] = []
        self.makers: list[SampleMaker] = []

    def select(self, spec: TaskSpec, warm: bool = False) -> TaskDescription:
        """Make this task's variants the current ones, and describe them. `warm` does now what the first load would."""
        # Built again after another task, so that imports inside a user's steps find that file's own neighbours.
        if spec.name != self._selected:
            self._description = self._build(spec)
            self._selected = spec.name
        self._draw = spec.draw or self._own_draw
        if self._draw:
            for variant in self.variants:
                assert variant.dataset
                variant.dataset.follow(self._draw)
            if spec.observes_steps and not self._has_observed:
                self._observe_steps(spec.seed)
        if warm:
            self._warm_heap()
        return self._description

    def _build(self, spec: TaskSpec) -> TaskDescription:
        self.restore_objects()
        is_users_code = spec.task and spec.task not in built_in_tasks()
        self._imports = ImportWatch(spec.task, is_running=spec.script) if is_users_code else None
        with self.guarded.building_task():
            self.variants, digest = build_variants(spec, self._in_memory)
            self.makers = makers_of(self.variants, spec, self._recorder, self._clock)
            self._own_draw = draw_samples(self.makers, spec)
        self._spec = spec
        self._has_observed = False
        return TaskDescription(
            list(map(_describe_variant, self.makers)),
            list(map(_own_loader, self.variants)),
            digest,
            self._own_draw.portable() if self._own_draw else None,
            imports=self._new_imports(),
            shadows=self._imports.shadows() if self._imports else [],
            left_out=transforms_left_out(spec),
        )

    def _observe_steps(self, seed: int) -> None:
        """Makes each Dataset's first sample, to find the steps that it does not hold. A failure shows later."""
        self._has_observed = True
        for index, maker in enumerate(self.makers):
            assert isinstance(maker, DatasetMaker)
            called: list[CalledStep] = []
            with contextlib.suppress(StepFailed), maker.objects_restored():
                self.guarded.call(maker, seed % 2**32, partial(maker.prepare_observing, called))
            maker.add_called_steps(called)
            self._description.variants[index] = _describe_variant(maker)

    def _warm_heap(self) -> None:
        if self._heap is None and not self._spec.cold_heap:
            self._heap = warm_heap()

    def _new_imports(self) -> list[Import]:
        return self._imports.new_imports() if self._imports else []

    def restore_objects(self) -> None:
        """Leaves the user's objects as they were. The next sample has their calls wrapped again."""
        if self._changes:
            self._changes.close()
        self._changes = None

    def close(self) -> None:
        for cell in list(self._open_loaders):
            self.close_loader(cell)
        self.restore_objects()

    def load(self, item: StoredImage | Position) -> None:
        self._warm_heap()
        if self._changes is None:
            self._changes = contextlib.ExitStack()
            for maker in self.makers:
                self._changes.enter_context(maker.objects_restored())
            self._changes.callback(self._recorder.close)
            for maker in self.makers:
                maker.wrap_calls()
        self._sample_id = item.id
        try:
            self._loaded: Any = item if isinstance(item, Position) else Inputs(item)
        except Exception as error:  # Pillow's decoders raise many kinds.
            problem = f"sample {item.id} cannot be decoded here ({error})"
            raise InputError(f"{problem}. Build the sample file again.") from None

    def time(self, index: int, seed: int, sketch: bool = False, collate: bool = False, calls: int = 0) -> Timing:
        maker = self.makers[index]
        timing, output = self.run(index, seed, calls=calls)
        if sketch:
            timing.sketch = self._snapshot(maker, seed, output, whole=False)
        batch = maker.batch_due(self._loaded, output) if collate else None
        if batch:
            timing.collate_ns = int(self._time_handover(maker, seed, batch) / batch.size)
        timing.imports = self._new_imports()
        timing.remarks = maker.remarks
        maker.remarks = []
        return timing

    def run(self, index: int, seed: int, around: AroundStep | None = None, calls: int = 0) -> tuple[Timing, Any]:
        """The times and the output. `around` stands around each step, for a caller that looks into them."""
        maker = self.makers[index]
        prepare = partial(maker.prepare, self._loaded, seed, around, calls)
        (timing, output), used = self.guarded.call(maker, seed, prepare)
        timing.lost_ns = maker.for_one_sample(used.lost_ns)
        return timing, output

    def snapshot(self, index: int, seed: int) -> Snapshot:
        maker = self.makers[index]
        ignored: dict[str, str] = {}
        around = partial(noting_ignored, ignored, maker.steps)

        def prepare_recording() -> Callable[[], Any]:
            """The record begins after the seeding, which would else look like a draw."""
            return partial(self._recorder.recorded, maker.trees, True, maker.prepare(self._loaded, seed, around, 0))

        record = None
        if self._spec.task in built_in_tasks() and not self._spec.variants:
            _, output = self.run(index, seed, around)
        else:
            (_, output, record), _ = self.guarded.call(maker, seed, prepare_recording)
        if record:
            maker.complete(record)
        draws = maker.generators.draws_made()
        for step, given in ignored.items():
            maker.remarks.append(Remark(RemarkKind.IGNORED_INPUT, given, step))
        return replace(self._snapshot(maker, seed, output, whole=True), draws=draws, record=record)

    def _snapshot(self, maker: SampleMaker, seed: int, output: Any, whole: bool) -> Snapshot:
        audited = maker.audited_part(output)
        if isinstance(maker, DatasetMaker) and self._audits_batches():
            audited = {"sample": audited, "batch": self._small_batch(maker, seed, output)}
        mask_keys = (1,) if maker.variant.kind == Kind.SEGMENTATION else None
        return take_snapshot(audited, mask_keys, whole)

    def _audits_batches(self) -> bool:
        functions = [variant.dataset and variant.dataset.collate_fn for variant in self.variants]
        differ_here = all(functions) and any(function != functions[0] for function in functions)
        return differ_here or bool(self._draw and self._draw.audits_batches)

    def _small_batch(self, maker: DatasetMaker, seed: int, output: Any) -> Any:
        """So that the audit sees what the collate_fn does too. One that refuses a batch of two stays unchecked."""
        try:
            return self._collate_copies(maker, seed, output, lambda batch: batch.collate_fn(batch.samples))
        except StepFailed:
            return object()

    def _collate_copies(self, maker: DatasetMaker, seed: int, output: Any, collate: Callable[[Batch], T]) -> T:
        def prepare() -> Callable[[], T]:
            return partial(maker.dataset.worker.call, collate, maker.small_batch(output))

        return self.guarded.call(maker, seed, prepare)[0]

    def find_unseeded(self, index: int, seed: int) -> str | None:
        if self._draw and self._draw.is_stream:
            return None  # It may have given another sample, which is no step's doing.
        return find_unseeded(partial(self.run, index, seed), self.makers[index].steps)

    def time_lines(self, index: int, seed: int) -> dict[str, LineCosts]:
        maker = self.makers[index]
        # Tracing is slow, and a variant that has been measured must not be given up for that.
        with contextlib.suppress(StepFailed):
            return self.guarded.call(maker, seed, lambda: partial(maker.time_lines, self._loaded))[0]
        return {}

    def probe(self, index: int, seed: int) -> list[dict[str, Any]]:
        """One for each step, and for a Dataset one for all of its sample, and one for its collate_fn."""
        maker = self.makers[index]
        run = partial(self.run, index, seed)
        found = probes.probe(run, maker.variant.device)
        if isinstance(maker, DatasetMaker):

            def fetch_as_one_step(around: AroundStep) -> None:
                self.guarded.call(maker, seed, lambda: partial(around, 0, maker.fetcher(self._loaded)))

            timing, output = run()
            found.append(probes.probe_whole(timing, fetch_as_one_step))
            with contextlib.suppress(StepFailed):  # A collate_fn may refuse so small a batch.
                found.append(probes.probe_collate(partial(self._collate_copies, maker, seed, output), self._clock))
        return found

    def start_trace(self, device: str) -> None:
        self._trace = probes.Trace(device)

    def trace(self, index: int, seed: int) -> None:
        maker = self.makers[index]
        title = f"{maker.variant.id}, sample {self._sample_id}"
        self._trace.add(partial(self.run, index, seed), title, [step.name for step in maker.steps])

    def save_trace(self, path: str) -> None:
        self._trace.save(path)

    def warm_up_loader(self, cell: Cell, source: Source | None) -> int:
        """Gives the id of the process that then has the loader and its workers."""
        self._with_loader(cell, source, OpenLoader.warm_up)
        return os.getpid()

    def time_epoch(self, cell: Cell, seed: int, limit_s: float) -> EpochTiming:
        return self._with_loader(cell, None, lambda loader: loader.time_epoch(seed, limit_s))

    def close_loader(self, cell: Cell) -> None:
        if cell in self._open_loaders:
            self._open_loaders.pop(cell).close()

    def _with_loader(self, cell: Cell, source: Source | None, use: Callable[[OpenLoader], T]) -> T:
        self.restore_objects()
        maker = self.makers[cell.index]
        settings = self.guarded.task_settings if cell.keeps_threads else self.guarded.settings_of(maker.variant)
        try:
            if cell not in self._open_loaders:
                self._open_loaders[cell] = OpenLoader(maker, cell, self._spec, settings, source, self._clock)
            return use(self._open_loaders[cell])
        except BaseException as error:
            raise self.guarded.failure_from(error, None) from None

    def _time_handover(self, maker: SampleMaker, seed: int, batch: Batch) -> int:
        def timed_call() -> int:
            maker.stage = "collate_fn"
            start = self._clock()
            maker.hand_over(batch)
            return self._clock() - start

        elapsed_ns, used = self.guarded.call(maker, seed, lambda: timed_call)
        # A batch is collated only once, so lost time is taken off, where a sample would run again.
        return used.without_loss(elapsed_ns)


def _describe_variant(maker: SampleMaker) -> VariantInfo:
    variant = maker.variant
    steps = [step.describe() for step in maker.steps]
    return VariantInfo(variant.id, variant.labels, steps, variant.group, maker.takes_decoders)


def _own_loader(variant: Variant) -> OwnLoader | None:
    loader = variant.dataset.loader if variant.dataset else None
    return None if loader is None else describe_loader(loader)


# --- Calling a variant's code as if it ran alone: with its own settings and seed, and a time limit.


class GuardedCalls:
    """Keeps one variant's changes to the process from the others, and turns its errors into StepFailed."""

    def __init__(self, limit_s: float, usage: Callable[[], timer.Usage], interruptible: bool) -> None:
        """Where no Ctrl-C can arrive, a KeyboardInterrupt is a step's own error."""
        self._limit_s = limit_s
        self._usage = usage
        self._interruptible = interruptible
        # The settings as they are, and as the harness has them between variants. Threads are set only on demand.
        self._settings = read_settings()
        self._own_settings = {
            name: value for name, value in self._settings.items() if name not in (THREADS, OPENCV_THREADS)
        }
        self.task_settings = self._settings

    @contextlib.contextmanager
    def building_task(self) -> Iterator[None]:
        """What the user's file sets as it is loaded holds for all of its variants."""
        try:
            yield
        finally:
            self.task_settings = read_settings()
            self._settings = apply_settings(self._own_settings, self.task_settings)

    def settings_of(self, variant: Variant) -> Settings:
        return {**with_threads(self.task_settings, variant.threads), **variant.own_settings}

    def call(self, maker: SampleMaker, seed: int, prepare: Callable[[], Callable[[], T]]) -> tuple[T, timer.Usage]:
        """What the prepared call gives, and what it used. If the process was suspended in it, it is made again."""
        with self._settings_for(maker):
            while True:
                suspensions: list[int] = []
                try:
                    call = prepare()
                    with timer.guarded(self._limit_s, suspensions):
                        maker.generators.seed(seed)
                        before = self._usage()
                        result = call()
                        used = self._usage().since(before)
                    if not suspensions:
                        return result, used
                except BaseException as error:
                    failure = self.failure_from(error, maker.stage)
                    if not suspensions:
                        raise failure from None

    def failure_from(self, error: BaseException, stage: str | None) -> StepFailed:
        """Ctrl-C is no failure, and is raised again."""
        if isinstance(error, KeyboardInterrupt) and self._interruptible:
            raise error
        return StepFailed(stage, timer.describe_failure(error, self._limit_s))

    @contextlib.contextmanager
    def _settings_for(self, maker: SampleMaker) -> Iterator[None]:
        """Gives the process the variant's settings, and notes those that the variant then changes."""
        variant = maker.variant
        before = apply_settings(self.settings_of(variant), self._settings)
        try:
            yield
        finally:
            after = read_settings()
            if after != before:
                changed = {name: after[name] for name in before if after[name] != before[name]}
                new = [name for name in changed if name not in variant.own_settings]
                maker.remarks += [Remark(RemarkKind.SETTING, name) for name in new]
                variant.own_settings.update(changed)
                # A library that a step has imported brings settings of its own.
                self.task_settings = {**after, **self.task_settings}
            self._settings = apply_settings(self._own_settings, after)


# --- Finding the step that ignores its input, or that draws from a generator of its own.

# An unseeded coin shows in all but one of 30,000 such series.
_REPEATS = 16
# These are not meant to touch an image of any type.
_NOT_FOR_IMAGES = ("Identity", "Lambda", "ToPureTensor", "BoundingBox", "KeyPoints", "ClampingMode")


def noting_ignored(
    ignored: dict[str, str], steps: list[LiveSpan], index: int, call: Any, *inputs: Any, **named: Any
) -> Any:
    """Calls a step. If it is one of v2's and passes on an image of a type that it does not know, that is noted."""
    output = call(*inputs, **named)
    transform = steps[index].target
    if not inputs or not _is_for_images(transform):
        return output
    images = [value for _, value in leaves(inputs) if _may_be_an_image(value)]
    image = images[0] if images else inputs[0]
    needs_a_tensor = isinstance(transform, (v2.ToDtype, v2.ConvertImageDtype))
    is_known = isinstance(image, torch.Tensor) or (isinstance(image, Image.Image) and not needs_a_tensor)
    is_container = isinstance(image, (list, tuple, dict))
    is_passed_on = image is output or any(value is image for _, value in leaves(output))
    if is_passed_on and not is_known and not is_container:
        ignored[steps[index].name] = _type_name(image)
    return output


def _type_name(image: Any) -> str:
    if isinstance(image, Image.Image):
        return "PIL image"
    return "NumPy array" if isinstance(image, np.ndarray) else type(image).__name__


def _is_for_images(call: Any) -> bool:
    if not isinstance(call, v2.Transform) or not type(call).__module__.startswith("torchvision"):
        return False
    if parts := parts_of(call):
        return all(_is_for_images(part) and not type(part).__name__.startswith("To") for part in parts)
    return not any(word in type(call).__name__ for word in _NOT_FOR_IMAGES)


def _may_be_an_image(value: Any) -> bool:
    if isinstance(value, tv_tensors.TVTensor):
        return isinstance(value, (tv_tensors.Image, tv_tensors.Video))
    return isinstance(value, Image.Image) or (isinstance(value, (np.ndarray, torch.Tensor)) and value.ndim >= 2)


def find_unseeded(run: Callable[..., Any], steps: list[LiveSpan]) -> str | None:
    """The first step whose output changes between runs from one seed."""

    def noted(index: int, call: Any, *inputs: Any, **named: Any) -> Any:
        output = call(*inputs, **named)
        outputs.setdefault(steps[index].name, []).append(tuple(take_snapshot(output, whole=False).checksums.items()))
        return output

    seen: dict[str, set[Any]] = {step.name: set() for step in steps}
    for _ in range(_REPEATS):
        outputs: dict[str, list[Any]] = {}
        run(noted)
        for name, found in seen.items():
            found.add(tuple(outputs.get(name, ())))
        if changing := [name for name, found in seen.items() if len(found) > 1]:
            return changing[0]
    return None
