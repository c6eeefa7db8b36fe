"""torchdata's StatefulDataLoader, which has an iterator and a constructor of its own."""

import sys

from common import BATCH_SIZE, TRAINING, Photos, train
from torchdata.stateful_dataloader import StatefulDataLoader

if __name__ == "__main__":
    loader = StatefulDataLoader(Photos(sys.argv[1], TRAINING), BATCH_SIZE, shuffle=True, num_workers=1)
    train(loader)
