"""What stands around the figures: the data, the audit, failures and warnings, and the environment."""

from collections import defaultdict

from ..analysis.findings import name_list
from ..analysis.summary import BenchmarkSummary, FailureSummary, Summary
from ..analysis.wording import Notice, NoticeKind
from ..model.enums import Agreement, DataKind, LoaderUse
from ..model.ids import SETUP_LABEL
from ..model.loaders import ScriptLoaders, SeenLoader
from ..results.schema import Environment
from .blocks import Block, Bullets, Code, Heading, Paragraph, Table
from .numbers import amount, count

_SOURCES = {
    DataKind.COCO: "real COCO",
    DataKind.SYNTHETIC: "SYNTHETIC, not real images",
    DataKind.DATASET: "your own Dataset",
    DataKind.FOLDER: "a folder of images",
}
_ENVIRONMENT = (
    "Python {python}, torch {torch}, torchvision {torchvision}, Pillow {pillow} ({jpeg})",
    "{cpu} ({cpu_capability}, {cpus} usable){gpu}, threads {threads}, allocator {allocator}",
    "{host}, {os}",
)


def source_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    data = benchmark.dataset
    annotations = f" with {count(data.num_annotations, 'annotation')}" if data.num_annotations else ""
    source = _SOURCES[data.kind]
    samples = count(data.num_samples, "sample") if data.num_samples else "none measured"
    line = Paragraph(f"Data: {source}, {samples}{annotations} ({data.source})")
    return [line, *taken_loader_blocks(data.loaders)]


def data_notes(benchmark: BenchmarkSummary) -> list[Block]:
    return [Bullets(benchmark.dataset.notes)] if benchmark.dataset.notes else []


def taken_loader_blocks(scripts: list[ScriptLoaders]) -> list[Block]:
    blocks: list[Block] = []
    for loaders in scripts:
        blocks.append(Paragraph(f"Taken of {loaders.script}: {_describe_loader(loaders.taken)}"))
        lines = [f"Also seen (--nth-loader {other.number}): {_describe_loader(other)}" for other in loaders.others]
        if loaders.processes > 1:
            lines.append(
                f"The figures are those of rank {loaders.rank}, one of {loaders.processes} processes. In an epoch of "
                "`loader`, all of them load at once."
            )
        if lines:
            blocks.append(Bullets(lines))
    return blocks


def taken_loader_sentences(benchmark: BenchmarkSummary) -> list[str]:
    """For the answer, where a script had others that could have been meant."""
    return [
        f"Of the DataLoaders of '{loaders.script}', this is the one over {loaders.taken.dataset_class} at "
        f"{loaders.taken.line.partition(': ')[0]}."
        for loaders in benchmark.dataset.loaders
        if loaders.others
    ]


def _describe_loader(seen: SeenLoader) -> str:
    length = "no length" if seen.length is None else f"length {seen.length:,}"
    batches = f"batch size {seen.batch_size}" if seen.batch_size else "its own batches"
    where = "made at" if seen.use == LoaderUse.NOT_ITERATED else "at"
    facts = f"{length}, {batches}, {count(seen.workers, 'worker')}"
    return f"{seen.loader_class} over {seen.dataset_class} ({facts}), {seen.use}, {where} {seen.line}"


def setup_sentences(benchmark: BenchmarkSummary) -> list[str]:
    """A ratio says little without what was left off the clock."""
    alike: dict[str, list[str]] = {}
    for variant in benchmark.variants:
        if steps := variant.labels.get(SETUP_LABEL):
            alike.setdefault(steps, []).append(variant.name)
    sentences = []
    for steps, names in alike.items():
        where = "" if len(names) == len(benchmark.variants) else f" in {name_list(names)}"
        sentences.append(f"Off the clock{where}: {steps}.")
    return sentences


def audit_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    if benchmark.findings:
        return [Heading("Audit"), Bullets([f"{one.kind}: {one.message}" for one in benchmark.findings])]
    return [Paragraph(f"Audit: {_audit_verdict(benchmark)}.")] if benchmark.variants else []


