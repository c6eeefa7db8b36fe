"""Hugging Face's Trainer, on one of its datasets. It has accelerate wrap the loader."""

import sys
from pathlib import Path

import datasets
import torch
from common import BATCH_SIZE, TRAINING, plain_loop_if_asked, tiny_model
from transformers import Trainer, TrainingArguments


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = tiny_model()

    def forward(self, pixel_values, labels):
        Path("trained").touch()
        return {"loss": torch.nn.functional.cross_entropy(self.model(pixel_values), labels)}


def prepare(batch):
    return {"pixel_values": [TRAINING(image.convert("RGB")) for image in batch["image"]], "labels": batch["label"]}


if __name__ == "__main__":
    files = sorted(map(str, Path(sys.argv[1]).rglob("*.jpg")))
    photos = datasets.Dataset.from_dict({"image": files, "label": [0] * len(files)})
    photos = photos.cast_column("image", datasets.Image()).with_transform(prepare)
    arguments = TrainingArguments(
        "checkpoints",
        use_cpu=True,
        per_device_train_batch_size=BATCH_SIZE,
        dataloader_num_workers=1,
        remove_unused_columns=False,
        report_to="none",
    )
    trainer = Trainer(Classifier(), arguments, train_dataset=photos)
    plain_loop_if_asked(trainer.get_train_dataloader, lambda batch: batch["pixel_values"])
    trainer.train()
