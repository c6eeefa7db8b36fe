"""The pipelines of configs/trained_with*.py as a user would speed them up by hand. Their outputs differ."""

import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import torch
from torchvision import io
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Each view: its side, its least scale, and the chances of colour jitter and of a blur with so many taps.
VIEWS = {
    "imagenet-train": [(224, 0.08, 0, 0, 3)],
    "timm": [(224, 0.08, 0, 0, 3)],
    "MoCo v2": [(224, 0.2, 0.8, 0.5, 13)] * 2,
    "SimCLR": [(224, 0.08, 0.8, 1, 23)] * 2,
    "DINOv2": [(224, 0.32, 0.8, 1, 9), (224, 0.32, 0.8, 0.1, 9), *[(96, 0.05, 0.8, 0.5, 9)] * 8],
}


def read_as_tensor(file):
    return io.decode_image(str(file), mode="RGB")


def read_as_array(file):
    return cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB)


def view_in_v2(name, side, scale, jitter, blur, taps):
    most = 0.32 if side == 96 else 1
    mode = v2.InterpolationMode.BICUBIC if name == "DINOv2" else v2.InterpolationMode.BILINEAR
    steps = [v2.RandomResizedCrop(side, (scale, most), interpolation=mode), v2.RandomHorizontalFlip()]
    if jitter:
        steps += [v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], jitter), v2.RandomGrayscale(0.2)]
        steps.append(v2.RandomApply([v2.GaussianBlur(taps)], blur))
    if name == "timm":
        steps += [v2.RandomApply([v2.RandAugment(1)]), v2.RandomApply([v2.RandAugment(1)]), v2.RandomErasing(0.25)]
    return steps


def view_in_albumentations(name, side, scale, jitter, blur, taps):
    most = 0.32 if side == 96 else 1
    mode = cv2.INTER_CUBIC if name == "DINOv2" else cv2.INTER_LINEAR
    steps = [A.RandomResizedCrop((side, side), (scale, most), interpolation=mode), A.HorizontalFlip()]
    if jitter:
        steps += [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=jitter), A.ToGray(p=0.2), A.GaussianBlur((taps, taps), p=blur)]
    return steps


def for_images(name):
    """By its way, each transform with what reads its input."""
    if name == "imagenet-eval":
        in_v2 = [[v2.Resize(256), v2.CenterCrop(224)]]
        in_albumentations = [[A.SmallestMaxSize(256), A.CenterCrop(224, 224)]]
    else:
        in_v2 = [view_in_v2(name, *view) for view in VIEWS[name]]
        in_albumentations = [view_in_albumentations(name, *view) for view in VIEWS[name]]
    tensors = [v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]) for steps in in_v2]
    arrays = [A.Compose([*steps, A.Normalize(MEAN, STD), A.ToTensorV2()]) for steps in in_albumentations]
    ways = {"v2": (lambda image: [view(image) for view in tensors], read_as_tensor)}
    # Albumentations has no RandAugment.
    if name != "timm":
        ways["Albumentations"] = lambda image: [view(image=image)["image"] for view in arrays], read_as_array
    return ways


def for_objects(name, pipeline):
    return {} if name == "Albumentations" else {"v2": v2.Compose([v2.ToImage(), pipeline])}
