"""All that one written file would change."""

from dataclasses import dataclass

from .sites import Sites


@dataclass(frozen=True)
class Reading:
    """How images are read. These are the arguments of the written file's Reader."""

    # Where decoded pixels are kept, if they are.
    folder: str = ""
    limit_gb: float = 0
    is_lazy: bool = False


@dataclass(frozen=True)
class Changes:
    """The lists of steps as they then are, and how images are read, unless that stays as it is."""

    sites: Sites
    reading: Reading | None = None

    @property
    def keeps_pixels(self) -> bool:
        return bool(self.reading and self.reading.folder)

    @property
    def reduces_images(self) -> bool:
        return bool(self.reading and self.reading.is_lazy)
