import json
import os
import random
import shutil

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from support import DIALECTS, data_of, read_json, read_samples
from torchvision.datasets import CocoDetection

from transforms_bench.data.coco import read_index
from transforms_bench.data.notes import Notes

EXPECTED = read_json(DIALECTS / "expected.json")
SAID = {
    "exif-rotated": "turned by their EXIF tag",
    "boxes-only": "no variant builds masks",
    "one-without-segmentation": "given an empty mask: 1",
    "two-point-polygon": "fewer than three points, left out: 1",
    "unannotated-image": "without annotations, skipped: 1",
    "missing-image": "missing, skipped: 1 (first: 2.jpg",
    "broken-image": "cannot be decoded, skipped: 1 (first: 2.jpg",
    "results-list": "a list of detection results",
    "captions": "captions, with no boxes",
    "panoptic": "panoptic annotations",
    "truncated-json": "the JSON ends early",
}


def objects(folder, masks=True):
    samples, _ = read_samples(annotations=folder / "annotations.json", images=folder / "images")
    found = []
    for sample in samples.values():
        width, height = sample.decode().size
        for record in sample.annotations:
            encoded = coco_mask.frPyObjects(record["segmentation"], height, width)
            plane = coco_mask.decode(encoded).reshape(height, width, -1).any(axis=2).tobytes()
            found.append((width, height, record["bbox"], record["category_id"], plane if masks else None))
    return sorted(found)


@pytest.mark.parametrize("case", EXPECTED)
def test_each_dialect_gives_its_expected_result(cli, case):
    expected = EXPECTED[case]
    arguments = ["detection-ssdlite", *data_of(DIALECTS / case), "--input-types", "PIL", "--format", "json"]
    if "error" in expected:
        assert SAID[case] in cli(*arguments, status=2).err
        return
    data = cli(*arguments).benchmark["dataset"]
    assert (data["num_samples"], data["num_annotations"]) == (expected["samples"], expected["annotations"])
    if "note" in expected:
        assert any(SAID[case] in note for note in data["notes"])
    masks = case not in ("boxes-only", "one-without-segmentation")
    clean = objects(DIALECTS / "clean", masks)
    assert all(found in clean for found in objects(DIALECTS / case, masks))


def test_boxes_only_builds_no_masks_and_refuses_to(cli, refused):
    data = data_of(DIALECTS / "boxes-only")
    findings = cli("detection-ssdlite", *data, "--format", "json").benchmark["findings"]
    # v1 still returns each object's area and crowd flag.
    (targets,) = (one for one in findings if one["kind"] in ("different-targets", "inconsistent-sample"))
    assert targets["paths"] == ['[1]["area"]', '[1]["iscrowd"]']
    assert "no segmentation" in refused("detection-ssdlite", *data, "--target-keys", "all")
    assert "needs masks" in refused("segmentation", *data)


def assert_same_as_torchvision(annotations, images, count):
    samples, _ = read_samples(annotations=annotations, images=images)
    assert len(samples) == count
    theirs = CocoDetection(images, annotations)
    for index, image_id in enumerate(theirs.ids):
        image, records = theirs[index]
        if records:
            assert samples[image_id].annotations == records
            assert np.array_equal(samples[image_id].decode(), image)


def test_clean_samples_equal_torchvisions(dataset):
    assert_same_as_torchvision(dataset / "annotations.json", dataset / "images", 4)


def test_real_samples_equal_torchvisions(coco_sample):
    assert_same_as_torchvision(coco_sample / "annotations/instances_train2017.json", coco_sample / "train2017", 178)


def edit(dataset, change):
    content = read_json(dataset / "annotations.json")
    change(content)
    (dataset / "annotations.json").write_text(json.dumps(content))


def for_each(key, change):
    return lambda content: [record.update(change(record)) for record in content[key]]


