"""The study: every option, in small groups.

A field here is a flag, a key of a study file and a keyword of the API, with its help and its limits. An option is
`measured` if two runs that differ in it cannot be resumed or merged.
"""

import sys
from functools import cache
from typing import Annotated as A
from typing import Any, ClassVar

import msgspec

from ..runtime.model.names import API_VERSIONS, DECODERS, INPUT_TYPES, Format, Kind
from ..runtime.model.tasks import KERNELS
from . import parse
from .parse import Option

DEFAULT_NUM_SAMPLES = 1000
MOST_SAMPLES = 2_000_000
MOST_ROUNDS = 1000
DEFAULT_ROUNDS = 8
# Fewer, since each runs the scripts' whole set-up again.
SCRIPT_ROUNDS = 4
GATE_MOST_ROUNDS = 24
# The builds of --against.
OLD, NEW = "old", "new"
SOURCE_FIELDS = ("coco", "split", "annotations", "images", "samples", "synthetic")


class OptionGroup(msgspec.Struct):
    """Options that belong together, each as a field that is annotated with its Option."""

    # Its heading in --help.
    title: ClassVar[str]


class What(OptionGroup):
    """The options that say which variants are timed."""

    title = "what is timed"

    # Names of built-in tasks and paths of .py files.
    tasks: A[list[str], Option(parse=parse.texts)] = []
    script: A[
        list[str],
        Option(
            "a training script, whose training DataLoader is measured; its own arguments go last, after --; "
            "repeat it to compare two",
            metavar="FILE",
            repeatable=True,
            parse=parse.listed,
            path=True,
        ),
    ] = []
    script_args: A[list[str], Option(measured=True, parse=parse.texts)] = []
    command: A[
        list[str],
        Option(
            "in place of --script: the command after -- starts the training, as in: --command -- torchrun train.py",
            follows_dashes=True,
            measured=True,
            parse=parse.command_words,
        ),
    ] = []
    nth_loader: A[
        int | None,
        Option(
            "with --script or --command: its N-th DataLoader (default: the one that trains)",
            metavar="N",
            least=1,
            measured=True,
        ),
    ] = None
    apply: A[
        str | None,
        Option(
            "with --script or --command: compare the DataLoader with and without this file's speed_up, from tune",
            metavar="FILE.py",
            measured=True,
            path=True,
        ),
    ] = None
    name: A[str | None, Option()] = None
    kind: A[Kind | None, Option(choices=tuple(Kind))] = None
    input_types: A[
        list[str],
        Option(
            "of a built-in task's variants, only those on these types of image: Tensor,PIL,Datapoint",
            metavar="LIST",
            repeatable=True,
            measured=True,
            parse=parse.some_of("--input-types", INPUT_TYPES),
        ),
    ] = []
    api_versions: A[
        list[str],
        Option(
            "only those from torchvision.transforms (v1) or torchvision.transforms.v2: v1,v2",
            metavar="LIST",
            repeatable=True,
            measured=True,
            parse=parse.some_of("--api-versions", API_VERSIONS),
        ),
    ] = []
    target_keys: A[
        list[str],
        Option(
            "what v2 builds for detection: default, all, or a list such as boxes,masks,labels; repeat it to compare",
            metavar="KEYS",
            repeatable=True,
            measured=True,
            parse=parse.target_key_settings,
        ),
    ] = []
    like_for_like: A[
        bool,
        Option("v1 builds only v2's targets, and COCO's crowd annotations and empty boxes are removed", measured=True),
    ] = False
    decoders: A[
        list[str],
        Option(
            f"time each variant with each of these decoders: {','.join(DECODERS)}",
            metavar="LIST",
            repeatable=True,
            measured=True,
            parse=parse.some_of("--decoders", DECODERS, ordered=False),
        ),
    ] = []
    only: A[
        list[str],
        Option(
            "with kernels: the transforms whose names match, such as 'Resize,*Crop'",
            metavar="PATTERN,...",
            repeatable=True,
            measured=True,
            parse=parse.words,
        ),
    ] = []
    variants: A[list[dict[str, Any]], Option(measured=True)] = []
    setup: A[list[Any], Option(measured=True, parse=parse.setup_steps)] = []
    sweep: A[dict[str, list[Any]], Option(measured=True, parse=parse.sweep_axes)] = {}

    def runs_script(self) -> bool:
        return bool(self.script or self.command)


