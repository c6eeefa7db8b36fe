"""Every step of one build or run against the same step of another."""

from dataclasses import dataclass

from .pairs import Pair, VerdictRule
from .summary import Change, Changes, Unmatched
from .times import Series


@dataclass
class NamedSeries:
    """One build or one run: its series, by the names that they have on the other side too."""

    name: str
    series: dict[str, Series]


def list_changes(old: NamedSeries, new: NamedSeries, pairs: dict[str, Pair], rule: VerdictRule) -> Changes:
    entries = []
    unmatched = []
    for variant in old.series | new.series:
        pair = pairs.get(variant)
        if pair is None:
            unmatched.append(Unmatched(variant, None, new.name if variant in new.series else old.name))
            continue
        before = pair.old.judged_columns()
        after = pair.new.judged_columns()
        for step in before | after:
            if step in before and step in after:
                entries.append(_change(pair, variant, step, rule))
            else:
                unmatched.append(Unmatched(variant, step, new.name if step in after else old.name))
    entries.sort(key=lambda entry: -abs(entry.ratio - 1))
    return Changes(old.name, new.name, entries, unmatched)


def _change(pair: Pair, variant: str, step: str, rule: VerdictRule) -> Change:
    info = pair.new.info
    transforms = {span.name: span.transform or span.name for span in info.steps}
    return Change(
        *rule.compare(pair, step).fields(),
        variant=variant,
        step=step,
        old_us=float(pair.old.column(step).mean()),
        new_us=float(pair.new.column(step).mean()),
        transform=transforms.get(step),
        input=info.group.column or None,
    )
