import importlib.util

import numpy as np
import pytest
import torch
from support import ROOT, warning_kinds
from torchvision import tv_tensors
from torchvision.transforms import v2

import transforms_bench

TO_FLOAT = v2.ToDtype(torch.float32, scale=True)
PLAIN = [v2.PILToTensor(), v2.RandomHorizontalFlip(), TO_FLOAT]


def findings(reference, other, kind="detection"):
    variants = {"plain": reference, "twin": reference, "other": other}
    result = transforms_bench.run(variants, kind=kind, num_samples=8, progress=False)
    return result.summary()["benchmarks"][0]["findings"], result


def outputs(result):
    return [comparison["outputs"] for comparison in result.summary()["benchmarks"][0]["comparisons"]]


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
    (finding,), result = findings(PLAIN, steps)
    assert outputs(result) == ["identical", "different"]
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
    assert found == [] and result.summary()["benchmarks"][0]["audited_samples"] == 8
    assert outputs(result)[1] == (
        "close" if case in ("PIL against tensor resampling", "another box format") else "identical"
    )


def test_outputs_that_cannot_be_compared_are_not_said_to_agree():
    _, result = findings([lambda _: object()], [lambda _: object()], "classification")
    assert "not-audited" in warning_kinds(result.summary()) and outputs(result) == ["unchecked"] * 2
    _, result = findings(
        [lambda x: {"image": x, "extra": object()}], [lambda x: {"image": x, "extra": object()}], "classification"
    )
    assert outputs(result) == ["unchecked"] * 2 and '["extra"] (object)' in " ".join(str(result).split())


@pytest.mark.slow
def test_real_coco(cli, coco_sample):
    arguments = ["detection-ssdlite", "--coco", coco_sample, "--num-samples", 24, "--format", "json"]
    found = cli(*arguments).benchmark["findings"]
    assert {"different-targets", "inconsistent-sample"} <= {finding["kind"] for finding in found}
    assert all(finding["variants"] == ["Tensor, v1", "PIL, v1"] for finding in found)
    assert cli(*arguments, "--like-for-like").benchmark["findings"] == []


CASES = ROOT.parent / "shared" / "cases" / "outputs.py"


@pytest.mark.skipif(not CASES.exists(), reason="../shared/cases is absent")
@pytest.mark.slow
def test_the_pairs_that_the_first_release_misjudged():
    spec = importlib.util.spec_from_file_location("outputs", CASES)
    spec.loader.exec_module(cases := importlib.util.module_from_spec(spec))
    for name, (kind, first, second, options) in (cases.DIFFERENT | cases.ALIKE).items():
        options = {"kind": kind, "num_samples": 6, "progress": False, **options}
        found = transforms_bench.run({"a": first, "b": second}, **options).summary()["benchmarks"][0]
        wanted = ["different"] if name in cases.DIFFERENT else ["identical", "close"]
        assert found["comparisons"][0]["outputs"] in wanted and not found["failures"], name
        assert bool(found["findings"]) == (name in cases.DIFFERENT), name


def run(variants, **options):
    return transforms_bench.run(variants, progress=False, **{"num_samples": 8, **options}).summary()["benchmarks"][0]


def warnings_of(found):
    return {warning["kind"]: warning["message"] for warning in found["warnings"]}


@pytest.mark.parametrize(
    "start", [[v2.ToImage(), v2.Resize((48, 48))], [v2.Resize((48, 48)), v2.ToImage()]], ids=["identical", "close"]
)
def test_a_rare_branch_is_caught_past_the_audited_samples(start, monkeypatch):
    # Variants that have agreed so far are screened however long the run is.
    monkeypatch.setattr("transforms_bench.bench.audit.SKETCHED_FOR_DIFFERENT", 0)

    def rarely(change):
        def branch(image):
            if torch.rand(1) < 0.02:
                image = image.clone()
                image[:, 20:24, 20:24] += change
            return {"image": image}

        return branch

    variants = {"a": [v2.ToImage(), v2.Resize((48, 48)), rarely(0)], "b": [*start, rarely(128)]}
    found = run(variants, num_samples=500, audit_samples=2, seed=1)
    (finding,) = found["findings"]
    assert (finding["kind"], finding["paths"], finding["samples"]) == ("different-pixels", ['["image"]'], 1)
    assert found["comparisons"][0]["outputs"] == "different" and found["audited_samples"] == 3


