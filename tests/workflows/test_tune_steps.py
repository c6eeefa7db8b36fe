"""Each faster step keeps its bound on its own, on images of any size and contrast, with no check of `tune`'s."""

import importlib
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from support import need_library
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2
from written_files import written_text

from transforms_bench.runtime.process.seeds import Generators
from transforms_bench.runtime.speed_up.steps.colouring import _adjust_hue
from transforms_bench.runtime.speed_up.steps.pillow import WithMethod
from transforms_bench.runtime.tree.nodes import Tree
from transforms_bench.workflows.tune.writing import load


def picture(rng):
    height, width = (rng.choice([rng.randint(1, 12), rng.randint(30, 300), rng.randint(30, 300)]) for _ in range(2))
    pixels = np.random.default_rng(rng.randrange(2**32)).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(rng.choice([pixels, (pixels > 127) * np.uint8(255), np.sort(pixels, 1), pixels | 250]))


def both(make, call, tolerance):
    original = make()
    module = load(written_text(original, (call(original) for _ in range(4)), tolerance))
    assert module.CHECKED
    return original, module.speed_up(make())


def seeded(pipeline, seed, *inputs, **keywords):
    generators = Generators(Tree(pipeline).objects)
    generators.seed(seed)
    return pipeline(*inputs, **keywords), generators.draws_made()


def pillow_blur(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0, 9)))


def timm_crop(mode):
    need_library("timm")
    return importlib.import_module("timm.data.transforms").RandomResizedCropAndInterpolation(40, interpolation=mode)


def with_opencv(step):
    need_library("cv2")
    return step


BICUBIC = T.InterpolationMode.BICUBIC
BOUNDS = {
    "bilinear": (lambda: T.RandomResizedCrop((31, 90)), 2),
    "bicubic": (lambda: T.RandomResizedCrop((64, 50), interpolation=BICUBIC), 3),
    "bicubic resize": (lambda: v2.Resize(48, BICUBIC, max_size=400), 3),
    "shortest size": (lambda: v2.RandomResize(20, 60), 2),
    "timm": (lambda: timm_crop("random"), 3),
    "blur": (lambda: with_opencv(pillow_blur), 3),
    "v1 jitter": (lambda: T.ColorJitter(0.9, 0.9, 0.9, 0.5), 0),
    "v2 jitter": (lambda: v2.ColorJitter(0.9, 0.9, 0.9, 0.5), 0),
    "distortion": (lambda: v2.RandomPhotometricDistort(), 0),
}


@pytest.mark.parametrize(("make", "bound"), BOUNDS.values(), ids=BOUNDS)
def test_a_step_on_pil_images_keeps_its_bound_and_the_mean(make, bound):
    original, tuned = both(lambda: v2.Compose([make()]), lambda one: one(Image.new("RGB", (50, 50))), "step")
    rng, drifts = random.Random(0), []
    for seed in range(120):
        image = picture(rng)
        (expected, draws), (output, tuned_draws) = (seeded(one, seed, image) for one in (original, tuned))
        assert (type(output), output.size, output.mode, draws) == (Image.Image, expected.size, "RGB", tuned_draws)
        apart = np.asarray(output, int) - np.asarray(expected)
        assert abs(apart).max() <= bound, (seed, image.size)
        drifts.append(apart.mean())
    assert abs(np.mean(drifts)) < 0.05 and any(drifts) == bool(bound)


def test_the_hue_of_every_colour_is_pillows():
    every = Image.frombytes("RGB", (4096, 4096), np.arange(2**24, dtype="<u4").tobytes(), "raw", "RGBX")
    for top in range(0, 4096, 512):
        part, factor = every.crop((0, top, 4096, top + 512)), top / 4096 - 0.5
        assert _adjust_hue(part, factor) == T.functional.adjust_hue(part, factor)


def test_targets_are_resized_by_the_steps_own_code():
    def sample():
        boxes = tv_tensors.BoundingBoxes([[3.0, 4, 30, 20]], format="XYXY", canvas_size=(40, 50))
        return Image.new("RGB", (50, 40)), {"boxes": boxes, "masks": tv_tensors.Mask(torch.eye(40, 50)[None].byte())}

    original, tuned = both(lambda: v2.Compose([v2.RandomResizedCrop(16)]), lambda one: one(*sample()), "step")
    for seed in range(5):
        ((_, expected), _), ((_, target), _) = (seeded(one, seed, *sample()) for one in (original, tuned))
        torch.testing.assert_close(target, expected, rtol=0, atol=0)


def thresholded_blur(image):
    return image.filter(ImageFilter.GaussianBlur(2)).point(lambda value: 255 * (value > 127))


def test_a_step_that_does_more_than_blur_is_left_alone():
    pipeline = T.Compose([with_opencv(thresholded_blur)])
    assert not load(written_text(pipeline, map(pipeline, [Image.new("RGB", (9, 9))]), "step")).CHECKED


def test_a_blur_that_has_been_edited_is_refused():
    def edited(image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0, 9))).point(abs)

    edited.__name__ = "pillow_blur"
    pipeline = T.Compose([with_opencv(pillow_blur)])
    module = load(written_text(pipeline, map(pipeline, [Image.new("RGB", (9, 9))]), "step"))
    with pytest.raises(ValueError, match="point"):
        module.speed_up(T.Compose([edited]))


def test_what_a_step_draws_on_its_image_stays():
    def draw(image):
        image.putpixel((0, 0), (1, 2, 3))
        return image

    assert WithMethod(draw, "filter", abs)(Image.new("RGB", (2, 2))).getpixel((0, 0)) == (1, 2, 3)


RESIZES = {"Resize": (20, 17), "RandomResizedCrop": ((40, 17),), "SmallestMaxSize": (19,), "LongestMaxSize": (45,)}


@pytest.mark.parametrize(
    ("tolerance", "bound", "resize"), [("exact", 0, "Resize"), *(("step", 1.25, name) for name in RESIZES)]
)
def test_albumentations_normalize_comes_late_and_boxes_stay(tolerance, bound, resize):
    need_library("albumentations")
    A = importlib.import_module("albumentations")

    def make():
        steps = [
            A.Normalize(std=(0.25,) * 3),
            A.RandomCrop(28, 28),
            A.HorizontalFlip(),
            getattr(A, resize)(*RESIZES[resize]),
        ]
        return A.Compose([*steps, A.ToTensorV2()], A.BboxParams("pascal_voc", min_visibility=0.3))

    def sample(seed):
        image = np.random.default_rng(seed).integers(0, 2, (40, 50, 3), np.uint8) * np.uint8(255)
        return {"image": image, "bboxes": np.array([[0, 0, 20, 20, 1], [15, 10, 50, 40, 2]], np.float32)}

    original, tuned = both(make, lambda one: one(**sample(0)), tolerance)
    assert (resize in tuned.faster_transforms[0].__name__) == bool(bound)
    assert type(A.from_dict(A.to_dict(original))) is A.Compose
    for seed in range(30):
        (expected, draws), (output, tuned_draws) = (seeded(one, seed, **sample(seed)) for one in (original, tuned))
        assert draws == tuned_draws and np.array_equal(output["bboxes"], expected["bboxes"])
        assert (output["image"] - expected["image"]).abs().max() * 0.25 * 255 <= bound
