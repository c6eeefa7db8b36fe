"""The faster functions that need only torch, torchvision, Pillow and NumPy.

Each is marked with what it replaces, and has a row in `tune/rewrites.py`. The first ones go from an image to a tensor,
and from 8 bits to normalised floats, with fewer passes over memory.

Those are exact: each value goes through the same float32 operations, and the tensor has the original's layout.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import _functional_pil, _functional_tensor, v2

from .patching import KERNELS, image_over, is_photo, is_plain_image, is_rgb, pixels_of, planes_of, replaces


def replaces_kernel(functional: Any) -> Any:
    """v2's for plain tensors, and for its own Images, which go in as plain ones."""

    def register(faster: Any) -> Any:
        @replaces(KERNELS[functional], tv_tensors.Image)
        @functools.wraps(faster)
        def for_image(image: Any, *arguments: Any, **keywords: Any) -> Any:
            result = faster(image.as_subclass(torch.Tensor), *arguments, **keywords)
            return result if result is NotImplemented else tv_tensors.wrap(result, like=image)

        return replaces(KERNELS[functional], torch.Tensor)(faster)

    return register


@replaces(transforms.functional, "to_tensor")
def to_tensor(pic: Any) -> Any:
    """It makes one tensor of floats, where the original makes two."""
    if not is_rgb(pic) or torch.get_default_dtype() != torch.float32:
        return NotImplemented
    return torch.from_numpy(planes_of(pic)).float().div_(255)


@replaces(_functional_tensor, "convert_image_dtype")
def convert_image_dtype(image: Any, dtype: torch.dtype = torch.float32) -> Any:
    """It makes one tensor of floats, where the original makes two."""
    if dtype != torch.float32 or not is_plain_image(image, torch.uint8):
        return NotImplemented
    return image.float().div_(255)


