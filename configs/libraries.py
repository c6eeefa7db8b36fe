"""torchvision beside Albumentations and Kornia: resize, flip, blur and normalise.

    pip install ".[libraries]"
    transforms-bench configs/libraries.py

The harness holds OpenCV to --threads, and seeds Albumentations' own generators.

The three do not do quite the same work, and the audit says so. Albumentations draws from its own generator, so it flips
other images, and only distributions compare. That also hides that its Resize does not antialias, which is less work.
Kornia draws alike, but antialiases by blurring first, so its pixels differ on some images.
"""

import os

# Or the import would ask the network for a newer version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import kornia.augmentation as K
import torch
from albumentations.pytorch import ToTensorV2
from torchvision.transforms import v2

SIZE, MEAN, STD = (224, 224), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


variants = {
    "torchvision": [
        v2.PILToTensor(),
        v2.Resize(SIZE),
        v2.RandomHorizontalFlip(),
        v2.GaussianBlur(5, sigma=1.0),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ],
    "albumentations": [
        A.Resize(*SIZE),
        A.HorizontalFlip(),
        A.GaussianBlur(blur_limit=(5, 5), sigma_limit=(1.0, 1.0), p=1),
        A.Normalize(MEAN, STD),
        ToTensorV2(),
    ],
    # Kornia works on floats only.
    "kornia": [
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        K.Resize(SIZE, antialias=True, keepdim=True),
        K.RandomHorizontalFlip(keepdim=True),
        K.RandomGaussianBlur((5, 5), (1.0, 1.0), p=1, keepdim=True),
        K.Normalize(MEAN, STD, keepdim=True),
    ],
}
