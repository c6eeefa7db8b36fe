"""Whether two results measured the same thing in the same place."""

from dataclasses import asdict
from typing import Any

import msgspec

from ..model.enums import ChoiceReason
from ..model.errors import InputError
from ..model.files import digest_of_code
from ..model.interfaces import Import
from .schema import DataInfo, Environment, Record
from .store import encode_json

MACHINE_FIELDS = ("cpu", "cpu_capability", "cpus", "gpu", "os", "host")


def _stored(value: Any) -> Any:
    """As it would come back from a file."""
    return msgspec.json.decode(encode_json(value))


def study_differences(old: Record, new: Record) -> list[str]:
    """Leaves the data out: see `data_differences`."""
    found = []
    loader = any(benchmark.loader for benchmark in old.benchmarks)
    earlier, later = _stored([record.study.measured(loader) for record in (old, new)])
    for field, before in earlier.items():
        after = later[field]
        if field == "python":  # The environments say more than the paths.
            before = list(before)
            after = list(after)
        if before != after:
            found.append(field if field in ("variants", "sweep") else f"{field} ({before} against {after})")
    first_commit, second_commit = (record.against.commit[:10] if record.against else "none" for record in (old, new))
    if first_commit != second_commit:
        found.append(f"--against ({first_commit}, and then {second_commit})")
    elif old.against and new.against and old.against.digest != new.against.digest:
        found.append("the working tree")
    tasks = [[benchmark.task for benchmark in record.benchmarks] for record in (old, new)]
    if _stored(tasks[0]) != _stored(tasks[1]):
        return [*found, f"tasks ({', '.join(tasks[0])} against {', '.join(tasks[1])})"]
    for first, second in zip(old.benchmarks, new.benchmarks, strict=True):
        if first.digest != second.digest:
            found.append(f"the code of {first.task} or its neighbours")
        elif not found and _stored(list(map(asdict, first.variants))) != _stored(list(map(asdict, second.variants))):
            found.append(f"the variants of {first.task}")
        # Two scripts may each have a module of one name.
        now: dict[tuple[str | None, str], set[str]] = {}
        for one in second.imports:
            now.setdefault((one.build, one.name), set()).add(one.digest)
        found += _modules(
            [one for one in first.imports if one.digest not in now.get((one.build, one.name), {one.digest})]
        )
    return found


def _modules(changed: list[Import]) -> list[str]:
    return list(dict.fromkeys(f"the module {one.name} ({one.path})" for one in changed))[:3]


def _changed_on_disk(earlier: Record, fresh: Record) -> list[str]:
    """The modules that only a step imports, which the fresh run has not yet met."""
    if fresh.against:
        return []  # Its commit and digest cover them, and the commit's own files are gone.
    met = {(one.build, one.name) for benchmark in fresh.benchmarks for one in benchmark.imports}
    later = [one for benchmark in earlier.benchmarks for one in benchmark.imports if (one.build, one.name) not in met]
    return _modules([one for one in later if digest_of_code(one.path) != one.digest])


def data_differences(old: Record, new: Record) -> list[str]:
    datasets = {benchmark.task: benchmark.dataset for benchmark in old.benchmarks}
    found = []
    for benchmark in new.benchmarks:
        before = datasets.get(benchmark.task)
        after = benchmark.dataset
        if before and before.fingerprint != after.fingerprint:
            found.append(f"the samples of {benchmark.task} ({_how_samples_differ(before, after)})")
        elif before and _taken(before) != _taken(after):
            found.append(f"the DataLoader that was taken of {benchmark.task}")
    return found


def _how_samples_differ(before: DataInfo, after: DataInfo) -> str:
    if before.kind != after.kind:
        return f"{before.kind} against {after.kind}"
    if before.size != after.size:
        return f"{before.size:,} against {after.size:,}"
    return "as many, but not the same"


def _taken(data: DataInfo) -> list[int]:
    """A result that does not say took its script's --nth-loader, which is compared among the options."""
    return [one.taken.number for one in data.loaders if one.taken.number > 1 and one.reason != ChoiceReason.ASKED_FOR]


def differing_fields(old: Environment, new: Environment, machine: bool) -> list[str]:
    """Among the machine's fields, or else the software's."""
    return [key for key in old | new if (key in MACHINE_FIELDS) == machine and old.get(key) != new.get(key)]


def environment_differences(old: Environment, new: Environment, machine: bool) -> list[str]:
    return [f"{key} ({old.get(key)} against {new.get(key)})" for key in differing_fields(old, new, machine)]


def software_differences(old: Record, new: Record) -> list[str]:
    found = environment_differences(old.environment, new.environment, machine=False)
    for name in list(old.interpreters)[1:]:
        differences = environment_differences(old.interpreters[name], new.interpreters.get(name, {}), machine=False)
        found += [f"{difference} in {name}" for difference in differences]
    return found


def continue_from(earlier: Record, fresh: Record, path: str) -> tuple[Record, int]:
    """The record that --resume goes on with, and this machine's index among its nodes."""
    found = study_differences(earlier, fresh) + data_differences(earlier, fresh) + _changed_on_disk(earlier, fresh)
    before = earlier.study.measuring.shard
    after = fresh.study.measuring.shard
    if before != after or earlier.shard_count:
        found.append(f"shard ({before or 'none'} against {after or 'none'})")
    what = "study"
    if not found:
        what = "environment"
        found = software_differences(earlier, fresh)
        # A requeued shard may land on any node. Each of its samples is still paired on one.
        if not after:
            found += environment_differences(earlier.environment, fresh.environment, machine=True)
    if found:
        raise InputError(
            f"cannot resume {path}: it is of another {what}, and differs in {'; '.join(found)}. "
            "Repeat its command where it ran, or choose another --output."
        )
    earlier.study = fresh.study
    earlier.full_environment = earlier.full_environment or fresh.full_environment
    return earlier, earlier.node_index(fresh.environment)
