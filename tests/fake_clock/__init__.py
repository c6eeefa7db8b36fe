"""A clock for `tune` that only some functions of Pillow and torchvision move, by the pixels that they work on.

So a faster function saves just what its original costs, and a loader takes just what its samples do. Forked workers
share the clock.
"""

import functools
import multiprocessing

from PIL import Image, ImageFile
from torchvision.transforms import _functional_tensor, functional, v2

from transforms_bench.tune import check, fixes, subject

NOW = multiprocessing.get_context("fork").Value("q", 0)


def now():
    return NOW.value


def spend(ns):
    with NOW.get_lock():
        NOW.value += ns


def pixels(image):
    return image.width * image.height if isinstance(image, Image.Image) else image.numel() // 3


COSTS = [
    (ImageFile.ImageFile, "load_prepare", lambda image: 4 * pixels(image)),
    (Image.Image, "resize", lambda image, *_, **__: 4 * pixels(image)),
    (functional, "to_tensor", lambda image: 4 * pixels(image) if isinstance(image, Image.Image) else 0),
    (functional, "gaussian_blur", lambda image, *_: 20 * pixels(image)),
    (_functional_tensor, "normalize", lambda image, **_: 2 * pixels(image)),
    (v2.functional._geometry, "interpolate", lambda image, *_, **__: 8 * pixels(image) * image.is_floating_point()),
    (v2.RandomIoUCrop, "make_params", lambda *_: 10**6),
]


def costing(function, cost):
    @functools.wraps(function)
    def costly(*arguments, **keywords):
        spend(cost(*arguments, **keywords))
        return function(*arguments, **keywords)

    return costly


def use_fake_clock(set_attribute=setattr):
    own_init = subject.Subject.__init__

    def init(self, *arguments):
        own_init(self, *arguments)
        self.clock = now

    set_attribute(subject.Subject, "__init__", init)
    set_attribute(check, "MOST_SAMPLES", 10)
    # This clock has no noise to average out.
    set_attribute(fixes, "_LEAST_TURNS", 3)
    set_attribute(fixes, "_MOST_TURNS", 3)
    for owner, name, cost in COSTS:
        set_attribute(owner, name, costing(getattr(owner, name), cost))
