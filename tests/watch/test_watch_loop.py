"""The waiting share and which loader trains, on a fake clock, which also takes the samples of the stack."""

import itertools
import json
import queue
import random
import signal
import threading
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from watched_training import WATCHING

from transforms_bench.runtime.instrument import Guard
from transforms_bench.runtime.watch.training import add_to_timeline, new_timeline


@pytest.mark.parametrize("has_gradients", [False, True])
def test_validation_between_epochs_is_left_out_and_saving_is_not(training, has_gradients):
    train, validation = training.loader(), training.loader("Validation", 4)
    for _ in range(2):
        for _ in train:
            training.step()
        with torch.set_grad_enabled(has_gradients):
            for _ in validation:
                training.spend(1)
        training.spend(100)
    assert training.seen() == {"Train": (True, 12, 120, 220), "Validation": (False, 4, 40, 4)}
    assert training.whole() == (12, 120, 340) and training.process().training.validation_ns == 44e6


def test_what_the_validating_function_does_after_its_loop_is_validation_too(training):
    def evaluate():
        for _ in training.loader("Validation", 4):
            training.spend(1)
        training.spend(500)

    for _ in range(2):
        for _ in training.loader():
            training.step()
        evaluate()
    assert training.whole() == (12, 120, 240)


def test_validation_between_a_batch_and_its_backward_pass(training):
    validation = training.loader("Validation", 4)
    for _ in training.loader():
        next(iter(validation))
        training.step()
        list(validation)
        training.step()
    assert {name: seen[0] for name, seen in training.seen().items()} == {"Train": True, "Validation": False}
    assert training.whole()[:2] == (6, 60)


def test_what_follows_the_last_step_is_not_training(training):
    batches = iter(training.loader())
    for _ in range(4):
        next(batches)
        training.step()
    training.spend(5000)
    assert training.seen() == {"Train": (True, 4, 40, 40)} and training.whole() == (4, 40, 80)


def test_a_warm_up_and_the_set_up_after_it_are_not_training(training):
    for _ in range(3):
        training.step()
    training.spend(500)
    for _ in training.loader():
        training.step()
    assert training.whole() == (6, 60, 120)


def test_a_pass_for_statistics_is_not_counted_as_training(training):
    loader = training.loader()
    list(loader)
    next(iter(loader))
    for _ in loader:
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 60)} and training.whole() == (6, 60, 120)


def test_a_new_iterator_for_each_step(training):
    loader = training.loader()
    for _ in range(5):
        next(iter(loader))
        training.step()
    assert training.seen() == {"Train": (True, 5, 50, 50)} and training.whole() == (5, 50, 100)


def test_batches_that_are_all_fetched_first(training):
    for _ in list(training.loader()):
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 60)}


def test_an_evaluation_on_the_training_loader_within_its_epoch(training):
    loader = training.loader()
    for number, _ in enumerate(loader):
        training.step()
        if number == 2:
            with torch.no_grad():
                list(loader)
    assert training.seen() == {"Train": (True, 6, 60, 60)} and training.whole() == (6, 60, 120)


def test_batches_that_are_kept_and_used_again(training):
    for _ in itertools.islice(itertools.cycle(training.loader()), 60):
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 600)} and training.whole() == (60, 60, 660)


def test_a_small_loader_that_goes_round_beside_a_large_one(training):
    for _ in zip(training.loader("Large", 40), itertools.cycle(training.loader("Small", 4)), strict=False):
        training.step()
    assert training.whole() == (20, 220, 420)


def test_phases(training):
    for _ in itertools.chain(training.loader("Slow", 4, sample_ms=50), training.loader("Fast", 40, sample_ms=0)):
        training.step()
    assert training.whole() == (22, 200, 420) and all(seen[0] for seen in training.seen().values())


def test_a_look_at_another_loader_that_leaves_its_iterator_running(training):
    images = iter(training.loader("Test"))
    next(images)
    training.spend(300)
    for _ in training.loader():
        training.step()
    assert training.seen() == {"Test": (False, 1, 10, 0), "Train": (True, 6, 60, 60)}
    assert training.whole() == (6, 60, 120)


def test_a_subclass_without_the_constructor_leaves_the_others_watched(training):
    class Wrapper(DataLoader):
        def __init__(self, inner):
            self.inner = inner

        def __iter__(self):
            return iter(self.inner)

    for _ in Wrapper(training.loader()):
        training.step()
    assert training.seen() == {"Train": (True, 6, 60, 60)}


