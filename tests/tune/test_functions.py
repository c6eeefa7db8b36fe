"""Each faster function and order against its original, on seeded random inputs and on extreme ones."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from written_files import functions, order_trials

from transforms_bench.tune import rewrites
from transforms_bench.tune.rewrites import load

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]


def picture(rng):
    """Noise, of which some is smooth, and some has the most contrast that there can be."""
    generator = np.random.default_rng(rng.getrandbits(32))
    width, height = rng.choice([(rng.randint(12, 90), rng.randint(12, 90)), (200, 13), (12, 150)])
    pixels = generator.integers(0, 256, (height, width, 3), np.uint8)
    if rng.random() < 0.4:
        pixels[:, width // 2 :] = generator.integers(0, 2, (height, width - width // 2, 1)) * 255
    image = Image.fromarray(pixels)
    return image.resize((6, 6)).resize(image.size) if rng.random() < 0.3 else image


def as_tensor(rng, dtype=torch.uint8):
    tensor = v2.functional.to_dtype(F.pil_to_tensor(picture(rng)), dtype, scale=True)
    return rng.choice([tensor, tensor.contiguous(), tensor[:, 1:, 2:]])


def any_api(rng):
    return rng.choice([F, v2.functional])


def size(rng):
    return [rng.randint(1, 120), rng.randint(1, 120)]


def blur(rng, image):
    return any_api(rng).gaussian_blur(image, [rng.choice([1, 3, 9]), rng.choice([3, 11])], [rng.uniform(0.1, 3), 1.1])


CALLS = {
    "uint8-resize": lambda rng: picture(rng).resize(size(rng), rng.choice([None, Image.BILINEAR, Image.BICUBIC])),
    "tensor-resize": lambda rng: F.resize(as_tensor(rng), size(rng), antialias=rng.random() < 0.7),
    "separable-blur": lambda rng: blur(rng, rng.choice([picture(rng), as_tensor(rng), as_tensor(rng, torch.float32)])),
    "opencv-gaussian": lambda rng: blur(rng, picture(rng)),
    "opencv-blur": lambda rng: picture(rng).filter(ImageFilter.GaussianBlur(rng.uniform(0.05, 8))),
    "opencv-brightness": lambda rng: any_api(rng).adjust_brightness(picture(rng), torch.tensor(rng.uniform(0, 3))),
    "opencv-contrast": lambda rng: any_api(rng).adjust_contrast(picture(rng), rng.uniform(0, 2)),
    "opencv-saturation": lambda rng: any_api(rng).adjust_saturation(picture(rng), rng.uniform(0, 2)),
    "hue-tables": lambda rng: any_api(rng).adjust_hue(picture(rng), rng.uniform(-0.5, 0.5)),
    "permute-planes": lambda rng: v2.functional.permute_channels(picture(rng), torch.tensor(rng.sample(range(3), 3))),
    "convert-once": lambda rng: F.to_tensor(picture(rng)),
    "scale-in-place": lambda rng: F.convert_image_dtype(as_tensor(rng)),
    "normalize-rows": lambda rng: any_api(rng).normalize(
        rng.choice([torch.as_tensor, tv_tensors.Image])(as_tensor(rng, torch.float32)), np.array(MEAN), STD
    ),
}
BY_NAME = {rewrite.name: rewrite for rewrite in rewrites.faster_functions()}


def counting(module):
    """The list gets an entry for each call that a faster function has taken."""
    taken = []

    def counted(faster):
        def call(*arguments, **keywords):
            result = faster(*arguments, **keywords)
            taken.extend([faster] * (result is not NotImplemented))
            return result

        return call

    module.FASTER[:] = [(owner, name, counted(faster)) for owner, name, faster in module.FASTER]
    return taken


def levels(image):
    array = np.asarray(image)
    return array.astype(float) * (255 if array.dtype.kind == "f" else 1)


@pytest.mark.parametrize("name", sorted(BY_NAME.keys() - {"direct-decoding", "batched-iou-crop"}))
def test_a_function_keeps_its_bound_its_type_and_the_mean(name):
    module, bound, drifts = load(functions(name)), BY_NAME[name].levels, []
    taken = counting(module)
    for seed in range(120):
        expected, state = CALLS[name](random.Random(seed)), torch.get_rng_state()
        with module.faster_functions():
            found = CALLS[name](random.Random(seed))
        apart = levels(found) - levels(expected)
        assert type(found) is type(expected) and np.abs(apart).max() <= bound, seed
        assert torch.equal(state, torch.get_rng_state())
        assert bound or not torch.is_tensor(found) or found.stride() == expected.stride()
        drifts.append(apart.mean())
    assert len(taken) > 60 and abs(np.mean(drifts)) < 0.2


def test_the_hue_of_every_colour_is_pillows():
    colours = Image.fromarray(np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3])
    assert load(functions("hue-tables")).adjust_hue(colours, -0.13) == F.adjust_hue(colours, -0.13)


@pytest.mark.parametrize(
    "call",
    [
        lambda image: image.resize((9, 9), Image.NEAREST),
        lambda image: image.resize(size=(9, 9), box=(1, 1, 8, 8)),
        lambda image: image.resize((0, 9)),
        lambda image: image.filter(filter=ImageFilter.SMOOTH),
        lambda image: F.gaussian_blur(img=image, kernel_size=4, sigma=1),
        lambda image: F.gaussian_blur(image, 301, 1),
        lambda image: F.adjust_hue(image, 0.7),
        lambda image: F.normalize(tensor=torch.ones(3, 4, 4), mean=MEAN, std=[0, 1, 1]),
        lambda image: F.normalize(torch.ones(3, 4, 4, requires_grad=True), MEAN, STD),
        lambda image: F.resize(torch.ones(3, 9, 9, dtype=torch.uint8), [4, 4], T.InterpolationMode.NEAREST),
        lambda image: F.normalize(torch.ones(3, 0, 4), MEAN, STD),
        lambda image: F.to_tensor(pic=np.asarray(image).copy()),
    ],
)
def test_what_it_was_not_proved_on_goes_to_the_original(call):
    def outcome():
        try:
            return repr(np.asarray(torch.detach(one) if torch.is_tensor(one := call(image)) else one).tolist())
        except (ValueError, RuntimeError) as error:
            return str(error)

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8))
    module = load(functions())
    taken, expected = counting(module), outcome()
    with module.faster_functions():
        assert outcome() == expected and not taken


def seeded(call, seed, *inputs):
    torch.manual_seed(seed)
    return call(*inputs), torch.get_rng_state()


def test_the_batched_iou_crop_is_exact_for_any_arguments():
    rng, module = random.Random(1), load(functions("batched-iou-crop"))
    taken = counting(module)
    for seed in range(60):
        options = [*(rng.choice([0, rng.random()]) for _ in range(rng.randint(1, 6))), 1.0]
        limits = rng.uniform(0.05, 0.6), rng.uniform(0.6, 1), rng.uniform(0.2, 1), rng.uniform(1, 4)
        crop = v2.RandomIoUCrop(*limits, options, rng.randint(1, 50))
        image = v2.functional.to_image(picture(rng).resize((rng.randint(21, 200), rng.randint(21, 200))))
        corners = torch.rand(rng.randint(0, 6), 2, 2, generator=torch.Generator().manual_seed(seed)).sort(1).values
        corners = (corners * torch.tensor(image.shape[:0:-1])).reshape(-1, 4)
        dtype = rng.choice([torch.float32] * 4 + [torch.int64])
        boxes = tv_tensors.BoundingBoxes(corners.to(dtype), format="XYXY", canvas_size=image.shape[1:])
        boxes = v2.ConvertBoundingBoxFormat(rng.choice(["XYXY", "XYWH", "CXCYWH"]))(boxes)
        for draw in range(3):
            expected, state = seeded(crop, draw, image, boxes)
            with module.faster_functions():
                output, tuned_state = seeded(crop, draw, image, boxes)
            assert all(map(torch.equal, (*expected, state), (*output, tuned_state)))
    assert len(taken) > 60


class OnPicture:
    def __init__(self, steps):
        self.transform = v2.Compose(steps)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.transform(Image.fromarray(np.random.default_rng(index).integers(0, 256, (60, 70, 3), np.uint8)))


def random_steps(rng):
    api = rng.choice([T, v2])
    to_float = rng.choice([[T.ToTensor()], [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]])
    geometry = [api.CenterCrop(rng.randint(5, 50)), api.RandomCrop(5), api.RandomVerticalFlip(), api.Resize(size(rng))]
    geometry += [api.RandomResizedCrop(20), api.Resize(30, T.InterpolationMode.BICUBIC), api.RandomCrop(9, padding=2)]
    steps = rng.sample(geometry, rng.randint(1, 3))
    steps.insert(rng.choice([0, 0, 1]), api.Normalize(MEAN, STD))
    return [*to_float, *steps]


def test_random_orders_keep_their_bounds_also_on_images_that_would_be_padded():
    rng, bounds = random.Random(0), []
    for _ in range(80):
        dataset = OnPicture(random_steps(rng))
        try:
            dataset[0]
        except ValueError:
            continue
        for trial in order_trials(dataset):
            tuned = load(trial.plan).speed_up(v2.Compose(dataset.transform.transforms))
            bounds.append(trial.rewrite.levels)
            for seed, image in enumerate(picture(rng) for _ in range(4)):
                (expected, state), (found, tuned_state) = (
                    seeded(one, seed, image) for one in (dataset.transform, tuned)
                )
                apart = ((found - expected).abs() * torch.tensor(STD).view(3, 1, 1) * 255).max()
                assert torch.equal(state, tuned_state) and apart <= bounds[-1], dataset.transform
    assert bounds.count(0) > 15 and len(bounds) - bounds.count(0) > 10


class Resize(v2.Resize):
    pass


@pytest.mark.parametrize("unknown", [Resize(8), lambda image: image, v2.RandomSolarize(0.5)])
def test_nothing_moves_across_an_unknown_step(unknown):
    assert not order_trials(OnPicture([T.ToTensor(), unknown, v2.CenterCrop(4)]))
