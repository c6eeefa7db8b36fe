"""The tree of a user's pipeline: its paths, replacing along them, and wrapping calls."""

import contextlib
import functools
import random
from collections import namedtuple

import numpy as np
import pytest
import torch
from support import need_library
from torchvision import transforms as T
from torchvision.transforms import v2

import transforms_bench
from transforms_bench.runtime.timing.libraries import step_name
from transforms_bench.runtime.timing.tree import Tree, Wrappers

Two = namedtuple("Two", "first second")


class Add(v2.Transform):
    def __init__(self, amount):
        super().__init__()
        self.amount = amount

    def forward(self, value):
        return value + self.amount


def in_attribute(step):
    class Holder:
        def __call__(self, value):
            return self.inner(value)

    holder = Holder()
    holder.inner = step
    return holder


def in_class(step):
    class Holder:
        inner = (step,)

        def __call__(self, value):
            return self.inner[0](value)

    return Holder()


def in_global(step):
    scope = {"STEP": step}
    exec(compile("def call(value): return STEP(value)", __file__, "exec"), scope)
    return scope["call"]


def in_container(make, key):
    def hold(step):
        held = make(step)
        return lambda value: held[key](value)

    return hold


HOLDERS = [
    in_attribute,
    in_class,
    in_global,
    lambda step: lambda value: step(value),
    lambda step: lambda value, own=step: own(value),
    lambda step: functools.partial(lambda own, value: own(value), step),
    lambda step: functools.partial(lambda value, own: own(value), own=step),
    lambda step: in_attribute(step).__call__,
    lambda step: T.Compose([step]),
    lambda step: v2.RandomApply([step], p=1),
    in_container(lambda step: [step], 0),
    in_container(lambda step: {"one": step}, "one"),
    in_container(lambda step: Two(None, step), 1),
]


def random_pipelines(count):
    rng = random.Random(0)
    for _ in range(count):
        pipeline = leaf = Add(1)
        for hold in rng.choices(HOLDERS, k=rng.randint(0, 3)):
            pipeline = hold(pipeline)
        yield T.Compose([pipeline]), leaf


def test_every_path_leads_to_its_node_and_a_replacement_there_is_what_runs():
    for pipeline, leaf in random_pipelines(400):
        tree = Tree(pipeline)
        assert all(tree.at(node.path) is node.target for node in tree.descendants())
        (node,) = (node for node in tree.descendants() if node.target is leaf)
        tree.replace(node.path, Add(10))
        assert pipeline(0) == 10
        node.parent.replace(node.path, leaf)
        assert pipeline(0) == 1


def test_each_call_is_wrapped_once_until_the_wrappers_are_closed():
    for pipeline, leaf in random_pipelines(400):
        calls = []
        nodes = list(Tree(pipeline).descendants())
        with wrapped(pipeline, calls) as wrappers:
            for node in nodes:
                wrappers.add(node)
            assert pipeline(0) == 1 and Add(5)(0) == 5
        assert calls.count(leaf) == 1 and calls[-1] is leaf and len(calls) == len(set(map(id, calls)))
        calls.clear()
        assert pipeline(0) == 1 and not calls and "__call__" not in vars(Add)
        assert [node.target for node in Tree(pipeline).descendants()] == [node.target for node in nodes]


def wrapped(pipeline, calls):
    def around(target, call, arguments, keywords):
        calls.append(target)
        return call(*arguments, **keywords)

    wrappers = Wrappers(around)
    for node in Tree(pipeline).descendants():
        wrappers.add(node)
    return contextlib.closing(wrappers)


def test_what_the_users_code_changes_meanwhile_stays_changed():
    step = Add(1)
    pipeline = in_attribute(T.Compose([abs, step]))
    pipeline.transform = functools.partial(round, ndigits=2)
    with wrapped(pipeline, []):
        assert pipeline.transform.keywords == {"ndigits": 2}
        pipeline.inner.transforms.reverse()
        pipeline.transform = max
    assert pipeline.inner.transforms == [step, abs] and pipeline.transform is max


@pytest.mark.parametrize("method", [staticmethod(lambda value: -value), classmethod(lambda _, value: -value), abs])
def test_any_kind_of_call_method_is_wrapped(method):
    step = type("Step", (), {"__call__": method})()
    pipeline = T.Compose([step])
    calls = []
    with wrapped(pipeline, calls):
        assert pipeline(-3) == 3
    assert calls == [step] and vars(type(step))["__call__"] is method


def test_a_step_with_a_generator_of_its_own_gets_it_back():
    class Noise:
        generator = None

        def set_random_seed(self, seed):
            self.generator = random.Random(seed)

        def __call__(self, image):
            return self.generator.random()

    step = Noise()
    step.generator = own = random.Random(5)
    found = transforms_bench.run({"a": [step], "b": [Noise()]}, num_samples=3, progress=False).summary()
    assert found["benchmarks"][0]["outputs"] == "identical" and step.generator is own


def test_objects_that_all_know_each_other_are_walked_once():
    class Member:
        pass

    members = [Member() for _ in range(40)]
    for member in members:
        member.others = [other for other in members if other is not member]
    holder = in_attribute(Add(1))
    holder.members = members
    assert [step_name(node.target) for node in Tree(holder).descendants()] == ["Add"]


def test_a_module_list_only_holds_its_steps():
    pipeline = v2.RandomApply(torch.nn.ModuleList([Add(1), Add(2)]))
    assert [node.target.amount for node in Tree(pipeline).children] == [1, 2]


def test_kornias_container_opens():
    need_library("kornia")
    import kornia.augmentation as K

    pipeline = K.AugmentationSequential(K.RandomHorizontalFlip(), K.RandomInvert())
    assert [step_name(node.target) for node in Tree(pipeline).descendants()] == ["RandomHorizontalFlip", "RandomInvert"]


@pytest.mark.filterwarnings("ignore")
def test_monai_opens_draws_alike_in_each_variant_and_gets_its_generators_back():
    need_library("monai")
    import monai.transforms as M

    def pipeline():
        return M.Compose(
            [lambda image: np.asarray(image, np.float32), M.OneOf([M.RandGaussianNoise(1), M.RandFlip(1)])]
        )

    variants = {"a": pipeline(), "b": pipeline()}
    generator = variants["a"].R
    found = transforms_bench.run(variants, num_samples=8, progress=False).summary()["benchmarks"][0]
    _, choice = found["variants"][0]["steps"][0]["children"]
    assert [span["name"] for span in choice["children"]] == ["RandGaussianNoise", "RandFlip"]
    assert found["comparisons"][0]["outputs"] == "identical" and variants["a"].R is generator