def test_two_loaders_in_one_step_both_train(training):
    for _ in zip(training.loader(), training.loader("Other", 20), strict=False):
        training.step()
    assert list(training.seen().values()) == [(True, 6, 60, 120)] * 2 and training.whole() == (6, 120, 180)


def test_a_loader_inside_another(training):
    inner = training.loader()

    class Rebatched(torch.utils.data.IterableDataset):
        def __iter__(self):
            for batch in inner:
                training.spend(1)
                yield batch

    for _ in DataLoader(Rebatched(), None):
        training.step()
    waits = {one.name: (one.tally.wait_ns / 1e6, one.tally.inner_wait_ns / 1e6) for one in training.process().loaders}
    assert waits == {"Rebatched": (66, 60), "Train": (60, 0)} and training.whole() == (6, 66, 126)


def test_a_loader_that_is_made_for_each_epoch_is_one_loader(training):
    dataset = training.loader().dataset
    for _ in range(40):
        for _ in DataLoader(dataset, 6):
            training.step()
    assert training.seen() == {"Train": (True, 80, 2400, 800)}


def test_ever_new_loaders_stay_bounded_and_all_count(training):
    for length in range(2, 120, 2):
        for _ in training.loader(length=length, sample_ms=0):
            training.step(0)
    seen = training.seen()
    assert len(seen) == 16 and sum(batches for _, batches, _, _ in seen.values()) == sum(range(60))


def test_a_wrapper_after_the_loader_is_named(training):
    def augmented(loader):
        for batch in loader:
            training.spend(20)
            yield batch

    for _ in augmented(training.loader()):
        training.step()
    (outside,) = training.process().training.outside
    assert training.whole() == (6, 180, 240) and outside.wait_ns == 120e6
    assert outside.function.endswith("augmented") and outside.line.endswith(": training.spend(20)")


class Feed:
    def __init__(self, training, length=6, milliseconds=20):
        self.training, self.left, self.milliseconds = training, length, milliseconds

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        self.training.spend(self.milliseconds)


def in_a_for(training):
    for _ in enumerate(Feed(training)):
        training.step()


def in_a_comprehension(training):
    [training.step() for _ in Feed(training)]


def by_next(training):
    batches = (training.spend(20) for _ in range(6))
    for _ in range(6):
        next(batches)
        training.step()


def gathered(training):
    def take_two(batches):
        return [next(batches) for _ in range(2)]

    feed = Feed(training)
    for _ in range(3):
        for _ in take_two(feed):
            training.step()


def by_its_name(training):
    def get_batch():
        training.spend(20)

    for _ in range(6):
        get_batch()
        training.step()


def from_a_queue(training):
    class Slow(queue.Queue):
        def _get(self):
            training.spend(20)
            return super()._get()

    ready = Slow()
    [ready.put(number) for number in range(6)]
    for _ in range(6):
        ready.get()
        training.step()


def with_steps_in_a_generator(training):
    for _ in (training.step() for _ in Feed(training)):
        pass


@pytest.mark.parametrize(
    "loop", [in_a_for, in_a_comprehension, by_next, gathered, by_its_name, from_a_queue, with_steps_in_a_generator]
)
def test_a_feed_that_is_no_data_loader(training, loop):
    loop(training)
    assert training.whole() == pytest.approx((6, 120, 180), abs=1)


def test_a_long_loop_body_does_not_hide_its_for(training):
    body = "".join(f"\n    number = {number}" for number in range(300))
    exec(f"for _ in feed:\n    step(){body}", {"feed": (training.spend(20) for _ in range(6)), "step": training.step})
    assert training.whole() == pytest.approx((6, 120, 180), abs=1)


def test_iterators_within_the_step_are_no_fetch(training):
    class Model(torch.nn.Module):
        def forward(self):
            next(Feed(training, milliseconds=3))

    def losses():
        yield training.spend(4)

    for _ in training.loader():
        Model()()
        sum(training.spend(3) or 0 for _ in range(1))
        for _ in losses():
            training.step()
        dict(enumerate(losses()))
    # The `for` over the losses is around the step, and so counts.
    assert training.whole() == (6, 60 + 24, 204)


class SlowEvent(threading.Event):
    """Its time passes within threading's own wait()."""

    def __init__(self, training, milliseconds):
        self._cond, self._flag, self.training, self.milliseconds = self, True, training, milliseconds

    def __enter__(self):
        self.training.spend(self.milliseconds)

    def __exit__(self, *_):
        pass


