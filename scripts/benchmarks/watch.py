"""Is the waiting share of `watch` the true one, what does watching cost, and are its findings right?

For the cost, an epoch has --copies of each image. --only chooses among the parts: shares, loops, trainers, weights,
cost, million, start, cases and setups. --timm names a checkout of timm, for its train.py. --pythons names further
interpreters with torch for `loops` and `weights`, with commas between them. Ultralytics must be installed for `setups`.
"""

import json
import re
import shutil
import statistics
import sys
import time
from pathlib import Path

from common import PROGRAM, bench, execute, main
from setups import SETUPS, real_setups

# A batch takes 40 ms. It prints the share that a plain clock gives, and when the first batch came.
WAITS = """
import sys, time, torch
from torch.utils.data import DataLoader, Dataset

class Noise(Dataset):
    def __len__(self):
        return 8 * int(sys.argv[4])

    def __getitem__(self, index):
        end = time.perf_counter() + 0.005
        while time.perf_counter() < end:
            pass
        return torch.rand(3, 8, 8)

if __name__ == "__main__":
    step_s, workers, method = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    weight = torch.ones(1, requires_grad=True)
    loader = DataLoader(Noise(), 8, num_workers=workers, multiprocessing_context=method if workers else None)
    body_s, first, start = 0, None, time.perf_counter()
    for batch in loader:
        given, first = time.perf_counter(), first or time.time()
        (batch * weight).mean().backward()
        time.sleep(step_s)
        body_s += time.perf_counter() - given
    print(1 - body_s / (time.perf_counter() - start), first)
"""
BATCH_S = 0.04
OWN_CLOCK = Path(__file__).parent / "own_clock"
LOOPS = "cycled phases restarted prefetched wrapped own_feed queued python_step step_in_generator"
# The machine's speed drifts by more than the cost, so single epochs take turns. Each has a process of its own, since
# the guard of files cannot be taken out of one. A watched epoch pays for what a command pays only in its first ones.
EPOCHS_IN_TURNS = """
import concurrent.futures, contextlib, json, multiprocessing, sys, time, torch, transforms_bench
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
dataset = datasets.ImageFolder(sys.argv[1], transforms.Compose([*steps, transforms.Normalize([0.5] * 3, [0.2] * 3)]))
torch.set_num_threads(1)
# Many small calls, as where a GPU does the work.
model = torch.nn.Sequential(*[torch.nn.Linear(3, 3) for _ in range(int(sys.argv[4]))])
optimizer = torch.optim.Adam(model.parameters())

def epoch(is_watched, seed, batches=10**9):
    torch.manual_seed(seed)
    with transforms_bench.watch(batches=batches, progress=False) if is_watched else contextlib.nullcontext():
        start = time.perf_counter()
        for images, _ in DataLoader(dataset, 16, shuffle=True, num_workers=int(sys.argv[2])):
            model(images[:, :, 0, 0]).mean().backward()
            optimizer.step()
        return time.perf_counter() - start

def in_child(*arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(epoch, *arguments).result()

epoch(True, 0, batches=None)
pairs = [{one: in_child(one, n) for one in (n % 2 == 0, n % 2 == 1)} for n in range(int(sys.argv[3]))]
print(json.dumps([pair[True] / pair[False] for pair in pairs]))
"""
SEEDED = """
import hashlib, random, sys, numpy, torch

class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 800

    def __getitem__(self, index):
        return torch.rand(8) + random.random() + numpy.random.rand()

if __name__ == "__main__":
    torch.manual_seed(0), random.seed(0), numpy.random.seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    loader = torch.utils.data.DataLoader(Noise(), 4, shuffle=True, num_workers=int(sys.argv[1]))
    for batch in (batch + random.random() for _ in range(2) for batch in loader):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    print(hashlib.sha256(b"".join(one.detach().numpy().tobytes() for one in model.parameters())).hexdigest())
"""
TINY_BATCHES = """
import resource, time, torch
from torch.utils.data import DataLoader

start, peaks = time.perf_counter(), []
for batch in DataLoader(range(1_000_000), None):
    if batch in (100_000, 999_999):
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
print(time.perf_counter() - start, peaks[1] - peaks[0])
"""
# Each case's finding, and its remedy as changes to its text.
CASES = {
    "epoch_start.py": ("epoch-start", {'"spawn"': '"spawn", persistent_workers=True'}),
    "slow_sampler.py": ("slow-sampler", {"time.sleep(0.045)": "pass"}),
    "slow_collate.py": ("slow-collate", {"torch.tensor(samples)": "torch.from_numpy(np.stack(samples))"}),
    "memory_growth.py": (
        "memory-growth",
        {'[f"{index:0250d}" for': '__import__("numpy").array([b"%0250d" % index for', "(1_000_000)]": "(1_000_000)])"},
    ),
    "oversubscribed.py": ("oversubscribed", {"4 * os.cpu_count()": "1"}),
    "repeated_samples.py": ("repeated-samples", {"range(96)": "range(torch.utils.data.get_worker_info().id, 96, 2)"}),
    "repeated_draws.py": ("repeated-draws", {"self.generator.random(image.shape, np.float32)": "np.random.rand()"}),
    "slow_storage.py": ("slow-storage", {"else 0.004": "else 0"}),
}


