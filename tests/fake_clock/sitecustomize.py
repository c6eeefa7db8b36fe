"""With this folder on PYTHONPATH, tune has the fake clock also where it runs inside a script's process."""

import runpy
import sys
from pathlib import Path


class FakeOnImport:
    """Most processes never import tune, and so do not pay for that."""

    def find_spec(self, name, *_):
        if name == "transforms_bench.tune.workflow":
            sys.meta_path.remove(self)
            runpy.run_path(str(Path(__file__).with_name("__init__.py")))["use_fake_clock"]()


sys.meta_path.insert(0, FakeOnImport())
