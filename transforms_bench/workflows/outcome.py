"""What a workflow that saves a result gives."""

from pathlib import Path

import msgspec

from ..results.schema import Record


class Outcome(msgspec.Struct):
    """What a run measured, and what became of it."""

    record: Record
    interrupted: bool
    saved_to: Path | None
