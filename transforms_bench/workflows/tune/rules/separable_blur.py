"""GaussianBlur in two 1-D passes.

The 2-D kernel is the product of two 1-D ones. The taps that are left out weigh a ten-thousandth together, so only the
last rounding can differ, by a level. Sigma is drawn as the original draws it.
"""

from ....runtime.speed_up.steps.blurring import SeparableBlur
from ..parts import Form, Part, Rewrite, each_step


def _change(part: Part) -> Part | None:
    if part.is_a("GaussianBlur") and part.given.alone and part.form != Form.OTHER:
        return part.becomes(SeparableBlur, part).noted("Blurred in two 1-D passes.", 1)
    return None


REWRITE = Rewrite("separable-blur", "GaussianBlur runs in two 1-D passes", each_step(_change))
