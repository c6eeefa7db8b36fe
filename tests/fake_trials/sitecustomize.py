"""With this folder on PYTHONPATH, the trials are also faked where tune searches inside a script's process."""

import runpy
import sys
from pathlib import Path


class FakeOnImport:
    """Most processes never import tune, and so do not pay for that."""

    def find_spec(self, name, *_):
        if name == "transforms_bench.workflows.tune.workflow":
            sys.meta_path.remove(self)
            runpy.run_path(str(Path(__file__).with_name("__init__.py")))["fake_trials"]()


sys.meta_path.insert(0, FakeOnImport())
