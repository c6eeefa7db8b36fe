import errno
import random
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from support import FIXTURES, TINY, data_of, read_samples, start

from transforms_bench.data.sample_file import SampleFile

CACHE = ["cache", "detection-ssdlite", "--cache-dir", "cache"]


def cached():
    (path,) = Path("cache").glob("*.samples")
    return path


def test_a_warm_cache_does_not_read_the_annotations(cli, dataset, monkeypatch):
    assert "Drawing" in cli(*CACHE, *data_of(dataset)).err
    monkeypatch.setattr("transforms_bench.data.annotations.read_index", lambda *_: pytest.fail("it was read"))
    assert "4 samples" in cli(*CACHE, *data_of(dataset)).out


@pytest.mark.parametrize("name", ["annotations.json", "images/2.jpg"])
def test_a_changed_source_is_drawn_again(cli, dataset, name):
    cli(*CACHE, *data_of(dataset))
    (dataset / name).write_bytes((dataset / name).read_bytes() + b"\n")
    assert "has changed" in cli(*CACHE, *data_of(dataset)).err


def test_an_image_that_turns_up_is_used(cli, dataset):
    (dataset / "images/2.jpg").rename("aside.jpg")
    assert "3 samples" in cli(*CACHE, *data_of(dataset)).out
    Path("aside.jpg").rename(dataset / "images/2.jpg")
    assert "4 samples" in cli(*CACHE, *data_of(dataset)).out


def test_a_damaged_cache_still_gives_the_right_samples(cli):
    cli(*CACHE, *TINY)
    source = {"annotations": TINY[1], "images": TINY[3], "cache_dir": "cache"}
    right, whole, rng = read_samples(**source), cached().read_bytes(), random.Random(0)
    for turn in range(60):
        place = rng.randrange(len(whole))
        cached().write_bytes(whole[:place] + (rng.randbytes(4) + whole[place + 4 :] if turn % 4 else b""))
        assert read_samples(**source) == right


def test_a_sample_file_runs_without_the_dataset(cli, dataset):
    cli(*CACHE, *data_of(dataset), "--output", "mine.samples")
    shutil.rmtree(dataset), shutil.rmtree("cache")
    data = cli("detection-ssdlite", "--samples", "mine.samples", "--format", "json").benchmark["dataset"]
    assert (data["kind"], data["num_samples"], data["num_annotations"]) == ("coco", 4, 7)


def test_bad_sample_files(refused):
    Path("cut.samples").write_bytes((FIXTURES / "samples-v1.samples").read_bytes()[:-30])
    assert "damaged" in refused("detection-ssdlite", "--samples", "cut.samples")
    with zipfile.ZipFile("new.samples", "w") as archive:
        archive.writestr("manifest.json", '{"format": "transforms_bench samples", "version": 4}')
    assert "newer format" in refused("detection-ssdlite", "--samples", "new.samples")


def test_a_sample_file_of_version_1_opens_whole():
    samples = SampleFile(FIXTURES / "samples-v1.samples").select("detection", None).images
    assert {samples[n].id: samples[n] for n in range(len(samples))} == read_samples(
        annotations=TINY[1], images=TINY[3]
    )[0]


def test_several_processes_build_one_cache():
    processes = [start(*CACHE, "--num-samples", 60) for _ in range(4)]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 4
    assert sum("Drawing samples ..." in log for log in logs) == 1
    assert len(SampleFile(cached()).select("detection", None).images) == 60


def test_an_unwritable_cache_folder(refused):
    Path("cache").touch()
    assert "--cache-dir" in refused(*CACHE, *TINY)


def test_a_full_disk_leaves_nothing_behind(refused, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in refused(*CACHE, *TINY)
    assert all(path.suffix == ".lock" for path in Path("cache").iterdir())


def test_list_and_clear_touch_only_own_files(cli):
    cli(*CACHE, *TINY, "--output", "cache/kept.samples")
    assert "4 samples" in cli("cache", "--list", "--cache-dir", "cache").out
    assert "in 1 file" in cli("cache", "--clear", "--cache-dir", "cache").out
    assert [path.name for path in Path("cache").iterdir()] == ["kept.samples"]


@pytest.mark.parametrize("option", ["--coco", "--annotations", "--images", "--samples"])
def test_a_named_source_never_falls_back(refused, option):
    assert "absent" in refused("classification-eval", option, "absent")


def test_coco_root_is_the_default_source(cli, refused, dataset, monkeypatch):
    monkeypatch.setenv("COCO_ROOT", str(dataset))
    assert "4 samples, coco" in cli(*CACHE).out
    assert "synthetic" in cli(*CACHE, "--synthetic", "--num-samples", 2).out
    monkeypatch.setenv("COCO_ROOT", "absent")
    assert "COCO_ROOT absent" in refused(*CACHE)


def test_synthetic_samples_are_seeded_and_shaped_like_coco():
    samples, _ = read_samples(num_samples=150)
    assert (
        read_samples(num_samples=2, cache_dir="other")[0][2] == samples[2] != read_samples(num_samples=2, seed=1)[0][2]
    )
    records = [record for sample in samples.values() for record in sample.annotations]
    assert 6.5 < len(records) / 150 < 10.5
    assert 0 < sum(record["iscrowd"] for record in records) < 0.03 * len(records)
    assert read_samples("classification-eval", num_samples=1)[0][1].decode().size == (387, 469)


def test_an_imagenet_style_folder():
    for name in ("cat/a.JPEG", "dog/a.JPEG", "dog/b.png", "dog/._b.png"):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (20, 10)).save(Path("photos", name))
    Path("photos/labels.txt").touch()
    samples, notes = read_samples("classification-eval", images="photos")
    assert sorted(samples) == ["cat/a.JPEG", "dog/a.JPEG", "dog/b.png"]
    assert "labels.txt" in notes[0]
