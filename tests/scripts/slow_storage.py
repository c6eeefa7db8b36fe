"""Each read takes 4 ms, as on a network file system, and the processor is idle meanwhile. usage: [DELAY_MS]"""

import os
import select
import sys

import torch
from torch.utils.data import DataLoader, Dataset

DELAY_S = float(sys.argv[1]) / 1000 if sys.argv[1:] else 0.004


class Remote(Dataset):
    def __init__(self):
        self.reply, self.server = os.pipe()

    def __len__(self):
        return 320

    def __getitem__(self, index):
        select.select([self.reply], [], [], DELAY_S)
        return torch.rand(3, 8, 8)


if __name__ == "__main__":
    weight = torch.ones(1, requires_grad=True)
    for batch in DataLoader(Remote(), 16, num_workers=1):
        (batch * weight).mean().backward()
