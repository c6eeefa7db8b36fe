"""The schedule and the stopping rule that a study's options and a task's plan ask for."""

import math

from ..analysis.comparisons import MeasuredPairs
from ..analysis.settled import is_gate_decided, is_precise
from ..analysis.times import read_series
from ..model.enums import EndedBy
from ..model.tasks import ROUND_SAMPLES
from ..results.schema import Benchmark, Plan
from ..study.schema import DEFAULT_ROUNDS, GATE_MOST_ROUNDS, Study
from .order import WARM_UP_SAMPLES, Schedule, Visit
from .stopping import LEAST_ROUNDS, Budget, StoppingRule

# Among this many samples, what befalls 1 in 50 has been seen in 95% of runs.
LEAST_SAMPLES = 150
GATE_FIRST_ROUNDS = 3
# A gate's further rounds have about this many samples, if a pass has few: enough to be worth fresh workers.
_GATE_ROUND_SAMPLES = 60


def chooses_rounds(study: Study) -> bool:
    """A gate between builds does, unless an option sets them. A shard cannot judge alone."""
    measuring = study.measuring
    is_gate = study.judging.fail_on_regression and len(study.process.builds()) > 1
    return is_gate and not (measuring.rounds or measuring.shard or measuring.precision)


def schedule_of(study: Study, plan: Plan, samples: int, warm_up: int = WARM_UP_SAMPLES) -> Schedule:
    measuring = study.measuring
    rounds = None
    first_rounds = None
    if plan.screened_samples:
        rounds = max(samples // ROUND_SAMPLES, 1)
    elif chooses_rounds(study):
        rounds = min(max(samples // _GATE_ROUND_SAMPLES, GATE_FIRST_ROUNDS), DEFAULT_ROUNDS)
        first_rounds = GATE_FIRST_ROUNDS
    elif study.what.runs_script() and len(study.process.builds()) < 2:
        # One script alone is compared with no other process, so it starts only once.
        rounds = study.rounds() if plan.has_several_scripts else None
    elif study.process.builds():
        rounds = study.rounds()
    shard, _ = measuring.shard_numbers()
    # A loop has a call of its own to warm up.
    warm_up = 0 if study.process.loop else warm_up
    return Schedule(measuring.positions(samples), f"{study.data.seed}/{shard}", rounds, first_rounds, warm_up)


def stopping_rule(study: Study, plan: Plan, tasks: int, budget: Budget) -> StoppingRule:
    measuring = study.measuring
    has_rounds = len(study.process.builds()) > 1 or plan.has_several_scripts

    def measured(benchmark: Benchmark) -> MeasuredPairs:
        return MeasuredPairs(benchmark, read_series(benchmark), study.judging, tasks)

    def all_until_precise(benchmark: Benchmark, visit: Visit) -> set[int]:
        assert measuring.precision
        samples_seen = None if visit.pass_index else len(benchmark.rows)
        is_settled = is_precise(measured(benchmark), measuring.precision, samples_seen)
        return set() if is_settled else set(benchmark.surviving())

    def all_until_decided(benchmark: Benchmark, _: Visit) -> set[int]:
        is_settled = is_gate_decided(measured(benchmark), study.judging.strict)
        return set() if is_settled else set(benchmark.surviving())

    rule = StoppingRule(budget=budget, by_rounds=has_rounds)
    if measuring.precision:
        rule.unsettled = all_until_precise
        rule.least_samples = LEAST_SAMPLES
        rule.least_rounds = LEAST_ROUNDS if has_rounds else 0
        rule.most_passes = measuring.max_passes
        rule.ending = EndedBy.PRECISION
    elif chooses_rounds(study):
        rule.unsettled = all_until_decided
        rule.least_samples = math.inf
        rule.most_rounds = rule.most_passes = GATE_MOST_ROUNDS
    return rule
