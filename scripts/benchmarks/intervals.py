"""How often intervals hold the true ratio in seeded simulations: each kind alone, and with early stopping."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from common import Targets, main
from interval_kinds import EQUAL_PROCESSES, KINDS, coverage
from simulation import CHANGES, Machine, measured_pairs, simulate

# Each is such that runs end before their 2,000 samples.
PRECISIONS = {"no change": 4, "2% on every sample": 3, "double on 1 sample in 20": 2.5, "five variants": 7}
GATE = {"python": {"old": "", "new": ""}, "fail_on_regression": True}


def precise_run(name: str, seed: int) -> tuple[float, int]:
    costs, truths = CHANGES[name]
    found = simulate(Machine(costs, seed), len(truths) + 1, 2000, precision=PRECISIONS.get(name, 4), seed=seed)
    held = [one.low <= true <= one.high for one, true in zip(measured_pairs(found).comparisons(), truths, strict=True)]
    return float(np.mean(held)), len(found.rows)


def gate_run(true: float, seed: int) -> tuple[bool, bool, int]:
    machine = Machine(lambda _, cost: [cost, true * cost], seed, process_bias=0.02, steps=4)
    gate = measured_pairs(found := simulate(machine, 2, 90, seed=seed, **GATE), **GATE)
    entries = gate.changes()[0].entries
    held = all(entry.low <= true <= entry.high for entry in entries)
    return held, any(entry.verdict == "slower" for entry in entries), found.rows[-1].round + 1


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    for name, (interval, truth) in (KINDS | {"eight rounds of equal processes": EQUAL_PROCESSES}).items():
        held = coverage(interval, truth, 10 * arguments.runs)
        targets.check(0.93 <= held <= 0.97, f"{name}: {held:.1%}", "93 to 97%")
    with ProcessPoolExecutor() as pool:
        for name in CHANGES:
            held, samples = np.mean(list(pool.map(partial(precise_run, name), range(arguments.runs))), axis=0)
            targets.check(0.93 <= held <= 0.97, f"{name}: {held:.1%}, after {samples:.0f} samples", "93 to 97%")
        for true in (1, 1.03, 1.1, 1.3):
            held, failed, rounds = np.mean(list(pool.map(partial(gate_run, true), range(arguments.runs))), axis=0)
            figure = (
                f"a gate on a ratio of {true}: all five in {held:.1%}; it fails {failed:.1%}, after {rounds:.1f} rounds"
            )
            targets.check(0.93 <= held <= 0.97, figure, "93 to 97%")


if __name__ == "__main__":
    main(measure, runs=600)