def test_a_rare_wait_for_another_thread_is_no_fetch_and_a_regular_one_is(training):
    for number in range(40):
        SlowEvent(training, 5).wait()
        training.step()
        if number % 15 == 10:
            SlowEvent(training, 50).wait()
    # Neither of the first two waits is known to be regular, so the training begins at its first backward pass.
    assert training.whole() == (40, 38 * 5, 39 * 15 + 100)


@pytest.mark.parametrize("kind", ["a loader", "a feed", "tensors"])
def test_validation_beside_a_feed_that_is_no_data_loader(training, kind):
    class Model(torch.nn.Module):
        def forward(self):
            training.spend(15)

    feeds = {"a loader": lambda: training.loader("Validation", 40), "a feed": lambda: Feed(training, 20)}
    for epoch in range(3):
        for _ in Feed(training):
            training.step()
        for _ in feeds.get(kind, lambda: range(20))() if epoch < 2 else ():
            Model()()
    assert training.whole() == pytest.approx((18, 360, 540), abs=1)
    assert not any(seen[0] for seen in training.seen().values())


def test_one_loop_that_serves_training_and_validation(training):
    for phase in ("train", "validate", "train"):
        for _ in Feed(training):
            training.step() if phase == "train" else training.spend(5)
    assert training.whole() == pytest.approx((12, 240, 360), abs=1)


def test_a_thread_that_fetches_ahead_is_no_wait(training):
    ready = queue.Queue()
    thread = threading.Thread(target=lambda: [ready.put(batch) for batch in training.loader()])
    thread.start(), thread.join()
    for _ in range(6):
        ready.get()
        training.step()
    assert training.whole() == (6, 0, 50) and training.seen()["Train"][:2] == (True, 6)


WEIGHT = torch.ones(1, requires_grad=True)


class InAnotherThread(torch.autograd.Function):
    """As reentrant checkpointing is on a GPU."""

    @staticmethod
    def forward(_, value):
        return value.clone()

    @staticmethod
    def backward(_, gradient):
        thread = threading.Thread(target=lambda: WEIGHT.sum().backward())
        thread.start(), thread.join()
        return gradient


class Plain(torch.optim.Optimizer):
    def __init__(self):
        super().__init__([torch.ones(1)], {})

    def step(self):
        self.param_groups[0]["params"][0].add_(1)


def compiled(function, **options):
    torch._dynamo.reset()
    return torch.compile(function, backend="aot_eager", **options)


def with_closure():
    optimizer = torch.optim.LBFGS([WEIGHT], max_iter=3)
    return lambda: optimizer.step(lambda: (loss := (WEIGHT - torch.rand(1)).pow(4).sum(), loss.backward())[0])


SIGNS = {
    "autograd.grad": lambda: lambda: torch.autograd.grad(WEIGHT.sum(), WEIGHT),
    "func.grad": lambda: lambda: torch.func.grad(torch.sum)(torch.ones(1)),
    "an optimizer": lambda: Plain().step,
    "several": lambda: lambda: [WEIGHT.sum().backward() for _ in range(3)],
    "a closure": with_closure,
    "checkpointing": lambda: lambda: checkpoint(torch.sin, WEIGHT, use_reentrant=True).backward(),
    "another thread": lambda: lambda: InAnotherThread.apply(WEIGHT).backward(),
    "compiled func.grad": lambda: compiled(lambda: torch.func.grad(torch.sum)(torch.ones(1)), fullgraph=True),
    "a compiled optimizer": lambda: compiled(lambda optimizer=Plain(): optimizer.step(), fullgraph=True),  # noqa: B008
}


@pytest.mark.parametrize("name", SIGNS)
def test_each_sign_of_training_counts_once_for_a_batch(training, name):
    step = SIGNS[name]()
    for _ in training.loader():
        training.spend(10)
        step()
    assert training.seen() == {"Train": (True, 6, 60, 60)} and training.whole() == (6, 60, 120)


def test_what_the_compiler_runs_while_it_traces_is_no_sign(training):
    forward = compiled(lambda: (2 * WEIGHT).sum())
    for _ in training.loader():
        forward()
    assert training.process().training is None and not training.seen()["Train"][0]


def test_validation_that_takes_gradients_beside_an_optimizer(training):
    optimizer = Plain()
    for _ in range(2):
        for _ in training.loader():
            training.step()
            optimizer.step()
        for _ in training.loader("Attacked", 4):
            torch.autograd.grad(WEIGHT.sum(), WEIGHT)
    assert not training.seen()["Attacked"][0] and training.whole() == (12, 120, 240)


