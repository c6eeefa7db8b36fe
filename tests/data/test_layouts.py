"""Which file --coco chooses, and where it finds the images."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import DIALECTS, read_json, read_samples, write

from transforms_bench.data import origin

CACHE = ["cache", "detection-ssdlite", "--coco", "root"]
CLEAN = read_json(DIALECTS / "clean/annotations.json")
OTHERS = {
    "project": '{"0.jpg1": {"filename": "0.jpg", "regions": []}}',
    "project with names": '{"images": ["1.jpg"], "info": {}}',
    "predictions": '[{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 0.5}]',
    "predictions as a dataset": json.dumps(
        CLEAN | {"annotations": [one | {"score": 1} for one in CLEAN["annotations"]]}
    ),
    "project like a dataset": json.dumps({"images": [{"id": 1}], "annotations": {"1": []}}),
    "captions": json.dumps({"images": CLEAN["images"], "annotations": [{"image_id": 1, "caption": "a cat"}]}),
    "no annotations": json.dumps({"images": CLEAN["images"]}),
    "log": '{"epoch": 1}\n{"epoch": 2}\n',
    "empty": "",
}


def export(name, count=4, images="images"):
    shutil.copytree(DIALECTS / "clean/images", Path("root", images), dirs_exist_ok=True)
    return write(f"root/{name}", json.dumps(CLEAN | {"images": CLEAN["images"][:count]}))


def chosen(split):
    return origin.find_annotations(Path("root"), split, print)


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(origin, "_QUICK_BYTES", 0)


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/instances_train2017.json", "train2017"),
        ("train/_annotations.coco.json", "train"),
        ("annotations/instances_default.json", "images/default"),
        ("result.json", "images"),
        ("labels.json", "data"),
        ("export/coco.json", "export/images"),
        ("unpacked/annotations/instances_val.json", "unpacked/val"),
    ],
)
def test_usual_layouts(dataset, tmp_path, annotations, images):
    root = tmp_path / "root"
    shutil.copytree(dataset / "images", root / images)
    (root / annotations).parent.mkdir(exist_ok=True)
    shutil.copy(dataset / "annotations.json", root / annotations)
    assert len(read_samples(coco=root)[0]) == 4


def test_several_candidates_are_listed_and_split_chooses(dataset, tmp_path, refused):
    for split in ("valid", "test"):
        shutil.copytree(dataset / "images", tmp_path / "root" / split)
        shutil.copy(dataset / "annotations.json", tmp_path / "root" / split / "_annotations.coco.json")
    message = refused("detection-ssdlite", "--coco", "root")
    assert "'valid'" in message and "'test'" in message
    assert len(read_samples(coco="root", split="valid")[0]) == 4


@pytest.mark.parametrize("content", OTHERS)
@pytest.mark.parametrize("name", ["project.json", "result.json", "labels.json", "annotations/results.json"])
@pytest.mark.parametrize("dataset_name", ["export_coco.json", "annotations/instances_val.json"])
def test_another_json_file_does_not_hide_the_dataset(content, name, dataset_name):
    path = export(dataset_name)
    write(f"root/{name}", OTHERS[content])
    assert chosen(None) == path


@pytest.mark.parametrize("content", OTHERS)
@pytest.mark.parametrize("dataset_name", ["export_coco.json", "annotations/instances_val.json"])
def test_nor_does_a_large_one(monkeypatch, content, dataset_name):
    monkeypatch.setattr(origin, "_QUICK_BYTES", 1)
    path = export(dataset_name)
    # One that starts as COCO does is looked into only beside a rival.
    write("root/other.json" if '"images": [{' in OTHERS[content] else "root/result.json", OTHERS[content])
    assert chosen(None) == path


def test_cocos_own_folder_is_settled_without_parsing(monkeypatch):
    monkeypatch.setattr(origin, "_QUICK_BYTES", 1)
    monkeypatch.setattr(origin, "parse_dataset", lambda *_: pytest.fail("it was parsed"))
    for kind in ("instances", "captions", "person_keypoints"):
        export(f"annotations/{kind}_train2017.json"), export(f"annotations/{kind}_val2017.json")
    assert chosen(None).name == "instances_train2017.json"
    assert chosen("val2017").name == "instances_val2017.json"


def test_instances_come_before_keypoints_unless_those_are_named(any_size):
    instances, keypoints = export("annotations/instances_val.json"), export("annotations/person_keypoints_val.json")
    assert chosen(None) == instances
    assert chosen("person_keypoints_val") == keypoints


@pytest.mark.parametrize("damage", [json.dumps(CLEAN)[:-50], "", "<html>Not found</html>"])
@pytest.mark.parametrize("name", ["annotations/instances_{}2017.json", "{}.json", "{}/_annotations.coco.json"])
def test_a_damaged_split_is_not_replaced_by_another(refused, any_size, damage, name):
    export(name.format("val")), write(f"root/{name.format('train')}", damage)
    assert re.search(f"{name.format('train')} is (truncated|empty|not valid)", refused(*CACHE))


@pytest.mark.parametrize("name", ["annotations/instances_{}2014.json", "{}_coco.json"])
def test_nor_is_one_of_another_name(refused, name):
    export(name.format("val")), write(f"root/{name.format('train')}", "")
    assert "several datasets" in refused(*CACHE)


@pytest.mark.parametrize(("name", "content"), [("train.json", "log"), ("instances_results.json", "predictions")])
def test_a_datasets_name_alone_makes_no_dataset(name, content):
    write(f"root/{name}", OTHERS[content])
    assert export("export.json") == chosen(None)


def test_labels_with_scores_are_a_dataset_where_there_is_no_other():
    write("root/project.json", OTHERS["project"])
    assert write("root/pseudo.json", OTHERS["predictions as a dataset"]) == chosen(None)


def test_what_is_passed_over_is_named_and_can_be_chosen(cli):
    export("valid.json", 2), export("train/coco.json", 3, "train")
    outcome = cli(*CACHE)
    assert outcome.out.startswith("2 samples") and "passing over train/coco.json. --split FILE" in outcome.err
    assert cli(*CACHE, "--split", "train/coco.json").out.startswith("3 samples")


def test_without_a_dataset_each_file_is_named_for_what_it_is(refused):
    write("root/result.json", OTHERS["predictions"]), write("root/words.json", OTHERS["captions"])
    message = refused(*CACHE)
    assert "result.json is a list of detection results" in message and "words.json holds captions" in message


@pytest.mark.parametrize(
    ("name", "images"),
    [("{}.json", "{}"), ("{}_coco.json", "{}_images"), ("annotations/person_keypoints_{}2017.json", "{}2017")],
)
def test_each_file_finds_the_images_of_its_split(cli, name, images):
    export(name.format("train"), 3, images.format("train")), export(name.format("val"), 2, images.format("val"))
    shutil.copytree(DIALECTS / "clean/images", "root/images")
    assert f"root/{images.format('val')})" in cli(*CACHE, "--split", name.format("val")).out


def test_a_folder_of_logs_is_not_taken_for_the_images(cli):
    export("train.json"), write("root/train/log.txt", "")
    assert "root/images)" in cli(*CACHE).out


@pytest.mark.parametrize("seed", range(12))
def test_the_advice_for_several_datasets_reaches_each(cli, refused, seed):
    families = [
        ["a.json", "A.json", "my export.json", "it's.json", "-x.json", "root.json", "annotations/a.json"],
        [
            "instances_a.json",
            "annotations/instances_a.json",
            "a/labels.json",
            "a/_annotations.coco.json",
            "result.json",
        ],
        ["a/coco.json", "b/coco.json", "a/other.json", "b/a.json"],
    ]
    names = random.Random(seed).sample(families[seed % 3], 3)
    paths = [export(name, count, Path(name).parent / "images") for count, name in enumerate(names, 1)]
    write("root/project.json", OTHERS["project"])
    advice = dict(line.strip().split(": ") for line in refused(*CACHE).splitlines() if ": --split" in line)
    assert len(advice) == 3
    for count, path in enumerate(paths, 1):
        said = cli(*CACHE, *shlex.split(advice[str(path.absolute())])).out
        assert said.startswith(f"{count} sample") and str(path) in said
