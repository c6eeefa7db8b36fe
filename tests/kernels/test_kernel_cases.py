"""The table of cases, against the installed torchvision."""

import numpy as np
import pytest
import torch
from support import read_samples
from torchvision import tv_tensors
from torchvision.transforms import v2

from transforms_bench import InputError
from transforms_bench.runtime.model.names import Kind
from transforms_bench.runtime.model.tasks import TaskSpec
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.timing.outputs import layout_of, leaves, take_snapshot
from transforms_bench.runtime.variants import kernels

# These are meant to leave the values as they are, as are the others on the inputs that are named.
UNCHANGING = ("Identity", "Lambda", "Compose", "RandomApply", "RandomChoice", "RandomOrder", "ToPureTensor", "Clamp")
UNCHANGING += ("Sanitize", "SetClampingMode", "ToImage, uint8", "ToImage, float32")

pytestmark = pytest.mark.filterwarnings("ignore:.*passing through", "ignore:.*deprecated")


def select(*only):
    bench = LocalRunner(60)
    description = bench.select(TaskSpec("kernels", "kernels", Kind.CLASSIFICATION, only=list(only)))
    bench.load(read_samples("classification-eval", num_samples=1)[0][1])
    return bench, description


def seen_by(bench, index, seed=1):
    """What a case is given, and what it returns."""
    seen = []
    output = bench.run(index, seed, lambda _, call, given: seen.append(given) or call(given))[1]
    return seen[0], output


def test_every_installed_transform_has_a_case_or_a_reason():
    assert len(kernels.installed_transforms()) > 50
    assert kernels.installed_transforms() - kernels.CASES.keys() - kernels.REASONS.keys() == set()


def test_a_new_transform_and_a_missing_one_are_listed(monkeypatch):
    monkeypatch.setattr(v2, "Novel", type("Novel", (v2.Transform,), {}), raising=False)
    monkeypatch.delattr(v2, "Pad")
    bench, description = select("novel", "pad", "ToTensor", "Transform")
    assert description.left_out == {"Novel": kernels.NO_CASE, "Pad": kernels.LACKING, **kernels.REASONS}
    assert [variant.id.name for variant in bench.variants] == ["ToTensor, PIL 64", "ToTensor, PIL 512"]


def test_only_takes_globs_in_any_letter_case():
    assert {one.labels["transform"] for one in kernels.kernel_variants(["*flip", "Pa?"])} == {
        "Pad",
        "RandomHorizontalFlip",
        "RandomVerticalFlip",
    }
    with pytest.raises(InputError, match=r"--only Resise matches no transform\. Did you mean 'Resize'"):
        kernels.kernel_variants(["Pad", "Resise"])


def test_every_case_gets_the_input_that_it_names_and_does_something_to_it():
    bench, _ = select()
    for index, variant in enumerate(bench.variants):
        name, (kind, *words) = variant.id.name, variant.labels["input"].split()
        if words[-1:] == [str(kernels.LARGE)] and "Resize," not in name:
            continue
        given, _ = seen_by(bench, index)
        first = next(leaves(given))[1]
        if kind in ("uint8", "float32") and not name.startswith("RGB"):
            layout = "channels_last" if "CL" in words else "contiguous"
            assert (first.dtype, layout_of(first)) == (getattr(torch, kind), layout), name
            assert name.startswith("Linear") or first.shape[-2:] == (int(words[-1]),) * 2, name
        elif not words:
            classes = {"video": "Video", "masks": "Mask", "boxes": "BoundingBoxes", "keypoints": "KeyPoints"}
            assert isinstance(first, getattr(tv_tensors, classes[kind])), name
        # A policy may draw an operation that changes nothing, and a permutation may be the identity.
        chancy = "Augment" in name or "Permutation" in name
        changed = (
            take_snapshot(before).checksum() != take_snapshot(after).checksum()
            for before, after in (seen_by(bench, index, seed) for seed in range(4 if chancy else 2))
        )
        assert name.startswith(UNCHANGING) or (any if chancy else all)(changed), name


def test_no_input_that_a_transform_works_on_is_missing(monkeypatch):
    """Each kind that is not listed is refused, or passed on as it is."""
    listed = {name: kernel.accepts + kernel.may_accept for name, kernel in kernels.CASES.items()}
    for name, kernel in kernels.CASES.items():
        wanting = tuple(kind for kind in kernels.EVERYTHING if kind not in listed[name])
        monkeypatch.setitem(kernels.CASES, name, kernels.Kernel(wanting, kernel.arguments, kernel.first, kernel.last))
    bench, working = select()[0], set()
    for index, variant in enumerate(bench.variants):
        try:
            with np.errstate(all="ignore"):
                before, after = map(take_snapshot, seen_by(bench, index))
        except Exception:
            continue
        if before.checksum() != after.checksum():
            working.add((variant.labels["transform"], variant.labels["input"].split()[0]))
    # These run, but give nonsense: the matrix is cast to bytes, and classes are scaled as if they were pixels.
    assert working == {("LinearTransformation", "uint8"), ("ConvertImageDtype", "masks")}
