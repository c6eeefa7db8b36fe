"""Images that are not 8-bit RGB."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import need_library, read_samples, write

from transforms_bench.runtime.model.samples import to_rgb

RAMP = np.linspace(0, 1, 28 * 28).reshape(28, 28)
FLIPPED = """
from torchvision.transforms import v2
variants = {"plain": [v2.ToImage()], "upside down": [v2.ToImage(), v2.RandomVerticalFlip(1)]}
"""
DIGITS = """
from torchvision.transforms import v2
variants = {"mnist": [v2.ToImage(), lambda image: image.reshape(28, 28)]}
"""


def folder_of(image, suffix="png"):
    Path("scans").mkdir()
    for number in range(4):
        image.save(f"scans/{number}.{suffix}")
    return ["--images", "scans"]


@pytest.fixture
def digits():
    return [write("mine.py", DIGITS), *folder_of(Image.fromarray((RAMP * 255).astype(np.uint8)))]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        *[("float32", 0, 1), ("float32", 0, 255), ("float32", 0, 0.001), ("float32", 0, 1.2), ("float32", -1000, 3000)],
        *[("uint16", 0, 65535), ("uint16", 0, 4095), ("uint16", 0, 255), ("int32", -500, 10**6), (">u2", 0, 65535)],
    ],
)
def test_deep_images_fill_the_eight_bits_and_are_noted(dtype, low, high):
    folder_of(Image.fromarray((low + RAMP * (high - low)).astype(dtype)), "tif")
    samples, notes = read_samples("classification-eval", images="scans")
    assert np.abs(np.asarray(samples["0.tif"].decode())[..., 1] - RAMP * 255).max() <= 1.5
    assert "scaled to 8: 4" in notes[1] and f"from {low:g} to {high:g}" in notes[1]


@pytest.mark.parametrize("values", [np.full((8, 8), 32768, np.uint16), np.full((8, 8), 0.5, np.float32)])
def test_a_usual_range_keeps_its_brightness(values):
    folder_of(Image.fromarray(values), "tif")
    assert read_samples("classification-eval", images="scans")[0]["0.tif"].decode().getpixel((0, 0)) == (128, 128, 128)


def test_missing_values_do_not_set_the_range():
    folder_of(Image.fromarray(np.array([[np.nan, -np.inf, 0, 0.2, 1, np.inf]], np.float32)), "tif")
    pixels = np.asarray(read_samples("classification-eval", images="scans")[0]["0.tif"].decode())
    assert pixels[0, :, 0].tolist() == [0, 0, 0, 51, 255, 255]


def test_no_range_and_no_stray_value_makes_an_image_flat():
    rng = np.random.default_rng(0)
    for _ in range(200):
        span = 10 ** rng.uniform(-6, 8)
        values = (span * (rng.choice([0, -3, 20]) + rng.random((70, 130)))).astype(np.float32)
        values[: rng.integers(0, 50)], values[0, 0] = (
            rng.choice([-9999, -3.4e38, np.nan, 0], 1),
            rng.choice([1e30, 65535]),
        )
        pixels = np.asarray(to_rgb(Image.fromarray(values)))[50:, :, 0].ravel()
        in_order = pixels[np.argsort(values[50:].ravel())].astype(int)
        assert np.ptp(pixels) > 50 and np.diff(in_order).min() >= 0


def test_colour_of_16_bits_is_noted_and_flat_images_are_warned_of(cli):
    need_library("cv2")
    import cv2

    Path("scans").mkdir()
    cv2.imwrite("scans/dark.png", np.dstack([(RAMP * 250).astype(np.uint16)] * 3))
    found = cli(write("mine.py", FLIPPED), "--images", "scans", "--format", "json").benchmark
    assert "Pillow keeps the upper 8: 1" in " ".join(found["dataset"]["notes"])
    assert "flat-images" in [warning["kind"] for warning in found["warnings"]]


@pytest.mark.parametrize("options", [[], ["--keep-mode"]])
def test_an_upside_down_float_image_does_not_agree(cli, options):
    data = folder_of(Image.fromarray(RAMP.astype(np.float32)), "tif")
    found = cli(write("mine.py", FLIPPED), *data, *options, "--format", "json").benchmark
    assert found["comparisons"][0]["outputs"] == "different"


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16", "I", "F"])
def test_keep_mode_gives_each_files_own_pixels(cli, mode):
    data = folder_of(image := Image.fromarray((RAMP * 255).astype(np.uint8)).convert(mode), "tif")
    samples, notes = read_samples("classification-eval", images="scans", keep_mode=True)
    assert (decoded := samples["0.tif"].decode()).mode == mode and decoded.tobytes() == image.tobytes()
    assert len(notes) == 1 and "kept in their own mode: 4" in notes[0]
    assert (
        "<img" in cli(write("mine.py", "variants = {'a': [lambda x: x]}"), *data, "--keep-mode", "--format", "html").out
    )


@pytest.mark.parametrize(
    ("command", "status"), [(["run"], 3), (["profile"], 3), (["tune"], 2), (["loader", "--workers", 1], 3)]
)
def test_a_pipeline_for_grey_images_is_pointed_to_keep_mode(cli, digits, tunes_clock, command, status):
    failed = cli(*command, *digits, status=status)
    assert "add --keep-mode" in failed.words + failed.err and "kind =" not in failed.words
    cli(*command, *digits, "--keep-mode")


def test_tunes_trials_keep_the_mode_too(cli, digits, tunes_clock):
    (tuned,) = json.loads(cli("tune", *digits, "--keep-mode", "--format", "json").out)["tuned"]
    assert [fix["kind"] for fix in tuned["fixes"]] == ["keep-decoded"]


def test_a_few_grey_images_are_not_blamed(cli, photos):
    Image.new("L", (9, 9)).save(photos / "grey.png")
    assert "--keep-mode" not in cli(write("mine.py", DIGITS), "--images", photos, status=3).words


def test_every_decoder_keeps_the_mode(cli, digits):
    need_library("cv2"), need_library("torchcodec")
    decoders = "pil,draft,opencv,torchvision,torchcodec"
    report = json.loads(cli(*digits, "--keep-mode", "--decoders", decoders, "--format", "json").out)
    assert [one["outputs"] for one in report["benchmarks"][0]["comparisons"]] == ["identical"] * 4


def test_keep_mode_holds_for_a_sample_file_in_another_interpreter(cli, refused, digits, forked_other_python):
    cli("cache", *digits, "--output", "digits.samples")
    run = [
        "mine.py",
        "--samples",
        "digits.samples",
        "--python",
        f"a={forked_other_python}",
        "--rounds",
        2,
        "--output",
        "a.json",
    ]
    cli(*run, "--keep-mode")
    assert "keep_mode" in refused(*run, "--resume")


def test_keep_mode_is_refused_where_it_would_do_nothing(refused):
    assert "--keep-mode" in refused("kernels", "--keep-mode")
    assert "--keep-mode" in refused("--script", write("train.py", ""), "--keep-mode")
