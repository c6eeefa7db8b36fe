"""Comparing what the variants returned for one sample."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..model.enums import FindingKind
from ..model.ids import SampleId, VariantId
from ..model.snapshot import Snapshot
from ..results.schema import AuditedSample, Observation, Output, VariantInfo

# A cause, and a detail for the reader.
Difference = tuple[str, str]
Compare = Callable[[Snapshot, Snapshot], Difference | None]


@dataclass(frozen=True)
class Tolerance:
    """In levels of 255, over the images' range of values."""

    mean: float
    # No more than `share` of the values may be further apart than `far`.
    far: float
    share: float
    box_pixels: float


# PIL and tensor kernels round and resample differently.
BETWEEN_VARIANTS = Tolerance(mean=1.5, far=32, share=0.01, box_pixels=0.5)
# The same steps in two builds may differ by rounding only.
BETWEEN_BUILDS = Tolerance(mean=0.5, far=2.5, share=0.001, box_pixels=0.01)
# Sweeps over these must not change the output; any other sweep is meant to.
_NEUTRAL_AXES = ("threads", "memory_layout")


def audit_sample(sample_id: SampleId, variants: list[VariantInfo], snapshots: dict[int, Snapshot]) -> AuditedSample:
    observations, outputs = [], {}
    peers: dict[str, dict[int, Snapshot]] = {}
    builds: dict[VariantId, dict[int, Snapshot]] = {}
    for index, snapshot in snapshots.items():
        info = variants[index]
        for cause, detail in _inconsistencies(snapshot):
            observations.append(Observation(FindingKind.INCONSISTENT, cause, [index], [], detail))
        point = str({axis: info.labels[axis] for axis, _ in info.id.point if axis not in _NEUTRAL_AXES})
        if info.id.build == variants[min(snapshots)].id.build:
            peers.setdefault(point, {})[index] = snapshot
        builds.setdefault(replace(info.id, build=None), {})[index] = snapshot
        outputs[index] = _output(snapshot, point)
    for group in peers.values():
        observations += _compare(group, BETWEEN_VARIANTS, across_builds=False)
    for group in builds.values():
        observations += _compare(group, BETWEEN_BUILDS, across_builds=True)
    return AuditedSample(sample_id, outputs, observations)


def _output(snapshot: Snapshot, group: str) -> Output:
    if snapshot.image is None:
        return Output(None, snapshot.dtype, 0, group)
    checksum = zlib.crc32(snapshot.image[..., ::3, ::3].tobytes())
    for array in (snapshot.boxes, snapshot.labels, snapshot.mask_plane):
        checksum = checksum if array is None else zlib.crc32(array.tobytes(), checksum)
    return Output(list(snapshot.image.shape), snapshot.dtype, checksum, group)


def _inconsistencies(snapshot: Snapshot) -> Iterator[Difference]:
    shape = snapshot.masks_shape
    if shape and snapshot.image is not None and tuple(shape[-2:]) != snapshot.image.shape[-2:]:
        yield "mask-size", f"masks {_size(shape[-2:])}, image {_size(snapshot.image.shape[-2:])}"
    counts = {name: len(array) for name in ("boxes", "labels") if (array := getattr(snapshot, name)) is not None}
    if shape and len(shape) == 3 and counts:
        counts["masks"] = shape[0]
    if len(set(counts.values())) > 1:
        yield "counts", ", ".join(f"{count} {name}" for name, count in counts.items())


