"""The engine runs each of tune's trials, and then the times that it read are replaced by fixed ones."""

from msgspec.structs import replace

from transforms_bench.workflows import run as run_workflow
from transforms_bench.workflows.tune import trials, variant


def fake_trials(set_attribute=setattr):
    """Gives the ratio of each half of the samples, which may be changed."""
    ratios = {trials.SEARCH: 0.5, trials.FRESH: 0.8}
    real = trials.Trials.run

    def run(self, variants, half, seconds, **options):
        found = real(self, variants, half, 0, **options)
        figures = {"ratio": ratios[half], "low": ratios[half] - 0.05, "high": ratios[half] + 0.05}
        found.comparisons = [
            replace(one, **figures, end_to_end=replace(one.end_to_end, **figures)) for one in found.comparisons
        ]
        return found

    set_attribute(trials.Trials, "run", run)
    set_attribute(trials, "_LEAST_SAMPLES", 2)
    set_attribute(run_workflow, "WARM_UP_SAMPLES", 1)
    set_attribute(variant, "add_gain_of_one_worker", lambda *_: None)
    return ratios
