"""The rules that a study's options ask for."""

from ..analysis.comparisons import Lineup, partners
from ..analysis.times import read_series
from ..model.tasks import KERNELS, ROUND_SAMPLES
from ..results.schema import Benchmark
from ..study.schema import DEFAULT_ROUNDS, Study
from .order import WARM_UP_SAMPLES, Schedule
from .pool import RunnerPool
from .rechecks import FOR_KERNELS, FOR_PIPELINES, RecheckDepartures
from .repeats import RepeatDisturbed, RepeatRule
from .screening import Screening
from .stopping import LEAST_SAMPLES, AfterPasses, StopRule, WhenDecided, WhenPrecise

GATE_FIRST_ROUNDS = 3
GATE_MOST_ROUNDS = 24
# A gate's further rounds have about this many samples, if a pass has few: enough to be worth fresh workers.
_ROUND_SAMPLES = 60


def screens(study: Study) -> bool:
    return KERNELS in study.what.tasks and len(study.process.python) > 1


def chooses_rounds(study: Study) -> bool:
    """A shard cannot judge alone."""
    measuring = study.measuring
    gate = study.judging.fail_on_regression and len(study.process.python) > 1
    return gate and not (measuring.rounds or measuring.shard or measuring.precision)


def schedule_of(study: Study, samples: int) -> Schedule:
    measuring = study.measuring
    positions = measuring.positions(samples)
    salt = f"{study.data.seed}/{measuring.shard_numbers()[0]}"
    rounds = (measuring.rounds or DEFAULT_ROUNDS) if study.process.python else None
    first_rounds = None
    if screens(study):
        rounds = max(samples // ROUND_SAMPLES, 1)
    elif chooses_rounds(study):
        rounds = min(max(samples // _ROUND_SAMPLES, GATE_FIRST_ROUNDS), DEFAULT_ROUNDS)
        first_rounds = GATE_FIRST_ROUNDS
    # A loop has a call of its own to warm up.
    return Schedule(positions, salt, rounds, first_rounds, 0 if study.process.loop else WARM_UP_SAMPLES)


def repeat_rule(study: Study, benchmark: Benchmark, repeatable: bool = True) -> RepeatRule:
    if not repeatable:
        return RepeatDisturbed(benchmark, 1)
    sure = 0 if study.measuring.budget else min(benchmark.planned, LEAST_SAMPLES)
    limits = FOR_KERNELS if benchmark.is_kernels() else FOR_PIPELINES
    return RecheckDepartures(RepeatDisturbed(benchmark), benchmark, partners(benchmark, study.judging), sure, limits)


def stop_rules(study: Study, tasks: int, pool: RunnerPool) -> list[StopRule]:
    def lineup(benchmark: Benchmark) -> Lineup:
        return Lineup(benchmark, read_series(benchmark), study.judging, tasks)

    if screens(study):
        return [Screening(pool, lineup, study.measuring.rounds or GATE_MOST_ROUNDS)]
    if precision := study.measuring.precision:
        return [WhenPrecise(precision, lineup, len(study.process.python) > 1), AfterPasses(study.measuring.max_passes)]
    if chooses_rounds(study):
        decided = WhenDecided(lambda benchmark: lineup(benchmark).is_decided(study.judging.strict), GATE_MOST_ROUNDS)
        return [AfterPasses(GATE_MOST_ROUNDS), decided]
    return [AfterPasses(1)]
