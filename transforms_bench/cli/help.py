"""What --help says of one command alone: its examples, and the options that it takes in its own way."""

from dataclasses import dataclass, field

from ..model.tasks import KERNELS


@dataclass(frozen=True)
class Help:
    """The part of --help that is one command's own."""

    summary: str
    # Each command line, without the program's name, with what it does.
    examples: dict[str, str]
    # An option's help, where the schema's does not fit.
    options: dict[str, str] = field(default_factory=dict)


HELP = {
    "run": Help(
        summary="time pipelines (the default: the word may be left out)",
        examples={
            "detection-ssdlite --coco ~/coco": "torchvision's v1 and v2 transforms side by side",
            "--script train.py -- ~/photos": "your own DataLoader; the script's arguments follow --",
            "--command -- python -m train ~/photos": "the same, for anything that starts Python, such as torchrun",
            "mine.py --images ~/photos": "your own pipelines against each other",
            "mine.py --against HEAD --images ~/photos": "the working tree against a commit",
            "classification-simple --python old=envs/old --python new=envs/new": "one build against another",
        },
    ),
    "watch": Help(
        summary="say how long a real training run waits for data, and why",
        examples={"watch --batches 200 -- python train.py ~/photos": "the first 200 batches of a training"},
        options={"apply": "call this file's speed_up on the training loader, as tune has written it"},
    ),
    KERNELS: Help(
        summary="time each v2 transform alone, on each kind of input",
        examples={
            "kernels --only '*Flip'": "a table of times",
            "kernels --python old=envs/old --python new=envs/new --fail-on-regression": "what became slower",
        },
        options={
            "num_samples": "default 24; up to 96 between builds",
            "rounds": "the most times that each build gets fresh workers (default 24)",
            "audit_samples": "on how many samples the builds' outputs are compared (default 3)",
            "threshold": "the least change that counts (default 5)",
            "threads": "torch's threads (default 1)",
        },
    ),
    "tune": Help(
        summary="measure every fix for a slow loader, and write the faster code",
        examples={
            "tune -- python train.py ~/photos": "a training script's loader",
            "tune detection-ssdlite --coco ~/coco": "a built-in task",
        },
        options={
            "script": "a training script, whose training DataLoader is tuned; its own arguments go last, after --",
            "num_samples": "of a task or a list of steps: how many its loader has (default 400)",
            "target_keys": "what v2 builds for detection: default, all, or a list such as boxes,masks,labels",
            "threads": "torch's threads (default 1)",
        },
    ),
    "loader": Help(
        summary="measure what a real DataLoader delivers",
        examples={
            "loader --script train.py --workers 0,2 --target-rate 2000 -- ~/photos": "how many workers that rate needs"
        },
        options={
            "num_samples": "for the stages, and in an epoch unless the DataLoader is your own (default 256)",
            "python": "run the script in this interpreter, environment or wrapper script",
        },
    ),
    "profile": Help(
        summary="show why each step is slow",
        examples={
            "profile detection-ssdlite --variant 'Tensor, v2' --trace trace.json": "its operators, functions and memory"
        },
        options={
            "num_samples": "default 16",
            "python": "run in this interpreter, environment or wrapper script; repeat it to see builds side by side",
        },
    ),
    "list": Help(summary="show the built-in tasks, with their steps", examples={"list": "every task"}),
    "cache": Help(
        summary="pack a run's images into one sample file; or list or clear the cache",
        examples={
            "cache detection-ssdlite --coco ~/coco --output coco.samples": "one file to take to another machine",
            "cache --list": "what is cached, and where",
        },
        options={"seed": "of the draw (default 0)"},
    ),
    "report": Help(
        summary="render a saved result again",
        examples={"report run.json --output report.html": "one page with charts and pictures"},
    ),
    "compare": Help(
        summary="compare two saved results, of runs or of watch",
        examples={"compare old.json new.json --threshold 10": "the steps that changed by over 10%"},
        options={"threshold": "the least change that counts (default 5)"},
    ),
    "submit": Help(
        summary="split a run's samples into shards, and run those as a Slurm job array",
        examples={"submit detection-ssdlite --coco ~/coco --shards 4 --folder runs/ssdlite --time 30": "in four jobs"},
        options={"output": "with --wait: where to save the merged result (default: result.json in --folder)"},
    ),
    "status": Help(
        summary="show each shard of a submission", examples={"status runs/ssdlite": "pending, running, done or failed"}
    ),
    "merge": Help(
        summary="join shards into one result", examples={"merge runs/ssdlite --output merged.json": "and report it"}
    ),
}


def examples_of(topic: str) -> str:
    examples = HELP[topic].examples.items()
    return "examples:" + "".join(f"\n  # {what}\n  transforms-bench {command}" for command, what in examples)
