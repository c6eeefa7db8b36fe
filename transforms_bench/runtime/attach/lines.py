"""The line of a script that a call has come from."""

import os
import traceback

from ..user_files.imports import is_users

_OUR_FOLDER = os.path.dirname(__file__)


def calling_line() -> str:
    """The user's own. Where all of the program is installed, the innermost line outside the hook."""
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_OUR_FOLDER)]
    own = [frame for frame in frames if is_users(frame.filename)]
    # A console script's only line says nothing.
    if len(own) == 1 and own[0] is frames[0] and not own[0].filename.endswith(".py"):
        own = []
    frame = (own or frames)[-1]
    return f"{_short(frame.filename)}, line {frame.lineno}: {frame.line or ''}".rstrip(": ")


def _short(path: str) -> str:
    """Reports are passed around, so they name no more of a path than tells the file."""
    if "site-packages" in path:
        return path.rpartition("site-packages" + os.sep)[2]
    return os.path.basename(path)
