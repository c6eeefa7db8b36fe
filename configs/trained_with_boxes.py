"""Detection pipelines that people train with, after each project's own source, in v2's transforms."""

import importlib.util
import os

import torch
from torchvision.transforms import v2

kind = "detection"

TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
RESIZE = v2.RandomShortestSize(list(range(480, 801, 32)), 1333)


def crop_384_to_600(image, target):
    size = [int(torch.randint(384, min(side, 600) + 1, ())) for side in v2.functional.get_size(image)]
    return v2.RandomCrop(size)(image, target)


def boxes_from_0_to_1(image, target):
    boxes = v2.functional.convert_bounding_box_format(target["boxes"], new_format="CXCYWH")
    return image, {**target, "boxes": boxes / torch.tensor(boxes.canvas_size[::-1] * 2)}


variants = {
    "DETR": [
        v2.RandomHorizontalFlip(),
        v2.RandomChoice([RESIZE, v2.Compose([v2.RandomShortestSize([400, 500, 600]), crop_384_to_600, RESIZE])]),
        *TO_FLOAT,
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ],
    "RT-DETR": [
        v2.RandomPhotometricDistort(p=0.5),
        v2.RandomZoomOut(),
        v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
        v2.SanitizeBoundingBoxes(),
        v2.RandomHorizontalFlip(),
        v2.Resize((640, 640)),
        v2.SanitizeBoundingBoxes(),
        *TO_FLOAT,
        boxes_from_0_to_1,
    ],
}
if importlib.util.find_spec("albumentations"):
    # Or the import would ask the network for a newer version.
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    steps = [A.Resize(640, 640), A.HorizontalFlip(), A.RandomBrightnessContrast(), A.Normalize(), A.ToTensorV2()]
    variants["Albumentations"] = A.Compose(steps, bbox_params=A.BboxParams("pascal_voc"))
