"""Lightning with a DataModule. It checks the model on the validation loader before it trains."""

import sys
from pathlib import Path

import lightning
import torch
from common import BATCH_SIZE, TRAINING, VALIDATION, Photos, plain_loop_if_asked, tiny_model
from torch.utils.data import DataLoader


class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(Photos(sys.argv[1], TRAINING), BATCH_SIZE, shuffle=True, num_workers=1)

    def val_dataloader(self):
        return DataLoader(Photos(sys.argv[1], VALIDATION), 2)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = tiny_model()

    def training_step(self, batch):
        Path("trained").touch()
        return self.validation_step(batch)

    def validation_step(self, batch):
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.model(images), labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    plain_loop_if_asked(Data().train_dataloader)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_progress_bar=False)
    trainer.fit(Classifier(), Data())
