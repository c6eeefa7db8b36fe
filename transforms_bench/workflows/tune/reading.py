"""The changes to how images are read. Two of them are made only where the user asks, and are else offered."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from PIL import Image

from ...analysis.tuning import DiskNeed, Idea, Tuned, Wishes
from ...model.enums import Also
from ...render.tuning import disk_sentence
from ...runtime.speed_up.steps.resizing import decoded_smaller
from ...runtime.variants.user_dataset import length_of
from .changes import Changes, Reading
from .parts import Change, Form, is_resize
from .search import TRIAL_S, Candidate, RewriteSearch
from .trials import FRESH

_DIRECT = "direct-decoding"
_DESCRIPTIONS = {
    _DIRECT: 'A JPEG is decoded straight into the image that convert("RGB") returns',
    Also.KEEP_DECODED: "Decoded pixels are kept on disk, which counts from the second epoch",
    Also.REDUCED_DECODING: "A JPEG is decoded at a smaller scale where its crop still has the output's pixels",
}


@contextlib.contextmanager
def decoders_restored() -> Iterator[None]:
    """A written file puts its Reader in front of Pillow's and OpenCV's for good."""
    Image.preinit()
    cv2 = sys.modules.get("cv2")
    own = {kind: Image.OPEN[kind] for kind in ("JPEG", "PNG")}
    with mock.patch.multiple(cv2, imread=cv2.imread, imdecode=cv2.imdecode) if cv2 else contextlib.nullcontext():
        try:
            yield
        finally:
            Image.OPEN.update(own)


def tune_reading(search: RewriteSearch, wishes: Wishes, tuned: Tuned) -> Changes:
    """It goes on with the search, adds to `tuned` what it offers, and gives the changes that are to be written."""
    with tempfile.TemporaryDirectory() as folder:
        tuned.disk = _disk_need(search, wishes, folder)
        if tuned.disk and Also.KEEP_DECODED in wishes.also:
            search.progress.say(disk_sentence(tuned.disk))
        # Whoever has only a list of steps decodes in a way of their own.
        if tuned.disk and not wishes.also and search.original.pipeline is None:
            search.keep_if_faster(_DIRECT, _DESCRIPTIONS[_DIRECT], replace(search.best.changes, reading=Reading()))
        for also in sorted(Also, key=lambda also: also not in wishes.also):
            changes = _with(also, search.best.changes, folder, wishes) if tuned.disk else None
            if also in wishes.also and changes:
                search.keep_if_faster(also, _DESCRIPTIONS[also], changes)
            elif also in wishes.also:
                reason = "no step resizes a PIL image" if tuned.disk else "no image is read by Pillow or by OpenCV"
                search.reject(also, reason)
            elif changes:
                tuned.ideas += _offer(also, changes, search)
    best = search.best.changes
    if best.reading and best.keeps_pixels:
        return replace(best, reading=replace(best.reading, folder=wishes.decoded_dir))
    return best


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
    images = length_of(original.root) if original.pipeline is None else None
    return DiskNeed(sum(sizes) / len(sizes) / 1e6, images, wishes.decoded_dir, wishes.decoded_limit)


def _offer(also: Also, changes: Changes, search: RewriteSearch) -> list[Idea]:
    search.progress.say(f"Measuring --also {also} ...")
    found = search.time(search.best, Candidate(search.original.root, changes), FRESH, TRIAL_S)
    effect = "The output stays the same." if also == Also.KEEP_DECODED else "That changes pixels."
    text = f"--also {also}: {_DESCRIPTIONS[also]}. {effect}"
    return [Idea(also, text, one.ratio, one.end_to_end) for one in found.comparisons]
