"""Datasets and DataLoaders as variants, with a fake clock, so that every stage is known."""

import operator
import pickle
import random
import runpy
import sys
from dataclasses import astuple
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from support import TINY, need_library, shares, write
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset, default_collate
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import transforms_bench
from transforms_bench import InputError
from transforms_bench.bench.stages import slow_lines
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.timing.spans import LineTimes
from transforms_bench.runtime.timing.timer import Usage
from transforms_bench.runtime.user_code import TUNES_SIGNATURE
from transforms_bench.runtime.variants.makers import hand_over

NOW = [0]


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(
        "transforms_bench.runtime.runner.LocalRunner", partial(LocalRunner, clock=lambda: NOW[0], usage=Usage)
    )
    monkeypatch.setattr(np, "load", lambda _: spend(500))


def spend(us, value=None):
    NOW[0] += us * 1000
    return value


class Cost:
    def __init__(self, us, lazy=False):
        self.us, self.lazy = us, lazy

    def __call__(self, value):
        if self.lazy:
            np.load("inside a step")
        return spend(self.us, value)


class Numbers(Dataset):
    def __init__(self, transform, other=30, size=40):
        self.transform, self.other, self.size, self.asked = transform, other, size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.asked.append(index)
        np.load("file")
        return self.transform(spend(self.other, torch.tensor([index])))


def run(variants, **options):
    return transforms_bench.run(variants, progress=False, **options).summary()["benchmarks"][0]


def means(steps):
    return {step["name"]: step["mean"] for step in steps}


def test_the_slow_lines_outside_steps_and_loading_are_named(clock, monkeypatch):
    # It stands for a library's code, which counts for the line that calls it.
    monkeypatch.setattr(spend, "__code__", spend.__code__.replace(co_filename=np.__file__))

    class Slow(Numbers):
        def __getitem__(self, index):
            np.load("file")
            spend(50)
            scaled = spend(900, torch.tensor([index]) / 255)
            return self.transform(scaled)

    def collate(samples):
        stacked = spend(800 * len(samples), torch.stack(samples))
        return spend(10, stacked)

    result = transforms_bench.run(DataLoader(Slow(Cost(1200)), 8, collate_fn=collate), progress=False)
    (variant,) = result.summary()["benchmarks"][0]["variants"]
    lines, stages = variant["slow_lines"], variant["stages"]
    assert {
        stage: [line.partition(": ")[2].partition(" (in ")[0] for line in some] for stage, some in lines.items()
    } == {
        "other": ["scaled = spend(900, torch.tensor([index]) / 255)"],
        "collate": ["stacked = spend(800 * len(samples), torch.stack(samples))"],
    }
    assert lines["other"][0].endswith(".spend)")
    place = lines["other"][0].partition(": ")[0]
    assert shares(result.summary()["answer"])[place] == pytest.approx(900 / sum(stages.values()))


def test_time_in_a_file_of_tunes_counts_for_the_line_that_calls_it(clock, monkeypatch):
    monkeypatch.setattr(spend, "__code__", spend.__code__.replace(co_filename=np.__file__))
    code = f'"""Faster loading, {TUNES_SIGNATURE}."""\n\ndef resize(image):\n    return spend(900, image)\n'
    resize = runpy.run_path(str(write("faster.py", code).absolute()), {"spend": spend})["resize"]

    class Tuned(Numbers):
        def __getitem__(self, index):
            return self.transform(resize(torch.tensor([index])))

    (line,) = run(Tuned(Cost(1200)))["variants"][0]["slow_lines"]["other"]
    assert "return self.transform(resize(" in line


@pytest.mark.parametrize(("mean_us", "named"), [(5400, ["sleep"]), (9000, ["sleep", "loop"])])
def test_the_tracers_own_time_is_not_held_against_a_loop(mean_us, named):
    traced = {"loop": (30_000_000, 16_000), "sleep": (5_000_000, 1)}
    assert list(slow_lines([traced, traced], 1000 * mean_us)) == named