class Data(OptionGroup):
    """The options that say which samples are used."""

    title = "data (default: COCO_ROOT if it is set, else synthetic)"

    coco: A[
        str | None,
        Option("a dataset's folder, in any of the usual COCO layouts", metavar="ROOT", path=True),
    ] = None
    split: A[str | None, Option("which of its datasets (default train2017 or train)", metavar="NAME")] = None
    annotations: A[str | None, Option("a COCO .json file", metavar="FILE", path=True)] = None
    images: A[
        str | None,
        Option("a folder of images to classify, or the images of --annotations", metavar="DIR", path=True),
    ] = None
    samples: A[str | None, Option("a sample file from the cache command", metavar="FILE", path=True)] = None
    synthetic: A[bool, Option("generated data, even if COCO_ROOT is set")] = False
    keep_mode: A[
        bool,
        Option(
            "give the steps each image in its file's own mode, such as grey, and not as RGB",
            measured=True,
        ),
    ] = False
    num_samples: A[int | None, Option(f"default {DEFAULT_NUM_SAMPLES}", metavar="N", least=1, most=MOST_SAMPLES)] = None
    seed: A[int, Option("of the draw and the augmentations", metavar="N", least=0, measured=True)] = 0
    cache_dir: A[
        str | None, Option("default: TRANSFORMS_BENCH_CACHE, else the user's cache", metavar="DIR", path=True)
    ] = None

    def samples_asked(self) -> int | None:
        """None for all that a sample file holds."""
        if self.num_samples:
            return self.num_samples
        return None if self.samples else DEFAULT_NUM_SAMPLES


class Measuring(OptionGroup):
    """The options that say how long and how precisely a run measures."""

    title = "measuring"

    control: A[
        bool, Option("show the noise, by timing the baseline against a copy of itself (doubles the run)", measured=True)
    ] = False
    precision: A[
        float | None,
        Option("measure until each ratio is known to within this", metavar="PERCENT", positive=True, measured=True),
    ] = None
    max_passes: A[
        int,
        Option(
            "the most passes over the samples that --precision makes", metavar="N", least=1, most=1000, measured=True
        ),
    ] = 10
    budget: A[float | None, Option("stop measuring after this time", metavar="SECONDS", positive=True)] = None
    rounds: A[
        int | None,
        Option(
            f"how often each build, or each of several scripts, is started afresh (default {DEFAULT_ROUNDS}; "
            f"{SCRIPT_ROUNDS} for scripts; as many as a gate needs)",
            metavar="N",
            least=2,
            most=MOST_ROUNDS,
            measured=True,
        ),
    ] = None
    audit_samples: A[int, Option("on how many samples the variants' outputs are compared", metavar="N", least=0)] = 24
    shard: A[str | None, Option("measure only shard I of N, from 0", metavar="I/N", parse=parse.shard)] = None

    def shard_numbers(self) -> tuple[int, int]:
        index, _, count = (self.shard or "0/1").partition("/")
        return int(index), int(count)

    def positions(self, samples: int) -> range:
        index, count = self.shard_numbers()
        return range(index, samples, count)


class Process(OptionGroup):
    """The options of the process that runs the steps."""

    title = "the process that runs the steps"

    threads: A[
        list[int],
        Option(
            "torch's threads; a list such as 1,2,4 times each",
            metavar="N",
            measured=True,
            parse=parse.counts("--threads", least=1),
        ),
    ] = msgspec.field(default_factory=lambda: [1])
    time_limit: A[
        float,
        Option("give up a variant that takes longer on one sample", metavar="SECONDS", positive=True),
    ] = 60.0
    device: A[
        str,
        Option(
            "cuda moves each sample to the GPU once it is a tensor",
            measured=True,
            choices=("cpu", "cuda"),
        ),
    ] = "cpu"
    cold_heap: A[
        bool, Option("do not keep freed memory mapped: page faults then count, at the cost of noise", measured=True)
    ] = False
    loop: A[
        bool, Option("for steps of a few µs: call them many times on each sample, and keep the median", measured=True)
    ] = False
    against: A[
        str | None,
        Option(
            "compare the working tree of the git repository that you stand in with this commit",
            metavar="REV",
        ),
    ] = None
    python: A[
        dict[str, str],
        Option(
            "run in this interpreter, environment or wrapper script; repeat it to compare builds with the first",
            metavar="NAME=PATH",
            repeatable=True,
            measured=True,
            parse=parse.interpreters,
        ),
    ] = {}

    def builds(self) -> dict[str, str]:
        """By its name, the interpreter of each. There is none where the steps run in this process."""
        if self.against is None:
            return self.python
        return dict.fromkeys((OLD, NEW), next(iter(self.python.values()), sys.executable))


class Loading(OptionGroup):
    """The options of the DataLoaders that `loader` measures."""

    title = "DataLoader"

    workers: A[
        list[int],
        Option(
            "worker counts",
            metavar="LIST",
            measured=True,
            parse=parse.worker_counts,
        ),
    ] = msgspec.field(default_factory=lambda: [0, 1, 2])
    batch_size: A[
        int | None,
        Option("default: the DataLoader's own, else 16", metavar="N", least=1, most=65_536),
    ] = None
    loader_rounds: A[
        int,
        Option("timed epochs of each loader", metavar="N", flag="--epochs", least=1, most=1000),
    ] = 3
    epoch_limit: A[
        float,
        Option(
            "cut an epoch of your own DataLoader short after this time", metavar="SECONDS", positive=True, measured=True
        ),
    ] = 10.0
    start_method: A[
        str | None,
        Option(
            "default: the DataLoader's own, else the platform's", choices=("fork", "spawn", "forkserver"), measured=True
        ),
    ] = None
    target_rate: A[float | None, Option("say how many workers give RATE samples/s", metavar="RATE", least=1)] = None


