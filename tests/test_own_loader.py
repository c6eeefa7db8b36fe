"""A user's DataLoader is used as it is. The clock is a fake one, so most of these load without workers."""

import itertools
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from support import saved, start, write
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    get_worker_info,
)

import transforms_bench
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.timing.timer import Usage

NOW = [0]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    runner = partial(LocalRunner, clock=lambda: NOW[0], usage=Usage)
    monkeypatch.setattr("transforms_bench.runtime.runner.LocalRunner", runner)


def spend(ms, value=None):
    NOW[0] += round(ms * 1e6)
    return value


def run(given, **options):
    return transforms_bench.run(given, progress=False, **options).summary()["benchmarks"][0]


def rates(given, **options):
    options = {"workers": 0, "epochs": 1, "num_samples": 8, "audit_samples": 0} | options
    return transforms_bench.loader(given, progress=False, **options).summary()["benchmarks"][0]["loader"]["rates"]


def rate(given, **options):
    (found,) = rates(given, **options)
    return pytest.approx(found["samples_per_second"]), found["epochs"]


class Waits(Dataset):
    def __init__(self, size=100, ms=2, shape=(3, 4, 4)):
        self.size, self.ms, self.shape = size, ms, shape

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return spend(self.ms, torch.zeros(self.shape))


