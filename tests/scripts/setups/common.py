"""What the training set-ups share. Each takes a folder of JPEG files, and trains a tiny model on them.

With PLAIN_LOOP set, a set-up times a plain loop over its training loader instead, for scripts/benchmarks/setups.py.
"""

import os
import time
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms

BATCH_SIZE = int(os.environ.get("BATCH_SIZE", 16))
EPOCHS = 3
TRAINING = transforms.Compose(
    [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)
VALIDATION = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])


class Photos(Dataset):
    def __init__(self, folder, transform):
        self.files = sorted(Path(folder).rglob("*.jpg"))
        self.transform = transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(Image.open(self.files[index]).convert("RGB")), index % 2


def tiny_model():
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))


def train(loader):
    plain_loop_if_asked(lambda: loader)
    model = tiny_model()
    for images, labels in loader:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        Path("trained").touch()


def plain_loop_if_asked(make_loader, images_of=lambda batch: batch[0]):
    """It writes the samples a second into the file that PLAIN_LOOP names, and ends the process."""
    if "PLAIN_LOOP" not in os.environ:
        return
    loader = make_loader()
    samples = 0
    start = time.perf_counter()
    for _ in range(EPOCHS):
        for batch in loader:
            samples += len(images_of(batch))
    rate = samples / (time.perf_counter() - start)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    if os.environ.get("RANK", "0") == "0":
        Path(os.environ["PLAIN_LOOP"]).write_text(str(rate))
    raise SystemExit
