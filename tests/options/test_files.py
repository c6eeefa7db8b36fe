import importlib.util
import json
import shutil
from pathlib import Path

import pytest
import torch
from support import FIXTURES, ROOT, TINY, need, read_json, write
from torchvision.transforms import v2

import transforms_bench
from transforms_bench.options.study import dump_study, read_study, resolve_study


def steps(outcome):
    return {one["name"]: [step["name"] for step in one["steps"]] for one in outcome.benchmark["variants"]}


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_each_config_runs(cli, path):
    benchmarks = json.loads(cli(path, *TINY, "--num-samples", 1, "--format", "json").out)["benchmarks"]
    assert all(benchmark["comparisons"] and not benchmark["failures"] for benchmark in benchmarks)


def test_the_example_with_other_libraries(cli):
    need(all(map(importlib.util.find_spec, ["albumentations", "kornia"])), "the libraries extra is not installed")
    names = "one.json", "two.json"
    for name in names:
        found = cli(ROOT / "configs/libraries.py", *TINY, "--format", "json", "--output", name).benchmark
    assert [variant["name"] for variant in found["variants"]] == ["torchvision", "albumentations", "kornia"]
    # The records of calls have times.
    one, two = ([sample | {"records": {}} for sample in read_json(name)["benchmarks"][0]["audit"]] for name in names)
    assert one == two
    import cv2

    threads = set()
    transforms_bench.run({"a": [lambda image: threads.add(cv2.getNumThreads()) or image]}, num_samples=1, threads=3)
    assert threads == {3}


def test_a_study_of_the_first_release_runs_and_survives_freezing(cli):
    path = FIXTURES / "study-v1.toml"
    found = steps(cli(path, "--format", "json"))
    assert found["removed"] == ["PILToTensor", "Resize", "ToDtype", "Normalize"]
    assert found["replaced"][2] == "RandomCrop" and found["inserted"][1:3] == ["Resize", "Grayscale"]
    assert [name for name in found if name.startswith("own")] == [f"own (GaussianBlur.kernel_size={n})" for n in (3, 5)]
    Path("frozen.toml").write_bytes(dump_study(resolve_study([str(path)], {})))
    assert resolve_study(["frozen.toml"], {}).values() == resolve_study([str(path)], {}).values()


def test_paths_are_relative_to_the_study_and_flags_override_it(cli, dataset):
    shutil.move(dataset, write("studies/mine.py", "variants = {'a': [lambda image: image]}").with_name("data"))
    write(
        "studies/study.toml", 'task = "mine.py"\ncoco = "data"\nnum-samples = 3\nformat = "json"\noutput = "out.json"'
    )
    assert cli("studies/study.toml").benchmark["dataset"]["num_samples"] == 3 and Path("studies/out.json").exists()
    data = cli("studies/study.toml", "--synthetic", "--num-samples", 2, "--overwrite").benchmark["dataset"]
    assert (data["kind"], data["num_samples"]) == ("synthetic", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_saved_on_windows(encoding):
    Path("study.toml").write_bytes('# é\r\ntask = "segmentation"\r\n'.encode(encoding))
    assert read_study(Path("study.toml"))["tasks"] == ["segmentation"]


OWN = "[[variants]]\nname = 'a'\nsteps = [%s]"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("task = 'segmentation'\nnum_sample = 3", "Did you mean 'num_samples'"),
        ("task = 'segmentation'\nseed = 'one'", "seed has the wrong type"),
        ("task = segmentation", "line 1"),
        ("", "nothing to run"),
        ("task = 'segmentation'\n[slurm]\npartiton = 'x'", "Did you mean 'partition'"),
        ("task = 'segmentation'\n[sweep]\nimage_sizes = [1]", "Did you mean 'image_size'"),
        ("task = 'segmentation'\n[sweep]\nRandomCorp.size = [1]", "Did you mean 'RandomCrop'"),
        ("task = 'segmentation'\n[[variants]]\nbase = 'PIL, v2'\nremove = 'Normalise'", "Did you mean 'Normalize'"),
        (OWN % "'GausianBlur'", "Did you mean 'GaussianBlur'"),
        (OWN % "{ transform = 'Resize', sise = 3 }", "Did you mean 'size'"),
        (OWN % "{ transform = 'GaussianBlur', kernel_size = 2 }", "refuses its arguments"),
    ],
)
def test_mistakes_are_refused_with_the_nearest_right_word(refused, text, said):
    message = refused(write("study.toml", text), *TINY)
    assert said in message and "study" in message


def test_sweeps_reach_the_steps():
    seen = set()

    def spy(image, target):
        fits = target["masks"].shape[-2:] == image.shape[-2:] and target["boxes"].max() <= max(image.shape)
        seen.add((*image.shape[1:], image.is_contiguous(), torch.get_num_threads(), bool(fits)))
        return image, target

    sweep = {"image_size": [16, [24, 32]], "memory_layout": ["contiguous", "channels_last"], "threads": [1, 2]}
    options = {"kind": "detection", "target_keys": "all", "num_samples": 3, "sweep": sweep}
    transforms_bench.run({"a": [v2.ToImage(), spy]}, **options)
    assert seen == {(*size, dense, n, True) for size in ((16, 16), (24, 32)) for dense in (True, False) for n in (1, 2)}


@pytest.mark.parametrize(
    ("tasks", "options", "rounds"),
    [
        ([], {"script": ["a.py", "b.py"]}, 4),
        ([], {"script": ["a.py"], "against": "HEAD"}, 8),
        (["kernels"], {"against": "HEAD"}, 24),
    ],
)
def test_the_default_rounds_by_their_number_make_the_same_study(tasks, options, rounds):
    write("a.py", ""), write("b.py", "")
    plain, same, other = (resolve_study(tasks, options | {"rounds": n}).measured() for n in (None, rounds, 9))
    assert plain == same != other
