"""From the command that made a result to one that follows it up, on the same pipelines and data."""

import os
import shlex

import msgspec

from .option import flag
from .schema import FLAT_GROUPS, Data, Process, Saving, What, options_of

PROGRAM = "transforms-bench"
_VERBS = ("run", "loader", "profile", "tune")
# Without one of these, a command would work on something else.
_SUBJECT = (What, Data, Process)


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
        group, takes_value, verbs = _FLAGS.get(name, (None, True, [own_verb]))
        value = [next(own, "")] if takes_value and "=" not in word else []
        if verb not in verbs and group in _SUBJECT:
            return ""
        if verb in verbs and name not in dropped and group is not Saving:
            kept += [word, *value]
    return shlex.join([PROGRAM, *kept, *changes, *words[end:]])


# Of each flag: its group, whether a value follows it, and the commands that take it.
_FLAGS = {
    option.flag or flag(name): (
        group,
        not option.follows_dashes and not isinstance(msgspec.structs.asdict(group())[name], bool),
        (option.commands or group.commands).split(),
    )
    for group in FLAT_GROUPS
    for name, option in options_of(group).items()
}
