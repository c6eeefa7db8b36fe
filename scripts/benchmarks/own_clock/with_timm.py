"""timm's own train.py, with a clock around its loop's body:  with_timm.py CHECKOUT ARGUMENTS..."""

import sys

from clock import Clock

sys.path.insert(0, sys.argv.pop(1))
import train

clock = Clock()
own_epoch = train.train_one_epoch


class Timed:
    def __init__(self, loader):
        self.loader = loader

    def __getattr__(self, name):
        return getattr(self.loader, name)

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        clock.begin()
        for batch in self.loader:
            with clock.step():
                yield batch


def timed(function, timing):
    def call(*arguments, **keywords):
        with timing():
            return function(*arguments, **keywords)

    return call


if __name__ == "__main__":
    train.train_one_epoch = lambda epoch, model, loader, *rest, **named: own_epoch(
        epoch, model, Timed(loader), *rest, **named
    )
    train.validate = timed(train.validate, clock.validation)
    saver = train.utils.CheckpointSaver
    # Saving is part of the training, and no wait.
    saver.save_checkpoint = timed(saver.save_checkpoint, clock.step)
    train.main()
    clock.print_share()
