"""The report of `kernels`: a row for each transform, and a column for each kind of input."""

import math
from collections import Counter

from ..analysis.summary import BenchmarkSummary, Change, Changes, KernelsSummary
from ..model.enums import Agreement, Verdict
from ..model.ids import VariantId, kernel_name
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .numbers import amount, change, change_interval, count, level

# By the name of a case: its text, and its heat.
Cells = dict[str, tuple[str, float]]

_COLUMNS = "A number is an image's side in pixels, and CL is channels_last."
_SURE = (Verdict.SLOWER, Verdict.FASTER)
# These get the full colour.
_HOT_RATIO = 1.5
_HOT_US = 100_000


def kernel_blocks(benchmark: BenchmarkSummary, threshold: float, fold: bool = True) -> list[Block]:
    """`fold` puts the whole table away where a shorter one says what changed."""
    kernels = benchmark.kernels
    assert kernels
    blocks = [block for one in benchmark.changes for block in _between_builds(one, benchmark, threshold, fold)]
    if not benchmark.changes:
        means = {one.name.partition(" @ ")[0]: one.total.mean for one in benchmark.variants}
        cells = {case: (amount(us), _time_heat(us)) for case, us in means.items()}
        grid = _grid(kernels, kernels.transforms, cells | _failed(benchmark))
        blocks = [Heading("Mean µs for one call"), grid, Paragraph(_COLUMNS)]
    return blocks + _left_out(kernels)


def _time_heat(us: float) -> float:
    return math.log(max(us, 10) / 10) / math.log(_HOT_US / 10)


def _failed(benchmark: BenchmarkSummary, *builds: str) -> Cells:
    named = (failure.variant.partition(" @ ") for failure in benchmark.failures)
    return {case: ("failed", 0) for case, _, build in named if not (builds and build) or build in builds}


def _grid(kernels: KernelsSummary, transforms: list[str], cells: Cells, ranked: bool = False) -> Table:
    columns = [one for one in kernels.inputs if any(kernel_name(name, one) in cells for name in transforms)]
    found = [[cells.get(kernel_name(name, one), ("", 0)) for one in columns] for name in transforms]
    rows = [[name, *(text for text, _ in row)] for name, row in zip(transforms, found, strict=True)]
    heat = [[value for _, value in row] for row in found]
    return Table(["transform", *columns], rows, "l" + "r" * len(columns), tints=heat, ranked=ranked, wide=True)


def _between_builds(changes: Changes, benchmark: BenchmarkSummary, threshold: float, fold: bool) -> list[Block]:
    kernels = benchmark.kernels
    assert kernels
    differing = {one.variant for one in benchmark.comparisons if one.outputs == Agreement.DIFFERENT}
    cells: Cells = {one.variant: (f"only {one.only_in}", 0) for one in changes.unmatched}
    cells |= {
        one.variant: _cell(one, str(VariantId(one.variant, build=changes.new)) in differing) for one in changes.entries
    }
    cells |= _failed(benchmark, changes.old, changes.new)
    slower, faster, unclear = (ranked_entries(changes, one) for one in (*_SURE, Verdict.UNCLEAR))
    legend = Paragraph(
        f"Each figure is the change in mean time. ? is unclear, = is within {threshold:g}%, "
        f"a dot did not look changed, and * marks outputs that differ. {_COLUMNS}"
    )
    blocks: list[Block] = [Heading(f"{changes.new} against {changes.old}")]
    whole: list[Block] = [_grid(kernels, kernels.transforms, cells), legend]
    if not fold:
        blocks += whole
    elif changed := list(dict.fromkeys(entry.step for entry in slower + faster)):
        blocks += [legend, _grid(kernels, changed, cells, ranked=True)]
    else:
        blocks.append(Paragraph("No transform surely changed."))
    for title, entries in (("Regressed", slower), ("Improved", faster), ("Unclear", unclear)):
        if entries:
            title = f"{title}: {count(len(entries), 'case')}, with times and intervals"
            blocks.append(Details(title, _listed(entries, changes, benchmark.confidence)))
    return blocks + [Details("Every transform", whole)] * fold


def ranked_entries(changes: Changes, verdict: Verdict) -> list[Change]:
    return sorted((one for one in changes.entries if one.verdict == verdict), key=lambda one: -abs(math.log(one.ratio)))


def tally(changes: Changes, threshold: float) -> str:
    counts = Counter(entry.verdict for entry in changes.entries)
    percent = f"{threshold:g}%"
    words = f"regressed past {percent}", "improved", "unclear", f"within {percent}", "did not look changed"
    parts = [f"{counts[one]:,} {word}" for one, word in zip(Verdict, words, strict=True) if counts[one] or one in _SURE]
    alone = Counter(one.only_in for one in changes.unmatched)
    others = "".join(
        f" {count(number, 'case')} ran only in {side}, and could not be compared." for side, number in alone.items()
    )
    return f"Of {count(len(changes.entries), 'case')}: {', '.join(parts)}.{others}"


def _cell(entry: Change, differs: bool) -> tuple[str, float]:
    figure = f"{entry.ratio - 1:+.0%}"
    mark = "*" * differs
    if entry.verdict in _SURE:
        # Even the least change that counts must show.
        heat = math.log(entry.ratio) / math.log(_HOT_RATIO)
        return figure + mark, math.copysign(0.15 + abs(heat), heat)
    return {Verdict.UNCLEAR: f"{figure}?", Verdict.SAME: "="}.get(entry.verdict, ".") + mark, 0


def _listed(entries: list[Change], changes: Changes, confidence: float) -> list[Block]:
    headers = ["transform", "input", f"{changes.old} µs", f"{changes.new} µs", "change", "interval"]
    rows = [
        [one.step, one.input or "", amount(one.old_us), amount(one.new_us), change(one.ratio), change_interval(one)]
        for one in entries
    ]
    note = f"Each interval is {level(confidence)}, so that all together are 95%."
    return [Paragraph(note), Table(headers, rows, "llrrrl", ranked=True)]


def _left_out(kernels: KernelsSummary) -> list[Block]:
    builds: dict[tuple[str, str], list[str]] = {}
    for one in kernels.left_out:
        builds.setdefault((one.transform, one.reason), []).extend(filter(None, [one.build]))
    lines: dict[str, list[str]] = {}
    for (transform, reason), names in builds.items():
        lines.setdefault(f"{' in ' * bool(names)}{' and '.join(names)} ({reason})", []).append(transform)
    items = [f"Not timed{why}: {', '.join(transforms)}." for why, transforms in lines.items()]
    return [Bullets(items)] if items else []
