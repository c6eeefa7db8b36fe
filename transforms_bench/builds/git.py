"""What --against asks of git. Nothing here writes to the repository.

Even `git diff` refreshes the index, so each command that has one gets a copy in our own folder.
"""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from ..runtime.model.names import InputError, reason

_SUBMODULE_MODE, _LINK_MODE = "160000", "120000"


class Commit:
    """One commit of the repository that this process stands in. Files go by their paths from its root."""

    def __init__(self, revision: str, scratch: Path) -> None:
        self.title = f"--against {revision}"
        self.root = Path.cwd()
        self._scratch = scratch
        top = self._git("rev-parse", "--show-toplevel", remedy="Run it in the checkout that has your change.")
        self.root = Path(top.removesuffix("\n")).resolve()
        self.id = self._resolve(revision)
        self.subject = self._git("log", "-1", "--no-show-signature", "--format=%s", self.id, "--").strip()
        self._git("read-tree", self.id, index="commit")
        entries = [line.split("\t", 1) for line in self._listed("ls-files", "--stage", index="commit")]
        self.files = {file for _, file in entries}
        self.links = {file for mode, file in entries if mode.startswith(_LINK_MODE)}

    def changed_files(self) -> set[str]:
        """Those that git tracks on either side, and that differ in the working tree."""
        index = self.root / self._git("rev-parse", "--git-path", "index").removesuffix("\n")
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(index, self._scratch / "index")
        # git does not look at a file that has one of two flags. A sparse checkout has them on what it lacks.
        flagged = [line[2:] for line in self._listed("ls-files", "-v") if line[0] not in "HM"]
        given = "\0".join(file for file in flagged if os.path.lexists(self.root / file))
        for flag in ("--no-skip-worktree", "--no-assume-unchanged") if given else ():
            self._git("update-index", flag, "-z", "--stdin", index="index", given=given)
        fields = self._listed("diff", "--raw", "--no-renames", "--ignore-submodules=untracked", self.id, index="index")
        for modes, path in zip(fields[::2], fields[1::2], strict=True):
            if _SUBMODULE_MODE in modes.lstrip(":").split()[:2]:
                raise InputError(
                    f"{self.title}: the submodule {path} differs, and both sides would run the one that is checked "
                    "out. Run this inside the submodule, or compare two environments with --python."
                )
        return set(fields[1::2])

    def untracked_code(self) -> set[str]:
        """Without what git ignores."""
        return set(self._listed("ls-files", "--others", "--exclude-standard", "*.py"))

    def check_out(self, files: set[str], folder: Path) -> None:
        """It is a repository of its own, so that a script's calls of git cannot touch the user's."""
        with contextlib.suppress(InputError):
            self._git("clone", "--shared", "--no-checkout", str(self.root), str(folder))
            (folder / ".git/HEAD").write_text(self.id)
            shutil.copy(self._scratch / "commit", folder / ".git/index")
        self._git("checkout-index", f"--prefix={folder}/", "-z", "--stdin", index="commit", given="\0".join(files))

    def _resolve(self, revision: str) -> str:
        if not revision.startswith("-"):
            with contextlib.suppress(InputError):
                return self._git("rev-parse", "--verify", f"{revision}^{{commit}}").strip()
        if self._git("rev-parse", "--is-shallow-repository").strip() == "true":
            raise InputError(
                f"{self.title}: this clone is shallow, and lacks that commit. Run `git fetch --unshallow`, or set "
                "`fetch-depth: 0` for actions/checkout."
            )
        raise InputError(f"{self.title}: {self.root} has no such commit. Check the name, or run `git fetch`.")

    def _listed(self, command: str, *arguments: str, index: str = "") -> list[str]:
        return self._git(command, "-z", *arguments, index=index).split("\0")[:-1]

    def _git(self, *arguments: str, index: str = "", given: str = "", remedy: str = "Mend that, and run again.") -> str:
        variables = {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "0"}
        variables |= {"GIT_INDEX_FILE": str(self._scratch / index)} if index else {}
        # A split index would put its shared part into the repository.
        command = ["git", "-c", "core.splitIndex=false", "-c", f"core.hooksPath={os.devnull}", *arguments]
        try:
            done = subprocess.run(
                command, cwd=self.root, env=os.environ | variables, input=os.fsencode(given), capture_output=True
            )
        except OSError as error:
            raise InputError(f"{self.title}: cannot run git: {reason(error)}. Install it.") from None
        if done.returncode:
            said = os.fsdecode(done.stderr).strip().removeprefix("fatal: ")
            raise InputError(f"{self.title}: git says: {said}\n{remedy}")
        return os.fsdecode(done.stdout)
