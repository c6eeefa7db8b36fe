"""Pillow's GaussianBlur by OpenCV, in a step of the user's that does nothing else to the image.

Both make three passes in each direction with the same box, and repeat the edge's pixels. Pillow rounds six times and
OpenCV three times, but each pass averages the errors before it, so that they stay within 3 levels.
"""

import ast
import importlib.util
import re
from typing import Any

from ....runtime.speed_up.steps.blurring import blurred_by_opencv
from ....runtime.tree.libraries import is_function
from ..parts import Form, Part, Rewrite, each_step
from ..wrappers import source_of

_DRAWING = re.compile(r"(np\.|numpy\.)?random\.\w+|torch\.(rand|empty)(\(.*\)\.(item|uniform_))?|float")


def _only_blurs(step: Any) -> bool:
    source = source_of(step if is_function(step) else getattr(step, "forward", type(step).__call__))
    calls = [ast.unparse(node.func) for node in ast.walk(source) if isinstance(node, ast.Call)] if source else []
    others = [call for call in calls if not _DRAWING.fullmatch(call)]
    return sorted(call.rpartition(".")[2] for call in others) == ["GaussianBlur", "filter"]


def _change(part: Part) -> Part | None:
    has_opencv = importlib.util.find_spec("cv2")
    if part.form == Form.PIL and part.given.alone and has_opencv and _only_blurs(part.step):
        return part.becomes(blurred_by_opencv, part).noted("Pillow's blur is done by OpenCV.", 3)
    return None


REWRITE = Rewrite("opencv-blur", "Pillow's GaussianBlur is done by OpenCV", each_step(_change))
