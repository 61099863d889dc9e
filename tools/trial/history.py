"""Reading a project's commits, with git's plumbing, which writes nothing and runs no filter."""

import os
import signal
import subprocess
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import Final, NamedTuple

from ...core.text import one_line
from ...events import SaysoError
from ...privacy.repository import folders_down, head_of, run_git, top_of

_MANIFESTS: Final = ("pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod")
_COMMITS_AT_ONCE: Final = 500
_BLOBS_AT_ONCE: Final = 1_000


class GitInterruptedError(SaysoError):
    """A Ctrl-C reached git, which may be before it reaches sayso."""


class CommitChanges(NamedTuple):
    commit: str
    statuses: dict[str, str]
    """git's letter for each path that it changed, such as `M` for modified."""


class TreeFile(NamedTuple):
    mode: int
    blob: str


class ProjectHistory:
    """The commits of the project around a folder. Paths are relative to the project's `root`."""

    def __init__(self, folder: Path) -> None:
        self.start = folder = folder.resolve()
        if (top := top_of(folder)) is None:
            raise SaysoError(f"{folder} is not in a git repository. Run this in your project.")
        self.top = self.root = top
        for each in folders_down(top, folder):
            if any((each / name).is_file() for name in _MANIFESTS):
                self.root = each
        self.is_shallow = self._text("rev-parse", "--is-shallow-repository").strip() == "true"
        if not head_of(top):
            raise SaysoError(f"The repository {top} has no commit yet, so it has no past bugs.")

    def commits(self) -> list[str]:
        """Those with exactly one parent, newest first."""
        return self._text("rev-list", "--no-merges", "--min-parents=1", "HEAD").split()

    def changes(self, commits: Sequence[str]) -> Iterator[CommitChanges]:
        for start in range(0, len(commits), _COMMITS_AT_ONCE):
            batch = "".join(f"{each}\n" for each in commits[start : start + _COMMITS_AT_ONCE])
            listed = self._diff("--stdin", "--raw", "-z", given=batch.encode())
            fields, found = iter(listed.split("\0")[:-1]), list[CommitChanges]()
            for field in fields:
                if field.startswith(":"):
                    found[-1].statuses[next(fields)] = field[-1]
                else:
                    found.append(CommitChanges(field, {}))
            yield from found

    def patch(self, commit: str, paths: Collection[str], context: int = 3) -> str:
        """What a commit did to these files, as a unified diff."""
        return self._diff("--no-commit-id", f"--unified={context}", commit, "--", *paths)

    def new_names(self, commit: str) -> dict[str, str]:
        """Today's path for each of a commit's files that has been renamed since."""
        options = "--find-renames", "--diff-filter=R", "--name-status", "-z"
        fields = self._diff(*options, commit, "HEAD").split("\0")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def date_and_subject(self, commit: str) -> tuple[str, str]:
        shown = self._git("rev-list", "--max-count=1", "--format=%ct %s", commit)
        seconds, _, subject = shown.decode(errors="replace").split("\n")[1].partition(" ")
        return f"{datetime.fromtimestamp(int(seconds), UTC):%Y-%m-%d}", subject

    def files(self, commit: str) -> dict[str, TreeFile]:
        """A commit's files and links, less any whose path could lead out of a folder."""
        found: dict[str, TreeFile] = {}
        for row in self._text("ls-tree", "-r", "-z", commit).split("\0")[:-1]:
            about, _, path = row.partition("\t")
            mode, kind, blob = about.split()
            if kind == "blob" and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/")):
                found[path] = TreeFile(int(mode, 8), blob)
        return found

    def contents(self, blobs: Sequence[str]) -> Iterator[bytes]:
        for start in range(0, len(blobs), _BLOBS_AT_ONCE):
            batch = blobs[start : start + _BLOBS_AT_ONCE]
            stream = BytesIO(self._git("cat-file", "--batch", given="\n".join(batch).encode()))
            for blob in batch:
                if not (size := stream.readline().split()[-1]).isdigit():
                    raise SaysoError(f"The repository lacks the object {blob}. Clone it in full.")
                yield stream.read(int(size) + 1)[:-1]

    def text_before(self, commit: str, path: str) -> str:
        return self._text("cat-file", "blob", f"{commit}^:./{path}")

    def ignored_files(self) -> list[str]:
        """Today's ignored files, less those in a folder that is ignored whole."""
        options = "--others", "--ignored", "--exclude-standard", "--directory", "-z"
        paths = self._text("ls-files", *options).split("\0")[:-1]
        return [path for path in paths if not path.endswith("/")]

    def _diff(self, *arguments: str, given: bytes = b"") -> str:
        return os.fsdecode(self._git("diff-tree", "-r", "--relative", *arguments, given=given))

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(self._git(*arguments))

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        settings = "-c", "core.fsmonitor=false", "-c", "safe.directory=*", "--literal-pathspecs"
        try:
            return run_git("-C", str(self.root), *settings, *arguments, given=given)
        except FileNotFoundError:
            raise SaysoError("git is not installed. A trial needs it to read history.") from None
        except subprocess.TimeoutExpired:
            raise SaysoError(f"git {arguments[0]} took too long in {self.top}.") from None
        except subprocess.CalledProcessError as error:
            if error.returncode == -signal.SIGINT:
                raise GitInterruptedError("Interrupted.") from None
            said = one_line(error.stderr.decode(errors="replace"), 300)
            raise SaysoError(f"git cannot read the history of {self.top}: {said}") from None


def changed_lines(patch: str, sign: str) -> list[str]:
    """The lines that a unified diff adds (`+`) or removes (`-`)."""
    found, is_in_hunk = list[str](), False
    for line in patch.split("\n"):
        if line.startswith(("diff ", "@@")):
            is_in_hunk = line.startswith("@@")
        elif is_in_hunk and line.startswith(sign):
            found.append(line[1:])
    return found
