"""Lightning, with its check before training and with validation after each epoch:  with_lightning.py FOLDER"""

import contextlib
import sys

import lightning
import torch
from clock import Clock, small_network
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

clock = Clock()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = small_network()
        self.timing = contextlib.ExitStack()

    def train_dataloader(self):
        clock.begin()
        return self.loader(transforms.RandomResizedCrop(224))

    def val_dataloader(self):
        return self.loader(transforms.Resize((224, 224)))

    def loader(self, resize):
        dataset = datasets.ImageFolder(sys.argv[1], transforms.Compose([resize, transforms.ToTensor()]))
        return DataLoader(dataset, 16, num_workers=1)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_train_batch_start(self, *_):
        self.timing.enter_context(clock.step())

    def on_train_batch_end(self, *_):
        self.timing.close()
        # Lightning starts validation's workers before on_validation_start, and ends them after on_validation_end.
        if self.trainer.is_last_batch:
            self.timing.enter_context(clock.validation())

    def on_train_epoch_end(self):
        self.timing.close()


if __name__ == "__main__":
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    lightning.Trainer(accelerator="cpu", max_epochs=8, **quiet).fit(Classifier())
    clock.print_share()
