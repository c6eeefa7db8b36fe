"""Stand-ins for edits that only the user can make, such as returning uint8.

They change what a sample is, so no user gets them in a file. They are here only so that the gain can be measured.
"""

import os
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import _functional_tensor, v2

from .decoding import KEPT, undecoded_jpeg
from .ordering import describe, run_steps
from .patching import KERNELS, is_rgb, replaces

# By a list's steps, how many of them are cached, and the name of the class that those give.
CACHED: dict[tuple[str, ...], tuple[int, str]] = {}


@replaces(transforms.functional, "to_tensor")
def to_uint8_tensor(pic: Any) -> Any:
    if isinstance(pic, np.ndarray) and pic.dtype == np.uint8 and pic.shape[2:] == (3,):
        return torch.from_numpy(pic).permute(2, 0, 1)
    return transforms.functional.pil_to_tensor(pic) if is_rgb(pic) else NotImplemented


@replaces(_functional_tensor, "convert_image_dtype", "normalize")
@replaces(KERNELS[v2.functional.to_dtype], torch.Tensor, tv_tensors.Image, tv_tensors.Video)
@replaces(KERNELS[v2.functional.normalize], torch.Tensor, tv_tensors.Image, tv_tensors.Video)
def leave_uint8(image: Any, *_: Any, **__: Any) -> Any:
    return image if image.dtype == torch.uint8 and image.shape[-3:-2] == (3,) else NotImplemented


@replaces(transforms.Compose, "__call__")
@replaces(v2.Compose, "forward")
def run_from_cache(compose: Any, *inputs: Any, **keywords: Any) -> Any:
    count, kind = CACHED.get(tuple(map(describe, compose.transforms)), (0, ""))
    if not count or len(inputs) != 1 or keywords:
        return NotImplemented
    (image,) = inputs
    source = undecoded_jpeg(image) or np.asarray(image).tobytes()
    file = KEPT.folder / f"{KEPT.path_of(source, str(compose)).name}.npy"
    if not file.exists():
        unfinished = file.with_suffix(f".{os.getpid()}.npy")
        np.save(unfinished, np.asarray(run_steps(compose.transforms[:count], inputs)[0]))
        unfinished.replace(file)
    make: Any = {"PIL": Image.fromarray, "Tensor": torch.from_numpy, "Image": tv_tensors.Image}.get(kind, np.asarray)
    return run_steps(compose.transforms[count:], (make(np.load(file)),))[0]
