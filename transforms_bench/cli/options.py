"""The groups of flags that commands share. A flag that is not given is None, so that a study file's value stands."""

import argparse
from typing import Any

from ..study.schema import DEFAULT_NUM_SAMPLES, DEVICES, FORMATS, Scheduler, Study

WHAT = "a task's name (see list), a study (.toml) or your own pipelines (.py)"
_STUDY, _SCHEDULER = Study(), Scheduler()

Parser = argparse.ArgumentParser


def switch(group: Any, flag: str, help: str) -> None:
    group.add_argument(flag, action="store_true", default=None, help=help)


def add_study(parser: Parser) -> None:
    parser.add_argument("what", nargs="+", metavar="WHAT", help=WHAT)
    add_data(parser)
    group = parser.add_argument_group("variants")
    group.add_argument("--input-types", action="append", metavar="LIST", help="of Tensor,PIL,Datapoint")
    group.add_argument("--api-versions", action="append", metavar="LIST", help="of v1,v2")
    group.add_argument(
        "--target-keys",
        action="append",
        metavar="KEYS",
        help="what v2 builds: default, all, or a list such as boxes,masks,labels; repeat it to compare settings",
    )
    switch(group, "--like-for-like", "v1 builds only v2's targets, and crowds and degenerate boxes are removed")
    group.add_argument("--threads", metavar="N", help="torch's threads (default 1); a list such as 1,2,4 is a sweep")
    group.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help=f"give up a variant that takes longer on one sample (default {_STUDY.time_limit:g})",
    )


def add_data(parser: Parser) -> None:
    group = parser.add_argument_group("data (default: COCO_ROOT if it is set, else synthetic)")
    group.add_argument("--coco", metavar="ROOT", help="a dataset's folder, in any of the usual COCO layouts")
    group.add_argument("--split", metavar="NAME", help="which of its annotation files (default train2017 or train)")
    group.add_argument("--annotations", metavar="FILE", help="a COCO .json file")
    group.add_argument("--images", metavar="DIR", help="its images; or alone, a folder of images to classify")
    group.add_argument("--samples", metavar="FILE", help="a sample file from the cache command")
    switch(group, "--synthetic", "generated data, even if COCO_ROOT is set")
    group.add_argument("--num-samples", type=int, metavar="N", help=f"default {DEFAULT_NUM_SAMPLES}")
    group.add_argument("--seed", type=int, metavar="N", help="of the draw and the augmentations (default 0)")
    group.add_argument("--cache-dir", metavar="DIR", help="default: TRANSFORMS_BENCH_CACHE, else the user's cache")


def add_device(group: Any) -> None:
    group.add_argument("--device", choices=DEVICES, help="cuda moves each sample to the GPU once it is a tensor")


def add_measuring(parser: Parser) -> Any:
    group = parser.add_argument_group("measuring")
    switch(group, "--control", "show the noise floor: the baseline against its twin (doubles the run)")
    group.add_argument(
        "--precision", type=percent, metavar="PERCENT", help="add passes until each interval is this tight"
    )
    group.add_argument("--max-passes", type=int, metavar="N", help=f"--precision's limit (default {_STUDY.max_passes})")
    group.add_argument(
        "--audit-samples", type=int, metavar="N", help=f"outputs to compare (default {_STUDY.audit_samples})"
    )
    switch(group, "--cold-heap", "do not keep freed memory mapped: page faults then count, at the cost of noise")
    add_device(group)
    group.add_argument(
        "--python",
        action="append",
        metavar="NAME=PATH",
        help="run in this interpreter, environment or wrapper script; repeat it to compare builds with the first",
    )
    group.add_argument(
        "--rounds", type=int, metavar="N", help=f"fresh workers for each --python (default {_STUDY.rounds})"
    )
    return group


def add_judging(parser: Parser, baseline: bool = True) -> None:
    group = parser.add_argument_group("verdicts")
    if baseline:
        group.add_argument("--baseline", metavar="NAME", help="a variant's name or letter (default: the first)")
    group.add_argument(
        "--threshold",
        type=percent,
        metavar="PERCENT",
        help="the least change that counts (default 2; 5 between builds or runs, and for the gate)",
    )
    switch(group, "--fail-on-regression", "exit 1 on a sure regression past the threshold")


def add_format(group: Any) -> None:
    group.add_argument("--format", type=str.lower, choices=FORMATS, help="of the report (default text)")


def add_saving(parser: Parser, resume: bool = True, default: str = "a new file under results/") -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--output", metavar="FILE", help=f"where to save the result, as JSON (default: {default})")
    if resume:
        switch(group, "--resume", "continue the unfinished result in --output")
    switch(group, "--overwrite", "replace the result in --output")
    add_format(group)
    switch(group, "--full-env", "record and show torch's whole collect_env")


def add_report_file(parser: Parser) -> None:
    add_format(parser)
    parser.add_argument(
        "--output", dest="report_file", metavar="FILE", help="write the report here; its ending sets the format"
    )


def add_scheduler(parser: Parser) -> None:
    group = parser.add_argument_group("scheduler")
    group.add_argument("--shards", type=int, metavar="N", help="how many jobs share the samples")
    group.add_argument("--folder", metavar="DIR", help="for the frozen study, shards and logs; every node must see it")
    group.add_argument("--executor", choices=("slurm", "local"), help="local runs the shards here, one after the other")
    for flag in ("--partition", "--account", "--constraint"):
        group.add_argument(flag, help="as for sbatch")
    group.add_argument("--time", help=f"for each shard, in minutes or as for sbatch (default {_SCHEDULER.time})")
    group.add_argument("--mem", "--memory", metavar="SIZE", help="for each shard, such as 8G")
    group.add_argument("--cpus", type=int, metavar="N", help="for each shard (default: --threads)")
    group.add_argument("--gpus", type=int, metavar="N", help="for each shard (default 1 with --device cuda)")
    switch(group, "--exclusive", "ask for whole nodes, which are the quietest")
    group.add_argument("--array-parallelism", type=int, metavar="N", help="run at most N shards at once")
    group.add_argument("--setup", action="append", metavar="LINE", help="a shell line to run first; repeatable")
    group.add_argument("--sbatch", action="append", metavar="NAME[=VALUE]", help="any other sbatch option; repeatable")


def percent(text: str) -> float:
    return float(text.removesuffix("%"))
