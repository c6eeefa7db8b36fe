"""--against, in real git repositories. A step gives its side's value, so the audit shows whose code has run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import TINY, gated_pipeline, saved, start, wait_until, write

import transforms_bench
from transforms_bench.bench.commands import hooked_environment
from transforms_bench.builds.checkout import checked_out
from transforms_bench.options.study import resolve_study
from transforms_bench.runtime.model.names import InputError

QUICK = [*TINY, "--rounds", 2]
STEP = "import torch\ndef step(_):\n    return torch.full((3, 4, 4), {}, dtype=torch.uint8)\n"
PIPELINE = "from project.steps import step\nvariants = {'a': [step]}\n"
SCRIPT = """
import sys, torch
from project.steps import step

class Samples:
    level = int(open(sys.argv[1]).read()) + int(open("../beside.txt").read())

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return step(index) + self.level

for batch in torch.utils.data.DataLoader(Samples(), 2):
    pass
"""
# As setuptools installs it for a project without a src folder.
FINDER = """
import importlib.util, sys

class Finder:
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "project" else None

sys.meta_path.append(Finder())
"""


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add", "--all"), git("commit", "--message", "Add <b>steps</b>")


def everything():
    files = [path for path in Path().rglob("*") if path.is_file()]
    # git touches an object that it would write again.
    return {path: (path.read_bytes(), "objects" in path.parts or path.stat().st_mtime_ns) for path in files}


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch, forked):
    """Its working tree has a change, which is not staged."""
    write("beside.txt", "1")
    monkeypatch.chdir(write("a repo ü/.gitignore", "version.py\nbuild\n").parent)
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    git("init")
    write("project/__init__.py", "from . import version"), write("project/version.py", "")
    write("project/steps.py", STEP.format(10)), write("mine.py", PIPELINE), write("README", "old")
    write("train.py", SCRIPT), write("level.txt", "1")
    commit()
    write("project/steps.py", STEP.format(200)), write("README", "new")
    return Path.cwd()


@pytest.fixture
def against(cli):
    def run(*arguments, after=(), status=0):
        options = "--against", "HEAD", "--output", "../run.json", "--overwrite", "--format", "json"
        return cli(*arguments, *options, *after, status=status)

    return run


def files_of(outcome):
    found = transforms_bench.load("../run.json").summary()["against"]
    assert found["commit"] == git("rev-parse", "HEAD") and found["commit"][:10] in " ".join(outcome.answer["cause"])
    return found["loaded"], found["taken"], outcome.benchmark["outputs"]


def test_each_side_runs_its_own_code_and_the_repository_is_untouched(against, cli):
    os.utime("mine.py")  # git would refresh the index for it.
    before = everything()
    outcome = against("mine.py", *QUICK)
    assert files_of(outcome) == (["project/steps.py"], [], "different")
    assert everything() == before
    assert [one["variant"] for one in outcome.benchmark["comparisons"]] == ["a @ new"]
    assert "shadow" not in outcome.warnings
    assert "<b>steps" not in cli("report", "../run.json", "--format", "html").out
    cli("compare", "../run.json", "../run.json", "--old-build", "old", "--new-build", "new")


def test_a_change_that_is_not_loaded_is_no_change(against):
    git("checkout", "project")
    assert files_of(against("mine.py", *QUICK)) == ([], [], "identical")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_script_gets_the_commits_own_settings_and_shares_what_lies_beside_the_repository(against, is_absolute):
    git("checkout", "project"), write("level.txt", "90")
    script, level = (os.path.abspath(name) if is_absolute else name for name in ("train.py", "level.txt"))
    outcome = against("--script", script, "--rounds", 2, after=["--", level])
    assert files_of(outcome) == (["level.txt"], [], "different")


def test_a_pipeline_file_that_the_commit_lacks_is_taken_with_its_new_neighbours(against, monkeypatch, repository):
    monkeypatch.setenv("PYTHONPATH", str(repository), prepend=os.pathsep)
    write("bench/new.py", "from helper import variants"), write("bench/helper.py", PIPELINE)
    expected = ["project/steps.py"], ["bench/helper.py", "bench/new.py"], "different"
    assert files_of(against("bench/new.py", *QUICK)) == expected


def test_loader_and_profile_take_it(against, cli):
    options = "--workers", 1, "--epochs", 2, "--batch-size", 2
    outcome = against("loader", "mine.py", *TINY, *options)
    assert [(one["variant"], one["baseline"]) for one in outcome.benchmark["loader"]["comparisons"]] == [
        ("a @ new", "a @ old")
    ]
    assert files_of(outcome) == (["project/steps.py"], [], "different")
    assert "a @ old" in cli("profile", "mine.py", "--against", "HEAD", "--num-samples", 1).out


def values_on_both_sides(code, **variables):
    """In fresh interpreters, from a folder outside the repository."""
    python = os.path.join(sys.base_prefix, "bin", "python3")
    with checked_out(resolve_study(["mine.py"], {"against": "HEAD"})) as checkout:
        environments = [hooked_environment(side.variables() | variables) for side in checkout.sides.values()]
        values = [subprocess.check_output([python, "-c", code], env=one, cwd="..", text=True) for one in environments]
        checkout.verify(checkout.against, has_run=True)
    return [value.strip() for value in values]


@pytest.mark.parametrize("way", ["path", "linked path", "finder", "links"])
def test_each_way_to_install_in_editable_mode_leads_to_the_sides_own_code(way, repository):
    write("project/value.py", "value = 1"), write("project/gone.py", "")
    commit()
    # A package that takes a module's place, a module that is gone, and one that is new.
    Path("project/value.py").unlink(), write("project/value/__init__.py", "value = 2")
    Path("project/gone.py").rename("project/fresh.py")
    folder = {"path": repository, "linked path": repository.parent / "link", "links": repository / "build"}.get(way, "")
    (repository.parent / "link").symlink_to(repository)
    for file in list(Path("project").rglob("*.py")):
        (link := "build" / file).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.absolute())
    code = FINDER.format(str(repository / "project/__init__.py")) * (way == "finder")
    code += "from importlib.util import find_spec\nfrom project.value import value\n"
    code += "print(value, [name for name in ('gone', 'fresh') if find_spec(f'project.{name}')])"
    assert values_on_both_sides(code, PYTHONPATH=str(folder)) == ["1 ['gone']", "2 ['fresh']"]


def test_a_scripts_own_calls_of_git_on_the_commits_side_leave_the_repository_alone():
    before = everything()
    with checked_out(resolve_study(["mine.py"], {"against": "HEAD"})) as checkout:
        folder = checkout.sides["old"].working_folder()
        assert git("-C", folder, "rev-parse", "HEAD") == git("rev-parse", "HEAD")
        git("-C", folder, "add", "--update"), git("-C", folder, "commit", "--message", "Log"), git("-C", folder, "gc")
    assert everything() == before


@pytest.mark.parametrize("way", ["link", "linked folder", "--skip-worktree", "--assume-unchanged"])
def test_a_change_that_git_shows_only_in_part_still_differs_between_the_sides(way):
    write("settings/first.txt", "1")
    Path("current.txt").symlink_to("settings/first.txt"), Path("linked").symlink_to("settings")
    commit()
    if way.startswith("--"):
        git("update-index", way, "settings/first.txt")
    write("settings/first.txt", "2")
    name = {"link": "current.txt", "linked folder": "linked/first.txt"}.get(way, "settings/first.txt")
    assert values_on_both_sides(f"import os; os.chdir(os.environ['PWD']); print(open({name!r}).read())") == ["1", "2"]


def test_a_log_that_is_written_and_a_subpackage_with_a_librarys_name_are_no_cause_to_refuse(repository, tmp_path):
    write("train.log", ""), write("project/datasets/__init__.py", ""), commit()
    write("train.log", "old run"), write("project/datasets/__init__.py", "# new")
    write(tmp_path / "site-packages/datasets/__init__.py", "")
    code = "import os, project, datasets; os.chdir(os.environ['PWD']); open('train.log', 'a').write('.')"
    assert values_on_both_sides(code, PYTHONPATH=f"{repository}:{tmp_path / 'site-packages'}") == ["", ""]


def test_a_stale_build_of_a_src_layout_is_refused(repository):
    (
        write("src/tool/__init__.py", ""),
        commit(),
        write("src/tool/__init__.py", "# new"),
        write("build/tool/__init__.py", ""),
    )
    with pytest.raises(InputError, match="build/tool"):
        values_on_both_sides("import project, tool", PYTHONPATH=f"{repository}:{repository / 'build'}")


def test_a_copy_that_is_installed_under_another_name_is_refused(repository, tmp_path):
    write("lib/__init__.py", "angle = 10"), commit(), write("lib/__init__.py", "angle = 20")
    write(tmp_path / "site-packages/turning/__init__.py", "angle = 10")
    with pytest.raises(InputError, match="turning"):
        values_on_both_sides("import project, turning", PYTHONPATH=f"{repository}:{tmp_path / 'site-packages'}")


def test_an_installed_copy_of_the_project_is_refused_before_any_work(refused, monkeypatch, tmp_path):
    write(tmp_path / "site-packages/project/steps.py", STEP.format(10)), write("../outside.py", PIPELINE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
    message = refused("../outside.py", *QUICK, "--against", "HEAD", "--output", "../run.json")
    assert "site-packages/project/steps.py" in message and "pip install -e" in message
    assert not Path("../run.json").exists()


def test_a_run_that_loads_nothing_of_the_repository_is_refused(refused):
    assert "no code of" in refused("kernels", "--only", "Identity", "--against", "HEAD", "--output", "../run.json")
    write("new.py", "variants = {'a': [lambda image: image]}")
    assert "no code of" in refused("new.py", *QUICK, "--against", "HEAD", "--output", "../run.json")
    assert not saved("../run.json").finished


def test_a_side_that_reads_the_others_file_is_refused(refused, repository):
    write("mine.py", f"open({str(repository / 'README')!r}).read()\n{PIPELINE}")
    git("commit", "--message", "Read it", "mine.py")
    assert "working tree's README" in refused("mine.py", *QUICK, "--against", "HEAD", "--output", "../run.json")


def test_code_that_is_edited_during_the_run_ends_it(refused):
    write("mine.py", f"open('project/steps.py', 'a').write('#')\n{PIPELINE}")
    assert "changed during the run" in refused("mine.py", *QUICK, "--against", "HEAD", "--output", "../run.json")


def test_what_git_cannot_give_gets_a_remedy(refused, monkeypatch, repository):
    def message(revision="HEAD"):
        return refused(repository / "mine.py", *TINY, f"--against={revision}")

    assert all("no such commit" in message(revision) for revision in ("nowhere", "--all", "", "HEAD^{tree}"))
    write("project/fast.cpp", ""), git("add", "project/fast.cpp")
    assert "fast.cpp" in message() and "--python" in message()
    commit()
    git("clone", "--depth", "1", repository.as_uri(), "../shallow"), monkeypatch.chdir("../shallow")
    assert "--unshallow" in message("HEAD~1")
    git("submodule", "add", str(repository), "inner"), commit()
    write("inner/mine.py", "")
    assert "submodule inner" in message()
    monkeypatch.chdir("..")
    assert "not a git repository" in message()


def test_a_killed_run_leaves_the_repository_as_it_was_and_resumes_only_on_the_same_code(cli, refused, repository):
    gated_pipeline(), write(".git/info/exclude", "hold\nwaiting"), commit()
    write("hold", ""), write("project/steps.py", STEP.format(30))
    before = everything()
    command = "gated.py", "--num-samples", 8, "--audit-samples", 0, "--rounds", 2, "--output", "../run.json"
    process = start(*command, "--against", "HEAD")
    wait_until(Path("waiting").exists)
    process.kill(), process.communicate()
    Path("waiting").unlink()
    assert everything() == before
    Path("hold").unlink()
    assert "--against" in refused(*command, "--resume", "--against", "HEAD~1")
    write("project/steps.py", STEP.format(40))
    assert "the working tree" in refused(*command, "--resume", "--against", "HEAD")
    write("project/steps.py", STEP.format(30))
    cli(*command, "--resume", "--against", git("rev-parse", "HEAD"))
    assert saved("../run.json").finished
