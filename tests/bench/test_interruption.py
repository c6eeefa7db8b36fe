"""Real processes, stopped in the middle."""

import json
import signal
import time
from pathlib import Path

import pytest
from support import TINY, gated_pipeline, read_json, saved, saved_ids, start, wait_until, write

from transforms_bench.results.store import SAVE_INTERVAL_S

RUN = ["gated.py", "--num-samples", 20, "--audit-samples", 0, "--output", "run.json", "--format", "json"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_run_resumes_with_every_sample_once(cli, refused, request, stop):
    # Ctrl-C goes to a fresh interpreter.
    if stop != signal.SIGINT:
        request.getfixturevalue("forked")
    gated_pipeline()
    # A hard kill keeps only what was saved along the way.
    write("hold", str(SAVE_INTERVAL_S if stop == signal.SIGKILL else 0))
    process = start(*RUN)
    wait_until(Path("waiting").exists)
    process.send_signal(stop)
    out, err = process.communicate()
    if stop != signal.SIGKILL:
        assert process.returncode == 130 and "--resume" in err and "Traceback" not in err
        assert json.loads(out)["partial"] and json.loads(out)["benchmarks"][0]["dataset"]["num_samples"] == 6
    before = saved("run.json").rows
    assert len(before) == 6
    assert "stopped after 6 of 20" in cli("report", "run.json").words

    Path("hold").unlink()
    assert "--resume" in refused(*RUN)
    assert "seed (0 against 1)" in refused(*RUN, "--resume", "--seed", 1)
    assert not json.loads(cli(*RUN, "--resume").out)["partial"]
    assert saved("run.json").rows[:6] == before
    assert sorted(saved_ids("run.json")) == list(range(1, 21))


@pytest.fixture
def finished(cli):
    arguments = [write("mine.py", "variants = {'a': [lambda image: image]}"), *TINY, "--output", "run.json"]
    cli(*arguments)
    return arguments


def test_a_finished_result_is_kept(cli, refused, finished):
    before = read_json("run.json")["benchmarks"]
    assert "--overwrite" in refused(*finished)
    assert "holds a result" in refused("report", "run.json", "--output", "run.json")
    cli(*finished, "--resume")
    assert read_json("run.json")["benchmarks"] == before
    cli(*finished, "--overwrite")
    assert read_json("run.json")["benchmarks"] != before


def test_resume_refuses_other_code(refused, finished):
    write("mine.py", "variants = {'a': [lambda image: image.copy()]}")
    assert "the code of mine.py" in refused(*finished, "--resume")


@pytest.mark.parametrize("field", ["torchvision", "cpu"])
def test_resume_refuses_another_environment(refused, finished, field):
    record = read_json("run.json")
    record["environment"][field] = "other"
    write("run.json", json.dumps(record))
    assert f"another environment, and differs in {field}" in refused(*finished, "--resume")


def test_an_unwritable_output_is_refused_before_any_work(refused):
    Path("file").touch()
    assert refused("detection-ssdlite", "--output", "file/run.json").startswith("error: cannot write file/run.json")


def test_an_output_that_goes_away_does_not_lose_the_run(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    write(
        "mine.py",
        """
        import os, shutil
        def spoil(image):
            if os.path.isdir("out"):
                shutil.rmtree("out")
                open("out", "w").close()
            return image
        variants = {"a": [spoil]}
        """,
    )
    rescued = cli("mine.py", *TINY, "--output", "out/run.json").err.rpartition("Result saved to ")[2].strip()
    assert len(saved_ids(rescued)) == 4


def test_a_suspension_costs_neither_the_variant_nor_its_times(forked):
    gated_pipeline(), write("hold", "")
    process = start(*RUN, "--time-limit", 3)
    wait_until(Path("waiting").exists)
    program = forked.process_of(process.pid)
    program.send_signal(signal.SIGSTOP)
    time.sleep(3.5)
    Path("hold").unlink()
    program.send_signal(signal.SIGCONT)
    out, err = process.communicate()
    assert process.returncode == 0, err
    found = json.loads(out)["benchmarks"][0]
    assert (found["failures"], found["dataset"]["num_samples"]) == ([], 20)


@pytest.mark.usefixtures("forked")
def test_two_runs_cannot_write_one_output(refused):
    gated_pipeline(), write("hold", "")
    process = start(*RUN)
    wait_until(Path("waiting").exists)
    try:
        assert "another run is writing" in refused(*RUN, "--resume")
    finally:
        Path("hold").unlink()
        process.communicate()


def test_resume_refuses_a_changed_neighbour_that_a_step_imports(cli, refused):
    write("helper.py", "")
    arguments = [write("mine.py", "def late(image):\n import helper\n return image\nvariants = {'a': [late]}"), *TINY]
    cli(*arguments, "--output", "run.json")
    write("helper.py", "changed = True")
    assert "or its neighbours" in refused(*arguments, "--output", "run.json", "--resume")
