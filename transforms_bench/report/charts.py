"""The HTML report's charts.

Each is an SVG in an <img>, where no name can run as a script. Matplotlib takes long to import, so this file is imported
only for a page.
"""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..results.summary import BenchmarkSummary, JudgedRatio, LoaderSummary, Sweep
from ..runtime.model.names import Verdict
from ..runtime.model.records import Timeline
from .blocks import Picture
from .pictures import data_uri

# Okabe and Ito's colours, which stay apart for colour-blind readers. Past eight, hatching or markers tell them apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777")
_HATCHES = ("", "////", "....", "xxxx")
_MARKERS = "os^Dv"
_VERDICTS = {
    Verdict.SLOWER: ("#D55E00", ">"),
    Verdict.FASTER: ("#0072B2", "<"),
    Verdict.SAME: ("#333333", "s"),
    Verdict.UNCLEAR: ("#888888", "o"),
}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "transforms_bench",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_WIDTH_INCHES = 8.5
_CHANGES_DRAWN = 25
_LABEL_WIDTH = 44
_LABEL_LINES = 2
_ROW_HEIGHT = 0.88
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 100 else f"{value:g}")


@contextlib.contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _axes(height: float) -> Axes:
    return Figure(figsize=(_WIDTH_INCHES, height), layout="constrained").subplots()


def _picture(axes: Axes, caption: str) -> Picture:
    svg = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(caption, data_uri("image/svg+xml", svg.getvalue()))


def _label(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    lines = textwrap.wrap(printable, _LABEL_WIDTH)
    label = "\n".join(lines[:_LABEL_LINES])
    if len(lines) > _LABEL_LINES:
        label += "..."
    # Matplotlib leaves a label that starts with an underscore out of legends.
    return " " + label


def _unit(time_us: float) -> tuple[str, float]:
    return ("ms", 1000) if time_us >= 1000 else ("µs", 1)


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def _hatch(index: int) -> str:
    """It changes each time that the colours start again."""
    return _HATCHES[index // len(_COLOURS) % len(_HATCHES)]


def _rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), map(_label, names))
    axes.set_ylim(len(names) - 0.4, -0.6)


def _legend(axes: Axes, columns: int) -> None:
    axes.figure.legend(loc="outside lower center", ncols=columns)


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    # The narrower the range, the more ticks in each power of ten.
    steps: tuple[float, ...]
    if high > 1000 * low:
        steps = (1,)
    elif high > 6 * low:
        steps = (1, 2, 5)
    else:
        steps = (1, 1.2, 1.5, 2, 3, 4, 5, 6, 8)
    axes.xaxis.set(major_locator=LogLocator(subs=steps), major_formatter=_PLAIN, minor_formatter=NullFormatter())


def task_charts(benchmark: BenchmarkSummary, threshold: float) -> Iterator[Picture]:
    if benchmark.loader and benchmark.loader.rates:
        yield loader_chart(benchmark.loader)
    for changes in benchmark.changes:
        if entries := changes.entries[:_CHANGES_DRAWN]:
            caption = f"The largest changes of {changes.new} against {changes.old}"
            yield ratio_chart(caption, [(f"{entry.variant}: {entry.step}", entry) for entry in entries], threshold)
    if benchmark.comparisons and not benchmark.changes:
        ratios = [(one.variant, benchmark.decisive(one)) for one in benchmark.comparisons]
        yield ratio_chart("Each variant against its baseline", ratios, threshold)
    for axis in dict.fromkeys(sweep.axis for sweep in benchmark.sweeps):
        yield sweep_chart([sweep for sweep in benchmark.sweeps if sweep.axis == axis])
    # The bars show those of a single variant.
    if benchmark.variants_with_steps()[1:]:
        yield step_chart(benchmark)


@_style()
def step_chart(benchmark: BenchmarkSummary) -> Picture:
    variants = benchmark.variants_with_steps()
    steps = list(dict.fromkeys(step.name for variant in variants for step in variant.steps))
    legend_columns = 3
    legend_rows = math.ceil(len(steps) / legend_columns)
    axes = _axes(height=0.8 + 0.36 * len(variants) + 0.2 * legend_rows)
    unit, scale = _unit(max(variant.total.mean for variant in variants))
    labelled = set()
    for row, variant in enumerate(variants):
        left = 0.0
        for step in variant.steps:
            index = steps.index(step.name)
            axes.barh(
                y=row,
                width=step.mean / scale,
                height=0.7,
                left=left,
                color=_colour(index),
                hatch=_hatch(index),
                edgecolor="white",
                linewidth=0.4,
                label=None if step.name in labelled else _label(step.name),
            )
            labelled.add(step.name)
            left += step.mean / scale
    _rows(axes, [variant.name for variant in variants])
    axes.set_xlabel(f"mean {unit} for one sample")
    axes.xaxis.set_major_formatter(_PLAIN)
    _legend(axes, legend_columns)
    return _picture(axes, "Time by step")


