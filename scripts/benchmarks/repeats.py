"""Rules for repeats, replayed on a saved run of one pipeline five times over, with changes planted in its times."""

import argparse
import random
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from common import Targets, main
from planted import ssdlite_steps
from simulation import CHANGES, MEAN_MS, added_work, lineup, simulate

import transforms_bench
from transforms_bench.model.interfaces import Timing
from transforms_bench.protocol.repeats import Reading, RepeatDisturbed
from transforms_bench.protocol.rules import repeat_rule
from transforms_bench.results.store import read_record

LAPS, VARIANTS = 4, 5


def record(coco: str, passes: int) -> None:
    def every_lap(_: Any, run_lap: Any) -> Reading:
        first, *_others = (run_lap() for _ in range(LAPS))
        return Reading(first)

    variants = {f"copy {number}": ssdlite_steps() for number in range(VARIANTS)}
    options = {"coco": coco, "precision": 1e-9, "max_passes": passes, "audit_samples": 0, "output": "saved.json"}
    with (
        mock.patch.object(RepeatDisturbed, "read", every_lap),
        mock.patch("transforms_bench.protocol.rules.partners", return_value=[]),
    ):
        transforms_bench.run(variants, kind="detection", progress=False, **options)


class Replay:
    """A runner that gives the saved times, scaled by a planted change. Each seed takes other columns and laps."""

    def __init__(self, saved_ms: np.ndarray, costs: Any, seed: int) -> None:
        self._rng, self._saved, self._costs, self.true_ms = random.Random(seed), saved_ms, costs, {}

    def restart(self, _: Any) -> None:
        pass

    def load(self, item: Any) -> None:
        saved, rng = self._saved[item.position], self._rng
        usual = np.median(saved) * MEAN_MS / self._saved.mean()
        costs = self.true_ms[item.position] = self._costs(rng, usual)
        # Neighbours in time, as the variants of a run are.
        start = rng.randrange(VARIANTS - len(costs) + 1)
        columns = rng.sample(range(start, start + len(costs)), len(costs))
        noise = np.roll(saved, rng.randrange(LAPS), axis=0)[:, columns] / np.median(saved)
        self._waiting = [list(column) for column in (noise * costs).T]

    def time(self, index: int, *_: Any) -> Timing:
        return Timing([round(self._waiting[index].pop(0) * 1e6)])


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    record(arguments.coco, arguments.passes)
    rows = read_record(Path("saved.json")).benchmarks[0].rows
    saved = np.array([[sum(one.steps_ns) / 1e6 for one in row.attempts] for row in rows]).reshape(-1, LAPS, VARIANTS)
    scale = 100 * (len(saved) / 1000) ** 0.5
    for name, (costs, truths) in CHANGES.items():
        found = {}
        for label, rule in (("once", lambda _, benchmark: RepeatDisturbed(benchmark)), ("rechecked", repeat_rule)):
            errors, work = [], []
            for seed in range(arguments.runs):
                result = simulate(replay := Replay(saved, costs, seed), len(truths) + 1, len(saved), rule)
                first, *others = np.sum(list(replay.true_ms.values()), axis=0)
                errors.append(np.array([one.ratio for one in lineup(result).comparisons()]) * first / others - 1)
                work.append(added_work(result))
            found[label] = np.array(errors), max(work), np.mean(work)
        (once, *_), (errors, most, mean) = found.values()
        bias, doubt = 100 * errors.mean(axis=0), 200 * errors.std(axis=0) / arguments.runs**0.5
        spread = f"{scale * np.sqrt((once**2).mean()):.2f}% to {scale * np.sqrt((errors**2).mean()):.2f}%"
        biases = ", ".join(f"{one:+.2f}% (+/-{width:.2f})" for one, width in zip(bias, doubt, strict=True))
        figure = f"{name}: error from {spread} for {mean:.0%} more work (at most {most:.0%}); bias {biases}"
        targets.check(
            most <= 0.255 and (abs(bias) < 0.1 + doubt).all(), figure, "25% more work, no bias surely past 0.1%"
        )


if __name__ == "__main__":
    main(measure, coco=None, passes=3, runs=100)
