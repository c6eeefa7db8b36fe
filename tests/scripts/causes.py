"""For each finding on waste or wrong samples, loaders that have it or only look so:  causes.py FOLDER NAME

`EXPECTED` has the finding that each must get, or else the one that it must not get.
"""

import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset, random_split
from torchvision import datasets, tv_tensors
from torchvision import transforms as T
from torchvision.transforms import v2

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
FINISH = [T.ToTensor(), T.Normalize(MEAN, STD)]
SIDE = 48
EXPECTED = {}
scratch = tempfile.TemporaryDirectory()


def has(kind):
    return lambda function: EXPECTED.setdefault(function.__name__, (kind, True)) and function


def lacks(kind):
    return lambda function: EXPECTED.setdefault(function.__name__, (kind, False)) and function


class Samples(Dataset):
    """`make` gets the Dataset and an image. What it calls is given as attributes."""

    def __init__(self, folder, make, read=Image.open, **attributes):
        self.files, self.make, self.read = sorted(Path(folder).rglob("*.jpg"))[:96], make, read
        vars(self).update(attributes)

    def __len__(self):
        return max(len(self.files), 24)

    def __getitem__(self, index):
        return self.make(self, self.read(self.files[index % len(self.files)]).convert("RGB"))


def classified(folder, steps, **options):
    return Samples(folder, lambda own, image: (own.transform(image), 0), transform=T.Compose(steps), **options)


def mask_of(image, classes=(3, 9)):
    """With slanted edges, which any interpolation blends."""
    y, x = np.mgrid[: image.height, : image.width]
    plane = np.zeros((image.height, image.width), np.uint8)
    plane[x + 2 * y < image.width] = classes[0]
    plane[2 * x + y > 2 * image.width] = classes[-1]
    return Image.fromarray(plane)


def labels(mask):
    return torch.from_numpy(np.array(mask)).long()


def in_memory(folder, size=None):
    images = {file: Image.open(file).convert("RGB") for file in sorted(Path(folder).rglob("*.jpg"))[:96]}
    return {file: image.resize(size) if size else image for file, image in images.items()}.__getitem__


@has("unused-augmentation")
def flag_left_off(folder):
    def make(own, image):
        return own.finish(own.augment(image) if own.is_training else image.resize((SIDE, SIDE))), 0

    return Samples(folder, make, is_training=False, augment=T.RandomResizedCrop(SIDE), finish=T.Compose(FINISH))


@lacks("unused-augmentation")
def turned_off(folder):
    dataset = flag_left_off(folder)
    dataset.use_augmentation = False
    return dataset


@lacks("unused-augmentation")
def no_augmentation(folder):
    return classified(folder, [T.Resize((224, 224)), *FINISH])


@lacks("unused-augmentation")
def augmented_in_the_loop(folder):
    dataset = classified(folder, [T.Resize((SIDE, SIDE)), *FINISH])
    dataset.gpu_transform = v2.RandomHorizontalFlip()
    return dataset


@lacks("unused-augmentation")
def split_with_other_augmentation(folder):
    training, _ = random_split(datasets.ImageFolder(folder, T.RandomRotation(9)), [0.9, 0.1])
    training.dataset.transform = T.Compose([T.RandomResizedCrop(SIDE), *FINISH])
    return training


@lacks("unused-augmentation")
def augmented_in_threads(folder):
    def make(own, image):
        with ThreadPoolExecutor(1) as pool:
            return T.functional.to_tensor(pool.submit(own.transform, image.resize((SIDE, SIDE))).result()), 0

    return Samples(folder, make, transform=T.RandomHorizontalFlip())


def separately(folder, reset):
    def make(own, image):
        mask, seed = mask_of(image), random.getrandbits(32)
        reset(seed)
        image = own.transform(image)
        reset(seed)
        return image, labels(own.target_transform(mask))

    def shared():
        return [T.RandomCrop(SIDE), T.RandomHorizontalFlip()]

    steps = T.Compose([*shared(), T.ColorJitter(0.2), *FINISH])
    return Samples(folder, make, transform=steps, target_transform=T.Compose(shared()))


@has("drawn-apart")
def wrong_generator_reset(folder):
    return separately(folder, np.random.seed)


@lacks("drawn-apart")
def generator_reset(folder):
    return separately(folder, torch.manual_seed)