def watched(*command, options=()):
    bench("watch", *options, "--output", "watched.json", "--overwrite", "--", *command)
    return json.loads(bench("report", "watched.json", "--format", "json").output)["watched"]


def kinds(*command, options=()):
    loaders = watched(*command, options=options)["loaders"]
    assert any(loader["trains"] for loader in loaders), command
    # That one is true of any loader with one worker that is waited for. causes.py checks it.
    return sorted({finding["kind"] for loader in loaders for finding in loader["findings"]} - {"few-workers"})


def step_for(share, workers):
    """The step with which the loop would wait so much, were it not for the workers' start."""
    if workers:
        return BATCH_S / workers * (1 - share) if share else 0.2
    return BATCH_S * (1 - share) / share if share else 2


def shares(arguments, targets):
    for workers, method in [(0, "fork"), (1, "fork"), (2, "fork"), (1, "spawn"), (2, "spawn")]:
        for share in (0, 0.3, 0.75):
            step_s = step_for(share, workers)
            # Spawning takes seconds, which a short run would mostly consist of.
            seconds = 30 if method == "spawn" else 8
            batches = round(seconds * (1 - share) / step_s)
            command = [sys.executable, "waits.py", step_s, workers, method, batches]
            true = float(execute(*command).output.split()[0])
            found = watched(*command)["wait_share"]
            figure = f"{workers} workers, {method}: {found:.1%} against {true:.1%} unwatched"
            targets.check(abs(found - true) <= 0.03, figure, "within 3 points")


def pythons(arguments):
    return [sys.executable, *filter(None, arguments.pythons.split(","))]


def version(python):
    return execute(python, "--version").output.strip()


def check_own_clock(targets, name, *command):
    """The command prints its true share last."""
    true = float(bench("watch", "--output", "watched.json", "--overwrite", "--", *command).output.split()[-1])
    found = json.loads(bench("report", "watched.json", "--format", "json").output)["watched"]["wait_share"]
    targets.check(abs(found - true) <= 0.03, f"{name}: {found:.1%} against its own {true:.1%}", "within 3 points")


def loops(arguments, targets):
    for python in pythons(arguments):
        for case in [*(f"loops.py {name}" for name in LOOPS.split()), "ranks.py"]:
            file, *words = case.split()
            check_own_clock(targets, f"{version(python)}, {case}", python, Path(arguments.cases, file), *words)


def trainers(arguments, targets):
    check_own_clock(targets, "Lightning", sys.executable, OWN_CLOCK / "with_lightning.py", "photos")
    for feed in ("webdataset", "nodes"):
        check_own_clock(targets, feed, sys.executable, OWN_CLOCK / "after_loader.py", "photos", feed)
    if arguments.timm:
        options = "--data-dir photos --model test_resnet --num-classes 2 --img-size 128 -b 16 -j 1 --device cpu"
        options += " --epochs 6 --warmup-epochs 0 --aa rand-m9 --reprob 0.5"
        command = "env", "OMP_NUM_THREADS=1", sys.executable, OWN_CLOCK / "with_timm.py", arguments.timm
        check_own_clock(targets, "timm's train.py", *command, *options.split())


