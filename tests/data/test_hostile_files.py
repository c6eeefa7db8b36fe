import json
import random

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from support import data_of, read_samples

from transforms_bench import InputError
from transforms_bench.data.annotations import bounding_box, clean_shape
from transforms_bench.data.notes import Notes

JUNK = [None, True, -1, 0, 1e308, -1e308, 10**30, float("nan"), "", "x", "1", "\ud800", "a\0b", "../..", "x" * 5000]
JUNK += [[], [[]], {}, [1], [[1, 2]], [None] * 4, [[1e5] * 6], [[[1, 2]]], {"counts": "9" * 50, "size": [64, 96]}]
JUNK += [{"counts": [-1, 6145], "size": [64, 96]}, {"counts": [2**40], "size": [2**20, 2**20]}, {"counts": {}}]


def read(dataset):
    return read_samples(annotations=dataset / "annotations.json", images=dataset / "images", cache_dir="cache")


def is_read(dataset):
    """Checks that the samples are sound, or else that the error names the file."""
    try:
        samples, _ = read(dataset)
    except InputError as error:
        assert str(dataset) in str(error)
        return False
    for sample in samples.values():
        width, height = sample.decode().size
        for record in sample.annotations:
            assert len(record["bbox"]) == 4 and record["iscrowd"] in (0, 1) and type(record["category_id"]) is int
            decoded = coco_mask.decode(coco_mask.frPyObjects(record["segmentation"], height, width))
            assert decoded.shape[:2] == (height, width)
    return True


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("seed", range(4))
def test_junk_values(dataset, seed):
    rng, original = random.Random(seed), (dataset / "annotations.json").read_text()
    accepted = 0
    for _ in range(100):
        content = json.loads(original)
        named = [(parent, key) for parent, key in places(content) if isinstance(key, str) or rng.random() < 0.2]
        for parent, key in rng.sample(named, 3):
            parent[key] = rng.choice(JUNK)
        (dataset / "annotations.json").write_text(json.dumps(content))
        accepted += is_read(dataset)
    # Junk in a field costs that annotation or image, and only junk in place of a whole list costs the file.
    assert 80 <= accepted < 100


@pytest.mark.parametrize(("name", "least"), [("annotations.json", 3), ("images/1.jpg", 100)])
def test_damaged_bytes(dataset, name, least):
    rng, original = random.Random(0), (dataset / name).read_bytes()
    accepted = 0
    for _ in range(100):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(data))
            data[place : place + rng.randint(0, 5)] = rng.randbytes(rng.randint(0, 3))
        (dataset / name).write_bytes(data)
        accepted += is_read(dataset)
    assert accepted >= least


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [
        ("ANNOTATION_FILE_BYTES", 10, "past the limit"),
        ("IMAGE_FILE_BYTES", 10, "past the limit"),
        ("PIXELS", 100, "100 pixels"),
        ("OBJECTS", 0, "0 objects"),
        ("ANNOTATION_BYTES", 10, "of annotations"),
        ("MASK_BYTES", 10, "masks are past the limit"),
        ("OUTLINE_PIXELS", 10, "pixels of outline"),
    ],
)
def test_limits(dataset, refused, monkeypatch, limit, value, said):
    monkeypatch.setattr(f"transforms_bench.data.limits.{limit}", value)
    assert said in refused("cache", "detection-ssdlite", *data_of(dataset))


def test_deep_nesting(dataset, refused):
    (dataset / "annotations.json").write_text('{"images": [{"id": ' + "[" * 200_000 + "]" * 200_000 + "}]}")
    assert "nested" in refused("cache", "detection-ssdlite", *data_of(dataset))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_skipped(dataset):
    Image.new("1", (10_000, 10_000)).save(dataset / "images/1.jpg", "PNG")
    samples, notes = read(dataset)
    assert len(samples) == 3 and "80,000,000 pixels" in notes[0]


def test_compressed_masks_and_their_boxes_agree_with_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(100):
        mask = np.asfortranarray(rng.random(rng.integers(1, 30, 2)) < rng.choice([0.02, 0.5, 0.98]), np.uint8)
        encoded = coco_mask.encode(mask)
        shape = clean_shape({**encoded, "counts": encoded["counts"].decode()}, *mask.shape[::-1], Notes(), "")
        assert np.array_equal(coco_mask.decode(coco_mask.frPyObjects(shape, *mask.shape)), mask)
        assert (bounding_box(shape) or [0, 0, 0, 0]) == coco_mask.toBbox(encoded).tolist()
