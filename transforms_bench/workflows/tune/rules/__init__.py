"""The rewrites, one in each file: when it applies, and why it is sound. Their steps are in `runtime/speed_up/steps`."""

from . import (
    convert_late,
    convert_once,
    hue_tables,
    iou_crop,
    kept_window,
    normalize_late,
    normalize_rows,
    opencv_blur,
    separable_blur,
    uint8_resize,
)

# In the order in which they are tried. Those that spend the tolerance come first where they gain the most.
REWRITES = [
    iou_crop.REWRITE,
    hue_tables.REWRITE,
    convert_late.REWRITE,
    normalize_late.REWRITE,
    separable_blur.REWRITE,
    uint8_resize.REWRITE,
    kept_window.REWRITE,
    opencv_blur.REWRITE,
    convert_once.REWRITE,
    normalize_rows.REWRITE,
]