def _compare(group: dict[int, Snapshot], tolerance: Tolerance, across_builds: bool) -> Iterator[Observation]:
    def odd_ones(kind: FindingKind, among: dict[int, Snapshot], compare: Compare) -> list[Observation]:
        classes = _classes(among, compare)
        # The majority is the reference, so that a finding names the odd ones out. Between builds it is the baseline.
        reference = classes[0] if across_builds else max(classes, key=len)
        return [
            Observation(kind, found[0], members, reference, found[1], across_builds)
            for members in classes
            if members is not reference and (found := compare(among[members[0]], among[reference[0]]))
        ]

    if len(group) < 2:
        return
    for target, attribute in (("masks", "masks_shape"), ("boxes", "boxes"), ("labels", "labels")):
        builders = [name for name, snapshot in group.items() if getattr(snapshot, attribute) is not None]
        if others := builders and [name for name in group if name not in builders]:
            yield Observation(FindingKind.TARGETS, target, builders, others, "", across_builds)
    yield from odd_ones(FindingKind.PIXELS, group, _form)

    checks: list[tuple[FindingKind, Compare]] = [
        (FindingKind.PIXELS, lambda a, b: _pixels(a, b, tolerance)),
        (FindingKind.BOXES, lambda a, b: _boxes(a, b, tolerance)),
    ]

    def draws(a: Snapshot, b: Snapshot) -> Difference | None:
        return ("draws", "") if a.draws != b.draws and any(check(a, b) for _, check in checks) else None

    yield from odd_ones(FindingKind.DRAWS, group, draws)
    for stream in dict.fromkeys(snapshot.draws for snapshot in group.values()):
        alike = {name: snapshot for name, snapshot in group.items() if snapshot.draws == stream}
        for kind, check in checks:
            yield from odd_ones(kind, alike, check)
        if masked := {name: snapshot for name, snapshot in alike.items() if snapshot.masks_shape}:
            yield from odd_ones(FindingKind.TARGETS, masked, _masks)


def _classes(group: dict[int, Snapshot], compare: Compare) -> list[list[int]]:
    classes: list[list[int]] = []
    for name, snapshot in group.items():
        if home := next((members for members in classes if not compare(snapshot, group[members[0]])), None):
            home.append(name)
        else:
            classes.append([name])
    return classes


def _size(shape: list[int] | tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _form(a: Snapshot, b: Snapshot) -> Difference | None:
    """Differences that no random draw explains."""
    if a.dtype != b.dtype:
        return "dtype", f"{a.dtype} against {b.dtype}"
    if a.image is not None and b.image is not None and a.image.dtype.kind == "f":
        # Normalised values stay within a few units.
        top_a, top_b = float(a.image[..., ::4, :].max()), float(b.image[..., ::4, :].max())
        if max(top_a, top_b) > 16 * max(min(top_a, top_b), 1):
            return "range", f"values up to {top_a:.3g} against {top_b:.3g}"
    return None


def _pixels(a: Snapshot, b: Snapshot, tolerance: Tolerance) -> Difference | None:
    if a.image is None or b.image is None:
        return None
    if a.image.shape != b.image.shape:
        return "shape", f"{_size(a.image.shape)} against {_size(b.image.shape)}"
    if np.array_equal(a.image, b.image) or _form(a, b):
        return None
    first, second = (image.astype(np.float32, copy=False) for image in (a.image, b.image))
    if not np.isfinite(first.sum() + second.sum()):
        if not np.array_equal(finite := np.isfinite(first), np.isfinite(second)):
            return "values", "NaN or infinite values on one side"
        first, second = np.where(finite, first, 0), np.where(finite, second, 0)
    span = max(float(np.ptp(second)), 255.0 if b.image.dtype == np.uint8 else 1.0)
    levels = np.abs(first - second) * (255 / span)
    mean, far = float(levels.mean()), float((levels > tolerance.far).mean())
    if mean > tolerance.mean or far > tolerance.share:
        return "values", f"{mean:.1f} levels of 255 apart on average, {float(levels.max()):.0f} at most"
    return None


def _boxes(a: Snapshot, b: Snapshot, tolerance: Tolerance) -> Difference | None:
    if a.boxes is None or b.boxes is None:
        return None
    if a.boxes.shape != b.boxes.shape:
        return "box-count", f"{len(a.boxes)} against {len(b.boxes)}"
    if not np.allclose(a.boxes, b.boxes, rtol=0, atol=tolerance.box_pixels, equal_nan=True):
        return "box-places", f"{np.abs(a.boxes - b.boxes).max():.3g} pixels apart"
    if a.labels is not None and b.labels is not None and not np.array_equal(a.labels, b.labels):
        return "box-labels", ""
    return None


def _masks(a: Snapshot, b: Snapshot) -> Difference | None:
    """Masks of another shape are explained by another finding."""
    if a.mask_plane is None or b.mask_plane is None or a.masks_shape != b.masks_shape:
        return None
    covered = int(np.count_nonzero((a.mask_plane != 0) | (b.mask_plane != 0)))
    share = int(np.count_nonzero(a.mask_plane != b.mask_plane)) / max(covered, 1)
    return ("mask-pixels", f"{share:.0%} of their area") if share > 0.1 else None
