"""Reading another thread's stack, and how much time each sample stands for."""

import gc
import sys
import threading
import time

import pytest

from transforms_bench.runtime.watch.sampler import LookSchedule, StackSample
from transforms_bench.runtime.watch.stacks import innermost_positions, positions_of

MS = 10**6


def test_reading_a_busy_thread_never_tears_its_stack_keeps_its_variables_or_collects_garbage():
    class Local:
        def __del__(self):
            freed_in.add(threading.get_ident())

    class Garbage:
        def __del__(self):
            time.sleep(0)

    def left(depth):
        local = Local()
        return (left(depth - 1) if depth else time.sleep(0)), local is None

    def right(depth):
        return right(depth - 1) if depth else time.sleep(0)

    def work():
        while len(stacks) < 1500:
            left(8)
            right(8)

    freed_in, stacks = set(), []
    before = sys.getswitchinterval(), gc.get_threshold()
    thread = threading.Thread(target=work)
    try:
        sys.setswitchinterval(1e-6), gc.set_threshold(3)
        thread.start()
        while thread.is_alive():
            garbage = Garbage()
            garbage.cycle = garbage
            stacks.append(positions_of(thread.ident)), innermost_positions()
        assert gc.get_threshold()[0] == 3
    finally:
        sys.setswitchinterval(before[0]), gc.set_threshold(*before[1])
    calls = {(stack[n + 1], stack[n][0].co_name) for stack in stacks for n in range(len(stack) - 1)}
    from_work = [
        {at for (code, at), name in calls if code is work.__code__ and name == one} for one in ("left", "right")
    ]
    assert all(from_work) and not from_work[0] & from_work[1]
    assert freed_in == {thread.ident} and positions_of(thread.ident) == []


def sampled_share(cycle, look_at):
    """Of a loop with these milliseconds of fetch and of step. `look_at` gives a look's delay, and if by the GIL."""
    schedule, samples = LookSchedule(0), []
    while schedule.due_ns < 20_000 * MS:
        due_ms = schedule.due_ns / MS
        late_ms, is_held = look_at(due_ms % sum(cycle))
        is_fetch = (due_ms + late_ms) % sum(cycle) < cycle[0]
        samples.append(StackSample(0, ("fetch" if is_fetch else "step",), 10**12))
        schedule.weigh({0: samples[-1]}, schedule.due_ns + int(late_ms * MS), 5 * MS, is_held * 10**12)
    return sum(sample.weight_ns for sample in samples if sample.stack == ("fetch",)) / schedule.due_ns


def test_punctual_samples_give_the_share():
    assert sampled_share((3, 7), lambda _: (0, False)) == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("fetch_ms", [3, 40])
def test_a_fetch_that_holds_the_gil_gets_its_time(fetch_ms):
    def look_at(phase_ms):
        return max(fetch_ms - 0.01 - phase_ms, 0), True

    assert sampled_share((fetch_ms, 4), look_at) == pytest.approx(fetch_ms / (fetch_ms + 4), abs=0.02)


def test_a_look_that_gets_a_processor_only_once_the_loop_waits_is_not_believed():
    def look_at(phase_ms):
        return (30.01 - phase_ms if phase_ms > 25 else 0), False

    # Taken at their word, these looks would give 6 / 30.
    assert 1 / 30 <= sampled_share((1, 29), look_at) < 2 / 30
