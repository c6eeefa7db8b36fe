"""Which command takes which option.

The flags, their order in --help and the refusals all follow from one table. So does each command that a report advises,
which must keep the run's own pipelines and data.
"""

import os
import shlex

import msgspec

from ..runtime.model.names import InputError
from ..runtime.model.tasks import KERNELS
from .parse import flag
from .schema import FLAT_GROUPS, Data, Process, Saving, Study, What, options_of

PROGRAM = "transforms-bench"
_VERBS = ("run", "loader", "profile", "tune")
# Without one of these, a command would work on something else.
_SUBJECT = (What, Data, Process)

# A column of its own, for what holds with any command where the variants are Datasets or a script's loader.
DATASET = "Dataset"

# F: a flag that most people need, so --help shows it first. f: any other flag. x: refused, since it cannot be done.
# A dot: no flag, but a study may hold it for another command. The first row is the task of that name.
_TABLE = """
                    run kernels loader profile tune submit watch cache report compare merge status Dataset
kernels              .     .      x       .     x     x      .     .     .       .      .     .       .
script               F     x      F       F     f     x      .     .     .       .      .     .       .
command              f     x      f       f     f     x      .     .     .       .      .     .       .
nth_loader           f     x      f       f     f     .      .     .     .       .      .     .       .
apply                f     x      f       f     x     .      F     .     .       .      .     .       .
kind                 .     x      .       .     .     .      .     .     .       .      .     .       .
input_types          f     x      f       f     f     f      .     .     .       .      .     .       .
api_versions         f     x      f       f     f     f      .     .     .       .      .     .       .
target_keys          f     x      f       f     f     f      .     .     .       .      .     .       x
like_for_like        f     x      f       f     f     f      .     .     .       .      .     .       x
decoders             f     x      f       f     x     f      .     .     .       .      .     .       .
only                 f     F      .       f     .     .      .     .     .       .      .     .       .
variants             .     x      .       .     .     .      .     .     .       .      .     .       x
setup                .     x      .       .     .     .      .     .     .       .      .     .       x
sweep                .     x      .       .     x     .      .     .     .       .      .     .       x
coco                 F     F      F       F     F     F      .     F     .       .      .     .       .
split                f     f      f       f     f     f      .     f     .       .      .     .       .
annotations          f     f      f       f     f     f      .     f     .       .      .     .       .
images               F     f      F       F     F     f      .     F     .       .      .     .       .
samples              f     f      f       f     f     f      .     f     .       .      .     .       .
synthetic            f     f      f       f     f     f      .     f     .       .      .     .       .
keep_mode            f     x      f       f     f     f      .     .     .       .      .     .       .
num_samples          F     f      f       F     f     F      .     F     .       .      .     .       .
seed                 f     f      f       f     f     f      .     f     .       .      .     .       .
cache_dir            f     f      f       f     f     f      .     f     .       .      .     .       .
control              f     x      .       .     .     f      .     .     .       .      .     .       .
precision            f     x      .       .     .     x      .     .     .       .      .     .       .
max_passes           f     .      .       .     .     .      .     .     .       .      .     .       .
budget               f     f      x       .     .     f      .     .     .       .      .     .       .
rounds               f     f      .       .     .     f      .     .     .       .      .     .       .
audit_samples        f     f      .       .     .     f      .     .     .       .      .     .       .
shard                f     x      x       x     x     x      .     .     .       .      .     .       .
threads              f     f      f       f     f     f      .     .     .       .      .     .       .
time_limit           f     f      f       f     f     f      .     .     .       .      .     .       .
device               f     x      x       f     x     f      .     .     .       .      .     .       x
cold_heap            f     f      .       .     .     f      .     .     .       .      .     .       .
loop                 f     .      x       .     x     f      .     .     .       .      .     .       x
against              F     F      f       f     x     x      .     .     .       .      .     .       .
python               f     F      f       f     x     f      .     .     .       .      .     .       .
workers              .     .      F       .     .     .      .     .     .       .      .     .       .
batch_size           .     .      F       .     .     .      .     .     .       .      .     .       .
loader_rounds        .     .      f       .     .     .      .     .     .       .      .     .       .
epoch_limit          .     .      f       .     .     .      .     .     .       .      .     .       .
start_method         .     .      f       .     .     .      .     .     .       .      .     .       .
target_rate          .     .      F       .     .     .      .     .     .       .      .     .       .
baseline             f     x      .       .     .     f      .     .     f       .      .     .       .
threshold            f     f      .       .     .     f      .     .     f       F      .     .       .
fail_on_regression   F     F      .       .     .     f      .     .     f       F      .     .       .
strict               f     f      .       .     .     f      .     .     f       f      .     .       .
output               F     F      f       .     .     f      F     .     .       .      .     .       .
resume               f     f      f       .     .     x      .     .     .       .      .     .       .
overwrite            f     f      f       .     f     f      f     f     .       .      f     .       .
format               F     f      f       f     f     f      .     .     F       f      f     .       .
brief                f     f      f       f     f     f      f     .     f       f      f     f       .
verbose              f     f      f       f     f     f      f     .     F       f      f     f       .
full_env             f     f      f       .     .     f      .     .     f       .      .     .       .
"""
_HEADER, *_ROWS = map(str.split, _TABLE.strip().splitlines())
_MARKS = {name: dict(zip(_HEADER, marks, strict=True)) for name, *marks in _ROWS}


