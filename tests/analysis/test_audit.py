import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import transforms_bench

TO_FLOAT = v2.ToDtype(torch.float32, scale=True)
PLAIN = [v2.PILToTensor(), v2.RandomHorizontalFlip(), TO_FLOAT]


def findings(reference, other, kind="detection"):
    variants = {"plain": reference, "twin": reference, "other": other}
    result = transforms_bench.run(variants, kind=kind, num_samples=8, progress=False)
    return result.summary()["benchmarks"][0]["findings"], result


def changing(key, change):
    return lambda image, target: (image, {**target, key: change(image, target)})


def masks(fit):
    return changing(
        "masks", lambda image, target: torch.ones(len(target["boxes"]), *(image.shape[1:] if fit else (5, 5)))
    )


def draw_first(image, target):
    torch.rand(1)
    return image, target


FAULTS = {
    "masks": ("different-targets", "masks are built", [*PLAIN, masks(fit=True)]),
    "values": ("different-pixels", "the pixels differ", [*PLAIN, lambda image, target: (image * 0.8, target)]),
    "dtype": ("different-pixels", "uint8 against float32", PLAIN[:-1]),
    "range": ("different-pixels", "0 to 255", [*PLAIN[:-1], v2.ToDtype(torch.float32)]),
    "shape": ("different-pixels", "shape differs", [*PLAIN, lambda image, target: (image[:, 1:], target)]),
    "nan": ("different-pixels", "NaN", [*PLAIN, lambda image, target: (image * torch.nan, target)]),
    "boxes": ("different-boxes", "lie elsewhere", [*PLAIN, changing("boxes", lambda _, target: target["boxes"] + 3)]),
    "labels": ("different-boxes", "other labels", [*PLAIN, changing("labels", lambda _, target: target["labels"] + 1)]),
    "draws": ("different-draws", "only distributions compare", [draw_first, *PLAIN]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_gives_its_finding_and_no_other(fault):
    kind, said, steps = FAULTS[fault]
    (finding,), _ = findings(PLAIN, steps)
    assert (finding["kind"], finding["variants"]) == (kind, ["other"])
    assert said in finding["message"] and f"on {finding['samples']} of 8" in finding["message"]


@pytest.mark.parametrize(
    ("fault", "said"),
    [(masks(fit=False), "do not fit the image"), (changing("labels", lambda *_: torch.ones(99)), "99 labels")],
)
def test_an_inconsistent_sample_needs_no_other_variant(fault, said):
    (finding,), _ = findings([*PLAIN, fault], [*PLAIN, fault])
    assert finding["kind"] == "inconsistent-sample" and finding["samples"] == 8 and said in finding["message"]


def as_xywh(_, target):
    return v2.functional.convert_bounding_box_format(target["boxes"], new_format=tv_tensors.BoundingBoxFormat.XYWH)


HARMLESS = {
    "both build masks that fit": ([*PLAIN, masks(fit=True)], [v2.ToImage(), *PLAIN[1:], masks(fit=True)]),
    "PIL against tensor resampling": ([*PLAIN, v2.Resize(200)], [v2.Resize(200), *PLAIN]),
    "another box format": (PLAIN, [*PLAIN, changing("boxes", as_xywh)]),
    "a draw that changes nothing": (PLAIN, [*PLAIN, draw_first]),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_the_audit_stays_silent(case):
    found, result = findings(*HARMLESS[case])
    assert found == [] and "Audit: the outputs agree on 8 samples." in str(result)


def test_outputs_that_cannot_be_compared_are_not_said_to_agree():
    _, result = findings([lambda _: object()], [lambda _: object()], "classification")
    assert "cannot compare" in str(result) and "outputs agree" not in str(result)


def test_real_coco(cli, coco_sample):
    arguments = ["detection-ssdlite", "--coco", coco_sample, "--num-samples", 24, "--format", "json"]
    found = cli(*arguments).benchmark["findings"]
    assert {"different-targets", "inconsistent-sample"} <= {finding["kind"] for finding in found}
    assert all(finding["variants"] == ["Tensor, v1", "PIL, v1"] for finding in found)
    assert cli(*arguments, "--like-for-like").benchmark["findings"] == []
