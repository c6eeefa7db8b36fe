"""Tuning one variant, in the process that has its objects."""

from collections.abc import Callable
from functools import partial

from ...analysis.sameness import NO_LIMIT, Mismatch, PixelLimit, require_same_samples
from ...analysis.tuning import Rejected, Tuned, Wishes
from ...model.enums import Agreement
from ...model.errors import InputError
from ...model.interfaces import Progress
from ...runtime.attach.applying import SPEED_UP_VARIABLE, variable_set
from ...runtime.speed_up.outline import is_container, library_name, outline_of
from ...runtime.speed_up.switch import steps_in
from ...runtime.tree.libraries import has_faster_steps
from ...runtime.tree.nodes import Tree
from .changes import Changes
from .check import LEVELS_AT_THE_END, check_against_itself, pixel_limit, whole_samples
from .costs import add_costs
from .ideas import measure_ideas
from .loader_gain import add_gain_of_one_worker
from .observing import Called, observe
from .original import Original
from .reading import check_reading, tune_reading
from .search import Candidate, RewriteSearch, why_not_faster
from .sites import Sites, key_of
from .trials import FRESH, Trials

_FINAL_S = 4.0
_SAMPLES_AGAINST_ITSELF = 4


def tune_variant(
    original: Original, trials: Trials, wishes: Wishes, write: Callable[[Changes], str], progress: Progress
) -> tuple[Tuned, PixelLimit]:
    """`write` gives the text of the file. With the result comes how far a pixel of a whole sample may move."""
    tuned = Tuned(trials.job.spec.name, str(original.variant.id))
    sites, called = _lists_to_tune(original, tuned, trials)
    unchanged = Candidate(original.root, Changes(sites))
    search = RewriteSearch(original, trials, unchanged, called, wishes.tolerance, progress)
    search.run()
    changes = tune_reading(search, wishes, tuned)
    tuned.rejected = search.rejected
    levels = NO_LIMIT if changes.reduces_images else LEVELS_AT_THE_END[wishes.tolerance]
    limit = pixel_limit(Tree(original.root).objects, levels)
    if search.kept:
        tuned.rewrites = search.kept
        tuned.code = write(changes)
        try:
            _confirm(tuned, search, changes, limit)
        except Mismatch as mismatch:
            tuned = withdrawn(tuned, f"in the last run, on other samples, {mismatch}")
    tuned.ideas = [*measure_ideas(search), *tuned.ideas]
    add_costs(tuned, search)
    return tuned, limit


def withdrawn(tuned: Tuned, reason: str) -> Tuned:
    rejected = tuned.rejected + [Rejected(one.name, reason) for one in tuned.rewrites]
    return Tuned(
        tuned.task, tuned.variant, rejected=rejected, ideas=tuned.ideas, disk=tuned.disk, times_us=tuned.times_us
    )


def _lists_to_tune(original: Original, tuned: Tuned, trials: Trials) -> tuple[Sites, list[Called]]:
    variant = original.variant
    steps = steps_in(original.root)
    if any(map(has_faster_steps, steps)):
        raise InputError(f"speed_up has changed '{variant.id}' already. Give tune the original.")
    is_known = any(library_name(step) for step in steps if not is_container(step))
    if not is_known or (variant.api_version == "v1" and variant.kind != "classification"):
        tuned.notes.append("It has no list of steps from torchvision, timm or Albumentations, which tune knows.")
        return {}, []
    sites, called = observe(original.root, original.samples())
    if not called:
        tuned.notes.append("The Dataset did not call its lists of steps.")
        return {}, []
    called = [one for one in called if _repeats_itself(one, tuned, trials)]
    if not called:
        tuned.outputs = Agreement.UNCHECKED
    keys = {key_of(line.step) for one in called for line in outline_of(one.container)}
    return {key: site for key, site in sites.items() if key in keys}, called


def _repeats_itself(called: Called, tuned: Tuned, trials: Trials) -> bool:
    try:
        check_against_itself(called.container, called.inputs[:_SAMPLES_AGAINST_ITSELF], trials.study.process.time_limit)
    except Mismatch as mismatch:
        tuned.notes.append(f"A list of steps was left alone, since it fails the check against itself: {mismatch}.")
        return False
    return True


def _confirm(tuned: Tuned, search: RewriteSearch, changes: Changes, limit: PixelLimit) -> None:
    """Checks the whole file and measures it afresh, since the best of several trials looks better than it is."""
    search.progress.say("Checking the result, and measuring it on other samples ...")
    original = search.original
    with variable_set(SPEED_UP_VARIABLE, "1"):
        final = Candidate(original.root, changes, tuned.code)
    tuned.outputs = search.check(final)
    check_reading(search, final)
    expected = partial(whole_samples, original, search.unchanged.switch)
    whole = require_same_samples(expected(), whole_samples(original, final.switch), limit, expected)
    if whole == Agreement.UNCHECKED:
        tuned.notes.append(
            "Only what the lists of steps return was compared: whole samples do not repeat from a seed, or keep their "
            "images in objects of their own."
        )
    else:
        tuned.outputs = Agreement.worst([tuned.outputs, whole])
        tuned.difference = limit.overall()
    found = search.time(search.unchanged, final, FRESH, _FINAL_S)
    reason = why_not_faster(found, changes_reading=False)
    if reason and changes.reading:
        reason = why_not_faster(found, changes_reading=True)
    if reason:
        raise Mismatch(reason)
    gain = found.comparisons[0]
    tuned.ratio = gain.ratio
    tuned.low = gain.low
    tuned.high = gain.high
    tuned.end_to_end = gain.end_to_end
    if not search.trials.job.spec.script:
        variants = {"before": search.unchanged, "after": final}
        loaders = {name: original.as_variant(one.switch) for name, one in variants.items()}
        stages = found.variants[0].stages
        assert stages
        add_gain_of_one_worker(tuned, loaders, stages.whole, search.trials.study, search.progress)
