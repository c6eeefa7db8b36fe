"""Standard output, standard error and the exit status.

Only the report goes to standard output, so that it can be piped. Progress, errors and whatever a user's code prints go
to standard error.
"""

import codecs
import contextlib
import enum
import io
import os
import sys
from collections.abc import Iterable, Iterator

from ..report.progress import LogProgress
from ..runtime.model.names import Format, InputError, reason

_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


class Status(enum.IntEnum):
    """The program's exit status."""

    DONE = 0
    REGRESSION = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


say = LogProgress().say

# The name of our handler for characters that a stream's encoding lacks.
_ESCAPE = "transforms_bench.escape"
_IN_ASCII = str.maketrans("µ·▏▎▍▌▋▊▉█", "u-   #####")


def _escape_as_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_IN_ASCII)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def prepare_streams() -> None:
    codecs.register_error(_ESCAPE, _escape_as_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ESCAPE)


def show(report: Iterable[str], format: Format = Format.TEXT) -> None:
    """Text follows the locale; the formats that programs read are always UTF-8."""
    try:
        if format != Format.TEXT and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors=_ESCAPE)
        sys.stdout.writelines(report)
        sys.stdout.flush()
    except OSError as error:
        # Or Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write the report: {reason(error)}. Send it elsewhere.") from None


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """What a user's steps print, also from native code or child processes, stays out of the report."""
    sys.stdout.flush()
    saved = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, _STDOUT_DESCRIPTOR)
        os.close(saved)
