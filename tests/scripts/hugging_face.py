"""A local Hugging Face dataset with a transform of batches."""

import sys
from pathlib import Path

import datasets
from torch.utils.data import DataLoader
from torchvision import transforms

augment = transforms.Compose(
    [transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)


def prepare(batch):
    return {"pixel_values": [augment(image.convert("RGB")) for image in batch["image"]], "label": batch["label"]}


files = sorted(map(str, Path(sys.argv[1]).rglob("*.jpg")))
dataset = datasets.Dataset.from_dict({"image": files, "label": [0] * len(files)}).cast_column("image", datasets.Image())
for _ in DataLoader(dataset.with_transform(prepare), 4, shuffle=True):
    sys.exit("it trained")
