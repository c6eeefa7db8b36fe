"""The program that another interpreter runs: `python serve.py SOCKET LIMIT`.

It imports this package by its location, connects to the engine, and serves one `LocalRunner`.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.realpath(__file__))
# Python puts this file's folder first, where our modules would hide others of the same name.
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _FOLDER]

import runpy

OLDEST_PYTHON = (3, 9)


def main(address: str, limit_s: str) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"this is Python {sys.version.split()[0]}; the oldest that is supported is 3.9")
    runpy.run_path(os.path.join(_FOLDER, "own_package.py"))
    from multiprocessing.connection import Client

    from transforms_bench.runtime.process import claim_process, die_with, importing_libraries, missing_requirement

    connection = Client(address, "AF_UNIX")
    lifeline = Client(address, "AF_UNIX")
    die_with(lifeline.fileno())
    claim_process()
    with importing_libraries():
        if problem := missing_requirement("torch", "torchvision", "PIL", "pycocotools"):
            sys.exit(problem)
        from transforms_bench.runtime.channel import send, serve
        from transforms_bench.runtime.runner import LocalRunner

    runner = LocalRunner(float(limit_s), interruptible=False)
    send(connection, None)
    serve(connection, runner)


if __name__ == "__main__":
    main(*sys.argv[1:])
