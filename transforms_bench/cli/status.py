"""`status`: each shard of a submission."""

from argparse import Namespace
from pathlib import Path

from ..model.errors import InputError
from ..render.blocks import Block, Paragraph, Table
from ..render.text import blocks_as_text
from ..workflows.cluster.folder import Folder
from ..workflows.cluster.states import StateReader, tally
from .output import DONE, INCOMPLETE, say, show


def execute(arguments: Namespace) -> int:
    folder = Folder(Path(arguments.folder))
    reader = StateReader(folder)
    try:
        shards = reader.read()
    except InputError as error:
        shards = reader.read_without_queue()
        say(f"warning: {error}")
    rows = [[str(shard.index), shard.state, shard.job, shard.detail, shard.log] for shard in shards]
    blocks: list[Block] = [Table(["shard", "state", "job", "detail", "log"], rows, "rllll"), Paragraph(tally(shards))]
    text = blocks_as_text(blocks)
    if any(shard.needs_a_job for shard in shards):
        text += f"To run what is missing: {folder.resubmit_command()}\n"
    elif all(shard.finished for shard in shards):
        text += f"To join them: {folder.merge_command()}\n"
    show([text])
    return INCOMPLETE if any(shard.state in ("failed", "unknown") for shard in shards) else DONE