@lacks("drawn-apart")
def reset_inside_the_step(folder):
    def turn(image, seed):
        random.seed(seed)
        image = image.rotate(random.choice([90, 180, 270]))
        return T.functional.adjust_brightness(image, random.uniform(0.8, 1)) if image.mode == "RGB" else image

    def make(own, image):
        image, seed = image.resize((SIDE, SIDE)), np.random.randint(2**31)
        return T.functional.to_tensor(own.transform(image, seed)), labels(own.transform(mask_of(image), seed))

    return Samples(folder, make, transform=turn)


@lacks("drawn-apart")
def holes_for_inpainting(folder):
    file = Path(scratch.name, "holes.png")
    mask_of(Image.new("L", (150, 150)), classes=(255,)).save(file)
    steps = T.Compose([T.Resize((SIDE, SIDE), T.InterpolationMode.NEAREST), T.RandomVerticalFlip(), T.ToTensor()])
    return Samples(folder, lambda own, image: (own.transform(image), own.transform(Image.open(file))), transform=steps)


@lacks("drawn-apart")
def holes_that_are_turned(folder):
    def make(own, image):
        image = image.resize((SIDE, SIDE))
        return T.functional.to_tensor(own.transform(image)), labels(own.mask_transform(mask_of(image)))

    for_holes = T.Compose([T.RandomVerticalFlip(), T.RandomRotation(45)])
    return Samples(folder, make, transform=T.RandomVerticalFlip(), mask_transform=for_holes)


@lacks("drawn-apart")
def two_views(folder):
    steps = T.Compose([T.RandomResizedCrop(SIDE), T.RandomGrayscale(), *FINISH])
    return Samples(folder, lambda own, image: (own.transform(image), own.transform(image)), transform=steps)


@lacks("drawn-apart")
def always_flipped(folder):
    def make(own, image):
        return T.functional.to_tensor(own.transform(image)), labels(own.transform(mask_of(image)))

    steps = [T.RandomHorizontalFlip(p=1), T.Resize((SIDE, SIDE), T.InterpolationMode.NEAREST)]
    return Samples(folder, make, transform=T.Compose(steps))


@lacks("drawn-apart")
def colours_of_both(folder):
    def make(own, image):
        image = image.resize((SIDE, SIDE))
        return v2.functional.pil_to_tensor(own.transform(image)), own.transform(tv_tensors.Mask(mask_of(image)))

    return Samples(folder, make, transform=v2.ColorJitter(0.3))


def stored_masks(folder, finish, classes=(3, 9)):
    file = Path(scratch.name, "mask.png")
    mask_of(Image.new("L", (150, 100)), classes).save(file)

    def make(_, image):
        return T.functional.to_tensor(image.resize((SIDE, SIDE))), finish(Image.open(file))

    return Samples(folder, make)


@has("blended-labels")
def resized_by_hand(folder):
    return stored_masks(folder, lambda mask: labels(mask.resize((SIDE, SIDE))))


@lacks("blended-labels")
def soft_mask(folder):
    return stored_masks(folder, lambda mask: T.functional.to_tensor(mask.resize((SIDE, SIDE))), classes=(255,))


@lacks("blended-labels")
def thresholded(folder):
    return stored_masks(folder, lambda mask: (labels(mask.resize((SIDE, SIDE))) > 127).long(), classes=(255,))


@lacks("blended-labels")
def renumbered(folder):
    table = torch.zeros(10, dtype=torch.int64).index_put((torch.tensor([3, 9]),), torch.tensor([1, 2]))
    return stored_masks(folder, lambda mask: table[labels(mask.resize((SIDE, SIDE), Image.NEAREST))])


@lacks("blended-labels")
def renumbered_within_the_range(folder):
    """As Cityscapes' ids are."""
    ids = np.repeat(np.uint8([0, 23, 11, 21, 26, 8, 7]), [4, 6, 4, 30, 4, 6, 42])
    file = Path(scratch.name, "ids.png")
    Image.fromarray(np.tile(ids, (96, 1))).save(file)
    table = np.full(256, 255)
    table[[7, 8, 11, 21, 23, 26]] = [0, 1, 2, 8, 10, 13]
    return Samples(folder, lambda _, image: (np.array(image.resize((96, 96))), table[np.array(Image.open(file))]))


@lacks("blended-labels")
def depth_map(folder):
    def make(own, image):
        return T.functional.to_tensor(own.transform(image)), labels(own.transform(image.convert("L")))

    return Samples(folder, make, transform=T.Resize((SIDE, SIDE)))


@has("odd-range")
def never_scaled(folder):
    steps = [v2.ToImage(), v2.RandomResizedCrop(SIDE), v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD)]
    return classified(folder, steps)


