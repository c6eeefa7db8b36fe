import random
import types

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import default_collate, default_convert

from transforms_bench.runtime.variants.datasets import count_samples

IMAGE = torch.zeros(3, 8, 8)
SAMPLES = {
    "an image": IMAGE,
    "channels last": np.zeros((8, 8, 3), np.uint8),
    "with a label": (IMAGE, 1),
    "features with a label": (torch.zeros(7), torch.tensor(1)),
    "with a mask": (IMAGE, torch.zeros(8, 8, dtype=torch.int64)),
    "with a mask of one plane": (IMAGE, torch.zeros(1, 8, 8, dtype=torch.uint8)),
    "a dict": {"name": "a", "image": IMAGE, "label": 2},
    "boxes first": {"boxes": torch.zeros(17, 4), "image": IMAGE},
    "as many boxes as channels": {"boxes": torch.zeros(3, 4), "image": IMAGE},
    "with boxes": (IMAGE, {"boxes": torch.zeros(5, 4)}),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_counts_one_and_a_batch_of_them_its_size(name):
    sample = SAMPLES[name]
    assert count_samples(sample) == count_samples(default_convert(sample)) == 1
    for size in random.Random(name).sample(range(1, 40), 8):
        assert count_samples(default_collate([sample] * size)) == size
        assert count_samples([sample] * size) == size


@pytest.mark.parametrize(
    ("item", "samples"),
    [
        (Image.new("RGB", (8, 8)), 1),
        ((Image.new("RGB", (8, 8)), Image.new("L", (8, 8))), 1),
        (([torch.zeros(3, side, side) for side in (4, 5, 6)], [{}, {}, {}]), 3),
        ({"boxes": torch.zeros(90, 4), "images": torch.zeros(6, 3, 8, 8), "labels": torch.zeros(6), "epoch": 3}, 6),
        (([{"boxes": torch.zeros(7, 4)}] * 8, [IMAGE] * 8), 8),
        ((torch.zeros(1, 3, 8, 8), torch.zeros(1, 1, 8, 8)), 1),
        (([IMAGE], [{"boxes": torch.zeros(7, 4)}]), 1),
        ((torch.zeros(4, 28, 28), torch.zeros(4)), 4),
        ((torch.zeros(32, 1024, 3), torch.zeros(32)), 32),
        ((torch.zeros(16, 3, 8, 8), 5), 1),
        ([{"view": torch.zeros(6, 3, 8, 8)}] * 2, 6),
        ([torch.zeros(6, 3, 8, 8), torch.zeros(6, 3, 4, 4)], 6),
        (types.SimpleNamespace(tensors=torch.zeros(5, 3, 8, 8)), 5),
        (["a.jpg", "b.jpg"], 2),
        (object(), 1),
        ([], 1),
    ],
)
def test_other_forms(item, samples):
    assert count_samples(item) == samples