@replaces(_functional_tensor, "normalize")
@replaces_kernel(v2.functional.normalize)
def normalize(image: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    """It makes no copy first. Where a pixel's channels lie side by side, it takes whole rows, and not three values."""
    if inplace or not np.shape(mean) == np.shape(std) == (3,) or not is_plain_image(image, torch.float32):
        return NotImplemented
    mean, std = (np.array([float(value) for value in one], np.float32) for one in (mean, std))
    if not std.all():
        return NotImplemented
    planes = image.numpy()
    pixels = planes.transpose(1, 2, 0)
    if pixels.flags.c_contiguous:
        rows = pixels.reshape(len(pixels), -1) - np.tile(mean, pixels.shape[1])
        rows /= np.tile(std, pixels.shape[1])
        planes = rows.reshape(pixels.shape).transpose(2, 0, 1)
    else:
        planes = planes - mean[:, None, None]
        planes /= std[:, None, None]
    return torch.from_numpy(planes)


# --- Resizing by torch's kernel for uint8 in the channels_last layout, which is its fastest.
#
# Pillow and torch use the same weights, and each rounds after each of its two passes. So a pixel differs by at most a
# level for each pass, and by 3 in all where a bicubic second pass makes the first one's level a little more.


@replaces(Image.Image, "resize")
def resize(image: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Any:
    """By torch's kernel for uint8, which has Pillow's weights but rounds in its own way."""
    mode = {None: "bicubic", Image.Resampling.BICUBIC: "bicubic", Image.Resampling.BILINEAR: "bilinear"}.get(resample)
    width, height = size
    # Pillow's releases differ in what they do with a very tall image.
    is_usual = min(size) > 0 and (width, height) != image.size and image.height <= 100 * image.width
    if not mode or box is not None or reducing_gap or not is_usual or not is_photo(image):
        return NotImplemented
    pixels = torch.from_numpy(pixels_of(image))[None].permute(0, 3, 1, 2)
    # What a bicubic pass overshoots is clipped before the next, so the two must come in Pillow's order.
    if mode == "bicubic" and image.height - height > 2 * max(image.width - width, 0) and _can_begin_with_rows():
        pixels = torch.nn.functional.interpolate(pixels, (height, image.width), mode=mode, antialias=True)
    pixels = torch.nn.functional.interpolate(pixels, (height, width), mode=mode, antialias=True)
    return image_over(np.ascontiguousarray(pixels[0].permute(1, 2, 0).numpy()), like=image)


@functools.cache
def _can_begin_with_rows() -> bool:
    """Pillow 13 first takes rows away where it loses over twice as many as columns. Earlier releases never do."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 12), np.uint8))
    return noise.resize((9, 8)) == noise.resize((12, 8)).resize((9, 8))


@replaces(_functional_tensor, "resize")
def resize_tensor(img: Any, size: list[int], interpolation: str = "bilinear", antialias: Any = True) -> Any:
    """v1 would resize 8 bits by way of floats."""
    if not is_plain_image(img, torch.uint8) or interpolation != "bilinear":
        return NotImplemented
    return torch.nn.functional.interpolate(img[None], size, mode="bilinear", antialias=bool(antialias))[0]


# --- torchvision's GaussianBlur in two 1-D passes.
#
# Its 2-D kernel is the product of two 1-D ones. The taps that are left out weigh a ten-thousandth together, so only the
# last rounding can differ, by a level.


def gaussian_weights(img: Any, kernel_size: Any, sigma: Any) -> Any:
    """Along the rows and down the columns. None where the original must run, such as to raise its error."""
    sizes, sigmas = (np.ravel(one).tolist() for one in (kernel_size, 0 if sigma is None else sigma))
    if np.shape(kernel_size) not in ((), (2,)) or len(sigmas) not in (1, 2) or min(sigmas) <= 0:
        return None
    if not all(size % 2 and 0 < size < min(v2.functional.get_size(img)) for size in sizes):
        return None
    across, down = (sizes[0], sigmas[0]), (sizes[-1], sigmas[-1])
    weights = _weights(*across)
    return weights, weights if down == across else _weights(*down)


def _weights(size: int, deviation: float) -> Any:
    weights = np.exp(-0.5 * (np.arange(-(size // 2), size // 2 + 1) / deviation) ** 2)
    sums = weights.cumsum()
    dropped = sums.searchsorted(2.5e-5 * sums[-1])
    kept = weights[dropped : size - dropped]
    return (kept / kept.sum()).astype(np.float32)


@replaces(transforms.functional, "gaussian_blur")
@replaces(KERNELS[v2.functional.gaussian_blur], Image.Image)
@replaces_kernel(v2.functional.gaussian_blur)
def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    """Along the rows and then down the columns, where the original takes both at once."""
    is_pil = is_photo(img)
    is_known = is_pil or is_plain_image(img, torch.uint8) or is_plain_image(img, torch.float32)
    if not is_known or not (weights := gaussian_weights(img, kernel_size, sigma)):
        return NotImplemented
    plain = torch.from_numpy(planes_of(img)) if is_pil else img
    blurred = _blur_along(_blur_along(plain.float(), -1, weights[0].tolist()), -2, weights[1].tolist())
    blurred = blurred.round_().byte() if plain.dtype == torch.uint8 else blurred
    if is_pil:
        return Image.merge("RGB", [Image.fromarray(plane) for plane in blurred.numpy()])
    return blurred


def _blur_along(image: Any, axis: int, weights: list[float]) -> Any:
    reach = len(weights) // 2
    padding = [reach, reach, 0, 0] if axis == -1 else [0, 0, reach, reach]
    padded = torch.nn.functional.pad(image.contiguous(), padding, "reflect")
    blurred = padded.narrow(axis, 0, image.shape[axis]) * weights[0]
    for start, weight in enumerate(weights[1:], 1):
        blurred.add_(padded.narrow(axis, start, image.shape[axis]), alpha=weight)
    return blurred


# --- Changing the colours of an RGB image, with the same pixels as Pillow's own conversions give.
#
# Pillow's hue depends only on the differences between the channels, and its saturation and value only on the greatest
# and the least of them. Pillow itself fills the tables. They are made on import, so that forked workers share them.


def _hue_table() -> Any:
    red_less_green, green_less_blue = np.mgrid[-255:256, -255:256]
    green = np.maximum(np.maximum(-red_less_green, green_less_blue), 0)
    colours = np.dstack([green + red_less_green, green, green - green_less_blue]).astype(np.uint8)
    return np.array(Image.fromarray(colours).convert("HSV").getchannel("H")).ravel()


# Pillow's hue for each pair of differences between the channels.
HUES = _hue_table()


def _colour_table() -> Any:
    most, least = np.tril_indices(256)
    reds = Image.fromarray(np.dstack([most, least, least]).astype(np.uint8).reshape(-1, 1, 3)).convert("HSV")
    every_hue = Image.fromarray(np.arange(256, dtype=np.uint8)[None])
    channels = [one.resize((256, len(most)), Image.Resampling.NEAREST) for one in (every_hue, *reds.split()[1:])]
    return pixels_of(Image.merge("HSV", channels).convert("RGB")).view(np.uint32).ravel()


# The colour for each greatest channel, least channel and hue. It takes 34 MB.
COLOURS = _colour_table()


@replaces(_functional_pil, "adjust_hue")
@replaces(KERNELS[v2.functional.adjust_hue], Image.Image)
def adjust_hue(image: Any, hue_factor: float) -> Any:
    """It looks each colour up, where the original goes to HSV and back."""
    if not is_rgb(image) or not -0.5 <= hue_factor <= 0.5:
        return NotImplemented
    red, green, blue = planes_of(image)
    differences = np.multiply(red, 511, dtype=np.int32) - np.multiply(green, 510, dtype=np.int32) - blue + 255 * 512
    # No index is out of range, and "wrap" is the mode that spends least on that.
    hues = HUES.take(differences, mode="wrap") + np.uint8(int(hue_factor * 255) % 256)
    most = np.maximum(np.maximum(red, green), blue).astype(np.int32)
    places = most * (most + 1) >> 1
    places += np.minimum(np.minimum(red, green), blue)
    places <<= 8
    places += hues
    return image_over(COLOURS.take(places, mode="wrap")[..., None].view(np.uint8), like=image)


@replaces(KERNELS[v2.functional.permute_channels], Image.Image)
def permute_channels(image: Any, permutation: Any) -> Any:
    """The original goes by way of a tensor."""
    if not is_rgb(image) or sorted(map(int, permutation)) != [0, 1, 2]:
        return NotImplemented
    channels = image.split()
    return Image.merge("RGB", [channels[int(number)] for number in permutation])


# --- RandomIoUCrop's trials, drawn and judged together.
#
# It is exact: one long draw gives the numbers that many short ones do, every sum is made in float32 in the original's
# order, and the generator is then set to where the original would have left it.


@replaces(v2.RandomIoUCrop, "make_params")
def batched_iou_crop(crop: Any, flat_inputs: list[Any]) -> Any:
    """The same draws and the same crop, with all trials of an option judged at once."""
    height, width = v2.query_size(flat_inputs)
    boxes = v2.get_bounding_boxes(flat_inputs)
    plain = boxes.as_subclass(torch.Tensor)
    usual = plain.dtype == torch.float32 and plain.shape[-1] == 4 and plain.is_cpu
    if not usual or not len(plain) or min(height, width) * min(crop.min_scale, crop.max_scale) < 2:
        return NotImplemented
    corners = v2.functional.convert_bounding_box_format(plain, boxes.format, tv_tensors.BoundingBoxFormat.XYXY)
    x1, y1, x2, y2 = corners.detach().numpy().T
    centre_x = 0.5 * (x1 + x2)
    centre_y = 0.5 * (y1 + y2)
    area = (x2 - x1) * (y2 - y1)
    size = np.array([width, height], np.float32)
    while True:
        least_iou = crop.options[int(torch.randint(len(crop.options), (1,)))]
        if least_iou >= 1:
            return {}
        state = torch.get_rng_state()
        pairs = torch.rand(2 * crop.trials, 2).numpy()
        sides = np.trunc(size * (np.float32(crop.min_scale) + np.float32(crop.max_scale - crop.min_scale) * pairs))
        aspect = sides[:, 0].astype(float) / sides[:, 1]
        allowed = ((crop.min_aspect_ratio <= aspect) & (aspect <= crop.max_aspect_ratio)).tolist()
        # A trial draws a pair for its size, and only if that is allowed another for its place.
        starts = []
        used = 0
        for _ in range(crop.trials):
            if allowed[used]:
                starts.append(used)
            used += 2 if allowed[used] else 1
        tried = np.array(starts, int)
        w, h = sides[tried].T[..., None]
        left, top = np.trunc((size - sides[tried]) * pairs[tried + 1]).T[..., None]
        right = left + w
        bottom = top + h
        inside = (left < centre_x) & (centre_x < right) & (top < centre_y) & (centre_y < bottom)
        across = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
        overlap = across * np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
        with np.errstate(all="ignore"):
            accepted = np.flatnonzero((inside & ~(overlap / (area + w * h - overlap) < np.float32(least_iou))).any(1))
        torch.set_rng_state(state)
        torch.rand(starts[accepted[0]] + 2 if len(accepted) else used, 2)
        for n in accepted[:1]:
            window = {"top": int(top[n, 0]), "left": int(left[n, 0]), "height": int(h[n, 0]), "width": int(w[n, 0])}
            return {**window, "is_within_crop_area": torch.from_numpy(inside[n])}
