"""Where a sample's time goes, as bars: its innermost steps, and the stages around them."""

from collections.abc import Mapping
from typing import Protocol

from ..analysis.leaf_times import sample_parts
from ..analysis.slow_lines import is_users_line
from ..analysis.summary import Stages, StepFigures
from ..model.ids import STAGE_WORDS
from .blocks import Bar, Bars
from .numbers import duration

_LEAST_SHARE = 0.005


def bars_of(title: str, times: Mapping[str, float], notes: Mapping[str, str] | None = None) -> Bars | None:
    whole = sum(times.values())
    ranked = sorted(times, key=lambda name: -times[name])
    shown = [name for name in ranked if times[name] > _LEAST_SHARE * whole]
    return (
        Bars(title, [Bar(name, times[name] / whole, (notes or {}).get(name, "")) for name in shown]) if shown else None
    )


class Timed(Protocol):
    """A variant of a run, or a watched loader."""

    @property
    def stages(self) -> Stages | None: ...

    steps: list[StepFigures]
    slow_lines: dict[str, list[str]]
    line_shares: dict[str, float]
    packages: dict[str, float]


def sample_bars(timed: Timed, whole: bool = True, where: str = "", on_collate: str = "") -> Bars | None:
    """Unless `whole`, they are of the steps alone."""
    stages = timed.stages if whole else None
    times = sample_parts(timed.steps, stages, timed.line_shares)
    whose = "a sample's" if stages else "the steps'"
    firsts = {STAGE_WORDS[stage]: lines[0] for stage, lines in timed.slow_lines.items() if lines[0] not in times}
    notes = {STAGE_WORDS["collate"]: on_collate} | {name: line for name, line in firsts.items() if is_users_line(line)}
    bars = bars_of(f"Where {whose} {duration(sum(times.values()))} go{f' in {where}' if where else ''}", times, notes)
    for bar in bars.parts if bars else ():
        if bar.name in timed.line_shares:
            bar.name, _, bar.note = bar.name.partition(": ")
    return bars
