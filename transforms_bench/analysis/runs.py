"""Comparing two results that were measured apart."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..model.enums import Agreement, FindingKind
from ..model.errors import InputError
from ..model.ids import SampleId
from ..model.spec import is_user_file
from ..results.builds import pick_build
from ..results.identity import data_differences, environment_differences, study_differences
from ..results.schema import Benchmark, Record
from ..study.schema import Judging
from .comparisons import comparison
from .findings import name_list
from .notices import record_notices
from .pairs import Sides, threshold_of, verdict_rule
from .summarise import summarise_benchmark
from .summary import BenchmarkSummary, Finding, KernelsSummary, Summary
from .times import read_series, shown
from .wording import Notice, NoticeKind

_SIDES = ("old", "new")


def compare_runs(
    old: Record, new: Record, judging: Judging, old_build: str | None = None, new_build: str | None = None
) -> Summary:
    old = pick_build(old, old_build, "--old-build")
    new = pick_build(new, new_build, "--new-build")
    if any(record.interpreters and record.benchmarks[0].is_kernels() for record in (old, new)):
        raise InputError("kernels ran with --python, so name the builds to compare, with --old-build or --new-build.")
    picked = old_build is not None, new_build is not None
    earlier = {benchmark.task: benchmark for benchmark in old.benchmarks}
    pairs = [(earlier[benchmark.task], benchmark) for benchmark in new.benchmarks if benchmark.task in earlier]
    if len(old.benchmarks) == len(new.benchmarks) == 1 and not pairs:
        # A user's file may have been renamed; two built-in tasks are never the same thing.
        own = all(not path or is_user_file(path) for path in old.task_paths + new.task_paths)
        pairs = [(old.benchmarks[0], new.benchmarks[0])] if own else []
    benchmarks = [_compare(*pair, old, new, judging, len(pairs), picked) for pair in pairs]
    if not any(changes.entries for benchmark in benchmarks for changes in benchmark.changes):
        held = [", ".join(f"{b.task} ({name_list(b.names())})" for b in r.benchmarks) for r in (old, new)]
        remedy = "Compare runs of one study"
        if old.interpreters.keys() != new.interpreters.keys():
            remedy += ", and pick a build of a --python result with --old-build or --new-build"
        raise InputError(f"the results share no measured variant: OLD has {held[0]}, NEW has {held[1]}. {remedy}.")
    return Summary(
        benchmarks=benchmarks,
        environment=new.environment,
        interpreters={"old": old.environment, "new": new.environment},
        partial=not (old.is_finished() and new.is_finished()),
        threshold=threshold_of(judging, by_step=True),
        gated=judging.fail_on_regression,
        strict=judging.strict,
        separate_runs=True,
        warnings=list(_notices(old, new)),
        command=new.command,
        created=new.created,
    )


def _compare(
    before: Benchmark,
    after: Benchmark,
    old: Record,
    new: Record,
    judging: Judging,
    tasks: int,
    picked: tuple[bool, bool],
) -> BenchmarkSummary:
    summary = summarise_benchmark(after, new)
    earlier = summarise_benchmark(before, old)
    paired = old.study.data.seed == new.study.data.seed and before.dataset.fingerprint == after.dataset.fingerprint
    # A build that was picked still has its rounds, each with the bias of its own process.
    series = ({str(one.info.id): one for one in shown(read)} for read in map(read_series, (before, after), picked))
    sides = Sides(_SIDES, *series, apart=True, same_draws=paired)
    judge = verdict_rule(judging, list(sides.pairs.values()), True, tasks)
    summary.changes = [sides.changes(judge)]
    summary.confidence = judge.confidence
    found = [comparison(pair, judge, f"{name} @ new", f"{name} @ old") for name, pair in sides.pairs.items()]
    summary.comparisons = sorted(found, key=lambda one: -abs(one.ratio - 1))
    outputs = _compare_outputs(before, after) if paired else {}
    for one, name in zip(found, sides.pairs, strict=True):
        one.outputs = Agreement.worst(outputs.get(name, {}).values() or [Agreement.UNCHECKED])
    summary.audited_samples = len({sample for by_sample in outputs.values() for sample in by_sample})
    summary.findings = _changed_outputs(outputs, summary.audited_samples)
    summary.outputs_compared = bool(outputs)
    summary.outputs = earlier.outputs and summary.outputs and Agreement.worst(one.outputs for one in found)
    summary.control = None
    summary.loader = None
    summary.sweeps = []
    summary.nodes = []
    summary.slowest = []
    if (ours := summary.kernels) and (theirs := earlier.kernels):
        left_out = [
            replace(one, build=side) for side, some in zip(_SIDES, (theirs, ours), strict=True) for one in some.left_out
        ]
        inputs = list(dict.fromkeys(ours.inputs + theirs.inputs))
        summary.kernels = KernelsSummary(sorted({*ours.transforms, *theirs.transforms}), inputs, left_out)
    summary.failures = earlier.failures + summary.failures
    summary.warnings = _of_side("old", earlier.warnings) + _of_side("new", summary.warnings)
    shared = min((len(pair.new.keys) for pair in sides.pairs.values() if pair.paired), default=0)
    if 0 < shared < max(len(before.rows), len(after.rows)):
        summary.warnings.append(NoticeKind.SHARED_SAMPLES.notice(shared))
    return summary


def _of_side(side: str, notices: list[Notice]) -> list[Notice]:
    return [Notice(notice.kind, f"In the {side} run: {notice.message}") for notice in notices]


def _compare_outputs(before: Benchmark, after: Benchmark) -> dict[str, dict[SampleId, Agreement]]:
    """By variant and sample, from checksums alone."""
    earlier = {
        (one.sample_id, before.variants[n].id): out
        for one in before.audit
        if not one.added
        for n, out in one.outputs.items()
    }
    found: dict[str, dict[SampleId, Agreement]] = {}
    for audited in after.audit:
        for index, new in audited.outputs.items():
            if not audited.added and (old := earlier.get((audited.sample_id, after.variants[index].id))):
                whole = old.digest is not None and new.digest is not None
                changed = (old.shape, old.checksum) != (new.shape, new.checksum) or (whole and old.digest != new.digest)
                same = Agreement.IDENTICAL if whole and not new.opaque else Agreement.UNCHECKED
                found.setdefault(str(after.variants[index].id), {})[audited.sample_id] = (
                    Agreement.DIFFERENT if changed else same
                )
    return found


def _changed_outputs(outputs: dict[str, dict[SampleId, Agreement]], audited: int) -> list[Finding]:
    changed = [
        (sample, name) for name in outputs for sample, one in outputs[name].items() if one == Agreement.DIFFERENT
    ]
    if not changed:
        return []
    names = list(dict.fromkeys(name for _, name in changed))
    samples = len({sample for sample, _ in changed})
    message = (
        f"In {name_list(names)}, the output's checksum changed, on {samples} of {audited} audited samples. "
        "Rounding alone can do that: run both builds with --python to see by how much."
    )
    return [Finding(FindingKind.PIXELS, names, [], samples, message, across_builds=True)]


def _notices(old: Record, new: Record) -> Iterator[Notice]:
    yield NoticeKind.SEPARATE_RUNS.notice()
    for kind, differences in (
        (NoticeKind.OTHER_DATA, data_differences(old, new)),
        (NoticeKind.OTHER_MACHINE, environment_differences(old.environment, new.environment, machine=True)),
        (NoticeKind.OTHER_STUDY, study_differences(old, new)),
    ):
        if differences:
            yield kind.notice("; ".join(differences))
    for side, record in zip(_SIDES, (old, new), strict=True):
        yield from _of_side(side, list(record_notices(record)))
