import gc
import subprocess
import sys

from transforms_bench.runtime.process import importing_libraries


def test_a_users_program_keeps_its_collector():
    frozen = gc.get_freeze_count()
    with importing_libraries():
        assert gc.isenabled()
    assert gc.get_freeze_count() == frozen


def test_garbage_is_collected_again_after_a_first_import():
    code = """
import gc
from transforms_bench.runtime.process import claim_process, importing_libraries
claim_process()
with importing_libraries():
    print(gc.isenabled())
print(gc.isenabled(), gc.get_freeze_count() > 0)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", "True", "True"]