@_style()
def distribution_chart(edges_us: np.ndarray, by_variant: dict[str, np.ndarray]) -> Picture:
    """Of each variant, the share of its samples in each bin."""
    axes = _axes(height=0.7 + 0.48 * len(by_variant))
    unit, scale = _unit(float(np.median(edges_us)))
    for row, shares in enumerate(by_variant.values()):
        floor = row + 0.4
        tops = floor - _ROW_HEIGHT * shares / shares.max()
        axes.stairs(tops, edges_us / scale, baseline=floor, fill=True, color=_COLOURS[0])
        axes.axhline(floor, color="#bbbbbb", linewidth=0.5)
    _rows(axes, list(by_variant))
    _log_x(axes)
    axes.set_xlabel(f"Total in {unit}, on a log scale")
    return _picture(axes, "Distribution of the Totals")


@_style()
def ratio_chart(caption: str, ratios: list[tuple[str, JudgedRatio]], threshold: float) -> Picture:
    axes = _axes(height=1.1 + 0.3 * len(ratios))
    axes.axvspan(1 - threshold / 100, 1 + threshold / 100, color="#e6e6e6", label=f"within {threshold:g}%")
    axes.axvline(1, color="#555555", linewidth=0.8)
    labelled = set()
    for row, (_, found) in enumerate(ratios):
        colour, marker = _VERDICTS[found.verdict]
        if found.low is not None and found.high is not None:
            axes.plot([found.low, found.high], [row, row], color=colour, linewidth=2)
        axes.plot(found.ratio, row, marker, color=colour, label=None if found.verdict in labelled else found.verdict)
        labelled.add(found.verdict)
    _rows(axes, [name for name, _ in ratios])
    # One wide interval must not squeeze all the others.
    points = [1.0, *(found.ratio for _, found in ratios)]
    low, high = axes.get_xlim()
    axes.set_xlim(max(low, min(points) / 2), min(high, max(points) * 2))
    axes.set_xlabel("ratio of mean times, with its interval")
    _legend(axes, columns=5)
    return _picture(axes, caption)


@_style()
def sweep_chart(sweeps: list[Sweep]) -> Picture:
    """`sweeps` share one axis."""
    axes = _axes(height=3 + 0.1 * len(sweeps))
    values = {str(point.value): point.value for sweep in sweeps for point in sweep.points}
    numeric = all(type(value) in (int, float) and value > 0 for value in values.values())
    places = values if numeric else {text: index for index, text in enumerate(values)}
    unit, scale = _unit(max(point.mean_us for sweep in sweeps for point in sweep.points))
    for index, sweep in enumerate(sweeps):
        x = [places[str(point.value)] for point in sweep.points]
        y = [point.mean_us / scale for point in sweep.points]
        axes.plot(x, y, color=_colour(index), marker=_marker(index), label=_label(sweep.series))
    if numeric:
        axes.loglog()
        axes.set_xticks([], minor=True)
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(_PLAIN)
    axes.set_xticks(list(places.values()), map(_label, places))
    axes.set(xlabel=_label(sweeps[0].axis), ylabel=f"mean Total in {unit}" + (", on a log scale" if numeric else ""))
    _legend(axes, columns=2)
    return _picture(axes, f"Cost along {sweeps[0].axis}")


@_style()
def loader_chart(loader: LoaderSummary) -> Picture:
    names = list(dict.fromkeys(rate.variant for rate in loader.rates))
    axes = _axes(height=3 + 0.1 * len(names))
    for index, name in enumerate(names):
        rates = sorted((rate for rate in loader.rates if rate.variant == name), key=lambda rate: rate.workers)
        colour = _colour(index)
        workers = [rate.workers for rate in rates]
        measured = [rate.samples_per_second for rate in rates]
        axes.plot(workers, measured, color=colour, marker=_marker(index), label=_label(name))
        axes.vlines(workers, [rate.slowest_round for rate in rates], [rate.fastest_round for rate in rates], colour)
        axes.plot(workers, [rate.predicted or math.nan for rate in rates], ":", color=colour)
    counts = sorted({rate.workers for rate in loader.rates})
    axes.set(xlabel="workers", ylabel="samples/s", xticks=counts, ylim=(0, None))
    _legend(axes, columns=3)
    return _picture(axes, "DataLoader rate by workers (dotted: predicted)")


@_style()
def waiting_chart(timelines: dict[str, Timeline]) -> Picture:
    """A row for each timeline. A full row means that its loop ran all the time."""
    axes = _axes(height=1 + 0.9 * len(timelines))
    for row, timeline in enumerate(timelines.values()):
        stretch_ns = max(timeline.stretch_ns, 1)
        waiting, computing = np.array(list(zip(timeline.wait_ns, timeline.body_ns, strict=False))).T / stretch_ns
        edges = np.arange(len(waiting) + 1) * stretch_ns / 1e9
        floor = np.full(len(waiting), row + 0.4)
        for shares, label, colour in (
            (waiting, "waiting for data", _COLOURS[5]),
            (computing, "computing", _COLOURS[0]),
        ):
            top = floor - _ROW_HEIGHT * shares
            axes.stairs(top, edges, baseline=floor, fill=True, color=colour, label=None if row else label)
            floor = top
    _rows(axes, list(timelines))
    axes.set_xlim(left=0)
    axes.set_xlabel("seconds since the process first asked for a batch")
    _legend(axes, columns=2)
    return _picture(axes, "Waiting and computing over time, as shares of each moment")
