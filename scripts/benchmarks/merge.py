"""Merging and reporting 100,000 samples from 100 shards. One real shard is measured, and copied with other ids."""

import argparse
import json
from pathlib import Path

from common import Targets, bench, main

SHARDS, SAMPLES, MEASURED = 100, 100_000, 50


def measure(_: argparse.Namespace, targets: Targets) -> None:
    bench("detection-ssdlite", "--num-samples", MEASURED, "--output", "real.json")
    record = json.loads(Path("real.json").read_text())
    (benchmark,) = record["benchmarks"]
    rows, audit = benchmark["rows"], benchmark["audit"]
    benchmark["dataset"]["size"], benchmark["planned"] = SAMPLES, SAMPLES // SHARDS
    Path("shards").mkdir()
    for shard in range(SHARDS):
        record["study"]["shard"], record["environment"]["host"] = f"{shard}/{SHARDS}", f"node{shard % 10}"
        benchmark["audit"] = audit[shard : shard + 1]
        positions = range(shard, SAMPLES, SHARDS)
        benchmark["rows"] = [{**rows[n // SHARDS % MEASURED], "sample_id": n, "position": n} for n in positions]
        Path(f"shards/shard-{shard}.json").write_text(json.dumps(record))
    merged = bench("merge", "shards", "--output", "merged.json")
    if "Results computed for 100_000 samples" not in merged.output:
        raise SystemExit(f"samples were lost:\n{merged.output}")
    targets.check(merged.seconds < 30, f"merge and its report take {merged.seconds:.1f} s", "30 s")
    targets.check(merged.peak_mb < 1000, f"and {merged.peak_mb:.0f} MB", "1 GB")


if __name__ == "__main__":
    main(measure)
