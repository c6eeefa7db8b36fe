from types import SimpleNamespace

import pytest
import torch

from transforms_bench.analysis.sameness import Mismatch, PixelLimit, require_same_samples
from transforms_bench.runtime.timing.snapshot import take_snapshot

BLACK, WHITE = torch.zeros(3, 4, 4), torch.ones(3, 4, 4)


def compare(expected, found, again, levels=0):
    expected, found, again = ([take_snapshot(sample)] for sample in (expected, found, again))
    return require_same_samples(expected, found, PixelLimit(levels, [[0.5]]), lambda: again)


def test_a_part_that_does_not_repeat_excuses_only_itself():
    assert compare((BLACK, "noon"), (BLACK, "one"), (BLACK, "two")) == "identical"
    with pytest.raises(Mismatch, match="a pixel at"):
        compare((BLACK, "noon"), (WHITE, "one"), (BLACK, "two"))


def test_images_that_do_not_repeat_or_cannot_be_seen_are_unchecked():
    assert compare(BLACK, WHITE, WHITE / 2) == "unchecked"
    assert compare(*(SimpleNamespace(image=image) for image in (BLACK, WHITE, BLACK))) == "unchecked"


def test_levels_count_before_normalize_scales_them():
    assert compare(BLACK, BLACK + 4 / 255, BLACK, levels=2) == "close"
    with pytest.raises(Mismatch, match=r"2\.5 levels"):
        compare(BLACK, BLACK + 5 / 255, BLACK, levels=2)


def test_another_layout_is_not_exact():
    with pytest.raises(Mismatch, match="layout"):
        compare(BLACK, torch.zeros(4, 4, 3).permute(2, 0, 1), BLACK)
