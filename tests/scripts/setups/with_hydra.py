"""A Hydra script, which reads its own command line and changes the working directory: +folder=PATH."""

import hydra
from common import BATCH_SIZE, TRAINING, Photos, train
from torch.utils.data import DataLoader


@hydra.main(version_base=None)
def main(config):
    train(DataLoader(Photos(config.folder, TRAINING), BATCH_SIZE, shuffle=True, num_workers=1))


if __name__ == "__main__":
    main()
