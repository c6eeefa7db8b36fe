"""A written file with every sound rewrite, without the timing and the checks that `tune` adds."""

from transforms_bench.workflows.tune import rules
from transforms_bench.workflows.tune.changes import Changes
from transforms_bench.workflows.tune.observing import observe
from transforms_bench.workflows.tune.sites import why_unsound
from transforms_bench.workflows.tune.writing import load, module_text


def written_text(root, make_samples, tolerance="exact", reading=None):
    sites, _ = observe(root, make_samples)
    for rewrite in rules.REWRITES:
        for key in sites:
            candidates = (sites | {key: changed} for changed in sites[key].changes(rewrite))
            sites = next((one for one in candidates if not why_unsound(one, tolerance)), sites)
    return module_text(root, Changes(sites, reading))


def written_for(dataset, tolerance="exact", reading=None):
    return load(written_text(dataset, map(dataset.__getitem__, range(len(dataset))), tolerance, reading))
