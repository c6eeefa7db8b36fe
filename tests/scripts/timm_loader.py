"""timm's own dataset and loader, with RandAugment."""

import sys

import torch
from timm.data import create_dataset, create_loader

dataset = create_dataset("", sys.argv[1])
options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "num_workers": 1, "device": torch.device("cpu")}
for _ in create_loader(dataset, (3, 32, 32), 4, is_training=True, **options):
    sys.exit("it trained")
