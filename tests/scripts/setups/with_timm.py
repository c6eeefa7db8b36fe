"""timm's loader: behind its prefetcher, or with `multi-epoch` one whose iterator never ends."""

import sys

import torch
from common import BATCH_SIZE, train
from timm.data import create_dataset, create_loader

if __name__ == "__main__":
    is_multi_epoch = "multi-epoch" in sys.argv
    loader = create_loader(
        create_dataset("", sys.argv[1]),
        (3, 224, 224),
        BATCH_SIZE,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        num_workers=1,
        device=torch.device("cpu"),
        use_prefetcher=not is_multi_epoch,
        use_multi_epochs_loader=is_multi_epoch,
    )
    train(loader)
