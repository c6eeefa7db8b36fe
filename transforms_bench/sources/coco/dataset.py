"""Drawing samples from a COCO dataset."""

from collections.abc import Iterator
from pathlib import Path

from ...model.sample import StoredImage
from ..draw import DrawLog, Drawn, draw
from ..finder import ImageFinder
from ..images import FIRST_SIDEWAYS, UPRIGHT, CheckedImage, read_image
from ..notes import Notes, Unusable
from .index import ImageEntry, read_index
from .loose_values import as_number
from .records import Labels, check_size, clean_records


def draw_coco(annotations: Path, images: Path, count: int, seed: int, log: DrawLog) -> Iterator[Drawn]:
    log.watch(annotations)
    index = read_index(annotations, log.notes)
    labels = Labels(index.categories)
    finder = ImageFinder(images, [entry.name for entry in index.images])

    def load(place: int, notes: Notes) -> Drawn:
        entry = index.images[place]
        unread = index.annotations_of(place)
        check_size(unread)
        log.watch(images / entry.name)
        path = finder.find(entry.name, notes)
        log.watch(path)
        image = read_image(path, entry.name, notes)
        rotated = _must_rotate(entry, image, notes)
        width, height = image.size[::-1] if rotated else image.size
        records = clean_records(entry, unread, width, height, labels, notes)
        return StoredImage(entry.id, image.encoded, records, exif_rotated=rotated), (width, height)

    def name_of(place: int) -> str:
        return index.images[place].name

    yield from draw(range(len(index.images)), count, seed, load, name_of, log.notes)
    for folder in finder.searched:
        log.watch(folder)


def _must_rotate(entry: ImageEntry, image: CheckedImage, notes: Notes) -> bool:
    stated = as_number(entry.width), as_number(entry.height)
    if not all(stated):
        notes.add("images without a stated size, measured", entry.name)
    elif stated != image.size:
        if image.orientation < FIRST_SIDEWAYS or stated != image.size[::-1]:
            sizes = f"{image.size[0]}x{image.size[1]}, stated as {entry.width}x{entry.height}"
            raise Unusable("of another size than the annotations state", sizes)
        notes.add("images turned by their EXIF tag to match the size in the annotations", entry.name)
        return True
    if image.orientation != UPRIGHT:
        notes.add("images whose EXIF orientation is ignored, as in CocoDetection", entry.name)
    return False
