"""Python imports this as it starts, because its folder is first on the PYTHONPATH of a user's command.

Any Python that the command starts reads it, so it keeps to what old ones can parse.
"""

import os
import runpy
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 9)


def _install_hook() -> None:
    runpy.run_path(os.path.join(_FOLDER, os.pardir, os.pardir, "own_package.py"))
    from transforms_bench.runtime import against
    from transforms_bench.runtime.hook import script
    from transforms_bench.runtime.watch import hook as watching

    # Each does nothing unless the engine has set its variable.
    against.install()
    script.install()
    watching.install()


def _import_users_own() -> None:
    """The sitecustomize that this one has hidden, if there is one."""
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
if sys.version_info >= _OLDEST_PYTHON:
    _install_hook()
_import_users_own()