def weights(arguments, targets):
    Path("seeded.py").write_text(SEEDED)
    for python in pythons(arguments):
        for workers in (0, 1, 2):
            command = python, "seeded.py", workers
            with_watch = bench("watch", "--batches", 10**6, "--output", "watched.json", "--overwrite", "--", *command)
            found = json.loads(bench("report", "watched.json", "--format", "json").output)["watched"]
            is_same = with_watch.output == execute(*command).output
            figure = f"{version(python)}, {workers} workers: {found['training']['batches']} batches watched"
            targets.check(is_same and found["training"]["batches"] == 400, figure, "400, and the same weights")


def cost(arguments, targets):
    Path("epochs.py").write_text(EPOCHS_IN_TURNS)
    for name in range(arguments.copies):
        shutil.copytree("photos/all", f"copies/{name}")
    for workers in (0, 1, 2):
        command = sys.executable, "epochs.py", "copies", workers, arguments.pairs, arguments.layers
        ratios = json.loads(execute(*command).output)
        error = statistics.stdev(ratios) / len(ratios) ** 0.5
        mean = statistics.geometric_mean(ratios)
        figure = f"{workers} workers: a watched epoch takes {mean - 1:+.1%} ± {error:.1%}"
        targets.check(mean <= 1.02, figure, "at most 2%")
    idle = [bench("watch", "--", "sleep", seconds).processor_seconds for seconds in (0, 60)]
    share = (idle[1] - idle[0]) / 60
    targets.check(share <= 0.01, f"the waiting command itself uses {share:.2%} of a processor", "at most 1%")


def million(arguments, targets):
    Path("tiny.py").write_text(TINY_BATCHES)
    plain_s, _ = map(float, execute(sys.executable, "tiny.py").output.split())
    seconds, grown_mb = map(float, bench("watch", "--output", "tiny.json", sys.executable, "tiny.py").output.split())
    result_kb = Path("tiny.json").stat().st_size / 1000
    figure = (
        f"a million batches: {seconds - plain_s:.0f} µs more each, {grown_mb:+.0f} MB, a result of {result_kb:.0f} kB"
    )
    targets.check(grown_mb < 10 and result_kb < 1000, figure, "under 10 MB and 1 MB")


def start(arguments, targets):
    def first_batch_s(*prefix):
        launched = time.time()
        output = execute(*prefix, sys.executable, "waits.py", 0, 1, "fork", 2).output
        return float(output.split()[1]) - launched

    delay_s = statistics.median(first_batch_s(*PROGRAM, "watch", "--") - first_batch_s() for _ in range(9))
    targets.check(delay_s < 1, f"the first batch comes {delay_s:.2f} s later", "under 1 s")


def cases(arguments, targets):
    for step_ms in (10, 28, 60):
        found = kinds(sys.executable, Path(arguments.cases, "waits.py"), step_ms)
        targets.check(not found, f"waits.py {step_ms}: {found}", "none")
    for name, (kind, remedy) in CASES.items():
        script = Path(SETUPS.parent if kind == "slow-storage" else arguments.cases, name)
        text = script.read_text()
        for old, new in remedy.items():
            assert old in text, name
            text = text.replace(old, new)
        Path("mended.py").write_text(text)
        found = kinds(sys.executable, script)
        mended = kinds(sys.executable, "mended.py")
        targets.check(found == [kind] and not mended, f"{name}: {found}, and {mended} with the remedy", kind)


def setups(arguments, targets):
    for name, command in real_setups(Path("photos").absolute()).items():
        found = kinds(*command, options=("--batches", 40))
        targets.check(not found, f"{name}: {found}", "none")


def measure(arguments, targets):
    shutil.copytree(Path(arguments.coco, "train2017"), "photos/all")
    Path("waits.py").write_text(WAITS)
    for part in (shares, loops, trainers, weights, cost, million, start, cases, setups):
        if re.search(arguments.only, part.__name__):
            part(arguments, targets)


if __name__ == "__main__":
    main(measure, coco=None, cases=None, pairs=20, copies=4, layers=100, only="", timm="", pythons="")
