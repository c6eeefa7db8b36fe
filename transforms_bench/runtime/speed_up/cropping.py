"""RandomIoUCrop's trials, drawn and judged together.

It is exact: one long draw gives the numbers that many short ones do, every sum is made in float32 in the original's
order, and the generator is then set to where the original would have left it.
"""

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from .patching import replaces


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
