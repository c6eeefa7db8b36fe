"""Does `loader --script` give the rate of a plain loop over the script's own training loader?

It takes turns with that loop, on real training set-ups and on the small scripts in --cases. Ultralytics must be
installed beside the `libraries` extra. Each ratio comes with its standard error: a shared machine needs many --runs.
"""

import re
import shutil
import statistics
import sys
from pathlib import Path

from common import bench, execute, main

SETUPS = Path(__file__).parents[2] / "tests" / "scripts" / "setups"
CASES = ["worker_init", "ready_batches", "buckets", "validates_first", "own_iterator", "costly_start", "slow_sampler"]
TRAINING_LOOP = re.compile(r"^    for .* in (?P<loader>.*):\n        .*backward\(\)$", re.MULTILINE)
PLAIN_LOOP = r"""
    import os, time
    loader, samples, start = \g<loader>, 0, time.perf_counter()
    for _ in range(3):
        for batch in loader:
            samples += len(batch[0] if isinstance(batch, list) else batch)
    open(os.environ["PLAIN_LOOP"], "w").write(str(samples / (time.perf_counter() - start)))
"""
TOLERANCE = 0.1


def real_setups(photos):
    def script(name, *arguments):
        return [sys.executable, SETUPS / f"with_{name}.py", *arguments]

    return {
        "Lightning": script("lightning", photos),
        "Trainer": script("trainer", photos),
        "timm, prefetcher": script("timm", photos),
        "timm, multi-epoch": script("timm", photos, "multi-epoch"),
        "Ultralytics": script("ultralytics", photos),
        "WebDataset": script("webdataset", photos),
        "WebDataset, batched": script("webdataset", photos, "batched"),
        "StatefulDataLoader": script("torchdata", photos),
        "Hydra": script("hydra", f"+folder={photos}", "hydra.job.chdir=true"),
        "torchrun": ["sh", SETUPS / "torchrun.sh", *script("torchrun", photos)],
    }


def plain_rate(command):
    execute("env", f"PLAIN_LOOP={Path('rate').absolute()}", *command)
    return float(Path("rate").read_text())


def reported_rate(command):
    options = ["--workers", 1, "--num-samples", 32, "--format", "json"]
    first = bench("loader", *options, "--command", "--", *command).benchmark()["loader"]["rates"][0]
    assert first["as_configured"]
    return first["samples_per_second"]


def measure(arguments, targets):
    photos = shutil.copytree(Path(arguments.coco, "train2017"), Path("photos/all").absolute()).parent
    commands = {name: (command, command) for name, command in real_setups(photos).items()}
    for name in (name for name in CASES if re.search(arguments.only, f"{name}.py")):
        script = Path(arguments.cases, f"{name}.py")
        Path(script.name).write_text(TRAINING_LOOP.sub(PLAIN_LOOP, script.read_text()))
        commands[script.name] = [sys.executable, script], [sys.executable, script.name]
    for name, (timed, plain) in commands.items():
        if re.search(arguments.only, name):
            pairs = [(reported_rate(timed), plain_rate(plain)) for _ in range(arguments.runs)]
            reported, true = map(statistics.mean, zip(*pairs, strict=True))
            ratios = [ours / loop for ours, loop in pairs]
            error = f" ± {statistics.stdev(ratios) / len(ratios) ** 0.5:.2f}" if len(ratios) > 1 else ""
            figure = f"{name}: {reported:,.0f} samples/s against the loop's {true:,.0f}: {reported / true:.2f}{error}"
            targets.check(abs(reported / true - 1) <= TOLERANCE, figure, f"within {TOLERANCE:.0%}")


if __name__ == "__main__":
    main(measure, coco=None, cases=None, runs=3, only="")