@pytest.mark.parametrize("seed", range(5))
def test_random_loops_get_their_true_share(training, seed):
    draw = random.Random(seed).randint
    true_wait = true_time = 0

    def wrapped(loader):
        nonlocal true_wait
        for batch in loader:
            training.spend(milliseconds := draw(0, 9))
            true_wait += milliseconds + 2 * sample_ms
            yield batch

    for _ in range(4):
        sample_ms = draw(0, 6)
        for _ in wrapped(training.loader(length=2 * draw(3, 8), sample_ms=sample_ms)):
            for _ in range(draw(1, 2)):
                training.step(milliseconds := draw(1, 20))
                true_time += milliseconds
        with torch.no_grad():
            for _ in training.loader("Validation", 2 * draw(1, 5)):
                training.spend(draw(0, 9))
    assert training.whole()[1:] == (true_wait, true_wait + true_time)


@pytest.mark.parametrize("seed", range(5))
def test_the_timeline_holds_all_of_the_time_in_a_bounded_size(seed):
    generator = random.Random(seed)
    timeline, now, waited = new_timeline(), 0, 0
    for _ in range(9000):
        wait, body = (int(generator.lognormvariate(14, 3)) for _ in range(2))
        add_to_timeline(timeline, now, now := now + wait + body, wait, body)
        waited += wait
    assert (sum(timeline.wait_ns), sum(timeline.body_ns)) == pytest.approx((waited, now - waited), rel=1e-8)
    assert 100 <= len(timeline.wait_ns) <= 200
    assert max(map(sum, zip(timeline.wait_ns, timeline.body_ns, strict=True))) <= timeline.stretch_ns * (1 + 1e-6)


def test_what_is_kept_does_not_grow_with_the_batches(training, monkeypatch):
    monkeypatch.setattr(f"{WATCHING}.batches._PAUSE_FACTOR", 0)
    for _ in DataLoader(range(40 * 300), 40):
        pass
    training.seen()
    (loader,) = json.loads(next(Path().glob("*.part")).read_text())["loaders"]
    assert loader["tally"]["samples"] == 12_000
    assert [len(batch["timings"]) for batch in loader["sampled"]] == [16] * 100


def test_what_is_kept_does_not_grow_without_a_step(training):
    loader = training.loader(sample_ms=0)
    for _ in range(600):
        next(iter(loader))
        training.spend(10)
    clock = training.watcher._training
    assert len(clock._groups) <= 256 and len(clock._loops[threading.get_ident()].samples._samples) <= 4096
    assert len(training.watcher._registry.watched[0]._epochs) <= 257 and training.seen()["Train"][1] == 600


def test_the_error_of_a_signal_handler_reaches_the_script():
    def handler(*_):
        raise TimeoutError

    guard = Guard(pytest.fail)
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            guard(signal.raise_signal, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not guard.is_off


def test_a_look_at_a_loader_before_another_feed_trains(training):
    next(iter(training.loader()))
    training.spend(300)
    by_its_name(training)
    assert training.whole() == (6, 120, 180) and not training.seen()["Train"][0]


def test_steps_on_the_kept_batches_of_an_epoch_that_was_left_count(training):
    for _ in itertools.islice(itertools.cycle(itertools.islice(training.loader(), 3)), 50):
        training.step(1)
    assert training.whole()[0] == 50


def test_batches_that_are_fetched_in_groups_count_once_each(training):
    for _ in range(2):
        batches = iter(training.loader(length=20))
        while group := list(itertools.islice(batches, 4)):
            for _ in group:
                training.step()
    assert training.whole() == (20, 200, 400)


def test_only_the_call_of_next_itself_is_a_fetch(training):
    code = "for iter in range(6):\n  next(current())\n  number = iter\n  spend(30)\n  step()"
    batches = (training.spend(20) for _ in range(6))
    exec(code, {"current": lambda: batches, "spend": training.spend, "step": training.step})
    assert training.whole() == (6, 120, 360)


def test_a_regular_wait_for_a_logger_is_no_fetch_beside_a_loader(training):
    for _ in training.loader():
        training.step()
        SlowEvent(training, 5).wait()
    assert training.whole() == (6, 60, 150)


def test_an_optimizer_without_parameters_steps_as_ever(training):
    optimizer = Plain()
    optimizer.param_groups = []
    with pytest.raises(IndexError) as raised:
        optimizer.step()
    assert raised.traceback[-1].name == "step"


def test_an_evaluation_on_the_training_loader_that_keeps_its_iterator(training):
    loader = training.loader()
    for _ in range(3):
        for _ in loader:
            training.step()
        batches = iter(loader)
        for _ in range(len(loader)):
            next(batches)
    assert training.whole() == (18, 180, 360)
