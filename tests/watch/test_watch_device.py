"""The time in which a GPU stands idle for data, with a simulated stream on a fake clock."""

import types

import pytest
import torch
from watched_training import MS, WATCHING


class Device:
    """Work is queued at once, and done in order. The host waits once the queue holds two steps, as a real one does."""

    def __init__(self, training, step_ms):
        self.training, self.step_ns = training, step_ms * MS
        self.stream, self.idle_ns, self.is_capturing = self.Stream(), 0, False

    def Stream(self, device="cuda"):
        return types.SimpleNamespace(done_at=0, device=device)

    def current_stream(self, _):
        return self.stream

    def is_current_stream_capturing(self):
        return self.is_capturing

    def Event(device, enable_timing):
        class Event:
            def record(self, stream):
                assert not device.is_capturing
                self.done_at = max(stream.done_at, device.training.now)

            def query(self):
                assert not device.is_capturing
                return self.done_at <= device.training.now

            def elapsed_time(self, end):
                assert enable_timing and self.query() and end.query()
                return (end.done_at - self.done_at) / MS

        return Event()

    def step(self, synchronizes=False):
        if self.stream.done_at:
            self.idle_ns += max(self.training.now - self.stream.done_at, 0)
        self.stream.done_at = max(self.stream.done_at, self.training.now) + self.step_ns
        self.training.step(6)
        queued_ns = self.stream.done_at - self.training.now
        self.training.spend((queued_ns - (0 if synchronizes else 2 * self.step_ns)) // MS)


@pytest.fixture
def device(training, monkeypatch):
    device = Device(training, step_ms=100)
    monkeypatch.setattr(f"{WATCHING}.steps.torch", types.SimpleNamespace(cuda=device))
    monkeypatch.setattr("transforms_bench.runtime.hook.interception.Sign.device", lambda _: torch.device("cuda"))
    return device


def feed_of(training, kind, batch_ms):
    """Of 60 batches."""
    in_loader_ms = {"a loader": batch_ms, "a wrapper": batch_ms // 2, "no loader": 0}[kind]
    for _ in training.loader(length=120, sample_ms=in_loader_ms // 2) if in_loader_ms else range(60):
        training.spend(batch_ms - in_loader_ms)
        yield


@pytest.mark.parametrize("kind", ["a loader", "a wrapper", "no loader"])
@pytest.mark.parametrize(("batch_ms", "synchronizes"), [(100, False), (40, False), (200, False), (40, True)])
def test_the_wait_is_the_devices_idle_time(training, device, kind, batch_ms, synchronizes):
    for _ in feed_of(training, kind, batch_ms):
        device.step(synchronizes)
    _, wait_ms, time_ms = training.whole()
    true_share = (device.idle_ns / MS + batch_ms) / (device.stream.done_at / MS - 1000)
    assert wait_ms / time_ms == pytest.approx(true_share, abs=0.01)
    assert training.process().training.overlaps_with is None


def test_a_loader_that_almost_keeps_up_is_not_blamed_for_the_threads_wait(training, device):
    for _ in training.loader(length=120, sample_ms=50):
        device.step()
    (loader,) = training.process().loaders
    assert loader.tally.wait_ns == 6000 * MS and loader.tally.stall_ns < 600 * MS


def test_nothing_is_recorded_or_asked_while_a_graph_is_captured(training, device):
    for number, _ in enumerate(training.loader()):
        device.step()
        device.is_capturing = number in (1, 2)
    assert training.whole()[0] == 6


def test_the_replay_of_a_graph_that_captured_a_step_is_a_step(monkeypatch, request):
    class Graph:
        capture_begin = capture_end = replay = lambda _: None

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch, "empty", lambda *_, empty=torch.empty, **named: empty(*_, **named | {"device": "cpu"}))
    training = request.getfixturevalue("training")
    step, forward = Graph(), Graph()
    step.capture_begin(), training.step(), step.capture_end()
    forward.capture_begin(), forward.capture_end()
    for _ in training.loader():
        training.spend(10), step.replay()
    for _ in training.loader("Validation"):
        forward.replay()
    assert training.whole() == (6, 60, 120) and not training.seen()["Validation"][0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_real_gpu_a_loader_that_keeps_up_is_not_waited_for():
    import time

    import transforms_bench

    weight = torch.ones(1, device="cuda", requires_grad=True)
    weight.sum().backward()
    with transforms_bench.watch(progress=False) as result:
        for _ in torch.utils.data.DataLoader(range(60), collate_fn=lambda _: time.sleep(0.02)):
            done = torch.cuda.Event()
            done.record()
            # About 50 ms, after which the loop waits for the step before.
            torch.cuda._sleep(10**8)
            weight.sum().backward()
            done.synchronize()
    found = result.summary()["watched"]
    assert found["training"]["device"] == "cuda" and found["wait_share"] < 0.1
