"""For `torchrun`: each process trains on its share of the images, and they talk over gloo."""

import os
import sys
from pathlib import Path

import torch
from common import BATCH_SIZE, TRAINING, Photos, train
from torch.utils.data import DataLoader, DistributedSampler

if __name__ == "__main__":
    # Through a file, the processes find each other without a server, which would listen on every address.
    store = Path(f"store-{os.environ['MASTER_PORT']}").absolute().as_uri()
    torch.distributed.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=2)
    photos = Photos(sys.argv[1], TRAINING)
    torch.distributed.barrier()
    train(DataLoader(photos, BATCH_SIZE, sampler=DistributedSampler(photos), num_workers=1))
