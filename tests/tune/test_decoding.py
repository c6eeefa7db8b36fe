"""keep-decoded and reduced-decoding, as a written file does them."""

import errno
import importlib
import io
import multiprocessing
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from support import need_library
from torch.utils.data import Dataset
from torchvision import transforms as T
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import v2

from transforms_bench.tune import rewrites
from transforms_bench.tune.rewrites import Disk, FilePlan, load, module_text

DIRECT = FilePlan((rewrites.DIRECT_DECODING,))
REDUCED = DIRECT + FilePlan((rewrites.REDUCED_DECODING,))
KEEPING = DIRECT + FilePlan((rewrites.KEEP_DECODED,), disk=Disk("kept", 10**9))


@pytest.fixture
def decoded(monkeypatch):
    """The sizes of the images that Pillow has decoded."""
    sizes = []
    own = ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda self: sizes.append(self.size) or own(self))
    return sizes


def save(name, seed=0, size=(64, 48), mode="RGB", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1] // 16, size[0] // 16, 3), np.uint8)
    Image.fromarray(pixels).resize(size).convert(mode).save(name, **options)
    return name


class Files(Dataset):
    def __init__(self, files, read=pil_loader, transform=np.asarray):
        self.files, self.read, self.transform = files, read, transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(self.read(self.files[index]))


def keeping(dataset, limit_gb=1, plan=KEEPING):
    return load(plan + FilePlan(disk=Disk("kept", limit_gb * 1e9, 2))).speed_up(dataset)


def entries():
    return [file for file in Path("kept").glob("*/*") if file.suffix != ".part"]


READERS = {
    "ImageFolder's": pil_loader,
    "left open": Image.open,
    "from bytes": lambda name: Image.open(io.BytesIO(Path(name).read_bytes())),
    "turned": lambda name: ImageOps.exif_transpose(Image.open(name)),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_kept_pixels_are_those_of_the_file_and_are_decoded_once(decoded, read):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = [save("a.jpg"), save("b.jpg", mode="L"), save("c.png", mode="RGBA"), save("d.jpg", exif=exif)]
    odd = [save("e.png", mode="P"), save("f.jpg", mode="CMYK"), save("g.bmp")]
    expected = list(Files(files + odd, read))
    for _ in range(2):
        decoded.clear()
        assert all(map(np.array_equal, keeping(Files(files, read)), expected))
    assert not decoded and len(entries()) == len(files)
    assert all(map(np.array_equal, keeping(Files(files + odd, read)), expected))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_an_image_from_kept_pixels_may_be_drawn_on(mode):
    def drawn_on(image):
        image.paste(7, (0, 0, 9, 9))
        image.putalpha(99)
        return np.asarray(image)

    files = [save("a.png", mode=mode)]
    (expected,) = Files(files, Image.open, drawn_on)
    assert all(np.array_equal(keeping(Files(files, Image.open, drawn_on))[0], expected) for _ in range(3))


def test_only_that_dataset_uses_them():
    keeping(Files([save("a.jpg")]))
    Files(["a.jpg"])[0]
    assert not entries()


def test_opencvs_pixels_are_kept_by_their_flags():
    need_library("cv2")
    cv2 = importlib.import_module("cv2")
    readers = [
        lambda name: cv2.imread(name),
        lambda name: cv2.imread(name, cv2.IMREAD_GRAYSCALE),
        lambda name: cv2.imdecode(np.fromfile(name, np.uint8), flags=cv2.IMREAD_REDUCED_COLOR_2),
    ]
    own, opencvs = cv2.imread, FilePlan((rewrites.KEEP_OPENCVS,))
    for read in readers * 2:
        found = keeping(Files([save("a.jpg")], read), plan=opencvs)[0]
        assert np.array_equal(found, read("a.jpg")) and found.flags.writeable
    assert len(entries()) == 3 and keeping(Files(["missing.jpg"], readers[0], repr), plan=opencvs)[0] == "None"
    assert cv2.imread is own


def test_a_changed_source_is_decoded_again():
    dataset = keeping(Files([save("a.jpg")]))
    dataset[0]
    assert np.array_equal(dataset[0], dataset[0]) and np.array_equal(Files([save("a.jpg", 1)])[0], dataset[0])


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:4096], lambda data: data[:4096] + bytes(4096) + data[8192:]]
)
def test_a_damaged_entry_is_a_miss(damage):
    dataset = keeping(Files([save("a.jpg")]))
    expected = dataset[0]
    (entry,) = entries()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert np.array_equal(dataset[0], expected) and entry.read_bytes() == whole


