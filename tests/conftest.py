import ctypes
import gc
import json
import os
import platform
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from fake_clock import use_fake_clock
from forked_python import serve
from support import CASES, COCO_SAMPLE, DIALECTS, ROOT, need, warning_kinds
from watched_training import WATCHING, Training

from transforms_bench.bench.workers import find_interpreter
from transforms_bench.cli.main import main
from transforms_bench.runtime.timing.timer import Usage

WORKER_IMPORTS = ["torch", "torchvision.transforms.v2", "pycocotools.mask"]
PROGRAM_IMPORTS = [*WORKER_IMPORTS, "filelock", "msgspec", "psutil", "scipy.special", "tabulate", "tqdm"]
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")
    parser.addoption("--renew-reports", action="store_true", help="write tests/report/reports anew")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and so would be each process that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    # Or each full collection would walk through all of torch's objects.
    gc.freeze()
    if platform.libc_ver()[0] == "glibc":
        # Or each large tensor would be mapped afresh, and pay for its page faults.
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 256 * 2**20)


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COCO_ROOT", raising=False)
    # Or its import would ask the network for a newer version.
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    monkeypatch.setenv("TRANSFORMS_BENCH_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr("transforms_bench.runtime.state.WARM_BYTES", 2**20)
    # The tests' processes take each other's processors, which would have most samples measured several times.
    monkeypatch.setattr("transforms_bench.runtime.timing.timer.usage_reader", lambda: Usage)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def benchmark(self):
        return json.loads(self.out)["benchmarks"][0]

    @property
    def answer(self):
        return json.loads(self.out)["answer"]

    @property
    def warnings(self):
        return warning_kinds(json.loads(self.out))

    @property
    def words(self):
        """The output without its line breaks."""
        return " ".join(self.out.split())


@pytest.fixture
def cli(capsys):
    """Runs the program in this process, and checks its exit status unless that is None."""

    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        outcome = Outcome(code, *capsys.readouterr())
        assert status in (None, code), outcome.err + outcome.out
        return outcome

    return run


@pytest.fixture
def reported(cli):
    """The outcome of a command, with its report as JSON."""
    return lambda *arguments, status=0: cli(*arguments, "--format", "json", status=status)


@pytest.fixture
def refused(cli):
    """The message of a command that must end as bad input."""
    return lambda *arguments: cli(*arguments, status=2).err


@pytest.fixture
def coco_sample():
    if not COCO_SAMPLE.is_dir():
        pytest.skip("the real images in ../shared/coco-sample are absent")
    return COCO_SAMPLE


@pytest.fixture
def dataset(tmp_path):
    """A copy of the small clean dataset, to change at will."""
    return shutil.copytree(DIALECTS / "clean", tmp_path / "dataset")


@pytest.fixture(scope="session")
def forked_python():
    """A stand-in for this interpreter, at `forked_python.path`, that has imported torch already."""
    with serve(sys.executable, PROGRAM_IMPORTS) as stand_in:
        yield stand_in


@pytest.fixture
def forked(forked_python, monkeypatch):
    """Whatever the test or the program starts with sys.executable is forked."""
    monkeypatch.setattr(sys, "executable", forked_python.path)
    return forked_python


@pytest.fixture(scope="session")
def other_python():
    path = os.environ.get("TRANSFORMS_BENCH_OTHER_PYTHON")
    need(path, "TRANSFORMS_BENCH_OTHER_PYTHON names no environment with another torchvision")
    return path


@pytest.fixture(scope="session")
def forked_other_python(other_python):
    """The path of a stand-in for the interpreter that has another torchvision."""
    with serve(find_interpreter("other", other_python), WORKER_IMPORTS) as stand_in:
        yield stand_in.path


@pytest.fixture
def photos(tmp_path):
    """Twelve images in three classes."""
    for name in "abc":
        shutil.copytree(DIALECTS / "clean/images", tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def tunes_clock(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/fake_clock"), prepend=os.pathsep)
    use_fake_clock(monkeypatch.setattr)


@pytest.fixture
def training(monkeypatch):
    monkeypatch.setattr(f"{WATCHING}.watcher.start_sampling", lambda *_: None)
    training = Training()
    training.watcher.start()
    yield training
    training.watcher.close()


@pytest.fixture
def cases():
    if not CASES.is_dir():
        pytest.skip("the scripts in ../shared/cases are absent")
    return CASES


@pytest.fixture
def watch(cli):
    """What `report` says of the run, as JSON."""

    def run(*command, options=(), status=0):
        outcome = cli("watch", *options, "--output", "run.json", "--", *command, status=status)
        assert not outcome.out and "Next: " in outcome.err
        found = json.loads(cli("report", "run.json", "--format", "json").out)
        assert found["watched"]["exit_status"] == status
        assert not list(Path(os.environ["TRANSFORMS_BENCH_CACHE"]).glob("watch/*"))
        return found["watched"] | {"warnings": warning_kinds(found), "answer": found["answer"], "err": outcome.err}

    return run