@has("odd-range")
def scaled_before_to_tensor(folder):
    return classified(folder, [T.Resize((SIDE, SIDE)), lambda image: np.float32(image) / 255 / 255, *FINISH])


@lacks("odd-range")
def millimetres_first(folder):
    depth = torch.linspace(500, 2000, SIDE**2).reshape(1, SIDE, SIDE)
    steps = T.Compose([T.Resize((SIDE, SIDE)), T.ToTensor()])
    return Samples(folder, lambda own, image: (depth, own.transform(image)), transform=steps)


@lacks("odd-range")
def caffes_mean(folder):
    steps = [
        v2.ToImage(),
        v2.RandomResizedCrop(SIDE),
        v2.ToDtype(torch.float32),
        v2.Normalize([104, 117, 123], [1] * 3),
    ]
    return classified(folder, steps)


@lacks("odd-range")
def floats_up_to_255(folder):
    return classified(folder, [v2.ToImage(), v2.RandomResizedCrop(SIDE), v2.ToDtype(torch.float32)])


@has("wasted-pixels")
def blurred_before_the_crop(folder):
    steps = [T.RandomApply([lambda image: image.filter(ImageFilter.GaussianBlur(2))], p=1), T.RandomCrop(64), *FINISH]
    return classified(folder, steps, read=in_memory(folder, (640, 480)))


@has("wasted-pixels")
def thumbnails(folder):
    return classified(folder, [T.Resize((32, 32)), T.RandomHorizontalFlip(), *FINISH])


@lacks("wasted-pixels")
def random_resized_crop(folder):
    return classified(folder, [T.RandomResizedCrop(96), T.RandomHorizontalFlip(), *FINISH])


@lacks("wasted-pixels")
def costly_after_the_crop(folder):
    steps = [T.RandomCrop(128), lambda image: image.filter(ImageFilter.MedianFilter(5)), *FINISH]
    return classified(folder, steps, read=in_memory(folder, (640, 480)))


class Sharpen:
    def __init__(self, amount=lambda: 3):
        self.amount = amount

    def __call__(self, image):
        return image.filter(ImageFilter.MedianFilter(3)).filter(ImageFilter.UnsharpMask(self.amount()))


def sharpened(folder, step):
    return classified(folder, [T.Resize((256, 256)), step, T.RandomCrop(224), *FINISH])


@has("repeated-work")
def sharpened_alike(folder):
    return sharpened(folder, Sharpen())


@lacks("repeated-work")
def with_a_generator_of_its_own(folder):
    return sharpened(folder, Sharpen(np.random.default_rng(1).random))


@lacks("repeated-work")
def always_but_at_random(folder):
    step = Sharpen(lambda: 3 * torch.rand(2)[1].item())
    step.p = 1
    return sharpened(folder, step)


@lacks("repeated-work")
def with_a_fresh_generator(folder):
    return sharpened(folder, Sharpen(lambda: np.random.default_rng().random()))


@lacks("repeated-work")
def on_a_schedule(folder):
    start = time.monotonic()
    return sharpened(folder, Sharpen(lambda: time.monotonic() - start))


@lacks("repeated-work")
def resized_first(folder):
    return classified(folder, [T.Resize(256), T.RandomCrop(224), *FINISH])


def clips(folder, dtype):
    def make(own, image):
        return own.transform(image).expand(16, -1, -1, -1).to(dtype, copy=True), 0

    return Samples(folder, make, transform=T.Compose([T.RandomResizedCrop(224), T.PILToTensor()]))


@has("costly-sending")
def clips_as_floats(folder):
    return clips(folder, torch.float32)


@lacks("costly-sending")
def clips_as_bytes(folder):
    return clips(folder, torch.uint8)


@has("few-workers")
def one_worker(folder):
    return classified(folder, [T.RandomResizedCrop(224), T.ColorJitter(0.4, 0.4, 0.4, 0.1), *FINISH])


@lacks("few-workers")
def slow_disk(folder):
    return classified(
        folder, [T.RandomResizedCrop(224), *FINISH], read=lambda file: time.sleep(0.01) or Image.open(file)
    )


def train(dataset, workers=1, epochs=3):
    weight = torch.ones(1, requires_grad=True)
    loader = DataLoader(dataset, 4, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
    for _ in range(epochs):
        for images, _ in loader:
            time.sleep(0.002)
            (images.flatten()[:8] * weight).sum().backward()


if __name__ == "__main__":
    torch.set_num_threads(1)
    train(globals()[sys.argv[2]](sys.argv[1]))
