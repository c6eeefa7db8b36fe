"""Tuning one variant, in the process that has its objects."""

from collections.abc import Callable
from functools import partial

from ...analysis.sameness import Mismatch, require_same_samples
from ...analysis.tuning import Rejected, Tuned
from ...model.enums import Agreement
from ...model.errors import InputError
from ...model.interfaces import Progress
from ...runtime.attach.applying import SPEED_UP_VARIABLE, variable_set
from ...runtime.speed_up.outline import CONTAINERS, containers_in, is_plain, outline_of
from ...runtime.speed_up.switch import Switch
from ...runtime.tree.libraries import has_faster_steps
from .check import check_steps, pixel_limit, whole_samples
from .ideas import measure_ideas
from .observing import Called, observe
from .original import Original
from .search import RewriteSearch, why_not_faster
from .sites import Sites, key_of
from .trials import FRESH, Trials
from .writing import load

_FINAL_S = 6.0
_SAMPLES_AGAINST_ITSELF = 4


def tune_variant(
    original: Original, trials: Trials, most_levels: float, write: Callable[[Sites], str], progress: Progress
) -> Tuned:
    """`write` gives the text of the file."""
    variant = original.loader.variant
    tuned = Tuned(trials.job.spec.name, str(variant.id))
    steps = [line.step for container in containers_in(original.root) for line in outline_of(container)]
    if any(map(has_faster_steps, steps)):
        raise InputError(f"speed_up has changed '{variant.id}' already. Give tune the original.")
    is_known = any(type(step).__module__.startswith("torchvision.") for step in steps if not is_plain(step, CONTAINERS))
    if not is_known or (variant.api_version == "v1" and variant.kind != "classification"):
        tuned.notes.append("It has no list of torchvision's steps, which are the ones that tune knows.")
        return tuned
    sites, called = observe(original.root, original.samples())
    if not called:
        tuned.notes.append("The Dataset did not call its transform with plain arguments.")
        return tuned
    called = [one for one in called if _repeats_itself(one, tuned, trials)]
    if not called:
        tuned.outputs = Agreement.UNCHECKED
        return tuned
    keys = {key_of(line.step) for one in called for line in outline_of(one.container)}
    sites = {key: site for key, site in sites.items() if key in keys}
    search = RewriteSearch(original, trials, sites, called, most_levels, progress)
    search.run()
    tuned.rejected = search.rejected
    if search.kept:
        tuned.rewrites = search.kept
        tuned.code = write(search.sites)
        try:
            _confirm(tuned, search)
        except Mismatch as mismatch:
            tuned = withdrawn(tuned, f"in the last run, on other samples, {mismatch}")
    progress.say("Measuring changes that would alter the output ...")
    tuned.ideas = list(measure_ideas(original, sites, trials))
    return tuned


def withdrawn(tuned: Tuned, reason: str) -> Tuned:
    rejected = tuned.rejected + [Rejected(one.name, reason) for one in tuned.rewrites]
    return Tuned(tuned.task, tuned.variant, rejected=rejected, ideas=tuned.ideas)


def _repeats_itself(called: Called, tuned: Tuned, trials: Trials) -> bool:
    inputs = called.inputs[:_SAMPLES_AGAINST_ITSELF]
    limit_s = trials.study.process.time_limit
    try:
        check_steps(called.container, Switch(called.container), inputs, 0, limit_s, thorough=False)
    except Mismatch as mismatch:
        tuned.notes.append(f"A list of steps was left alone, since it fails the check against itself: {mismatch}.")
        return False
    return True


def _confirm(tuned: Tuned, search: RewriteSearch) -> None:
    """Checks the whole file and measures it afresh, since the best of several trials looks better than it is."""
    search.progress.say("Checking the result, and measuring it on other samples ...")
    original = search.original
    off = Switch(original.root)
    with variable_set(SPEED_UP_VARIABLE, "1"):
        module = load(tuned.code or "")
        on = Switch(original.root, module.speed_up)
    tuned.outputs = search.check(module, search.sites)
    expected = partial(whole_samples, original, off)
    limit = pixel_limit(original.root, search.most_levels)
    whole = require_same_samples(expected(), whole_samples(original, on), limit, expected)
    if whole == Agreement.UNCHECKED:
        tuned.notes.append(
            "Only what the lists of steps return was compared: whole samples do not repeat from a seed, or keep their "
            "images in objects of their own."
        )
    else:
        tuned.outputs = Agreement.worst([tuned.outputs, whole])
    found = search.time(off, on, FRESH, _FINAL_S)
    if reason := why_not_faster(found):
        raise Mismatch(reason)
    gain = found.comparisons[0]
    tuned.ratio = gain.ratio
    tuned.low = gain.low
    tuned.high = gain.high
    tuned.end_to_end = gain.end_to_end
