"""Where a sample's time goes, as bars: its innermost steps, and the stages around them."""

from collections.abc import Mapping

from ..analysis.leaf_times import sample_parts
from ..analysis.summary import Stages, StepFigures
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


def sample_bars(
    steps: list[StepFigures], stages: Stages | None, where: str = "", notes: Mapping[str, str] | None = None
) -> Bars | None:
    """Without `stages`, they are of the steps alone."""
    times = sample_parts(steps, stages)
    whose = "a sample's" if stages else "the steps'"
    return bars_of(f"Where {whose} {duration(sum(times.values()))} go{f' in {where}' if where else ''}", times, notes)