@pytest.mark.parametrize(("most_events", "has_lines"), [(1000, True), (10, False)])
def test_a_trace_that_was_ended_early_names_no_line(most_events, has_lines):
    def work():
        for number in range(20):
            spend(number)

    with LineTimes(lambda: NOW[0], most_events=most_events) as lines:
        lines.switch("other")
        work()
    assert bool(lines.costs("other", samples=1)) == has_lines


def test_a_stream_is_not_read_through_again_for_its_slow_lines(clock):
    given = []

    class Slow(torch.utils.data.IterableDataset):
        def __iter__(self):
            for number in range(100):
                given.append(number)
                yield spend(900, torch.tensor([number]))

    assert not run(Slow(), num_samples=40, audit_samples=0)["variants"][0]["slow_lines"]
    reads_without = given.count(39)
    given.clear()
    assert run(Slow(), num_samples=40, audit_samples=2)["variants"][0]["slow_lines"]["other"]
    assert given.count(39) == reads_without


def test_a_format_that_decodes_in_its_own_method_counts_as_load(clock, monkeypatch):
    class Opened(Numbers):
        def __getitem__(self, index):
            return Image.open("a.webp").convert("RGB").width

    Image.new("RGB", (4, 4)).save("a.webp")
    kind = type(Image.open("a.webp"))
    own = kind.load
    monkeypatch.setattr(kind, "load", lambda self: spend(700, own(self)))
    stages = run(Opened(abs))["variants"][0]["stages"]
    assert stages["load"] >= 700 and stages["other"] == 0


def test_the_stages_are_exact_and_add_up(clock):
    def loader(step_us):
        dataset = Numbers(transforms.Compose([Cost(step_us, lazy=True), lambda value: spend(20, value)]))
        return DataLoader(dataset, 8, collate_fn=lambda batch: spend(400, default_collate(batch)))

    result = transforms_bench.run({"before": loader(1000), "after": loader(100)}, progress=False)
    found = result.summary()["benchmarks"][0]
    assert found["variants"][0]["stages"] == {"load": 1000, "transform": 1020, "other": 30, "collate": 50}
    (comparison,) = found["comparisons"]
    assert comparison["ratio"] == pytest.approx(120 / 1020) and comparison["outputs"] == "identical"
    assert [comparison["end_to_end"][key] for key in ("ratio", "low", "high")] == pytest.approx([1200 / 2100] * 3)
    assert shares(result.summary()["answer"])["reading and decoding"] == pytest.approx(1000 / 2100)


def test_a_gate_on_datasets_goes_by_the_whole_sample(clock):
    moved = {"before": Numbers(Cost(10), other=900), "moved into a step": Numbers(Cost(900), other=10)}
    assert transforms_bench.run(moved, fail_on_regression=True).summary()["answer"]["kind"] == "no-regression"
    slower = {"before": Numbers(Cost(10)), "after": Numbers(Cost(10), other=900)}
    assert transforms_bench.run(slower, fail_on_regression=True).summary()["answer"]["kind"] == "regressed"


class TwoViews:
    def __init__(self, base):
        self.base = base

    def __call__(self, value):
        return [self.base(value), self.base(value)]


def test_wrappers_and_containers_open_into_spans(clock):
    choice = v2.RandomChoice([Cost(10), v2.Compose([Cost(1), Cost(2)])], p=[3, 1])
    dataset = Numbers(TwoViews(transforms.Compose([Cost(100), transforms.RandomApply([Cost(40)], p=0.3)])), size=400)
    (views,) = run(dataset)["variants"][0]["steps"]
    always, sometimes = views["children"]
    assert (views["name"], always["mean"], always["taken"]) == ("TwoViews", 200, 1)
    assert (
        sometimes["children"][0]["taken"] == pytest.approx(1 - 0.7**2, abs=0.06)
        and sometimes["children"][0]["min"] == 40
    )
    first, nested = run(Numbers(choice, size=400))["variants"][0]["steps"][0]["children"]
    assert first["taken"] + nested["taken"] == 1 and nested["taken"] == pytest.approx(0.25, abs=0.06)
    assert means(nested["children"]) == {"Cost": 1, "Cost #2": 2}