def test_boxes_with_and_without_a_canvas_do_not_use_the_audit_up():
    options = {"input_types": "Tensor", "num_samples": 40, "audit_samples": 2, "like_for_like": True, "progress": False}
    (found,) = transforms_bench.run("detection-hflip", **options).summary()["benchmarks"]
    assert (found["comparisons"][0]["outputs"], found["audited_samples"]) == ("close", 2)


def test_another_mean_in_one_channel_is_a_difference():
    def steps(red):
        return [v2.ToImage(), TO_FLOAT, v2.Normalize([red, 0.456, 0.406], [0.229, 0.224, 0.225])]

    found = run({"a": steps(0.485), "b": steps(0.495), "c": steps(0.486)})
    assert [one["outputs"] for one in found["comparisons"]] == ["different", "close"]


def test_a_step_that_ignores_its_input_is_named():
    flip = v2.RandomHorizontalFlip()
    message = warnings_of(run({"a": [np.array, flip, v2.ToImage()]}))["ignored-input"]
    assert "RandomHorizontalFlip did nothing: it was given a NumPy array" in message
    assert "ToDtype did nothing: it was given a PIL image" in warnings_of(run({"a": [TO_FLOAT]}))["ignored-input"]
    sound = [flip, np.array, v2.Lambda(lambda array: array), v2.ToImage(), v2.ToImage(), v2.RandomHorizontalFlip(0)]
    assert "ignored-input" not in warnings_of(run({"a": sound}))


def test_different_layouts_are_named_but_are_no_difference():
    found = run({"a": [v2.PILToTensor()], "b": [v2.PILToTensor(), torch.Tensor.contiguous]})
    assert "channels_last from 'a'; contiguous from 'b', on 8 of 8" in warnings_of(found)["different-layouts"]
    assert found["comparisons"][0]["outputs"] == "identical"


def test_an_unseeded_generator_is_named():
    def jitter(image, generator=np.random.default_rng(0)):  # noqa: B008
        return image + generator.integers(2)

    assert (
        "In 'a', jitter gave another output"
        in warnings_of(run({"a": [v2.ToImage(), jitter, TO_FLOAT]}, num_samples=24))["unseeded"]
    )
    assert "unseeded" not in warnings_of(run({"a": PLAIN}))


def test_without_an_audit_nothing_is_said_to_agree():
    assert run({"a": PLAIN, "b": PLAIN}, audit_samples=0)["comparisons"][0]["outputs"] == "unchecked"


ODD = {
    "empty": lambda _: (torch.zeros(0, 3, 4), np.zeros((3, 0, 0)), [], {}, ""),
    "sparse": lambda image: image[0].to_sparse_csr(),
    "half": lambda image: (image.half(), image.bfloat16(), image > 0.5, image.double() * 1e300),
    "quantised": lambda image: torch.quantize_per_tensor(image, 0.1, 0, torch.quint8),
    "text arrays": lambda _: (np.array(["a", "b"]), np.array([None, 1.5], dtype=object), np.array("x"), {1, 2}, 2**70),
    "no array": lambda image: (image.to("meta"), torch.nested.nested_tensor([image[0], image[0, 1:]])),
    "holds itself": lambda _: (tree := [1.5, "x"]).append(tree) or tree,
    "odd targets": lambda image: {
        "boxes": torch.zeros(0, 4),
        "masks": torch.zeros(0, 5, 5),
        "labels": 3,
        "keypoints": None,
    },
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ODD)
def test_odd_outputs(case):
    steps = [v2.PILToTensor(), v2.Resize((40, 40)), TO_FLOAT, ODD[case]]
    result = transforms_bench.run({"a": steps, "b": steps}, num_samples=2, audit_samples=1, progress=False)
    assert outputs(result) == ["unchecked" if case in ("no array", "holds itself") else "identical"]
    assert "<html" in result.report("html")


def test_a_fixed_flip_is_other_work_and_no_other_draw():
    found, _ = findings([v2.RandomHorizontalFlip(p=1)], [v2.Identity()], "classification")
    assert [one["kind"] for one in found] == ["different-pixels"]


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_branch_that_other_draws_have_moved_is_not_called_other_work(seed):
    small, rare = v2.Resize((16, 16)), v2.RandomGrayscale(0.1)
    found = run({"a": [small, rare], "b": [small, v2.RandomHorizontalFlip(0), rare]}, num_samples=10, seed=seed)
    assert {one["kind"] for one in found["findings"]} <= {"different-draws"}


def test_two_views_against_one_image_are_one_finding():
    found, _ = findings([v2.ToImage()], [v2.ToImage(), lambda image: [image, image]], "classification")
    assert [one["variants"] for one in found] == [["other"]]
