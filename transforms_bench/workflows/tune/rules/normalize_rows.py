"""v2's Normalize on whole rows of an image in the channels_last layout.

Exact: each value has the same mean taken from it, and is divided by the same deviation, both in float32.
"""

from ....runtime.speed_up.steps.converting import NormalizeByRows
from ..parts import Form, Part, Rewrite, each_step


def _change(part: Part) -> Part | None:
    if part.is_a("Normalize") and part.is_v2 and part.form == Form.FLOAT and not part.given.planar:
        return part.becomes(NormalizeByRows, part).noted("Normalized a row at a time.")
    return None


REWRITE = Rewrite("normalize-rows", "Normalize works on whole rows", each_step(_change))
