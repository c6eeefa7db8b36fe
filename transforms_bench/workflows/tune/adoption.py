"""Where in a script the call of `speed_up` goes."""

import traceback
from typing import Any

from ...model.enums import ChoiceReason
from ...model.loaders import ScriptLoaders
from ...runtime.speed_up.entry import loader_of
from ...runtime.user_files.imports import is_users
from ...runtime.user_files.lines import describe_line
from ..scripts.runner import ScriptRunner


def place_in_script(runner: ScriptRunner) -> tuple[str, str]:
    """The call, and where it goes, as the rest of a sentence."""
    loaders: ScriptLoaders = runner.script_loaders  # type: ignore[assignment]
    # For any other reason, the script has stopped inside its loop or after it.
    if loaders.reason == ChoiceReason.TRAINS and (found := runner.call(f"{__name__}:variable_of_loader")):
        variable, line = found
        return f"speed_up({variable})", f"just above {line}"
    taken = loaders.taken
    return "dataset = speed_up(dataset)", f"where `dataset` is your {taken.dataset_class}, before {taken.made_line}"


def variable_of_loader(runner: Any) -> tuple[str, str] | None:
    """It runs in the script's process, whose own frames are still on the stack."""
    loader = runner.variants[0].dataset.loader
    for frame, line in traceback.walk_stack(None):
        if not is_users(frame.f_code.co_filename):
            continue
        variables = {name: value for name, value in frame.f_locals.items() if name.isidentifier()}
        attributes = getattr(variables.pop("self", None), "__dict__", {})
        variables |= {f"self.{name}": value for name, value in attributes.items()}
        # Only by way of the loader can workers be started again that are running already.
        names = [name for name, value in variables.items() if value is loader]
        names += [name for name, value in variables.items() if "loader" in name and loader_of(value) is loader]
        names += [name for name, value in variables.items() if value is loader.dataset]
        if names:
            return names[0], describe_line(frame.f_code.co_filename, line)
    return None
