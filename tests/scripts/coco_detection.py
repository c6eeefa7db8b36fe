"""Detection on CocoDetection, through torchvision's wrapper."""

import sys

import torch
from torchvision import datasets
from torchvision.transforms import v2

steps = [v2.ToImage(), v2.RandomZoomOut(), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
coco = datasets.CocoDetection(f"{sys.argv[1]}/images", f"{sys.argv[1]}/annotations.json", transforms=v2.Compose(steps))
dataset = datasets.wrap_dataset_for_transforms_v2(coco)
for _ in torch.utils.data.DataLoader(
    dataset, 2, shuffle=True, collate_fn=lambda batch: tuple(zip(*batch, strict=True))
):
    sys.exit("it trained")
