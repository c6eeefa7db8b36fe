"""Changes that the tolerance does not allow. They are measured, so that the user can weigh them, and never applied."""

from collections.abc import Iterator
from typing import Any

from torchvision.transforms import v2

from ...analysis.tuning import Idea
from ...model.enums import DEFAULT_TARGET_KEYS, Tolerance
from ...model.interfaces import Progress
from ...model.spec import expand_target_keys
from .changes import Changes
from .parts import Change, is_conversion
from .search import TRIAL_S, Candidate, RewriteSearch
from .sites import Site, why_unsound
from .trials import FRESH

_FOR_ANY_DTYPE = ("SanitizeBoundingBoxes", "ToPureTensor", "ConvertBoundingBoxFormat")


def measure_ideas(search: RewriteSearch) -> Iterator[Idea]:
    for name, text, changes in (*_looser_tolerance(search), *_uint8_output(search)):
        candidate = Candidate(search.original.root, changes)
        for found in search.time(search.unchanged, candidate, FRESH, TRIAL_S).comparisons:
            yield Idea(name, text, found.ratio, found.end_to_end)
    (keys,) = search.trials.job.spec.target_keys
    unused = [key for key in expand_target_keys(keys) if key not in DEFAULT_TARGET_KEYS]
    if unused and search.original.pipeline is not None:
        text = f"Leave {', '.join(unused)} out of target_keys, if the model does not use them."
        variants = {"original": search.original.pipeline}
        for found in search.trials.run(variants, FRESH, TRIAL_S, target_keys=[keys, "default"]).comparisons:
            yield Idea("fewer-targets", text, found.ratio, found.end_to_end)


def _looser_tolerance(search: RewriteSearch) -> Iterator[tuple[str, str, Changes]]:
    if not search.barred_steps:
        return
    search.progress.say("Measuring what a wider --tolerance would gain ...")
    looser = RewriteSearch(
        search.original, search.trials, search.unchanged, search.called, Tolerance.EACH_STEP, Progress()
    )
    looser.run()
    sites = looser.best.changes.sites
    enough = next(tolerance for tolerance in Tolerance if not why_unsound(sites, tolerance))
    if why_unsound(sites, search.tolerance):
        names = ", ".join(dict.fromkeys(one.name for one in looser.kept))
        yield f"{enough}-tolerance", f"--tolerance {enough}: It takes {names}.", Changes(sites)


def _uint8_output(search: RewriteSearch) -> Iterator[tuple[str, str, Changes]]:
    sites = search.unchanged.changes.sites
    if changed := {key: new for key, site in sites.items() if (new := _left_as_uint8(site))}:
        text = (
            "Leave the images as uint8, and convert and normalise each batch on the GPU. That work is not counted here."
        )
        yield "uint8-output", text, Changes(changed)


def to_uint8() -> Any:
    """It leaves a tensor as it is."""
    return v2.PILToTensor()


def _left_as_uint8(site: Site) -> Site | None:
    last = max((index for index, part in enumerate(site.parts) if is_conversion(part)), default=None)
    if last is None or site.is_followed:
        return None
    convert, *later = site.parts[last:]
    kept = [part for part in later if not part.is_a("Normalize")]
    if not all(part.is_a(*_FOR_ANY_DTYPE) for part in kept):
        return None
    return site.after(Change(last, len(site.parts), [convert.becomes(to_uint8), *kept]))
