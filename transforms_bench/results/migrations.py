"""Results of version 1, which named variants by their printed names and kept only the attempts that were used."""

import zlib
from typing import Any

from ..model.ids import format_point
from ..model.snapshot import Snapshot

Fields = dict[str, Any]


def first_checksum(snapshot: Snapshot) -> int:
    """As version 1 took it, so that `compare` can still hold a new result against an old one."""
    image, boxes, plane = snapshot.scene()
    if image is None:
        return 0
    labels = snapshot.leaves.get('[1]["labels"]')
    checksum = zlib.crc32(image[..., ::3, ::3].tobytes())
    for array in (boxes if boxes is None else boxes.astype(float), labels.values if labels else None, plane):
        checksum = checksum if array is None else zlib.crc32(array.tobytes(), checksum)
    return checksum


def upgrade(record: Fields) -> Fields:
    benchmarks = [_benchmark(benchmark) for benchmark in record["benchmarks"]]
    loaders = [benchmark["loader"] for benchmark in record["benchmarks"] if benchmark["loader"]]
    study = record["study"] | (_loader_options(loaders) if loaders else {})
    return record | {"version": 2, "study": study, "benchmarks": benchmarks}


def _loader_options(loaders: list[Fields]) -> Fields:
    cells = [cell for loader in loaders for cell in loader["cells"]]
    options = {key: loaders[0][key] for key in ("start_method", "target_rate")}
    return options | ({"workers": sorted({cell["workers"] for cell in cells})} if cells else {})


def _benchmark(old: Fields) -> Fields:
    places = {variant["name"]: index for index, variant in enumerate(old["variants"])}

    def failures(listed: list[Fields]) -> list[Fields]:
        return [failure | {"variant": places[failure["variant"]]} for failure in listed]

    new = old | {
        "variants": [_variant(variant) for variant in old["variants"]],
        "failures": failures(old["failures"]),
        "audit": [_audited(audited, places) for audited in old["audit"]],
        "rows": [_row(row) for row in old["rows"]],
    }
    if loader := old["loader"]:
        new["loader"] = loader | {"failures": failures(loader["failures"])}
        new["epochs"] = [
            cell | {"variant": places[cell["variant"]], "seconds": seconds}
            for cell in loader["cells"]
            for seconds in cell["seconds"]
        ]
    return new


def _variant(old: Fields) -> Fields:
    point = format_point(old["point"])
    return {
        "id": {"name": old["series"], "point": point, "build": old["interpreter"], "twin": old["control"]},
        "labels": old["labels"] | old["point"],
        "steps": [{"name": name} for name in old["steps"]],
    }


def _audited(old: Fields, places: dict[str, int]) -> Fields:
    observations = [
        seen | {side: [places[name] for name in seen[side]] for side in ("variants", "against")}
        for seen in old["observations"]
    ]
    outputs = {places[name]: output for name, output in old["outputs"].items()}
    return old | {"outputs": outputs, "observations": observations}


def _row(old: Fields) -> Fields:
    attempts = [[index, times] for index, times in enumerate(old["times_ns"]) if times is not None]
    return old | {"attempts": attempts, "repeats": old["attempts"] - 1}
