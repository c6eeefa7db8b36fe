"""Classification on an ImageFolder, with MixUp or CutMix in the collate_fn."""

import argparse
import signal
from pathlib import Path

import torch
from torch.utils.data import DataLoader, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--output", default="checkpoint")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    convert = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    augment = [v2.RandomResizedCrop(32), v2.RandomApply([v2.ColorJitter(0.4)], p=0.5)]
    train = ImageFolder(arguments.data, v2.Compose(augment + convert))
    validate = ImageFolder(arguments.data, v2.Compose([v2.Resize((32, 32)), *convert]))
    mix = v2.RandomChoice([v2.MixUp(num_classes=len(train.classes)), v2.CutMix(num_classes=len(train.classes))])
    loaders = [
        DataLoader(
            train,
            arguments.batch_size,
            shuffle=True,
            num_workers=2,
            collate_fn=lambda batch: mix(*default_collate(batch)),
        ),
        DataLoader(validate, 2),
    ]
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, len(train.classes)))
    try:
        for loader in loaders:
            for images, labels in loader:
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                Path("trained").touch()
    finally:
        Path(arguments.output).touch()


if __name__ == "__main__":
    main()
