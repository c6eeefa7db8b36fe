"""The hue of an RGB PIL image, changed by looking colours up.

Exact: Pillow's hue depends only on the differences between the channels, and its saturation and value only on the
greatest and the least of them. Pillow itself fills the tables. The step's own code makes the draws.
"""

from ....runtime.speed_up.steps.colouring import JitterByTables, with_hue_tables
from ..parts import Form, Part, Rewrite, each_step


def _change(part: Part) -> Part | None:
    # What it makes of a v2 step is of that step's class.
    is_original = part.is_a("ColorJitter", "RandomPhotometricDistort") and not part.made_from
    if is_original and part.form == Form.PIL and part.step.hue:
        return part.becomes(with_hue_tables if part.is_v2 else JitterByTables, part).noted("The hue is looked up.")
    return None


REWRITE = Rewrite("hue-tables", "The hue is changed by lookup tables", each_step(_change))
