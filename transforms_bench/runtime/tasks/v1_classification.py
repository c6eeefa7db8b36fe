"""The one v1 classification step that torchvision does not ship."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torchvision.transforms.functional as F
from torchvision.transforms import RandomResizedCrop


@dataclass
class RandomResizedCropWithoutResize:
    """Only crops, so that the Resize after it is timed alone."""

    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)

    def __call__(self, image: Any) -> Any:
        return F.crop(image, *RandomResizedCrop.get_params(image, self.scale, self.ratio))