def mark_of(option: str, command: str) -> str:
    return _MARKS.get(option, {}).get(command, ".")


def check_options(study: Study, command: str, subject: str = "") -> None:
    """`subject` names the command in the message, where the column's own name would not do."""
    subject = subject or command
    if KERNELS in study.what.tasks and mark_of(KERNELS, command) == "x":
        raise InputError(f"{subject} is for pipelines, and kernels times single transforms. Run it without {subject}.")
    defaults = Study().values()
    for name, value in study.values().items():
        if mark_of(name, command) == "x" and value != defaults[name]:
            written = flag(name) if options_of(*FLAT_GROUPS)[name].help else name
            raise InputError(f"{subject} cannot use {written}. Leave it out of the flags and the study.")


def follow_up(command: str, verb: str, *changes: str, task: str = "") -> str:
    """`changes` are flags, each with any value. They replace the command's own. Of several tasks, `task` keeps one.

    It is empty where there is no such command, as for a result that was made from Python.
    """
    words = shlex.split(command)[1:]
    if not words:
        return ""
    end = words.index("--") if "--" in words else len(words)
    own_verb = words[0] if words[0] in _VERBS else "run"
    # How many samples suit one command says nothing of another.
    dropped = {*changes, *(() if verb == own_verb else ("--num-samples",))}
    kept = [] if verb == "run" else [verb]
    own = iter(words[words[0] in _VERBS : end])
    for word in own:
        name = word.partition("=")[0]
        if not name.startswith("--"):
            is_wanted = not task or word.endswith(".toml") or os.path.basename(word) == task
            kept += [word] * is_wanted
            continue
        # The flags of one command alone all take a value.
        key, group, takes_value = _FLAGS.get(name, ("", None, True))
        value = [next(own, "")] if takes_value and "=" not in word else []
        is_taken = mark_of(key, verb) in "Ff" if key else verb == own_verb
        if not is_taken and group in _SUBJECT:
            return ""
        if is_taken and name not in dropped and group is not Saving:
            kept += [word, *value]
    return shlex.join([PROGRAM, *kept, *changes, *words[end:]])


# Of each flag: its option, its group, and whether a value follows it.
_FLAGS = {
    option.flag or flag(name): (
        name,
        group,
        not option.follows_dashes and not isinstance(msgspec.structs.asdict(group())[name], bool),
    )
    for group in FLAT_GROUPS
    for name, option in options_of(group).items()
}
