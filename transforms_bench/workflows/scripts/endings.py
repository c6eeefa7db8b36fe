"""What to say of a script that has given no DataLoader."""

from pathlib import Path

from ...runtime.attach.channel import ENDING_SUFFIX, ProcessExit
from ...runtime.worker.remote import describe_status
from .command import TrainingCommand


def read_endings(folder: str) -> list[ProcessExit]:
    """The earliest first."""
    files = sorted(Path(folder).glob(f"*{ENDING_SUFFIX}"), key=lambda file: file.stat().st_mtime_ns)
    return [ProcessExit.read(file.read_bytes()) for file in files]


def why_no_loader(command: TrainingCommand, endings: list[ProcessExit], status: int | None) -> str:
    """`status` is None where the command is still running."""
    title = command.title
    for ending in endings:
        if ending.refusal:
            return f"{title} reached its DataLoader, but {ending.refusal}"
    if any(ending.began_to_train for ending in endings):
        return _without_loader(f"{title} began to train, and was stopped,", endings)
    if status and status < 0:
        return f"{title} {describe_status(status)} before it reached the DataLoader. Check that it runs by itself."
    # Under a launcher, the first process that failed tells the cause. One that a command outlived tells nothing.
    errors = [ending.error for ending in endings if ending.error and (status or ending.is_final)]
    if errors:
        hint = " Its own arguments go after --." if command.lacks_arguments() else ""
        return f"{title} failed before it reached the DataLoader.{hint}\n{errors[0]}"
    if status:
        return (
            f"{title} {describe_status(status, 'exited with')} before it reached the DataLoader. "
            "Give it the arguments with which it trains, after --."
        )
    message = _without_loader(f"{title} {'ended' if endings else 'exited'}", endings)
    if any(ending.left_work_running for ending in endings):
        message += " If it trains in a thread or a process that it starts, have it wait for that with join()."
    return message


def _without_loader(what_happened: str, endings: list[ProcessExit]) -> str:
    if iterated := max((ending.iterated for ending in endings), default=0):
        return f"{what_happened} after it had iterated {iterated} DataLoader(s). Give a smaller --nth-loader."
    return f"{what_happened} without iterating a DataLoader. Give it the arguments with which it trains, after --."


def why_no_hook(command: TrainingCommand) -> str:
    return (
        f"{command.title} started a Python that the hook cannot reach, and was stopped. It must be 3.9 or newer, and "
        "must not ignore the environment (-I, -E, -S). Where the command sets PYTHONPATH, it must keep what is there: "
        'PYTHONPATH=mine:"$PYTHONPATH"'
    )
