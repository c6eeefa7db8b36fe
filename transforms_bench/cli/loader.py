"""`loader`: what a real DataLoader delivers."""

from argparse import Namespace

from ..workflows.loader import run_loaders
from .run import run_and_report


def execute(arguments: Namespace) -> int:
    return run_and_report(run_loaders, arguments)
