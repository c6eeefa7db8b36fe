"""RandomIoUCrop's trials, drawn and judged together.

Exact: one long draw gives the numbers that many short ones do, every sum is made in float32 in the original's order,
and the generator is then set to where the original would have left it. Boxes of another type go the original's way.
"""

from torchvision.transforms import v2

from ....runtime.speed_up.steps.cropping import BatchedIoUCrop
from ..parts import Part, Rewrite, each_step


def _change(part: Part) -> Part | None:
    # Before torchvision 0.21 the method had another name.
    if part.is_a("RandomIoUCrop") and hasattr(part.step, "make_params") and hasattr(v2, "get_bounding_boxes"):
        return part.becomes(BatchedIoUCrop, part).noted("RandomIoUCrop, with its trials judged together.")
    return None


REWRITE = Rewrite("batched-iou-crop", "RandomIoUCrop draws and judges its trials together", each_step(_change))
