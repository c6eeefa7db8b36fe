import copy

import numpy as np
import pytest
import torch
from PIL import Image
from support import COCO_SAMPLE, read_samples
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from transforms_bench.runtime.model.names import TARGET_KEYS
from transforms_bench.runtime.model.tasks import FLIP, TASKS, Task, TaskSpec
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.tasks import v1_classification, v1_detection, v2_steps

# Whether a height and width can come from an image of the last two.
SHAPES = {
    "classification": lambda h, w, *_: (h, w) == (224, 224),
    "segmentation": lambda h, w, *_: (h, w) == (480, 480),
    "detection-lsj": lambda h, w, *_: (h, w) == (1024, 1024),
    "detection-hflip": lambda h, w, *size: (h, w) == size,
    "detection-ssdlite": lambda h, w, height, width: 0.29 * height <= h <= height and 0.29 * width <= w <= width,
    "detection-ssd": lambda h, w, height, width: 0.29 * height <= h <= 4 * height and 0.29 * width <= w <= 4 * width,
    "detection-multiscale": lambda h, w, height, width: (
        abs(h / w / (height / width) - 1) < 0.01 and (479 <= min(h, w) <= 800 or max(h, w) in (1332, 1333))
    ),
}


@pytest.fixture(params=["synthetic", "real"])
def source(request):
    return {"synthetic": True} if request.param == "synthetic" else {"coco": request.getfixturevalue("coco_sample")}


def as_tuple(output):
    return output if isinstance(output, tuple) else (output,)


def outputs(task, source, count, **spec):
    """For each sample, what each variant returns from one seed."""
    bench = LocalRunner(60)
    bench.select(TaskSpec(task, task, TASKS[task].kind, **spec))
    samples, _ = read_samples(task, **source, num_samples=count, like_for_like=spec.get("like_for_like", False))
    for seed, sample in enumerate(samples.values()):
        bench.load(sample)
        yield {str(one.id): as_tuple(bench.run(index, seed)[1]) for index, one in enumerate(bench.variants)}


@pytest.mark.parametrize("task", TASKS)
def test_each_variant_returns_a_sound_sample(task, source):
    kind = TASKS[task].kind
    for sample, variants in zip(
        read_samples(task, **source, num_samples=4)[0].values(), outputs(task, source, 4), strict=True
    ):
        assert list(variants) == ["Tensor, v1", "Tensor, v2", "PIL, v1", "PIL, v2", "Datapoint, v2"]
        for image, *rest in variants.values():
            assert image.dtype == torch.float32 and image.shape[0] == 3 and image.std() > 0
            assert SHAPES.get(task, SHAPES["classification"])(*image.shape[1:], *sample.decode().size[::-1])
            low, high = (0, 1.0001) if kind == "detection" else (-2.2, 2.7)
            assert low <= image.min() and image.max() <= high
            if kind == "detection":
                boxes, labels = rest[0]["boxes"].as_subclass(torch.Tensor), rest[0]["labels"]
                assert boxes.shape == (len(labels), 4) and labels.dtype == torch.int64
                assert (boxes >= 0).all() and (boxes[:, 2:] >= boxes[:, :2]).all()
                assert (boxes[:, 2] <= image.shape[2] + 0.01).all() and (boxes[:, 3] <= image.shape[1] + 0.01).all()
            if kind == "segmentation":
                assert rest[0].shape == (480, 480) and rest[0].dtype == torch.int64


def test_ssdlite_has_the_reference_steps(cli):
    assert (
        "Tensor, v1 ConvertCocoPolysToMask, PILToTensor, RandomIoUCrop, RandomHorizontalFlip, ConvertImageDtype "
        "Tensor, v2 WrapCocoSampleForTransforms, PILToTensor, RandomIoUCrop, RandomHorizontalFlip, ToDtype, "
        "SanitizeBoundingBoxes PIL, v1 ConvertCocoPolysToMask, RandomIoUCrop, RandomHorizontalFlip, PILToTensor,"
    ) in cli("list").words


@pytest.mark.parametrize(
    ("task", "count", "levels"),
    [
        ("detection-ssdlite", 30, 1e-3),
        ("detection-hflip", 6, 1e-3),
        ("detection-multiscale", 4, 1),
        ("detection-lsj", 4, 1),
        ("classification-simple", 6, 4),
        ("classification-eval", 4, 4),
    ],
)
def test_v1_and_v2_agree_under_one_seed(task, count, levels, source):
    for variants in outputs(task, source, count, like_for_like=True):
        expected, *target = variants["Tensor, v2"]
        for image, *other in variants.values():
            assert (image - expected).abs().mean() * 255 < levels
            if target:
                # v2 also drops what the steps have left under one pixel wide.
                boxes = other[0]["boxes"].as_subclass(torch.Tensor)
                kept = (boxes[:, 2:] - boxes[:, :2] >= 1).all(dim=1)
                torch.testing.assert_close(boxes[kept], target[0]["boxes"].as_subclass(torch.Tensor), atol=0.01, rtol=0)
                assert other[0]["labels"][kept].tolist() == target[0]["labels"].tolist()


