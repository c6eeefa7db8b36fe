import copy
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

from transforms_bench.bench.equality import BETWEEN_VARIANTS, compare_outputs
from transforms_bench.runtime.timing.outputs import take_snapshot


@dataclass
class Pair:
    left: Any
    right: Any


def compare(a, b):
    return compare_outputs(take_snapshot(a), take_snapshot(b), BETWEEN_VARIANTS)


def random_leaf(rng):
    """A leaf, and one like it in which a single value is changed."""
    shape = [rng.randint(2, 9) for _ in range(rng.randint(0, 4))]
    values = np.random.default_rng(rng.getrandbits(32)).random(shape) + np.zeros(shape)
    changed = np.array(values)
    changed.flat[rng.randrange(changed.size)] += 0.9
    scale, pixels = 10.0 ** rng.randint(-8, 8), np.random.default_rng(0).integers(0, 100, (7, 9, 3), np.uint8)
    spotted = pixels.copy()
    spotted[3, 4] += 100
    makers = [
        lambda one: torch.tensor(one * scale, dtype=torch.float32),
        lambda one: np.array(one * scale),
        lambda one: torch.tensor(one * 100).long(),
        lambda one: torch.tensor(one).to(torch.complex64) * 1j,
        lambda one: float(np.sum(one) * scale) if np.size(one) < 100 else int(np.sum(one) * 10),
        lambda one: str(np.sum(one)),
        lambda one: Image.fromarray(pixels if one is values else spotted),
        lambda one: None if one is values else True,
    ]
    make = rng.choice(makers)
    return make(values), make(changed)


def random_trees(rng, depth):
    """A tree, one like it with one leaf changed, and that leaf's path."""
    if not depth:
        return *random_leaf(rng), ""
    kind = rng.choice([tuple, list, dict, Pair])
    children = [random_trees(rng, rng.randrange(depth)) for _ in range(2 if kind is Pair else rng.randint(1, 4))]
    place = rng.randrange(len(children))
    first, second = ([child[side * (n == place)] for n, child in enumerate(children)] for side in (0, 1))
    if kind is Pair:
        return Pair(*first), Pair(*second), (".left", ".right")[place] + children[place][2]
    if kind is dict:
        return *({f"k{n}": one for n, one in enumerate(side)} for side in (first, second)), f'["k{place}"]' + children[
            place
        ][2]
    return kind(first), kind(second), f"[{place}]" + children[place][2]


def test_a_changed_leaf_is_found_by_its_path_and_a_copy_is_identical():
    rng = random.Random(0)
    for _ in range(1000):
        tree, changed, path = random_trees(rng, rng.randint(0, 4))
        assert compare(tree, copy.deepcopy(tree)).agreement == "identical"
        assert [difference.full_path() for difference in compare(tree, changed).differences] == [path]
        assert take_snapshot(tree, whole=False).checksums != take_snapshot(changed, whole=False).checksums


IMAGE = torch.rand(3, 40, 40, generator=torch.Generator().manual_seed(0))
LEVELS = (IMAGE * 6).round() / 255
PEAK = torch.zeros(4, 64, 64).index_put((torch.tensor(0), torch.tensor(5), torch.tensor(5)), torch.tensor(1.0))
MASK = tv_tensors.Mask(torch.nn.functional.pad(torch.ones(1, 40, 40, dtype=torch.uint8), (20,) * 4))
CHANNELS = torch.tensor([1e4, 1, 1]).view(3, 1, 1)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (IMAGE, IMAGE + 1 / 255, "close"),
        (IMAGE, IMAGE + 3 / 255, "different"),
        (IMAGE * 1e-6, IMAGE.flip(-1) * 1e-6, "different"),
        (IMAGE * 1e-6, torch.zeros_like(IMAGE), "different"),
        (IMAGE + 1000, IMAGE.flip(-1) + 1000, "different"),
        (IMAGE * CHANNELS, torch.cat([IMAGE[:1], IMAGE[1:].flip(-1)]) * CHANNELS, "different"),
        (LEVELS, LEVELS + (IMAGE > 0.7) / 255, "close"),
        (PEAK, PEAK.roll(9, -1), "different"),
        (IMAGE * torch.nan, IMAGE * torch.nan, "identical"),
        (IMAGE + torch.inf, IMAGE - torch.inf, "different"),
        (MASK, tv_tensors.Mask(MASK.roll(1, -1)), "close"),
        (MASK, tv_tensors.Mask(MASK.roll(5, -1)), "different"),
        (MASK, tv_tensors.Mask(MASK * 2), "different"),
        (
            (IMAGE, torch.ones(30, 30, dtype=torch.uint8)),
            (IMAGE, torch.full((30, 30), 2, dtype=torch.uint8)),
            "different",
        ),
        ([1e9, 0.5], [1e9, 0.6], "different"),
        (2**62, 2**62 + 1, "different"),
        (0.1 + 0.2, 0.3, "close"),
        ({"id": 7}, {"id": torch.tensor([7])}, "close"),
        ({"id": 7}, {"id": torch.tensor([8])}, "different"),
        ((1, "a"), [1, "a"], "identical"),
        ([object()], [object()], "unchecked"),
        ([object(), 1], [object(), 2], "different"),
    ],
)
def test_tolerances_follow_scale_and_meaning(a, b, expected):
    assert compare(a, b).agreement == compare(b, a).agreement == expected
