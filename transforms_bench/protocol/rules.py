"""The rules that a study's options ask for."""

from ..analysis.comparisons import Lineup, partners
from ..analysis.times import read_series
from ..results.schema import Benchmark
from ..study.schema import DEFAULT_ROUNDS, Study
from .order import Schedule
from .rechecks import RecheckDepartures
from .repeats import RepeatDisturbed, RepeatRule
from .stopping import LEAST_SAMPLES, AfterPasses, StopRule, WhenDecided, WhenPrecise

GATE_FIRST_ROUNDS, GATE_MOST_ROUNDS = 3, 24
# A gate's further rounds have about this many samples, if a pass has few: enough to be worth fresh workers.
_ROUND_SAMPLES = 60


def chooses_rounds(study: Study) -> bool:
    """A shard cannot judge alone."""
    measuring, gate = study.measuring, study.judging.fail_on_regression and len(study.process.python) > 1
    return gate and not (measuring.rounds or measuring.shard or measuring.precision)


def schedule_of(study: Study, samples: int) -> Schedule:
    measuring = study.measuring
    positions, salt = measuring.positions(samples), f"{study.data.seed}/{measuring.shard_numbers()[0]}"
    if chooses_rounds(study):
        later = min(max(samples // _ROUND_SAMPLES, GATE_FIRST_ROUNDS), DEFAULT_ROUNDS)
        return Schedule(positions, salt, later, GATE_FIRST_ROUNDS)
    return Schedule(positions, salt, (measuring.rounds or DEFAULT_ROUNDS) if study.process.python else None)


def repeat_rule(study: Study, benchmark: Benchmark, repeatable: bool = True) -> RepeatRule:
    if not repeatable:
        return RepeatDisturbed(benchmark, 1)
    sure = 0 if study.measuring.budget else min(benchmark.planned, LEAST_SAMPLES)
    return RecheckDepartures(RepeatDisturbed(benchmark), benchmark, partners(benchmark, study.judging), sure)


def stop_rules(study: Study, tasks: int) -> list[StopRule]:
    def lineup(benchmark: Benchmark) -> Lineup:
        return Lineup(benchmark, read_series(benchmark), study.judging, tasks)

    if precision := study.measuring.precision:
        return [WhenPrecise(precision, lineup, len(study.process.python) > 1), AfterPasses(study.measuring.max_passes)]
    if chooses_rounds(study):
        decided = WhenDecided(lambda benchmark: lineup(benchmark).is_decided(study.judging.strict), GATE_MOST_ROUNDS)
        return [AfterPasses(GATE_MOST_ROUNDS), decided]
    return [AfterPasses(1)]
