"""Which outputs are held against each other, how near they must be, and when nothing may be said to agree."""

from types import SimpleNamespace

import pytest
import torch
from support import make_record
from torchvision import tv_tensors

from transforms_bench.bench.audit import MOST_ADDED, Auditor, audit_into
from transforms_bench.bench.equality import BETWEEN_VARIANTS, compare_outputs
from transforms_bench.bench.findings import agreement_of, list_findings
from transforms_bench.results.schema import AuditedSample
from transforms_bench.runtime.model.messages import Remark
from transforms_bench.runtime.model.names import RemarkKind, VariantId
from transforms_bench.runtime.timing.outputs import take_snapshot

IMAGE = torch.randint(0, 200, (3, 40, 40), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def benchmark_of(*names):
    return make_record({name: [1] for name in names}).benchmarks[0]


def audit(benchmark, *outputs, draws=("", "")):
    snapshots = dict(enumerate(map(take_snapshot, outputs)))
    for snapshot, stream in zip(snapshots.values(), draws, strict=True):
        snapshot.draws = stream
    audited = AuditedSample(len(benchmark.audit), {}, [])
    audit_into(audited, benchmark.variants, snapshots)
    benchmark.audit.append(audited)


def agreement(a, b):
    return compare_outputs(take_snapshot(a), take_snapshot(b), BETWEEN_VARIANTS).agreement


def boxes(corners, canvas=(40, 40)):
    return tv_tensors.BoundingBoxes([corners], format="XYXY", canvas_size=canvas)


@pytest.mark.parametrize(("names", "expected"), [(("a", "b"), "close"), (("a @ old", "a @ new"), "different")])
def test_builds_must_agree_more_closely_than_variants(names, expected):
    benchmark = benchmark_of(*names)
    audit(benchmark, IMAGE, IMAGE + 1)
    assert agreement_of(benchmark, 0, 1) == expected


@pytest.mark.parametrize(
    ("axis", "expected"),
    [("threads", "different"), ("memory_layout", "different"), ("decoder", "different"), ("image_size", "unchecked")],
)
def test_outputs_are_compared_along_a_sweep_that_must_not_change_them(axis, expected):
    benchmark = benchmark_of("a", "b")
    for value, variant in enumerate(benchmark.variants):
        variant.id = VariantId("a", ((axis, str(value)),))
        variant.labels = {axis: value}
    audit(benchmark, IMAGE, IMAGE.flip(-1))
    assert agreement_of(benchmark, 0, 1) == expected


def test_equal_boxes_on_another_canvas_differ():
    assert agreement(boxes([1, 2, 8, 9]), boxes([1, 2, 8, 9], canvas=(40, 50))) == "different"


@pytest.mark.parametrize(("shift", "expected"), [(0.0001, "close"), (0.01, "different")])
def test_boxes_from_0_to_1_are_not_given_half_a_pixel(shift, expected):
    assert agreement(boxes([0.1, 0.2, 0.8, 0.9]), boxes([0.1 + shift, 0.2, 0.8, 0.9])) == expected


def test_a_small_patch_far_from_any_edge_makes_masks_differ():
    mask = torch.zeros(1, 80, 80, dtype=torch.uint8)
    mask[:, 20:60, 20:60] = 1
    patched = mask.clone()
    patched[:, 2:6, 2:6] = 1
    assert agreement(tv_tensors.Mask(mask), tv_tensors.Mask(patched)) == "different"


@pytest.mark.parametrize("doubt", [RemarkKind.UNSEEDED, RemarkKind.UNSCREENED])
def test_a_variant_in_doubt_is_not_said_to_agree(doubt):
    benchmark = benchmark_of("a", "b")
    audit(benchmark, IMAGE, IMAGE)
    assert agreement_of(benchmark, 0, 1) == "identical"
    benchmark.add_remarks([Remark(doubt)], 1)
    assert agreement_of(benchmark, 0, 1) == "unchecked"


def test_other_draws_do_not_explain_a_shape_that_never_changes():
    benchmark = benchmark_of("a", "b")
    for _ in range(4):
        audit(benchmark, IMAGE, IMAGE[:, :32, :32], draws=("one", "other"))
    findings = list_findings(benchmark, like_for_like=False)
    assert "different-pixels" in [finding.kind for finding in findings]


def test_a_suspect_that_the_audit_has_no_room_for_is_not_said_to_agree():
    benchmark = benchmark_of("a", "b")
    for _ in range(MOST_ADDED):
        audit(benchmark, IMAGE, IMAGE)
        benchmark.audit[-1].added = True
    auditor = Auditor(benchmark, SimpleNamespace(placements=[0, 1]), samples=1)
    sketches = {0: take_snapshot(IMAGE, whole=False), 1: take_snapshot(IMAGE.flip(-1), whole=False)}
    auditor.check_sketches(MOST_ADDED, seed=0, first_pass=True, sketches=sketches)
    assert agreement_of(benchmark, 0, 1) == "unchecked"
