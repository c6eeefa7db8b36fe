"""Every step and Total of one side against the other: two builds in one run, or two runs."""

from .pairs import Judge, Pair
from .summary import Change, Changes, Unmatched
from .times import Series


class Sides:
    """The series of each side, by the name that the two have in common."""

    def __init__(self, names: tuple[str, str], old: dict[str, Series], new: dict[str, Series], **how: bool) -> None:
        self.names, self.old, self.new = names, old, new
        self.pairs = {name: Pair(new[name], old[name], **how) for name in new if name in old}

    def changes(self, judge: Judge) -> Changes:
        entries, unmatched = [], []
        for variant in self.old | self.new:
            if (pair := self.pairs.get(variant)) is None:
                unmatched.append(Unmatched(variant, None, self.names[variant in self.new]))
                continue
            before, after = pair.old.columns, pair.new.columns
            for step in before | after:
                if step in before and step in after:
                    means = float(before[step].mean()), float(after[step].mean())
                    entries.append(Change(*judge.compare(pair, step).fields(), variant, step, *means))
                else:
                    unmatched.append(Unmatched(variant, step, self.names[step in after]))
        entries.sort(key=lambda entry: -abs(entry.ratio - 1))
        return Changes(*self.names, entries, unmatched)