def test_a_full_disk_only_ends_the_keeping(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = Files([save("a.jpg")])[0]
    monkeypatch.setattr(os, "replace", refuse)
    with pytest.warns(UserWarning, match="No more decoded images are kept in .*kept: .*No space"):
        assert np.array_equal(keeping(Files(["a.jpg"]))[0], expected) and not list(Path("kept").glob("*/*"))


def test_the_room_of_files_that_have_gone_is_used_again():
    files = [save(f"{seed}.jpg", seed) for seed in range(20)]
    list(keeping(Files(files), 1e-4))
    kept = entries()
    for entry in kept:
        entry.unlink()
    list(keeping(Files(files), 1e-4))
    assert 2 < len(kept) < 20 and sorted(entries()) == sorted(kept)


def test_others_cannot_read_what_is_kept():
    keeping(Files([save("a.jpg")]))[0]
    assert [path.stat().st_mode & 0o077 for path in (Path("kept"), *entries())] == [0, 0]


def read_all(files, limit_gb):
    for _ in range(2):
        assert all(map(np.array_equal, keeping(Files(files), limit_gb), Files(files)))


def test_jobs_at_once_and_a_killed_one_share_the_limit_and_get_right_images():
    files = [save(f"{seed}.jpg", seed) for seed in range(40)]
    jobs = [multiprocessing.get_context("fork").Process(target=read_all, args=(files, 4e-4)) for _ in range(3)]
    for job in jobs:
        job.start()
    while not entries() and jobs[0].is_alive():
        pass
    jobs[0].kill()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs[1:]] == [0, 0]
    assert entries() and sum(file.stat().st_size for file in Path("kept").glob("*/*")) <= 4e5 + len(jobs) * 2 * 12_400
    read_all(files, 4e-4)


@pytest.mark.parametrize("reading", [DIRECT, KEEPING, REDUCED])
def test_a_file_that_is_cut_short_raises_where_it_did(reading):
    def read(name):
        try:
            return pil_loader(name)
        except OSError as error:
            return str(error)

    Path("cut.jpg").write_bytes(Path(save("a.jpg")).read_bytes()[:-200])
    dataset = load(reading).speed_up(Files(["cut.jpg", "a.jpg"], read, lambda one: one))
    assert "truncated" in dataset[0] and pickle.loads(pickle.dumps(dataset[1])) == pil_loader("a.jpg")


@pytest.mark.parametrize("api", [T, v2])
@pytest.mark.parametrize(("side", "size"), [(40, (80, 60)), (61, (160, 120)), (240, (320, 240)), (241, (640, 480))])
def test_a_jpeg_is_reduced_only_while_it_has_the_outputs_pixels(decoded, api, side, size):
    expected = np.asarray(api.Resize(side)(pil_loader(save("a.jpg", size=(640, 480)))), int)
    decoded.clear()
    apart = np.asarray(load(REDUCED).speed_up(Files(["a.jpg"], transform=api.Resize(side)))[0]) - expected
    assert decoded == [size] and abs(apart).mean() < 8 and apart.any() == (size != (640, 480))


@pytest.mark.parametrize("api", [T, v2])
@pytest.mark.parametrize(("mode", "size"), [("bilinear", (320, 240)), ("nearest", (640, 480))])
def test_it_is_the_drawn_crop_that_counts(decoded, api, mode, size):
    crop = api.RandomResizedCrop(100, (0.2, 0.2), (1, 1), T.InterpolationMode(mode))
    load(REDUCED).speed_up(Files([save("a.jpg", size=(640, 480))], transform=crop))[0]
    assert decoded == [size]


@pytest.mark.parametrize("reading", [DIRECT, KEEPING, REDUCED])
def test_an_opened_image_and_its_copy_behave_as_pillows_do(reading):
    def read(name):
        with Image.open(name) as opened, opened.convert("RGB") as copy:
            pass
        for image in (opened, copy):
            image.thumbnail((16, 16))
        copy.putpixel((0, 0), (1, 2, 3))
        return opened.crop((0, 0, 9, 9)), copy, copy.format, getattr(opened, "text", None), copy == copy.copy()

    files = [save("a.jpg", size=(320, 240)), save("b.png")]
    dataset = load(reading).speed_up(Files(files, read, tuple))
    for _ in range(2):
        for found, expected in zip(dataset, map(read, files), strict=True):
            assert [one.tobytes() for one in found[:2]] == [one.tobytes() for one in expected[:2]]
            assert found[2:] == expected[2:]


def test_an_opened_image_can_be_pickled():
    opened = keeping(Files([save("a.jpg")], Image.open, lambda one: one))[0]
    loaded = pickle.loads(pickle.dumps(opened))
    assert (type(loaded).__name__, loaded.tobytes()) == ("JpegImageFile", pil_loader("a.jpg").tobytes())


def test_what_a_sample_has_just_encoded_is_not_kept():
    qualities = iter(range(30, 90))

    def compress(image):
        image.save(file := io.BytesIO(), "JPEG", quality=next(qualities))
        return Image.open(file).convert("RGB")

    dataset = keeping(Files([save("a.jpg"), save("b.jpg", 1)], transform=compress))
    assert [len(list(dataset) and entries()) for _ in range(3)] == [2, 2, 2]


def test_a_pickled_dataset_keeps_pixels_too(monkeypatch):
    Path("keeping.py").write_text(module_text(KEEPING))
    monkeypatch.syspath_prepend(Path.cwd())
    pickled = pickle.dumps(importlib.import_module("keeping").speed_up(Files([save("a.jpg")])))
    del sys.modules["keeping"]
    assert np.array_equal(pickle.loads(pickled)[0], Files(["a.jpg"])[0]) and len(entries()) == 1
    del sys.modules["keeping"]
