"""Workers or epochs draw the same random numbers, since each starts from a copy of one generator."""

import itertools

from ...model.enums import WatchFindingKind
from ..evidence import Evidence, finding
from ..summary import LoaderFinding

_MOST_NAMES = 3
_LIBRARIES_REMEDIES = {
    "albumentations": (
        "In worker_init_fn, call set_random_seed(torch.utils.data.get_worker_info().seed % 2**32) on the Compose of "
        "get_worker_info().dataset."
    ),
    "monai": "Use monai.data.DataLoader, which seeds MONAI's transforms in each worker.",
}


def find(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    # Validation may well be meant to draw alike each time.
    if not loader.trains:
        return None
    # A coin with p=1 moves a generator too, and decides nothing.
    if (
        loader.records
        and not any(record.drew for record in loader.records)
        and loader.facts.collate_name == "default_collate"
    ):
        return None
    repeated = []
    who = set()
    for one, other in itertools.combinations(loader.traces, 2):
        # With equal seeds, the script has chosen to repeat itself, as between two folds.
        if one.seed != other.seed and (shared := [draws for draws in one.draws if draws in other.draws]):
            repeated += shared
            who.add("workers" if one.start == other.start else "epochs")
    if not repeated:
        return None
    first = repeated[0]
    names = list(dict.fromkeys(draws.name for draws in repeated))
    others = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    text = (
        f"The {' and the '.join(sorted(who, reverse=True))} draw the same random numbers: each starts from the same "
        f"state of {', '.join(names[:_MOST_NAMES])}{others}. So the augmentation repeats itself."
    )
    if first.is_global:
        line = loader.facts.worker_init_line
        remedy = "Do not seed it in the workers: torch gives each worker a seed of its own, in each epoch."
    elif first.package in _LIBRARIES_REMEDIES:
        line = loader.facts.made_line
        remedy = _LIBRARIES_REMEDIES[first.package]
    else:
        line = first.line or loader.facts.dataset_line
        remedy = (
            "Draw from the global generator of torch, NumPy or random, which torch seeds in each worker. Or seed this "
            "one in worker_init_fn, from torch.utils.data.get_worker_info().seed % 2**32."
        )
    return finding(WatchFindingKind.REPEATED_DRAWS, text, line or loader.facts.made_line, remedy)
