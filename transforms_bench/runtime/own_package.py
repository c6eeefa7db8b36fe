"""Run by its path, this imports the package in an interpreter that does not have it installed.

It goes by location: adding the package's parent to sys.path would bring the main environment's packages along.
"""

import importlib.util
import os
import sys


def _import_by_location() -> None:
    folder = os.path.abspath(os.path.join(__file__, os.pardir, os.pardir))
    spec = importlib.util.spec_from_file_location("transforms_bench", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = package
    spec.loader.exec_module(package)


if "transforms_bench" not in sys.modules:
    _import_by_location()
