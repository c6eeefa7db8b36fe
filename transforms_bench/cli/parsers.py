"""Each command's arguments. Imports nothing heavy, so that --help starts at once."""

import argparse
from collections.abc import Callable

from .. import __version__
from . import options

_EXAMPLES = """examples:
  transforms-bench detection-ssdlite                       on synthetic data
  transforms-bench detection-ssdlite --coco ~/coco         on real COCO
  transforms-bench detection-ssdlite --target-keys default --target-keys boxes,masks,labels
  transforms-bench mine.py --images ~/photos --control     your own pipelines
  transforms-bench classification-simple --python old=envs/old --python new=envs/new --fail-on-regression
  transforms-bench report results/run.json --output report.html

exit status: 0 done, 1 a regression (with --fail-on-regression), 2 bad input, 3 incomplete, 130 interrupted"""

Parser = argparse.ArgumentParser


def _run(parser: Parser) -> None:
    parser.add_argument("--version", action="version", version=f"transforms_bench {__version__}")
    options.add_study(parser)
    options.add_measuring(parser).add_argument("--shard", metavar="I/N", help="measure only shard I of N, from 0")
    options.add_judging(parser)
    options.add_saving(parser)


def _cache(parser: Parser) -> None:
    parser.add_argument("what", nargs="*", metavar="WHAT", help=options.WHAT)
    options.add_data(parser)
    parser.add_argument("--output", metavar="FILE", help="also copy the sample file here, for --samples")
    options.switch(parser, "--overwrite", "replace that file")
    actions = parser.add_mutually_exclusive_group()
    options.switch(actions, "--list", "show the cached files and their sizes")
    options.switch(actions, "--clear", "delete the cached files")


def _report(parser: Parser) -> None:
    parser.add_argument("result", metavar="RESULT", help="the .json file that a run saved")
    options.add_judging(parser)
    options.add_report_file(parser)
    options.switch(parser, "--full-env", "add torch's collect_env, if the run recorded it")


def _compare(parser: Parser) -> None:
    parser.add_argument("old", metavar="OLD", help="a saved result")
    parser.add_argument("new", metavar="NEW", help="a later one of the same study")
    options.add_judging(parser, baseline=False)
    options.add_report_file(parser)


def _submit(parser: Parser) -> None:
    options.add_study(parser)
    options.add_measuring(parser)
    options.add_judging(parser)
    options.add_scheduler(parser)
    options.switch(parser, "--wait", "show progress, then merge and report")
    options.switch(parser, "--dry-run", "print the batch script, and submit nothing")
    options.add_saving(parser, resume=False, default="result.json in the folder")


def _status(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --folder of a submission")


def _merge(parser: Parser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULT", help="the shards' results, or their folder")
    parser.add_argument("--output", metavar="FILE", required=True, help="where to save the merged result")
    options.switch(parser, "--overwrite", "replace that file")
    options.add_format(parser)


def _loader(parser: Parser) -> None:
    options.add_study(parser)
    group = parser.add_argument_group("DataLoader (--num-samples is 256 by default)")
    group.add_argument("--workers", default="0,1,2", metavar="LIST", help="worker counts (default 0,1,2)")
    group.add_argument("--batch-size", type=int, default=16, metavar="N", help="default 16")
    group.add_argument(
        "--rounds",
        dest="loader_rounds",
        type=int,
        default=3,
        metavar="N",
        help="timed rounds of each loader (default 3)",
    )
    group.add_argument("--start-method", choices=("fork", "spawn", "forkserver"), help="default: the platform's")
    group.add_argument("--target-rate", type=float, metavar="RATE", help="say how many workers give RATE samples/s")
    options.add_saving(parser)


def _profile(parser: Parser) -> None:
    options.add_study(parser)
    group = parser.add_argument_group("profile")
    group.add_argument("--variant", metavar="NAME", help="a variant's name or letter (default: all)")
    group.add_argument("--sample", metavar="ID", help="replay this sample (default: 16 samples, or --num-samples)")
    group.add_argument("--pass", dest="pass_number", type=int, default=1, metavar="N", help="with this pass's draws")
    group.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens")
    options.add_device(group)
    options.add_report_file(parser)


COMMANDS: dict[str, tuple[str, Callable[[Parser], None]]] = {
    "run": ("time pipelines (the default: the word may be left out)", _run),
    "list": ("show the tasks, with their steps", lambda parser: None),
    "cache": ("build the sample file and stop; or list or clear the cache", _cache),
    "report": ("render a saved result again", _report),
    "compare": ("compare two saved results", _compare),
    "submit": ("run a study in shards, as a Slurm job array", _submit),
    "status": ("show each shard of a submission", _status),
    "merge": ("join shards into one result", _merge),
    "loader": ("measure what a real DataLoader delivers", _loader),
    "profile": ("show why each step is slow", _profile),
}


def make_parser(command: str) -> Parser:
    summary, add_arguments = COMMANDS[command]
    parser = Parser(f"transforms-bench {command}", description=summary, allow_abbrev=False)
    if command == "run":
        commands = "".join(f"\n  {name:9}{text}" for name, (text, _) in COMMANDS.items())
        parser = Parser(
            "transforms-bench",
            usage="%(prog)s WHAT... [options]\n       %(prog)s COMMAND ... (each has its own --help)",
            description=f"Time torchvision transform pipelines, step by step.\n\ncommands:{commands}",
            epilog=_EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
    add_arguments(parser)
    return parser
