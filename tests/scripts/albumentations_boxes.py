"""Albumentations with boxes, on OpenCV's arrays."""

import sys
from pathlib import Path

import albumentations as A
import cv2
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset):
    def __init__(self, folder, augment):
        self.files, self.augment = sorted(Path(folder).rglob("*.jpg")), augment

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = cv2.cvtColor(cv2.imread(str(self.files[index])), cv2.COLOR_BGR2RGB)
        found = self.augment(image=image, bboxes=[[5, 5, 30, 30]], labels=[1])
        return found["image"], found["bboxes"]


steps = [A.Resize(32, 32), A.OneOf([A.Blur(), A.ToGray()], p=1), A.Normalize(), ToTensorV2()]
augment = A.Compose(steps, bbox_params=A.BboxParams("pascal_voc", label_fields=["labels"]))
for _ in DataLoader(Photos(sys.argv[1], augment), 4):
    sys.exit("it trained")