class Shard(IterableDataset):
    """It opens in `iter`, and not with its first sample."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        spend(600)
        return (spend(2, torch.zeros(3, 4, 4)) for _ in itertools.islice(itertools.count(), self.size))


class SlowBatches:
    def __len__(self):
        return 10

    def __iter__(self):
        return (spend(45, list(range(16))) for _ in range(10))


def test_an_epoch_is_whole_and_counts_its_start_up_and_its_sampler():
    assert rate(DataLoader(Shard(130), 16)) == (130 / 0.86, "whole")
    assert rate(DataLoader(Waits(ms=0), batch_sampler=SlowBatches())) == (16 / 0.045, "whole")


def test_an_epoch_that_is_cut_short_counts_its_start_up_once_or_says_that_it_cannot():
    class Long(Shard):
        __len__ = lambda self: self.size  # noqa: E731

    assert rate(DataLoader(Long(16_000), 16), epoch_limit=0.2, output="cut.json") == (16_000 / 32.6, "scaled")
    assert saved("cut.json").epochs[0].samples == 8 * 16
    assert rate(DataLoader(Shard(None), 16), epoch_limit=0.2) == (500, "steady")
    assert "scaled to their whole length" in " ".join(str(transforms_bench.load("cut.json")).split())


def test_samples_are_counted_however_the_batches_come_about():
    buckets = [list(range(5)), list(range(11))] * 3
    time_major = DataLoader(Waits(50, shape=(7,)), 16, collate_fn=lambda batch: torch.stack(batch, 1))
    assert rate(DataLoader(Waits(), batch_sampler=buckets))[0] == rate(time_major)[0].expected == pytest.approx(500)
    assert rate(DataLoader(Waits(ms=16, shape=(32, 3, 4, 4)), None))[0] == 2000


def test_a_run_counts_the_samples_of_ready_batches():
    class Uneven(Waits):
        def __getitem__(self, index):
            return spend(10, torch.zeros(5 if index % 2 else 15, 3, 4, 4))

    found = run(DataLoader(Uneven(20), None))
    assert found["variants"][0]["stages"]["other"] == 1000 and found["dataset"]["num_samples"] == 200
    assert found["variants"][0]["samples_per_second"] == pytest.approx(1000) and not found["slowest"]
    assert found["dataset"]["source"] == "Uneven of 20 ready batches"
    assert run(DataLoader(Uneven(2000), None), num_samples=10)["measurements"] == 8
    (warning,) = transforms_bench.profile(DataLoader(Uneven(20), None), num_samples=1).summary()["warnings"]
    assert warning["kind"] == "ready-batches"


class Query(Waits):
    def __getitems__(self, indices):
        return spend(20, [self[index] for index in indices])


def test_what_a_batch_shares_is_shared_out_by_each_variants_own_batch_size():
    variants = {
        "small": DataLoader(Query(80), 5),
        "large": DataLoader(Query(80), 20),
        "plain": DataLoader(Waits(80), 8),
    }
    found = run(variants)
    assert [one["stages"]["other"] for one in found["variants"]] == [6000, 3000, 2000]
    assert found["dataset"]["num_samples"] == 80 and {one["outputs"] for one in found["comparisons"]} == {"identical"}


def test_a_costly_start_is_on_the_clock_and_is_warned_of():
    found = run(DataLoader(Shard(100), 16))
    assert found["variants"][0]["stages"]["other"] == 8000
    assert "first sample took 75%" in str(found["warnings"])
    assert "costly-start" not in str(run(DataLoader(Waits(), 16))["warnings"])


class Connected(Waits):
    connection = None

    def __getitem__(self, index):
        assert get_worker_info().dataset is self
        return self.connection + index


def connect(worker_id):
    get_worker_info().dataset.connection = worker_id


def test_a_run_acts_as_the_loaders_worker_and_leaves_the_dataset_as_it_was():
    dataset = Connected()
    assert not run(DataLoader(dataset, 4, num_workers=2, worker_init_fn=connect))["failures"]
    assert dataset.connection is None and get_worker_info() is None


def note_process(_):
    with open("started", "a") as file:
        file.write(f"{os.getpid()} ")


@pytest.mark.parametrize(("persistent", "processes"), [(False, 3), (True, 1)])
def test_workers_persist_only_where_the_loader_says_so(persistent, processes):
    loader = DataLoader(Waits(8), 4, num_workers=1, worker_init_fn=note_process, persistent_workers=persistent)
    before = dict(vars(loader))
    rates(loader, workers=1, epochs=3, output="run.json")
    assert [epoch.has_one_time_start for epoch in saved("run.json").epochs] == [persistent, False, False]
    # One more has had its memory measured.
    assert len(set(Path("started").read_text().split()) - {str(os.getpid())}) == processes + 1
    assert vars(loader) == before and not multiprocessing.active_children()


def test_a_subclass_iterates_in_its_own_way_with_its_own_prefetching():
    seen = []

    class Own(DataLoader):
        def __iter__(self):
            seen.append((self.num_workers, self.prefetch_factor, self.batch_size))
            return self._get_iterator()

    rates(Own(Waits(8), 4, num_workers=1, prefetch_factor=5), workers="0,2", batch_size=2)
    assert list(dict.fromkeys(seen)) == [(2, 5, 2), (0, None, 2)]


def test_workers_count_the_short_batches_of_a_stream():
    class Halves(IterableDataset):
        def __iter__(self):
            info = get_worker_info()
            return iter(range(info.id, 21, info.num_workers) if info else range(21))

    rates(DataLoader(Halves(), 8), workers=2, epochs=2, output="run.json")
    assert [epoch.samples for epoch in saved("run.json").epochs] == [21, 21]


class NeverEnding(DataLoader):
    """Its one iterator serves all epochs. They take fake seconds, so that its worker gets time to settle."""

    def __init__(self, dataset):
        class Repeating:
            __iter__ = lambda _: itertools.cycle(BatchSampler(range(len(dataset)), 4, False))  # noqa: E731

        super().__init__(dataset, batch_sampler=Repeating(), num_workers=1)
        self.iterator = super().__iter__()

    def __len__(self):
        return 3

    def __iter__(self):
        for _ in range(len(self)):
            yield spend(1000, next(self.iterator))


def test_an_iterator_that_never_ends_is_made_afresh_and_gains_nothing_between_epochs():
    class Counted(Waits):
        def __getitem__(self, index):
            with open(f"fetched-{os.getpid()}", "a") as file:
                file.write(".")
            return index

    loader = NeverEnding(Counted(12))
    own = loader.iterator
    try:
        rates(loader, workers=1, epochs=2, output="run.json")
        assert loader.iterator is own and [epoch.samples for epoch in saved("run.json").epochs] == [12, 12]
    finally:
        own._shutdown_workers()
    # Two epochs of three batches, the two that were dropped between them, and two more that were fetched ahead.
    sizes = [len(file.read_text()) for file in Path().glob("fetched-*") if file.name != f"fetched-{os.getpid()}"]
    assert max(sizes) == (3 + 2 + 3 + 2) * 4


HUGE = Waits(10**9)


@pytest.mark.parametrize(
    "sampler",
    [
        RandomSampler(HUGE),
        SubsetRandomSampler(range(10**9)),
        DistributedSampler(HUGE, 2, 1),
        DistributedSampler(HUGE, 2, 1, shuffle=False),
        WeightedRandomSampler([1, 2], 10**9),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_a_sampler_over_a_billion_items_is_not_listed(sampler):
    own = type(sampler).__iter__
    found = transforms_bench.loader(DataLoader(HUGE, 4, sampler=sampler), workers=0, epochs=1, epoch_limit=0.05)
    benchmark = found.summary()["benchmarks"][0]
    assert benchmark["loader"]["rates"][0]["samples_per_second"] == pytest.approx(500)
    assert "drawn one by one" in benchmark["dataset"]["notes"][0] and type(sampler).__iter__ is own


def test_a_sampler_that_never_gives_an_index_ends_at_the_time_limit():
    class Stuck:
        __iter__ = lambda self: time.sleep(60)  # noqa: E731

    with pytest.raises(transforms_bench.InputError, match=r"could not be listed: .*--time-limit"):
        run(DataLoader(Waits(), 4, sampler=Stuck()), time_limit=0.05)


def test_a_batch_size_that_cannot_apply_is_warned_of():
    found = transforms_bench.loader(DataLoader(Waits(), batch_sampler=[[1, 2, 3]]), workers=0, epochs=1, batch_size=8)
    assert "--batch-size does not apply" in str(found) and "batches of 3" in str(found)


@pytest.mark.usefixtures("forked")
@pytest.mark.slow
def test_a_files_loader_reaches_spawned_workers_with_its_lambdas():
    write(
        "mine.py",
        """
        import multiprocessing
        from torch.utils.data import DataLoader

        # This saves each worker the seconds of importing them.
        multiprocessing.set_forkserver_preload(["torchvision"])
        start = lambda _: print(multiprocessing.get_start_method(), file=open("started", "a"))
        variants = {"a": DataLoader(range(8), 4, collate_fn=lambda batch: batch, worker_init_fn=start)}
        """,
    )
    process = start("loader", "mine.py", "--workers", 1, "--epochs", 1, "--start-method", "forkserver")
    _, err = process.communicate()
    assert process.returncode == 0 and Path("started").read_text().split()[:2] == ["forkserver"] * 2, err


def test_each_epoch_of_a_distributed_sampler_has_another_order():
    batches = []
    sampler = DistributedSampler(range(1000), 2, 0)
    rates(DataLoader(range(1000), 500, sampler=sampler, collate_fn=batches.append), epochs=3, num_samples=1)
    assert len({tuple(batch) for batch in batches if len(batch) == 500}) == 4 and sampler.epoch == 0


def test_a_sampler_gets_its_epoch_back_from_a_loader_that_counts_them_itself():
    class Counting(DataLoader):
        def __iter__(self):
            yield from super().__iter__()
            self.sampler.set_epoch(self.sampler.epoch + 1)

    sampler = DistributedSampler(range(80), 1, 0)
    rates(Counting(Waits(80), 8, sampler=sampler))
    assert sampler.epoch == 0


def test_batches_that_are_asked_for_by_their_indices_count_by_those():
    loader = DataLoader(Waits(40, ms=16, shape=(100, 8)), None, sampler=BatchSampler(range(40), 8, False))
    assert rate(loader)[0] == 500 and run(loader)["variants"][0]["stages"]["other"] == 2000


class Joining(DataLoader):
    def __iter__(self):
        batches = super().__iter__()
        return map(torch.cat, zip(batches, batches, strict=False))


class Splitting(DataLoader):
    def __iter__(self):
        return (part for batch in super().__iter__() for part in batch.chunk(4))


@pytest.mark.parametrize("kind", [Joining, Splitting])
def test_a_subclass_may_regroup_its_batches(kind):
    assert rate(kind(Waits(96), 8))[0] == 500
    # A cut may fall among the parts of one batch.
    assert rate(kind(Waits(9600), 8), epoch_limit=1)[0].expected == pytest.approx(500, rel=0.01)
    assert rate(kind(Shard(96), 8))[0] == 96 / 0.792


class Skipping(DataLoader):
    def __iter__(self):
        return itertools.islice(super().__iter__(), 1, None, 2)


class Echoing(DataLoader):
    def __iter__(self):
        return (batch for batch in super().__iter__() for _ in range(2))


class Keeping(DataLoader):
    def __iter__(self):
        self.kept = vars(self).get("kept") or list(super().__iter__())
        return (spend(16, batch) for batch in self.kept)


@pytest.mark.parametrize("kind, expected", [(Skipping, 250), (Echoing, 1000), (Keeping, 192 / 0.576)])
def test_only_the_samples_that_reach_the_loop_count(kind, expected):
    """Keeping takes 4 ms a sample in its first epoch, and 2 in its second."""
    assert rate(kind(Waits(96), 8), epochs=2)[0] == expected


def test_a_ready_batch_counts_as_it_is_after_collating():
    assert rate(DataLoader(range(8), None, collate_fn=lambda _: spend(16, torch.zeros(8, 3, 4, 4))))[0] == 500


def test_a_list_may_be_the_index_of_one_sample():
    assert rate(DataLoader(Waits(), None, sampler=[[video, 0] for video in range(40)]))[0] == 500


def test_a_batch_that_never_comes_ends_at_the_time_limit():
    class Stuck(Waits):
        __getitem__ = lambda self, index: time.sleep(60) if index == 6 else index  # noqa: E731

    found = transforms_bench.loader(DataLoader(Stuck(8), 2), workers=0, epochs=1, time_limit=0.1)
    assert "no batch came within 0.2 s" in " ".join(str(found).split())
