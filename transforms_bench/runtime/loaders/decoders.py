"""The decoders of --decoders. Each gives an image in its own type: PIL, a NumPy array or a tensor."""

from __future__ import annotations

import importlib
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...model.errors import InputError
from ...model.sample import to_rgb

# It gets the file's bytes, and whether to keep their mode. Otherwise it gives RGB.
Decoder = Callable[[bytes, bool], Any]

# The module and function that each needs, and the package that has them.
_NEEDS = {
    "opencv": ("cv2", "imdecode", "opencv-python-headless"),
    "torchvision": ("torchvision.io", "decode_image", "torchvision"),
    "torchcodec": ("torchcodec.decoders", "decode_image", "torchcodec"),
}


def make_decoder(name: str, least_side: int | None, as_pil: bool) -> Decoder:
    """`draft` decodes a JPEG at the smallest scale that keeps `least_side`, or else at half its size."""
    if name in ("pil", "draft"):
        return lambda encoded, keep_mode: _with_pillow(encoded, keep_mode, name == "draft", least_side)
    module_name, function, package = _NEEDS[name]
    try:
        module = importlib.import_module(module_name)
        decode = getattr(module, function)
    except Exception as error:  # A library that is there but lacks its native part raises other kinds.
        problem = f"--decoders {name}: {module_name}.{function} is not available ({str(error).partition(chr(10))[0]})"
        raise InputError(f"{problem}. Install it with: pip install --upgrade {package}") from None

    def with_opencv(encoded: bytes, keep_mode: bool) -> Any:
        flags = module.IMREAD_UNCHANGED if keep_mode else module.IMREAD_COLOR | module.IMREAD_IGNORE_ORIENTATION
        image = decode(np.frombuffer(encoded, np.uint8), flags)
        if image is None:
            raise ValueError("OpenCV cannot decode this image. For floats, add --keep-mode")
        if image.ndim == 2:
            return image
        return module.cvtColor(image, module.COLOR_BGR2RGB if image.shape[2] == 3 else module.COLOR_BGRA2RGBA)

    def with_torch(encoded: bytes, keep_mode: bool) -> Any:
        return decode(torch.frombuffer(bytearray(encoded), dtype=torch.uint8), mode=modes[keep_mode])

    modes = [module.ImageReadMode[mode] if name == "torchvision" else mode for mode in ("RGB", "UNCHANGED")]
    # Newer releases of torchvision say at each call that decoding moves to TorchCodec.
    warnings.filterwarnings("ignore", ".*[Tt]orch[Cc]odec", DeprecationWarning)
    native = with_opencv if name == "opencv" else with_torch
    return (lambda encoded, keep_mode: to_pil(native(encoded, keep_mode))) if as_pil else native


class FileDecoder:
    """A `loader` for a Dataset such as ImageFolder. It can be pickled for a spawned worker."""

    def __init__(self, name: str, least_side: int | None) -> None:
        self._arguments = name, least_side
        self._decode = make_decoder(name, least_side, as_pil=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileDecoder, self._arguments

    def __call__(self, path: Any) -> Any:
        with open(path, "rb") as file:
            return self._decode(file.read(), False)


def _with_pillow(encoded: bytes, keep_mode: bool, reduced: bool, least_side: int | None) -> Image.Image:
    image = Image.open(io.BytesIO(encoded))
    if reduced:
        image.draft(None, (least_side, least_side) if least_side else (image.width // 2 or 1, image.height // 2 or 1))
    image.load()
    return image if keep_mode else to_rgb(image)


def to_pil(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    return Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy() if torch.is_tensor(image) else image)


def least_side_of(transforms: list[Any]) -> int | None:
    """What the first step that resizes asks for."""
    for transform in transforms:
        if "Resize" in type(transform).__name__ and "WithoutResize" not in type(transform).__name__:
            size = getattr(transform, "size", None) or [getattr(transform, side, 0) for side in ("height", "width")]
            if largest := max(size) if isinstance(size, (list, tuple)) else size:
                return int(largest)
    return None