def test_segmentation_agrees_where_it_draws_alike(source):
    agreed = []
    for variants in outputs("segmentation", source, 8):
        (old_image, old_mask), (image, mask) = variants["Tensor, v1"], variants["Tensor, v2"]
        agreed.append((old_image - image).abs().mean() < 0.02 and torch.equal(old_mask, mask))
    # v1's RandomCrop also draws for a side that has no room to spare.
    assert sum(agreed) >= 4


@pytest.mark.parametrize("keys", [None, TARGET_KEYS])
def test_the_wrap_step_equals_the_real_wrapper(dataset, keys):
    files = [(dataset / "images", dataset / "annotations.json")]
    if COCO_SAMPLE.is_dir():
        files.append((COCO_SAMPLE / "train2017", COCO_SAMPLE / "annotations/instances_train2017.json"))
    step = v2_steps.WrapCocoSampleForTransforms(*filter(None, [keys]))
    for images, annotations in files:
        coco = datasets.CocoDetection(images, annotations)
        wrapped = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=keys)
        for sample in read_samples(annotations=annotations, images=images, num_samples=10)[0].values():
            image, target = step(sample.decode(), sample.annotations)
            their_image, their_target = wrapped[coco.ids.index(sample.id)]
            assert np.array_equal(image, their_image) and target.keys() == their_target.keys()
            for key, value in their_target.items():
                assert type(target[key]) is type(value)
                assert torch.equal(target[key], value) if torch.is_tensor(value) else target[key] == value


@pytest.mark.parametrize("module", [v1_classification, v2_steps])
def test_the_crop_does_not_resize(module):
    image = torch.arange(60 * 80).reshape(1, 60, 80)
    torch.manual_seed(0)
    crops = [module.RandomResizedCropWithoutResize()(image) for _ in range(20)]
    assert len({crop.shape for crop in crops}) > 10
    for crop in crops:
        top, left = divmod(int(crop[0, 0, 0]), 80)
        assert torch.equal(crop, image[:, top : top + crop.shape[1], left : left + crop.shape[2]])


def test_no_variant_can_change_what_another_receives():
    def vandal(index, _, image, records):
        if index:
            return image, records
        seen.append((image.tobytes(), copy.deepcopy(records)))
        image.paste(0, (0, 0, *image.size))
        for record in records:
            shape = record["segmentation"]
            record["bbox"].clear(), (shape["counts"] if isinstance(shape, dict) else shape[0]).clear(), record.clear()
        records.clear()
        return image, records

    bench = LocalRunner(60)
    bench.select(TaskSpec("detection-hflip", "detection-hflip", "detection"))
    for sample in read_samples(num_samples=30)[0].values():
        seen = []
        bench.load(sample)
        for index in range(5):
            bench.run(index, 0, vandal)
        assert len(seen) == 5 and all(one == seen[0] for one in seen)


def test_a_new_task_is_one_definition(cli, monkeypatch):
    monkeypatch.setitem(TASKS, "flip", Task("classification", [FLIP]))
    assert len(cli("flip", "--num-samples", 2, "--format", "json").benchmark["variants"]) == 5


def test_the_v2_crop_is_a_v2_transform_with_v2s_draws():
    image, step = tv_tensors.Image(torch.rand(3, 60, 80)), v2_steps.RandomResizedCropWithoutResize()
    torch.manual_seed(0)
    window = v2.RandomResizedCrop(1).make_params([image])
    torch.manual_seed(0)
    assert isinstance(step, v2.Transform) and torch.equal(step({"x": image})["x"], v2.functional.crop(image, **window))


def test_the_mask_of_pil_v1_is_a_pil_image_until_the_conversion():
    bench = LocalRunner(60)
    bench.select(TaskSpec("segmentation", "segmentation", "segmentation"))
    bench.load(read_samples(num_samples=1)[0][1])
    for index, variant in enumerate(bench.variants):
        seen = []
        bench.run(index, 0, lambda _, call, *pair, seen=seen: seen.append(pair[1]) or call(*pair))
        expected = [True] * 5 + [False] * 2 if str(variant.id) == "PIL, v1" else [False] * 7
        assert [isinstance(mask, Image.Image) for mask in seen] == expected


def test_v1_permutes_a_pil_images_channels_as_floats(monkeypatch):
    seen, to_pil = [], v1_detection.F.to_pil_image
    monkeypatch.setattr(v1_detection.F, "to_pil_image", lambda tensor: seen.append(tensor.dtype) or to_pil(tensor))
    v1_detection.RandomPhotometricDistort(p=1)(Image.new("RGB", (4, 4)), {})
    assert seen == [torch.float32]