class Judging(OptionGroup):
    """The options that turn ratios into verdicts and an exit status."""

    title = "verdicts"

    baseline: A[
        str | None,
        Option("a variant's name or letter (default: the first)", metavar="NAME"),
    ] = None
    threshold: A[
        float | None,
        Option(
            "the least change that counts (default 2; 5 between builds or runs, and for the gate)",
            metavar="PERCENT",
            least=0,
        ),
    ] = None
    fail_on_regression: A[
        bool, Option("a gate: exit 1 on a sure regression past the threshold, and 3 on a likely one")
    ] = False
    strict: A[bool, Option("with the gate: exit 3 if there is no sure regression, but anything is unclear")] = False


class Saving(OptionGroup):
    """The options that say where the result goes and how it is reported."""

    title = "output"

    output: A[
        str | None,
        Option(
            "where to save the result, as JSON (default: a new file under results/)",
            metavar="FILE",
            path=True,
        ),
    ] = None
    resume: A[bool, Option("continue the unfinished result in --output")] = False
    overwrite: A[bool, Option("replace the file in --output")] = False
    format: A[
        Format,
        Option("of the report", choices=tuple(Format)),
    ] = Format.TEXT
    brief: A[bool, Option("print only the answer")] = False
    verbose: A[bool, Option("print all the details too, such as the environment")] = False
    full_env: A[bool, Option("show torch's whole collect_env, recorded by the run")] = False


class Scheduler(OptionGroup):
    """The options of `submit`, which a study holds in its [slurm] table."""

    title = "scheduler"

    shards: A[
        int | None,
        Option("how many jobs share the samples", metavar="N", least=1, most=parse.MOST_SHARDS),
    ] = None
    folder: A[
        str | None, Option("for the frozen study, shards and logs; every node must see it", metavar="DIR", path=True)
    ] = None
    executor: A[str, Option("local runs the shards here, one after the other", choices=("slurm", "local"))] = "slurm"
    partition: A[str | None, Option("as for sbatch")] = None
    account: A[str | None, Option("as for sbatch")] = None
    constraint: A[str | None, Option("as for sbatch")] = None
    time: A[str, Option("for each shard, in minutes or as for sbatch", metavar="TIME", parse=str)] = "60"
    mem: A[str | None, Option("for each shard, such as 8G", metavar="SIZE", parse=str)] = None
    cpus: A[int | None, Option("for each shard (default: --threads)", metavar="N", least=1)] = None
    gpus: A[int | None, Option("for each shard (default 1 with --device cuda)", metavar="N", least=0)] = None
    exclusive: A[bool, Option("ask for whole nodes, which are the quietest")] = False
    array_parallelism: A[int | None, Option("run at most N shards at once", metavar="N", least=1)] = None
    setup: A[
        list[str], Option("a shell line to run first; repeatable", metavar="LINE", repeatable=True, parse=parse.listed)
    ] = []
    sbatch: A[
        dict[str, str | int | bool],
        Option("any sbatch option; repeatable", metavar="NAME[=VALUE]", repeatable=True, parse=parse.sbatch_options),
    ] = {}


FLAT_GROUPS = (What, Data, Measuring, Process, Loading, Judging, Saving)


@cache
def options_of(*groups: type[OptionGroup]) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for group in groups for name, hint in group.__annotations__.items()}


class Study:
    """The values of all options, by group.

    Files hold the options flat, as users write them, so that they can be grouped anew without a migration.
    """

    def __init__(self, **values: Any) -> None:
        self.what = msgspec.convert(values, What)
        self.data = msgspec.convert(values, Data)
        self.measuring = msgspec.convert(values, Measuring)
        self.process = msgspec.convert(values, Process)
        self.loading = msgspec.convert(values, Loading)
        self.judging = msgspec.convert(values, Judging)
        self.saving = msgspec.convert(values, Saving)
        self.slurm = msgspec.convert(values.get("slurm", {}), Scheduler)

    def values(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for group in (self.what, self.data, self.measuring, self.process, self.loading, self.judging, self.saving):
            values |= msgspec.structs.asdict(group)
        values["slurm"] = msgspec.structs.asdict(self.slurm)
        return values

    def replace(self, **changes: Any) -> "Study":
        return Study(**self.values() | changes)

    def rounds(self) -> int:
        """For `kernels`, the most that there may be."""
        if self.measuring.rounds:
            return self.measuring.rounds
        if KERNELS in self.what.tasks and len(self.process.builds()) > 1:
            return GATE_MOST_ROUNDS
        return SCRIPT_ROUNDS if self.what.runs_script() and len(self.process.builds()) < 2 else DEFAULT_ROUNDS

    def measured(self, loader: bool = False) -> dict[str, Any]:
        groups = [group for group in FLAT_GROUPS if loader or group is not Loading]
        options = options_of(*groups)
        # Giving a default by its number makes no other study.
        defaults = {"rounds": self.rounds(), "nth_loader": self.what.nth_loader or 1}
        values = self.values() | defaults
        return {name: value for name, value in values.items() if name in options and options[name].measured}
