"""Notes are data in a sample file, and were text in its versions 1 and 2."""

import json
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from support import FIRST_RELEASE, FIXTURES, SECOND_RELEASE

from transforms_bench.data.notes import CONVERTED, FLAT, Note, Notes
from transforms_bench.data.sample_file import SampleFile
from transforms_bench.runtime.model.names import InputError

OLD_FILES = [
    FIXTURES / "samples-v1.samples",
    *(release / "coco.samples" for release in (FIRST_RELEASE, SECOND_RELEASE)),
]
OLD_LINES = [
    "boxes only: the samples have no segmentation, so no variant builds masks",
    "images that are not RGB, converted: 1,204 (first: 7.png, mode I;16)",
    "images of 16 or 32 bits, scaled to 8: 2 (first: 7.png, values from 0 to 4095)",
    "images of nearly one colour: 3 (first: two\nlines (1).jpg)",
    "boxes given by their corners (bbox_mode), converted: 1 (first: " + "\\udcff" * 200 + ")",
    "images with no box over one pixel a side, skipped: 5 (first: 2.jpg, annotations, skipped: 9 (first: 2.jpg))",
]


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("manifest.json"))


def open_with(path, **changes):
    """The file's manifest alone, with changes to its first collection."""
    manifest = manifest_of(path)
    manifest["collections"][0] |= changes
    with zipfile.ZipFile("changed.samples", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    return SampleFile(Path("changed.samples"))


@pytest.fixture(params=OLD_FILES, ids=lambda path: path.parent.name)
def old_file(request):
    return request.param


def test_a_new_file_holds_its_notes_as_data(cli):
    Path("scans").mkdir()
    Image.new("L", (64, 64)).save("scans/flat.png")
    Image.linear_gradient("L").save("scans/ramp.png")
    cli("cache", "classification-eval", "--images", "scans", "--output", "new.samples")

    manifest = manifest_of("new.samples")
    assert manifest["version"] == 3
    assert {"cause": FLAT, "count": 1, "first_example": "flat.png"} in manifest["collections"][0]["notes"]
    selection = SampleFile(Path("new.samples")).select("classification", None)
    assert "images of nearly one colour: 1 (first: flat.png)" in selection.notes
    assert (selection.converted_share, selection.flat_share) == (1, 0.5)
    assert SampleFile(Path("new.samples")).select("classification", 1).flat_share == 0.5


def test_an_old_file_prints_the_lines_that_it_holds(old_file):
    selection = open_with(old_file, notes=OLD_LINES, has_masks=False).select("detection", None)
    assert selection.notes == OLD_LINES
    assert selection.collection.notes[0] == Note(CONVERTED, 1204, "7.png, mode I;16")
    assert [note.count for note in selection.collection.notes] == [1204, 2, 3, 1, 5]
    assert selection.converted_share * len(selection.images) == 1204
    assert selection.flat_share * len(selection.images) == 3


def test_keep_mode_converts_and_scales_nothing(old_file):
    selection = open_with(old_file, notes=OLD_LINES, has_masks=False).select("detection", None, keep_mode=True)
    kept = "images that are not RGB, kept in their own mode: 1,204 (first: 7.png, mode I;16)"
    assert selection.notes == [OLD_LINES[0], kept, *OLD_LINES[3:]]
    assert (selection.converted_share, selection.flat_share) == (0, 3 / len(selection.images))


@pytest.mark.parametrize("notes", [None, "text", [7], ["no count"]])
def test_an_old_file_with_unreadable_notes_is_damaged(old_file, notes):
    with pytest.raises(InputError, match="damaged"):
        open_with(old_file, notes=notes)


def test_an_example_is_cut_before_it_is_escaped():
    notes = Notes()
    notes.add("cause", "\udcff" * 300)
    notes.add("cause", "a later one", count=2)
    assert list(notes) == [Note("cause", 3, "\\udcff" * 200)]
