"""`status`: each shard of a submission."""

from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..render.blocks import Block, Paragraph, Table
from ..render.formats.text import blocks_as_text
from ..workflows.cluster.folder import Folder
from ..workflows.cluster.states import State, StateReader, tally
from .output import Status, say, show


def execute(arguments: Namespace) -> int:
    folder = Folder(Path(arguments.folder))
    reader = StateReader(folder)
    try:
        shards = reader.read()
    except InputError as error:
        shards = reader.read(ask_slurm=False)
        say(f"warning: {error}")
    rows = [[str(shard.index), shard.state, shard.job, shard.detail, shard.log] for shard in shards]
    blocks: list[Block] = [Table(["shard", "state", "job", "detail", "log"], rows, "rllll"), Paragraph(tally(shards))]
    text = blocks_as_text(blocks)
    if any(shard.needs_a_job for shard in shards):
        text += f"To run what is missing: {folder.resubmit_command()}\n"
    elif all(shard.finished for shard in shards):
        text += f"To join them: {folder.merge_command()}\n"
    show([text])
    return Status.INCOMPLETE if any(shard.state in (State.FAILED, State.UNKNOWN) for shard in shards) else Status.DONE
