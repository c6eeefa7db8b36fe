"""The changes to how images are read. Two of them are made only where the user asks, and are else offered."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...analysis.sameness import NO_LIMIT, Difference, Mismatch, require_same_samples
from ...analysis.tuning import DiskNeed, Idea, Tuned, Wishes
from ...model.enums import Agreement, Also
from ...render.tuning import disk_sentence
from ...runtime.speed_up.kept_pixels import room_in
from ...runtime.speed_up.steps.resizing import decoded_smaller
from ...runtime.tree.nodes import Tree
from ...runtime.variants.user_dataset import length_of
from .changes import Changes, Reading
from .check import pixel_limit, whole_samples
from .parts import Change, Form, is_resize
from .search import TRIAL_S, Candidate, RewriteSearch
from .trials import FRESH

# A reduced JPEG lacks only fine detail. More than this is another picture.
_MOST_MEAN_LEVELS = 16
_NOTHING_READ = "the Dataset opened no JPEG or PNG file with Pillow, and called neither cv2.imread nor cv2.imdecode"
_DIRECT = "direct-decoding"
_DESCRIPTIONS = {
    _DIRECT: 'A JPEG is decoded straight into the image that convert("RGB") returns',
    Also.KEEP_DECODED: "Decoded pixels are kept on disk, which counts from the second epoch",
    Also.REDUCED_DECODING: "A JPEG is decoded at a smaller scale where its crop still has the output's pixels",
}


def tune_reading(search: RewriteSearch, wishes: Wishes, tuned: Tuned) -> Changes:
    """It goes on with the search, adds to `tuned` what it offers, and gives the changes that are to be written."""
    with tempfile.TemporaryDirectory() as folder:
        tuned.disk = _disk_need(search, wishes, folder)
        if not tuned.disk:
            for also in wishes.also:
                search.reject(also, f"{_NOTHING_READ}, or {Path(folder).parent} is full")
            return search.best.changes
        if Also.KEEP_DECODED in wishes.also:
            search.progress.say(disk_sentence(tuned.disk))
        for also in wishes.also:
            if changes := _with(also, search.best.changes, wishes.decoded_dir, wishes):
                search.keep_if_faster(also, _DESCRIPTIONS[also], changes)
            else:
                search.reject(also, "no step resizes a PIL image")
        # The others include it. Whoever has only a list of steps decodes in a way of their own.
        if not search.best.changes.reading and search.original.pipeline is None:
            search.keep_if_faster(_DIRECT, _DESCRIPTIONS[_DIRECT], replace(search.best.changes, reading=Reading()))
        for also in Also:
            if also not in wishes.also and (changes := _with(also, search.best.changes, folder, wishes)):
                tuned.ideas += _offer(also, changes, search)
    return search.best.changes


def check_reading(search: RewriteSearch, final: Candidate) -> None:
    """Apart from the steps, whose tolerance may hide a wrong image. It raises Mismatch."""
    changes = final.changes
    root = search.original.root
    only_reduced = Reading(is_lazy=True) if changes.reduces_images else None
    if changes.reading != only_reduced:
        search.original.make_samples(final.switch)  # What is compared has then come from the disk.
        _difference(search, Candidate(root, replace(changes, reading=only_reduced)), final, levels=0)
    if changes.reduces_images:
        apart = _difference(search, Candidate(root, replace(changes, reading=None)), final, NO_LIMIT)
        if apart is None:
            raise Mismatch("its samples do not repeat from a seed, so the change to their pixels cannot be measured")
        if apart.mean > _MOST_MEAN_LEVELS:
            raise Mismatch(f"reduced decoding moves its pixels by {apart.mean:.0f} levels of 255 on average")


def _difference(search: RewriteSearch, before: Candidate, after: Candidate, levels: float) -> Difference | None:
    original = search.original
    limit = pixel_limit(Tree(original.root).objects, levels)
    expected = partial(whole_samples, original, before.switch)
    found = require_same_samples(expected(), whole_samples(original, after.switch), limit, expected)
    return None if found == Agreement.UNCHECKED else limit.overall()


def _with(also: Also, changes: Changes, folder: str, wishes: Wishes) -> Changes | None:
    reading = changes.reading or Reading()
    if also == Also.KEEP_DECODED:
        return replace(changes, reading=replace(reading, folder=folder, limit_gb=wishes.decoded_limit))
    sites = {}
    for key, site in changes.sites.items():
        for index, part in enumerate(site.parts):
            if part.form == Form.PIL and is_resize(part.original) and site.seen[part.origin.start]:
                reduced = part.becomes(decoded_smaller, part).noted("A JPEG may be decoded at a smaller scale.")
                sites[key] = site.after(Change(index, index + 1, [reduced]))
                break
    return Changes(changes.sites | sites, replace(reading, is_lazy=True)) if sites else None


def _disk_need(search: RewriteSearch, wishes: Wishes, folder: str) -> DiskNeed | None:
    """From the files that the checked samples leave. None where they leave none."""
    original = search.original
    keeping = Changes({}, Reading(folder, wishes.decoded_limit))
    original.make_samples(Candidate(original.root, keeping).switch)
    sizes = [file.stat().st_size for file in Path(folder).glob("*/*")]
    if not sizes:
        return None
    samples = length_of(original.root) if original.pipeline is None else None
    sample_mb = sum(sizes) / len(original.checked_positions) / 1e6
    room_gb = room_in(Path(wishes.decoded_dir), wishes.decoded_limit)
    return DiskNeed(sample_mb, samples, wishes.decoded_dir, wishes.decoded_limit, room_gb)


def _offer(also: Also, changes: Changes, search: RewriteSearch) -> list[Idea]:
    search.progress.say(f"Measuring --also {also} ...")
    candidate = Candidate(search.original.root, changes)
    effect = "The output stays the same."
    if also == Also.REDUCED_DECODING:
        try:
            apart = _difference(search, search.best, candidate, NO_LIMIT)
        except Mismatch:
            return []
        if apart and not apart.most:
            search.reject(also, "no sample was a JPEG with a crop of twice the output's sides")
            return []
        effect = f"That moves pixels by {apart.mean:.2f} levels of 255 on average." if apart else "That changes pixels."
    found = search.time(search.best, candidate, FRESH, TRIAL_S)
    text = f"--also {also}: {_DESCRIPTIONS[also]}. {effect}"
    return [Idea(also, text, one.ratio, one.end_to_end) for one in found.comparisons]
