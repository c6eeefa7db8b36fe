"""The words for each verdict. Every report takes them from here."""

from collections import Counter
from collections.abc import Iterable

from ..analysis.findings import name_list
from ..analysis.summary import Ratio, Summary
from ..model.enums import Agreement, Verdict
from .numbers import interval

SURE = (Verdict.SLOWER, Verdict.FASTER)
_CLAIMS = {
    Verdict.FASTER: "'{}' is faster than '{}'",
    Verdict.SLOWER: "'{}' is slower than '{}'",
    Verdict.SAME: "'{}' is as fast as '{}', to within {:g}%",
    Verdict.UNCLEAR: "It is unclear whether '{}' is faster or slower than '{}'",
}
# Of the changes between two builds or runs.
_GROUPS = {
    Verdict.SLOWER: "regressed past {:g}%",
    Verdict.FASTER: "improved",
    Verdict.UNCLEAR: "unclear",
    Verdict.SAME: "within {:g}%",
    Verdict.SCREENED_OUT: "did not look changed",
}
# In a table with no room for words. A sure change needs none.
MARKS = {Verdict.UNCLEAR: "?", Verdict.SAME: "=", Verdict.SCREENED_OUT: "."}
_OUTPUTS = {
    Agreement.IDENTICAL: "The outputs are identical.",
    Agreement.CLOSE: "The outputs are close, but not bit for bit.",
    Agreement.UNCHECKED: "The outputs were not checked against each other in full.",
    Agreement.DIFFERENT: "The outputs differ, so the two may not do the same work.",
}


def claim(verdict: Verdict, new: str, old: str, threshold: float) -> str:
    return _CLAIMS[verdict].format(new, old, threshold)


def claim_of_several(verdict: Verdict, names: list[str]) -> str:
    return f"{name_list(names)} {'are' if names[1:] else 'is'} {'as fast' if verdict == Verdict.SAME else verdict}"


def times_as_long(found: Ratio) -> str:
    bounds = "too little was measured for an interval" if found.low is None else interval(found)
    return f"{found.ratio:.3f} times as long ({bounds})"


def times_as_fast(found: Ratio) -> str:
    bounds = f" ({1 / found.high:.2f} to {1 / found.low:.2f})" if found.low and found.high else ""
    return f"{1 / found.ratio:.2f} times as fast{bounds}"


def group_name(verdict: Verdict, threshold: float) -> str:
    return _GROUPS[verdict].format(threshold)


def tally(verdicts: Iterable[Verdict], threshold: float) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{counts[one]:,} {group_name(one, threshold)}" for one in _GROUPS if counts[one])


def outputs_sentence(agreements: Iterable[Agreement]) -> str:
    return _OUTPUTS[Agreement.worst(agreements)]


def gate_verdict(summary: Summary) -> tuple[str, str]:
    """Whether anything has regressed, over all tasks: its kind, and a sentence."""
    benchmarks = summary.benchmarks
    past = f"past {summary.threshold:g}%"
    if names := summary.regressions():
        return "regressed", f"Regressed {past}: {name_list(names)}."
    if summary.is_cut_short():
        return "cut-short", "Inconclusive: the run ended before it could judge what looked changed."
    if summary.gate_is_blind():
        return "not-judged", "The gate could judge nothing" + (" in at least one task." if benchmarks[1:] else ".")
    if names := summary.likely_regressions():
        return "likely-regressed", f"Inconclusive: {name_list(names)} may have regressed {past}, but that is not sure."
    verdicts = [verdict for benchmark in benchmarks for verdict in benchmark.verdicts()]
    counts = f" ({tally(verdicts, summary.threshold)})" if verdicts else ""
    if verdicts.count(Verdict.UNCLEAR) > len(verdicts) / 2 or summary.gate_is_unsure():
        return "inconclusive", f"Inconclusive: no sure regression {past}{counts}."
    return "no-regression", f"No sure regression {past}{counts}."
