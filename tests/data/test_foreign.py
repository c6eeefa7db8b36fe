"""Formats that are not read are named, and the advice for each is followed here."""

import json
import re
import shlex
import shutil

import pytest
from support import DIALECTS, data_of, read_json, read_samples, write

IMAGES = DIALECTS / "clean/images"
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
VOC = "<annotation><filename>{}.jpg</filename><object><name>cat</name></object></annotation>"


@pytest.fixture(autouse=True)
def formats(isolated):
    shutil.copytree(IMAGES, "my yolo/images/train"), shutil.copytree(IMAGES, "voc/VOC2012/JPEGImages")
    shutil.copytree(IMAGES, "voc/VOC2012/SegmentationClass"), shutil.copytree(IMAGES, "darknet")
    write("my yolo/data.yaml", "train: images/train\nnames: [cat]")
    write("voc/VOC2012/ImageSets/Main/train.txt", "1\n2\n3\n4\n")
    for number in range(1, 5):
        write(f"my yolo/labels/train/{number}.txt", "0 0.5 0.5 0.25 0.25\r\n")
        write(f"darknet/{number}.txt", "12 .5 0.5 1 1e-05\n" * (number > 1))
        write(f"voc/VOC2012/Annotations/{number}.xml", VOC.format(number))
    for kind in ("tar", "zip", "gztar", "xztar", "bztar"):
        shutil.make_archive(f"{kind}/shard-000", kind, IMAGES)
    write("my yolo/settings/other.yaml", "names: [cat]"), shutil.copy("zip/shard-000.zip", "arrays.npz")
    write("table/data/train-00000.parquet", "PAR1 PAR1")
    write("cvat/annotations.xml", '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>')
    write("phone/IMG_1.HEIC", "").write_bytes(HEIC)


@pytest.mark.parametrize("option", ["--coco", "--annotations", "--images"])
@pytest.mark.parametrize(
    ("paths", "name"),
    [
        (["my yolo", "my yolo/data.yaml", "my yolo/labels", "my yolo/labels/train/1.txt", "darknet"], "YOLO"),
        (["voc", "voc/VOC2012", "voc/VOC2012/Annotations", "voc/VOC2012/Annotations/1.xml"], "Pascal VOC"),
        (["tar", "tar/shard-000.tar", "zip/shard-000.zip", "gztar/shard-000.tar.gz", "xztar", "bztar"], "an archive"),
        (["cvat", "cvat/annotations.xml"], "CVAT's XML"),
        (["table", "table/data/train-00000.parquet"], "Parquet"),
        (["phone", "phone/IMG_1.HEIC"], "a HEIC image"),
        (["arrays.npz"], "a file of arrays"),
    ],
)
def test_each_is_named_whichever_option_it_is_given_to(refused, paths, name, option):
    for path in paths:
        message = refused("cache", "detection-ssdlite", option, path)
        assert name in message and "--script" in message and path in message


@pytest.mark.parametrize(("path", "name"), [("tar", "an archive"), ("table", "Parquet"), ("phone", "HEIC")])
def test_a_folder_to_classify(refused, path, name):
    assert name in refused("cache", "classification-eval", "--images", path)


@pytest.mark.parametrize(
    "data",
    [["--coco", "voc"], ["--annotations", "my yolo/data.yaml"], ["--coco", "my yolo/settings"], ["--coco", "darknet"]],
)
def test_the_advised_images_run(cli, refused, data):
    (advice,) = re.findall("with (--images [^;]+);", refused("cache", "detection-ssdlite", *data))
    assert cli("cache", "classification-eval", *shlex.split(advice)).out.startswith("4 samples")


@pytest.mark.parametrize(
    "dataset",
    [
        "datasets.VOCDetection('voc', image_set='train', transform=steps)",
        "Shard('tar/shard-000.tar')",
    ],
)
def test_the_advised_script_runs(forked, cli, dataset):
    shutil.copytree("voc/VOC2012", "voc/VOCdevkit/VOC2012")
    write(
        "train.py",
        f"""
        import tarfile
        from PIL import Image
        from torch.utils.data import DataLoader, IterableDataset
        from torchvision import datasets, transforms

        steps = transforms.Compose([transforms.Resize(8), transforms.ToTensor()])

        class Shard(IterableDataset):
            def __init__(self, path):
                self.path = path

            def __iter__(self):
                with tarfile.open(self.path) as tar:
                    yield from (steps(Image.open(tar.extractfile(one))) for one in tar if one.isfile())

        next(iter(DataLoader({dataset})))
        """,
    )
    (variant,) = cli("--script", "train.py", "--format", "json").benchmark["variants"]
    assert [step["name"] for step in variant["steps"]] == ["Resize", "ToTensor"]


def test_heic_among_other_images_is_counted(photos):
    (photos / "a/IMG_1.HEIC").write_bytes(HEIC), (photos / "a/renamed.jpg").write_bytes(HEIC)
    samples, (note,) = read_samples("classification-eval", images=photos)
    assert len(samples) == 12 and "HEIC" in note and "skipped: 2" in note


def test_images_that_are_still_packed(refused, dataset):
    shutil.rmtree(dataset / "images"), shutil.copy("zip/shard-000.zip", dataset / "train2017.zip")
    assert "train2017.zip, which is an archive" in refused("cache", "detection-ssdlite", "--coco", dataset)


def test_a_word_where_a_tar_file_has_its_mark_makes_no_archive(cli, dataset):
    text = json.dumps({"note": "x" * 246 + "mustard"} | read_json(dataset / "annotations.json"))
    assert write(dataset / "annotations.json", text).read_bytes()[257:262] == b"ustar"
    cli("cache", "detection-ssdlite", *data_of(dataset))
