"""Pipelines that people train with, after each project's own source, for `tune` to try:

    transforms-bench tune configs/trained_with.py --variant SimCLR --tolerance close --images DIR

Those that need boxes are in trained_with_boxes.py.
"""

import importlib.util
import random

from PIL import ImageFilter
from torchvision import transforms as T

FLIP, GREY = T.RandomHorizontalFlip(), T.RandomGrayscale(0.2)
FINISH = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


def jitter(saturation):
    return T.RandomApply([T.ColorJitter(0.4, 0.4, saturation, 0.1)], p=0.8)


def pillow_blur(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


class TwoViews:
    def __init__(self, base):
        self.base = base

    def __call__(self, image):
        return [self.base(image), self.base(image)]


class MultiCrop:
    def __init__(self):
        def view(size, scale, blur, *more):
            crop = T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC)
            return T.Compose(
                [crop, FLIP, jitter(0.2), GREY, T.RandomApply([T.GaussianBlur(9)], p=blur), *more, *FINISH]
            )

        self.large = [view(224, (0.32, 1), 1.0), view(224, (0.32, 1), 0.1, T.RandomSolarize(128, p=0.2))]
        self.small = view(96, (0.05, 0.32), 0.5)

    def __call__(self, image):
        return {"large": [view(image) for view in self.large], "small": [self.small(image) for _ in range(8)]}


moco = [T.RandomResizedCrop(224, (0.2, 1)), jitter(0.4), GREY, T.RandomApply([pillow_blur], p=0.5), FLIP, *FINISH]
variants = {
    "imagenet-train": T.Compose([T.RandomResizedCrop(224), FLIP, *FINISH]),
    "imagenet-eval": T.Compose([T.Resize(256), T.CenterCrop(224), *FINISH]),
    "MoCo v2": TwoViews(T.Compose(moco)),
    "SimCLR": TwoViews(T.Compose([T.RandomResizedCrop(224), FLIP, jitter(0.2), GREY, T.GaussianBlur(23), *FINISH])),
    "DINOv2": MultiCrop(),
}
if importlib.util.find_spec("timm"):
    from timm.data import create_transform

    variants["timm"] = create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25)
