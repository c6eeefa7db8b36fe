"""Whether the measurements so far answer what a run was asked: its precision, or its gate."""

import math
from dataclasses import replace

from ..model.enums import Verdict
from .comparisons import MeasuredPairs

# What n samples have not shown befalls under 3 in n, with 95% confidence.
_UNSEEN = 3


def is_precise(measured: MeasuredPairs, percent: float, samples_seen: int | None) -> bool:
    """`samples_seen` is None once every sample has been measured."""
    aim = percent / 100
    if samples_seen is not None:
        # Were the unseen kind of sample twice as slow, and among the long ones, it must not move a ratio past the aim.
        unseen_share = _UNSEEN / samples_seen
        if unseen_share * measured.unevenness() ** 2 > aim:
            return False
    return measured.widest_interval() <= aim


def is_gate_decided(measured: MeasuredPairs, strict: bool) -> bool:
    """Between builds: one step is past the threshold beyond doubt, or no unclear one can change the exit status.

    A verdict of `slower` would not do. With enough looks, a change just under the threshold is once seen above it.
    """
    rule = measured.rule
    most = 1 + rule.threshold / 100
    steps = [(pair, step) for pair in measured.pairs for step in pair.steps()]
    ratios = [rule.compare(pair, step) for pair, step in steps]
    if slower := [ratio for ratio in ratios if ratio.verdict == Verdict.SLOWER]:
        return any((ratio.low or 0) > most for ratio in slower)
    unclear = [step for step, ratio in zip(steps, ratios, strict=True) if ratio.verdict == Verdict.UNCLEAR]
    if strict or len(unclear) > len(steps) / 2:
        return not unclear
    # To pass, each must clear the threshold by itself, so their number calls for no wider intervals.
    alone = replace(rule, confidence=0.95)
    return all((alone.compare(pair, step).high or math.inf) <= most for pair, step in unclear)
