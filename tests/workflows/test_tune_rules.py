"""Each rule keeps its promise by its own conditions: nothing here uses the run-time check."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2

from transforms_bench.runtime.speed_up.steps.colouring import _hue_tables
from transforms_bench.runtime.speed_up.switch import Switch
from transforms_bench.workflows.tune import rules
from transforms_bench.workflows.tune.changes import Changes
from transforms_bench.workflows.tune.observing import observe
from transforms_bench.workflows.tune.sites import why_unsound
from transforms_bench.workflows.tune.writing import load, module_text

STD = (0.2, 0.25, 0.3)


class Resize(v2.Resize):
    """A subclass may do anything."""


def picture(rng):
    height, width = (rng.choice([rng.randint(1, 12), rng.randint(30, 150), rng.randint(30, 150)]) for _ in range(2))
    pixels = np.random.default_rng(rng.randrange(2**32)).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(rng.choice([pixels, (pixels > 127) * np.uint8(255), np.sort(pixels, 1), pixels | 250]))


def random_steps(rng):
    api = rng.choice([T, v2])

    def size():
        return rng.choice([rng.randint(8, 60), (rng.randint(8, 60), rng.randint(8, 60))])

    def filtered():
        mode = rng.choice(["bilinear"] * 4 + ["bicubic", "nearest"])
        return {"interpolation": T.InterpolationMode(mode), "antialias": rng.random() < 0.9}

    def blur():
        return api.GaussianBlur((rng.choice([1, 3, 9]), rng.choice([3, 15])), (0.1, rng.uniform(0.1, 4)))

    makers = [
        lambda: [api.Resize(size(), **filtered())],
        lambda: [api.RandomResizedCrop(size(), (rng.random(), 1), **filtered())],
        lambda: [api.Resize(rng.randint(30, 60), **filtered()), rng.choice([api.CenterCrop, api.RandomCrop])(28)],
        lambda: [api.CenterCrop(size())],
        lambda: [api.RandomCrop(size(), padding=rng.choice([None, 3]), pad_if_needed=True, fill=1)],
        lambda: [rng.choice([api.RandomHorizontalFlip, api.RandomVerticalFlip])(rng.random())],
        lambda: [rng.choice([blur(), api.RandomApply([blur()], p=0.7)])],
        lambda: [
            rng.choice([api.RandomSolarize(0.5, 0.5), api.ColorJitter(0.9, 0.9, 0.5, 0.3), api.RandomGrayscale(0.5)])
        ],
    ]

    def some(most):
        return [step for _ in range(rng.randint(0, most)) for step in rng.choice(makers)()]

    to_float = v2.ToDtype(torch.float32, scale=True) if api is v2 else T.ConvertImageDtype(torch.float32)
    to_tensor = rng.choice([api.PILToTensor(), v2.ToImage()]) if api is v2 else T.PILToTensor()
    conversion = [T.ToTensor()] if api is T and rng.random() < 0.6 else [to_tensor, *some(1), to_float]
    return [*some(2), *conversion, *some(1), api.Normalize((0.5, 0.4, 0.3), STD), *some(1)]


def seeded(pipeline, seed, *inputs):
    torch.default_generator.manual_seed(seed)
    return pipeline(*inputs), torch.get_rng_state()


def candidates(pipeline, inputs, rng):
    """Every sound way to apply each rule, on top of a random choice among those before, as its written file has it."""
    sites, _ = observe(pipeline, (seeded(pipeline, seed, *inputs)[0] for seed in range(2)))
    for rewrite in rules.REWRITES:
        options = [sites | {key: new} for key, site in sites.items() for new in site.changes(rewrite)]
        sound = [option for option in options if not why_unsound(option, "close")]
        for option in sound:
            error = sum(part.error for site in option.values() for part in site.parts)
            yield rewrite.name, error, switched(pipeline, load(module_text(pipeline, Changes(option))))
        if sound and rng.random() < 0.5:
            sites = rng.choice(sound)


def switched(pipeline, module):
    # Or each written file would make the same tables again.
    module._hue_tables = _hue_tables
    switch = Switch(pipeline, module.speed_up)

    def tuned(*inputs):
        with switch.on():
            assert type(pipeline) is not v2.Compose
            return pipeline(*inputs)

    return tuned


def works(pipeline, seed, image):
    try:
        return seeded(pipeline, seed, image)
    except (ValueError, RuntimeError, TypeError):
        return None


def test_random_pipelines_keep_each_rules_promise():
    rng, applied = random.Random(0), set()
    for _ in range(160):
        pipeline, first = v2.Compose(random_steps(rng)), picture(rng)
        if not (works(pipeline, 0, first) and works(pipeline, 1, first)):
            continue
        for name, error, tuned in candidates(pipeline, (first,), rng):
            for seed in range(4):
                if not (original := works(pipeline, seed, image := picture(rng))):
                    continue
                (expected, state), (output, tuned_state) = original, seeded(tuned, seed, image)
                assert torch.equal(state, tuned_state), (name, pipeline)
                assert (type(output), output.shape, output.dtype) == (type(expected), expected.shape, expected.dtype)
                levels = ((output - expected).abs() * torch.tensor(STD).view(3, 1, 1) * 255).max()
                assert levels <= error + 0.001 * bool(error), f"{name} on {image.size}: {pipeline} {tuned}"
                applied.add(name)
    assert applied == {rewrite.name for rewrite in rules.REWRITES} - {
        "batched-iou-crop",
        "normalize-late",
        "opencv-blur",
    }


def test_the_batched_iou_crop_is_exact_for_any_arguments():
    rng, cropped = random.Random(1), 0
    for seed in range(60):
        options = [*(rng.choice([0, rng.random()]) for _ in range(rng.randint(1, 6))), 1.0]
        limits = rng.uniform(0.05, 0.6), rng.uniform(0.6, 1), rng.uniform(0.2, 1), rng.uniform(1, 4)
        pipeline = v2.Compose([v2.RandomIoUCrop(*limits, options, rng.randint(1, 50))])
        image = v2.functional.to_image(picture(rng).resize((rng.randint(21, 200), rng.randint(21, 200))))
        size = image.shape[1:]
        corners = torch.rand(rng.randint(0, 6), 2, 2, generator=torch.Generator().manual_seed(seed)).sort(1).values
        corners = (
            (corners * torch.tensor(size[::-1])).reshape(-1, 4).to(rng.choice([torch.float32] * 4 + [torch.int64]))
        )
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size)
        boxes = v2.ConvertBoundingBoxFormat(rng.choice(["XYXY", "XYWH", "CXCYWH"]))(boxes)
        ((_, error, tuned),) = candidates(pipeline, (image, boxes), rng)
        for draw in range(3):
            (expected, state), (output, tuned_state) = (seeded(one, draw, image, boxes) for one in (pipeline, tuned))
            assert not error and all(map(torch.equal, (*expected, state), (*output, tuned_state)))
            cropped += output[0].shape != image.shape
    assert cropped > 40


@pytest.mark.parametrize("unknown", [Resize(8), lambda image: image, v2.RandomSolarize(0.5)])
def test_nothing_moves_across_an_unknown_step(unknown):
    pipeline = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), unknown, v2.CenterCrop(4)])
    assert not list(candidates(pipeline, (Image.new("RGB", (20, 20)),), random.Random(0)))