def outputs_by_variant(benchmark: BenchmarkSummary) -> list[Block]:
    if not benchmark.comparisons or not benchmark.outputs:
        return []
    parts = []
    for agreement in Agreement:
        if names := [one.variant for one in benchmark.comparisons if one.outputs == agreement]:
            parts.append(f"{agreement} in {name_list(names)}")
    return [Paragraph(f"Outputs against the baseline: {'; '.join(parts)}.")]


def _unit(benchmark: BenchmarkSummary) -> str:
    """Some Datasets give several samples in one call."""
    return "batch" if benchmark.dataset.num_samples > benchmark.measurements else "sample"


def _audit_verdict(benchmark: BenchmarkSummary) -> str:
    samples = count(benchmark.audited_samples, _unit(benchmark))
    if not benchmark.audited_samples:
        return "the outputs were not checked against each other"
    if any(warning.kind == NoticeKind.NOT_AUDITED for warning in benchmark.warnings):
        return "the outputs were not checked against each other in full"
    if not benchmark.outputs_compared:
        return f"no fault within any one output on {samples}"
    if benchmark.outputs in (Agreement.IDENTICAL, Agreement.CLOSE):
        return f"the outputs agree on {samples}"
    return "the outputs could not all be checked against each other"


def measurement_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    if not benchmark.slowest and not benchmark.judged_end_to_end:
        return []
    slowest = []
    for sample in benchmark.slowest:
        which_pass = f" (--pass {sample.pass_index + 1})" if sample.pass_index else ""
        share = sample.leaf_us / max(sample.total_us, 1e-6)
        part = "most" if share > 0.5 else f"{share:.0%}"
        cost = f"{amount(sample.total_us)} µs in {sample.variant}, {part} of it {sample.leaf}"
        slowest.append(f"{sample.sample_id}{which_pass}: {cost}")
    measured = count(benchmark.measurements, _unit(benchmark))
    if benchmark.disturbed > benchmark.remeasured:
        # A stream cannot give a sample again, and on a saturated machine that is not tried.
        line = f"Disturbed: {benchmark.disturbed:,} of {measured}, whose times include a wait for the processor."
    else:
        still = f"; {benchmark.disturbed:,} stayed disturbed" if benchmark.disturbed else ""
        line = f"Disturbed and measured again: {benchmark.remeasured:,} of {measured}{still}."
    blocks: list[Block] = [Paragraph(line)]
    if benchmark.rechecked:
        blocks.append(Paragraph(f"Far from the usual ratio and measured again: {benchmark.rechecked:,} of {measured}."))
    if not slowest:
        return blocks
    return [
        *blocks,
        Paragraph("Slowest samples (to replay one, run profile with the same data options and --sample ID):"),
        Bullets(slowest),
    ]


def problem_blocks(failures: list[FailureSummary], warnings: list[Notice]) -> list[Block]:
    lines = [*map(_failure, failures), *(f"Warning: {warning.message}" for warning in warnings)]
    return [Bullets(lines)] if lines else []


def _failure(failure: FailureSummary) -> str:
    step = f" in {failure.step}" if failure.step else ""
    sample = f" on sample {failure.sample_id} (seed {failure.seed})" if failure.sample_id is not None else ""
    return f"FAILED: '{failure.variant}'{step}{sample}: {failure.message}"


def environment_lines(environment: Environment) -> Bullets:
    fields = defaultdict(lambda: "unknown", environment, gpu=f", {environment['gpu']}" if "gpu" in environment else "")
    return Bullets([line.format_map(fields) for line in _ENVIRONMENT])


def environment_blocks(summary: Summary) -> list[Block]:
    blocks = builds_blocks(summary.environment, summary.interpreters)
    return [*blocks, Code(summary.full_environment)] if summary.full_environment else blocks


def builds_blocks(environment: Environment, sides: dict[str, Environment]) -> list[Block]:
    blocks: list[Block] = [environment_lines(next(iter(sides.values()), environment))]
    if len(sides) > 1:
        keys = dict.fromkeys(key for side in sides.values() for key in side)
        rows = [[key, *(str(side.get(key, "")) for side in sides.values())] for key in keys]
        if differing := [row for row in rows if len(set(row[1:])) > 1]:
            blocks.append(Table(["differs", *sides], differing, "l" * (len(sides) + 1)))
        else:
            blocks.append(Paragraph(f"The versions and the machine are the same in {' and '.join(sides)}."))
    return blocks
