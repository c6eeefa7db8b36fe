"""`list`: the tasks, with their steps."""

from argparse import Namespace

from ..model.tasks import TASKS, VARIANTS, variant_recipes
from .output import Status, show


def execute(arguments: Namespace) -> int:
    paragraphs = []
    for name, task in TASKS.items():
        lines = [name]
        for input_type, api_version in VARIANTS:
            steps = ", ".join(recipe["transform"] for recipe in variant_recipes(task, input_type, api_version))
            lines.append(f"  {f'{input_type}, {api_version}':15}{steps}")
        paragraphs.append("\n".join(lines) + "\n")
    show(["\n".join(paragraphs)])
    return Status.DONE