SPELLINGS = {
    "float ids": for_each("annotations", lambda a: {"image_id": float(a["image_id"])}),
    "padded ids": for_each("annotations", lambda a: {"image_id": f"{a['image_id']:06}"}),
    "quoted numbers": for_each("annotations", lambda a: {"bbox": [str(value) for value in a["bbox"]]}),
    "box as text": for_each("annotations", lambda a: {"bbox": str(a["bbox"])}),
    "flags as words": for_each("annotations", lambda a: {"iscrowd": str(bool(a["iscrowd"]))}),
    "NaN area": for_each("annotations", lambda a: {"area": float("nan")}),
    "one id for all": for_each("annotations", lambda a: {"id": 0}),
    "listed twice": lambda content: content["annotations"].extend(content["annotations"][:2]),
    "quoted sizes": for_each("images", lambda i: {"width": str(i["width"]), "height": f"{i['height']}.0"}),
    "upper-case names": for_each("images", lambda i: {"file_name": i["file_name"].upper()}),
    "LVIS urls": for_each(
        "images", lambda i: {"file_name": None, "coco_url": f"http://example.org/x/{i['file_name']}"}
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_read_as_clean(dataset, spelling):
    edit(dataset, SPELLINGS[spelling])
    assert objects(dataset) == objects(DIALECTS / "clean")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_text_encodings(dataset, encoding):
    file = dataset / "annotations.json"
    (dataset / "images/1.jpg").rename(dataset / "images/é.jpg")
    file.write_bytes(file.read_text().replace("1.jpg", "é.jpg").encode(encoding))
    assert objects(dataset) == objects(DIALECTS / "clean")


def test_random_names_are_read_rightly_in_any_encoding(tmp_path):
    rng, encodings = random.Random(0), ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be"]
    alphabets = {"éèüñß": ["cp1252"] * 4, "€“”…™µ": ["cp1252"] * 4, "猫犬鳥": [], "кошка": [], "😀": [], "Ã©Â": []}
    for _ in range(400):
        alphabet = rng.choice(list(alphabets))
        names = ["".join(rng.choices(alphabet + "ab_", k=rng.randint(1, 6))) + ".jpg" for _ in range(rng.randint(1, 9))]
        images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
        content = {"images": images, "annotations": [{"area": rng.choice([1, float("nan")])}]}
        encoding = rng.choice(encodings + alphabets[alphabet])
        (tmp_path / "a.json").write_bytes(json.dumps(content, ensure_ascii=False).encode(encoding))
        assert [image.name for image in read_index(tmp_path / "a.json", Notes()).images] == names, encoding


def test_a_file_name_that_is_not_utf8(dataset):
    name = os.fsdecode(b"caf\xe9.jpg")
    (dataset / "images/1.jpg").rename(dataset / "images" / name)
    edit(dataset, lambda content: content["images"][0].update(file_name=name))
    assert objects(dataset) == objects(DIALECTS / "clean")


def test_bytes_that_windows_1252_lacks_and_nan_are_noted(dataset):
    edit(dataset, SPELLINGS["NaN area"])
    file = dataset / "annotations.json"
    file.write_bytes(file.read_bytes().replace(b'"name": "', b'"name": "\x81\xe9'))
    samples, notes = read_samples(annotations=file, images=dataset / "images")
    assert len(samples) == 4 and "read as Windows-1252" in notes[0] and "read as empty: 7" in notes[1]


def test_one_id_for_two_images_is_ambiguous(dataset, refused):
    edit(dataset, lambda content: content["images"][1].update(id=1))
    assert "ambiguous" in refused("cache", "detection-ssdlite", *data_of(dataset))


def test_one_name_for_two_files_is_ambiguous(dataset, refused):
    for folder in ("a", "b"):
        (dataset / "images" / folder).mkdir()
        shutil.copy(dataset / "images/1.jpg", dataset / "images" / folder)
    (dataset / "images/1.jpg").unlink()
    assert "fits both" in refused("cache", "detection-ssdlite", *data_of(dataset))


def test_a_skipped_image_is_replaced_by_the_next(dataset):
    source = {"annotations": dataset / "annotations.json", "images": dataset / "images"}
    first, *rest = read_samples(**source)[0]
    (dataset / f"images/{first}.jpg").unlink()
    assert list(read_samples(**source, num_samples=2)[0]) == rest[:2]


def test_nothing_usable_says_what_was_sought_and_where(dataset, refused):
    for image in (dataset / "images").iterdir():
        image.unlink()
    message = refused("detection-ssdlite", *data_of(dataset))
    assert str(dataset / "images") in message and "missing" in message


def test_boxes_given_by_their_corners_are_noted(cli, dataset):
    edit(dataset, for_each("annotations", lambda a: {"bbox": [60, 40, 90, 60]}))
    assert "reach past their image" in cli("cache", "detection-ssdlite", *data_of(dataset)).out
