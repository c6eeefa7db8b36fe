"""The rewrites, one in each file: when it applies, why it is sound, and what it builds.

A helper is copied into the written file with the imports that it names, so it may use nothing else of ours. It is only
called on inputs of the form that its rule saw, and it must not let a small difference in its input grow.
"""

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
