"""`status`: each shard of a submission."""

from argparse import Namespace
from pathlib import Path

from ..cluster.folder import Folder
from ..cluster.states import StateReader, tally
from ..render.blocks import Block, Paragraph, Table
from ..render.text import blocks_as_text
from .output import DONE, INCOMPLETE, show


def execute(arguments: Namespace) -> int:
    folder = Folder(Path(arguments.folder))
    shards = StateReader(folder).read()
    rows = [[str(shard.index), shard.state, shard.job, shard.detail, shard.log] for shard in shards]
    blocks: list[Block] = [Table(["shard", "state", "job", "detail", "log"], rows, "rllll"), Paragraph(tally(shards))]
    text = blocks_as_text(blocks)
    if any(shard.needs_a_job for shard in shards):
        text += f"To run what is missing: {folder.resubmit_command()}\n"
    elif all(shard.finished for shard in shards):
        text += f"To join them: {folder.merge_command()}\n"
    show([text])
    return INCOMPLETE if any(shard.state == "failed" for shard in shards) else DONE
