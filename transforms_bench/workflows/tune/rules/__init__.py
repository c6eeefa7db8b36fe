"""The rewrites, one in each file: when it applies, and why it is sound. Their steps are in `runtime/speed_up/steps`."""

from . import convert_late, convert_once, iou_crop, kept_window, separable_blur, uint8_resize

# In the order in which they are tried. Those that spend the tolerance come first where they gain the most.
REWRITES = [
    iou_crop.REWRITE,
    convert_late.REWRITE,
    separable_blur.REWRITE,
    kept_window.REWRITE,
    uint8_resize.REWRITE,
    convert_once.REWRITE,
]