def test_a_list_of_steps_has_spans_too(clock):
    (step,) = run([v2.RandomApply([Cost(40), Cost(2)], p=0.5)], num_samples=60)["variants"][0]["steps"]
    assert means(step["children"]) == {"Cost": 40, "Cost #2": 2} and step["mean"] == pytest.approx(
        42 * step["children"][0]["taken"]
    )


class Wrapper(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return LATE(self.inner[index])


LATE = v2.Compose([Cost(7)])


def test_subsets_concatenations_wrappers_and_globals(clock):
    parts = ConcatDataset([Subset(Numbers(Cost(100)), range(10)), Numbers(Cost(400), size=30)])
    found = run(Wrapper(parts))["variants"][0]
    assert [(step["mean"], step["taken"]) for step in found["steps"]] == [(25, 0.25), (300, 0.75), (7, 1)]


def test_samples_follow_the_first_loaders_sampler(clock):
    first, second, batches = Numbers(Cost(1)), Numbers(Cost(1)), []
    own = DataLoader(first, batch_sampler=[[5, 3, 5], [9], [1, 2]], collate_fn=lambda batch: batches.append(len(batch)))
    assert transforms_bench.run({"a": own, "b": second}).sample_ids() == [5, 3, 5, 9, 1, 2]
    assert set(second.asked) == {1, 2, 3, 5, 9} and batches == [3, 1, 2]
    generator = torch.Generator().manual_seed(1)
    state, shuffled = generator.get_state(), DataLoader(first, shuffle=True, generator=generator)
    draws = [transforms_bench.run(shuffled, num_samples=9, seed=seed).sample_ids() for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2] and torch.equal(generator.get_state(), state)


class Stream(IterableDataset):
    def __init__(self, transform):
        self.transform = transform

    def __iter__(self):
        for number in range(30):
            yield self.transform(torch.tensor([number + random.random()]))


def test_streams_are_paired_and_audited(clock):
    found = run({"a": Stream(Cost(100)), "b": DataLoader(Stream(Cost(200)), 4), "c": Stream(lambda value: -value)})
    assert found["dataset"]["num_samples"] == 30 and "unseeded" not in str(found["warnings"])
    assert (found["comparisons"][0]["ratio"], found["comparisons"][0]["outputs"]) == (2, "identical")
    assert found["comparisons"][1]["outputs"] == "different"
    assert "1 epoch" in str(transforms_bench.loader(DataLoader(Stream(Cost(1)), 4), workers="0,1", epochs=1))


def test_the_users_objects_are_as_before(photos):
    function = transforms.functional.to_tensor
    dataset = ImageFolder(photos, transforms.Compose([v2.RandomApply([v2.Resize(9)]), function, lambda _: 1 / 0]))

    def state():
        own = dict(vars(dataset)), list(dataset.transform.transforms), Image.open, ImageFile.ImageFile.load, np.load
        return own, [dict(vars(kind)) for kind in (v2.Resize, v2.RandomApply)]

    before = state()
    (failure,) = run(dataset)["failures"]
    assert state() == before and failure["step"].startswith("lambda")
    del dataset.transform.transforms[2]
    assert run(dataset)["variants"][0]["stages"]["load"] > 0 and pickle.dumps(dataset)


@pytest.mark.parametrize(
    ("variants", "options", "said"),
    [
        ({"a": Numbers(abs), "b": [abs]}, {}, "only with Datasets"),
        ({"a": Numbers(abs), "b": Numbers(abs, size=3)}, {}, "3 and 40 samples"),
        (Numbers(abs), {"synthetic": True}, "reads its own data"),
        (Numbers(abs), {"sweep": {"image_size": [8]}}, "cannot use sweep"),
        (Numbers(abs), {"decoders": "pil"}, "`loader`"),
    ],
)
def test_bad_input(variants, options, said):
    with pytest.raises(InputError, match=said):
        run(variants, **options)


def test_a_collate_fn_that_fails_is_a_failed_variant():
    ragged = DataLoader([torch.zeros(size) for size in (1, 2, 3)], 2)
    assert run(ragged)["failures"][0]["step"] == "collate_fn"


def test_a_smaller_output_is_less_to_hand_over(monkeypatch):
    sizes, new_shared = [], torch.UntypedStorage._new_shared
    monkeypatch.setattr(
        torch.UntypedStorage, "_new_shared", lambda size, **k: sizes.append(size) or new_shared(size, **k)
    )
    images = [torch.zeros(3, 8, 8, dtype=torch.uint8)] * 2
    hand_over(images, default_collate), hand_over([one.float() for one in images], default_collate)
    hand_over([images[0][:, :2]], list)
    assert sizes == [384, 1536, 192] and not images[0].is_shared() and torch.utils.data.get_worker_info() is None


def test_decoders_are_an_axis_and_are_audited(cli):
    need_library("cv2"), need_library("torchcodec")
    names = ["opencv", "pil", "draft", "torchvision", "torchcodec"]
    variant = ["detection-hflip", "--input-types", "Datapoint", *TINY]
    found = cli(*variant, "--decoders", ",".join(names), "--format", "json").benchmark
    assert [one["labels"]["decoder"] for one in found["variants"]] == names and not found["failures"]
    assert [one["outputs"] == "different" for one in found["comparisons"]] == [False, True, False, False]
    assert "3x32x48 against 3x64x96" in found["findings"][0]["message"]


def test_a_missing_decoder_is_named_with_its_install_command(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "pip install --upgrade opencv-python-headless" in refused(
        "classification-eval", *TINY, "--decoders", "opencv"
    )


@pytest.mark.parametrize("format", ["pascal_voc", "coco", "yolo", "albumentations"])
def test_albumentations_needs_no_adapter(format):
    need_library("albumentations")
    import albumentations as A
    from albumentations.pytorch import ToTensorV2

    flip = A.Compose([A.HorizontalFlip(p=1), ToTensorV2()], bbox_params=A.BboxParams(format, label_fields=["names"]))
    generator = flip.transforms[0].py_random
    variants = {"torchvision": [v2.PILToTensor(), v2.RandomHorizontalFlip(1)], "albumentations": flip}
    found = run(variants, kind="detection", num_samples=4, target_keys="boxes,labels,masks", like_for_like=True)
    assert found["comparisons"][0]["outputs"] in ("identical", "close") and flip.transforms[0].py_random is generator


def test_albumentations_coins_fall_apart():
    need_library("albumentations")
    import albumentations as A

    one, other = (A.OneOf([A.NoOp()], p=0.5) for _ in range(2))
    (step,) = run(A.Compose([A.OneOf([A.Sequential([one, other], p=1)], p=1)]), num_samples=40)["variants"][0]["steps"]
    shares = [part["children"][0]["taken"] for part in step["children"][0]["children"][0]["children"]]
    assert shares[0] != shares[1]


def test_an_albumentations_step_is_taken_only_where_its_coin_says_so():
    need_library("albumentations")
    import albumentations as A

    (step,) = run(A.Compose([A.HorizontalFlip(p=0.5), A.Resize(8, 8)]), num_samples=40)["variants"][0]["steps"]
    flip, resize = (child["taken"] for child in step["children"])
    assert 0.25 < flip < 0.75 and resize == 1


def test_a_function_that_two_datasets_share_is_timed_in_both(clock):
    shared = partial(spend, 100)
    found = run(ConcatDataset([Numbers(shared), Numbers(shared)]))["variants"][0]
    assert found["total"]["min"] == 100 and found["stages"]["other"] == 30


def test_a_storage_is_handed_over_once_also_inside_a_local_class(monkeypatch):
    class Batch:
        def __init__(self, samples):
            self.samples = samples

    sizes, real, whole = [], torch.UntypedStorage._new_shared, torch.zeros(8, 100, dtype=torch.uint8)
    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", lambda size: sizes.append(size) or real(size))
    hand_over(list(whole[:4]), Batch), hand_over(list(whole[4:]), Batch)
    assert sizes == [800]


def test_a_batch_sampler_leads_and_is_noted(clock):
    plain, bucketed = Numbers(Cost(1)), Numbers(Cost(1))
    found = run({"plain": plain, "bucketed": DataLoader(bucketed, batch_sampler=[[3, 1], [7, 5, 9]])})
    assert set(plain.asked) == {1, 3, 5, 7, 9} and "one sampler" in found["dataset"]["notes"][0]


def test_the_audit_sees_what_differing_collate_fns_do(clock):
    functions = {
        "a": default_collate,
        "same": lambda batch: torch.stack(batch),
        "b": lambda batch: torch.stack(batch) * 255,
    }
    found = run({name: DataLoader(Numbers(Cost(1)), 4, collate_fn=function) for name, function in functions.items()})
    assert [one["outputs"] for one in found["comparisons"]] == ["identical", "different"]


@pytest.mark.parametrize(
    ("collating", "expected_us"),
    [
        pytest.param(Usage(wall_ns=400_000, cpu_ns=100_000), 100, id="lost during the call"),
        pytest.param(Usage(wall_ns=5_400_000, cpu_ns=400_000), 400, id="lost just before the clock started"),
        pytest.param(Usage(wall_ns=400_000, cpu_ns=100_000, waits=1, queued_ns=80_000), 320, id="its own sleep"),
        pytest.param(Usage(wall_ns=5_400_000, cpu_ns=400_000, waits=1, queued_ns=5_000_000), 400, id="queued before"),
    ],
)
def test_collating_is_charged_its_work_wherever_the_processor_was_lost(monkeypatch, collating, expected_us):
    used = [Usage()]

    def collate(batch):
        used[0] = Usage(*map(operator.add, astuple(used[0]), astuple(collating)))
        return spend(400, batch)

    runner = partial(LocalRunner, clock=lambda: NOW[0], usage=lambda: used[0])
    monkeypatch.setattr("transforms_bench.runtime.runner.LocalRunner", runner)
    found = run(DataLoader(list(range(40)), 8, collate_fn=collate))
    assert found["variants"][0]["stages"]["collate"] == expected_us / 8


def test_a_dataset_without_steps_is_compared_by_its_whole_time_alone(clock):
    class Inline(Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return spend(3000, torch.tensor([index]))

    result = transforms_bench.run({"inline": Inline(), "steps": Numbers(Cost(1000), size=40)}, progress=False)
    found = result.summary()["benchmarks"][0]
    (comparison,) = found["comparisons"]
    assert comparison["ratio"] == comparison["end_to_end"]["ratio"] == pytest.approx(found["slowdown"][1][0])
    assert "cause is the work in the steps and the Dataset's own code" in " ".join(str(result).split())
    for format in ("text", "markdown", "html"):
        words = " ".join(result.report(format).split())
        assert "steps take" not in words and "Slowdown" not in words and "no transform found" not in words


@pytest.mark.parametrize("workers", [0, 1])
def test_only_a_loader_with_workers_pays_for_sending_its_batches(clock, monkeypatch, workers):
    monkeypatch.setattr("transforms_bench.runtime.variants.makers.hand_over", lambda *_: spend(800))
    found = run(DataLoader(list(range(40)), 8, num_workers=workers))
    assert found["variants"][0]["stages"]["collate"] == 100 * workers


def test_the_line_of_rare_slow_samples_is_named(clock, monkeypatch):
    monkeypatch.setattr(spend, "__code__", spend.__code__.replace(co_filename=np.__file__))

    class Rare(Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            if index == 17:
                spend(200_000)
            return spend(10, torch.tensor([index]))

    (line,) = run(DataLoader(Rare(), 8))["variants"][0]["slow_lines"]["other"]
    assert ": spend(200_000) (in " in line
