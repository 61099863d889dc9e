"""Making the copy's commits again in the person's repository: the plan, and the script for it.

The commits are built in an index of their own, from the content that the engine committed. So no
file of the workspace is written, and nothing that the person has staged goes in.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote
from subprocess import SubprocessError
from typing import Final, NamedTuple

from ...core.text import one_line, printable
from ...events import FileChange, SaysoError
from ...privacy import Masks
from ...privacy.repository import git_folders, head_of, is_top, run_git, top_of
from ...privacy.scanner import STAND_IN
from ...privacy.view import View
from ..history.changes import folders_of, name_of, net, path_of, text_of
from ..history.store import Store
from .commits import CommittedFile, CopyCommit, CopyCommits

_UNDER_WAY: Final = "MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD rebase-merge rebase-apply index.lock"
_LINK: Final = "120000"
_SUBMODULE: Final = "160000"


class CommitPlan(NamedTuple):
    top: Path
    head: str
    """The commit to build on. Empty in a repository that has none."""
    commits: list[CopyCommit]
    """The commits to make, with real values in place of stand-ins, and paths from `top`."""
    notes: list[str]
    """What a person has to know beyond the messages and the files."""


class _Tracked(NamedTuple):
    mode: str
    key: str


class CommitPlanner:
    """Decides which files of the copy's commits may go into the person's repository."""

    def __init__(
        self,
        made: CopyCommits,
        merged: Sequence[FileChange],
        view: View,
        store: Store,
        masks: Masks,
        moved_by_git: Container[str] = (),
    ) -> None:
        """`moved_by_git` are the files that have changed in the person's HEAD since the copy."""
        self._moved_by_git = moved_by_git
        self._made, self._view, self._store, self._masks = made, view, store, masks
        self._merged = {path_of(change.path): change for change in net(merged)}
        self._versions: dict[str, list[CommittedFile | None]] = {}
        for commit in made.line:
            for path, file in commit.files.items():
                self._versions.setdefault(path, []).append(file)
        self._in_head: dict[str, _Tracked] = {}
        self._in_index: dict[str, _Tracked] = {}

    def plan(self) -> CommitPlan:
        """The plan for the repository as it is now. A SaysoError says why there can be none."""
        root = self._view.root
        if not (top := top_of(root)):
            raise SaysoError("This folder is not in a git repository.")
        if any(os.path.lexists(_git_folder(top) / name) for name in _UNDER_WAY.split()):
            raise SaysoError("git is in the middle of a merge, a rebase or another command.")
        head = head_of(root)
        self._in_head = _listed(root, 2, "ls-tree", "-r", "-z", head) if head else {}
        self._in_index = _listed(root, 1, "ls-files", "--stage", "-z")
        paths = {path for path in self._versions if self._may_commit(path)}
        if staged := [p for p in paths if self._in_head.get(p) != self._in_index.get(p)]:
            raise SaysoError(f"You have staged changes to {_names(staged)}.")
        own = [path for path in paths if not self._was_committed(path)]
        # The engine's version could take back what the person has committed since the copy.
        if raced := [path for path in own if self._was_edited_meanwhile(path)]:
            raise SaysoError(f"You changed {_names(raced)} meanwhile.")
        notes = {
            "Your own uncommitted changes go in too, in {}.": own,
            "What you saved while it worked may go in too, in {}.": [
                path for path in paths & self._made.brought_in if path not in own
            ],
            "A masked secret is added to {}.": [*filter(self._gains_secret, paths)],
            "What is committed is not what your folder now holds, in {}.": [
                path for path in paths if not self._is_as_merged(path, self._versions[path][-1])
            ],
            "Left out, as private, ignored, in a submodule or not merged: {}.": [
                path for path in self._versions if path not in paths
            ],
        }
        plan = CommitPlan(top, head, [], [k.format(_names(v)) for k, v in notes.items() if v])
        below = root.relative_to(top)
        for message, files in self._made.line:
            kept = {str(below / p): self._restored(p, f) for p, f in files.items() if p in paths}
            if kept:
                plan.commits.append(CopyCommit(message, kept))
        return plan

    def _may_commit(self, path: str) -> bool:
        view, versions = self._view, self._versions[path]
        if path not in self._merged or view.privacy.is_private(f"{view.root}/{path}"):
            return False
        folders = folders_of(path)
        if path not in self._in_index and any(map(view.ignores, (path, *folders))):
            return False
        for folder in folders:
            entry = self._in_index.get(folder[:-1])
            if is_top(view.root / folder) or (entry and entry.mode == _SUBMODULE):
                return False
        if any(file and self._masks.unknown(file.data) for file in versions):
            return False
        # A checkout would put in place a version that the person has not said yes to.
        needs_yes = view.privacy.is_protected(path) or any(f and f.mode == _LINK for f in versions)
        return not needs_yes or all(self._is_as_merged(path, file) for file in versions)

    def _data(self, file: CommittedFile | None) -> bytes | None:
        if file is None:
            return None
        return file.data if file.mode == _LINK else self._masks.unmask(file.data)

    def _restored(self, path: str, file: CommittedFile | None) -> CommittedFile | None:
        """A file with its secrets, and with git's mode for it unless the engine changed that."""
        if file is None:
            return None
        original, tracked = self._made.originals[path], self._in_head.get(path)
        mode = file.mode
        if original and tracked and original.mode == mode and _LINK not in (mode, tracked.mode):
            mode = tracked.mode
        return CommittedFile(mode, self._data(file) or b"")

    def _is_as_merged(self, path: str, file: CommittedFile | None) -> bool:
        return self._data(file) == text_of(self._merged[path].after, self._store)

    def _was_edited_meanwhile(self, path: str) -> bool:
        if name_of(path) in self._moved_by_git:
            return True
        if path in self._made.brought_in:  # The engine has worked with that edit.
            return False
        before = text_of(self._merged[path].before, self._store)
        return before != self._data(self._made.originals[path])

    def _was_committed(self, path: str) -> bool:
        """Whether the file that was copied is the one in HEAD, but for its line ends."""
        data, tracked = self._data(self._made.originals[path]), self._in_head.get(path)
        if data is None or tracked is None:
            return data is None and tracked is None and self._merged[path].before is None
        algorithm = "sha1" if len(tracked.key) == 40 else "sha256"
        blobs = (b"blob %d\0%s" % (len(d), d) for d in (data, data.replace(b"\r\n", b"\n")))
        keys = (hashlib.new(algorithm, blob, usedforsecurity=False).hexdigest() for blob in blobs)
        return tracked.key in keys

    def _gains_secret(self, path: str) -> bool:
        def stand_ins(file: CommittedFile | None) -> set[bytes]:
            return set(re.findall(STAND_IN, file.data.replace(b"\0", b"") if file else b""))

        had = stand_ins(self._made.originals[path])
        return any(stand_ins(file) - had for file in self._versions[path])


def write_script(plan: CommitPlan, spool: Path, *, runs_hooks: bool) -> str:
    """Put what the commits are made from in an empty folder. Returns the command to make them."""
    with suppress(FileNotFoundError):  # Its timestamps save git from reading every file.
        shutil.copy2(_git_folder(plan.top) / "index", spool / "index")
    lines = "\n".join(_script(plan, spool, runs_hooks))
    (spool / "script").write_bytes(os.fsencode(f"{lines}\n"))
    return f"/bin/sh -e {quote(str(spool / 'script'))}"


def count_made(plan: CommitPlan, spool: Path) -> int:
    """How many of the plan's commits its script has made."""
    return sum(os.path.lexists(spool / f"{number}.made") for number in range(len(plan.commits)))


def shown_path(path: str) -> str:
    return printable(name_of(path)).replace("\n", "\\n")


def _script(plan: CommitPlan, spool: Path, runs_hooks: bool) -> Iterator[str]:
    git = "git -c gc.auto=0 -c maintenance.auto=false -c core.fsmonitor=false"
    git += "" if runs_hooks else " -c core.hooksPath=/dev/null"
    apart = f'GIT_INDEX_FILE="$spool/index" {git}'
    yield f"spool={quote(str(spool))}; cd {quote(str(plan.top))}"
    yield f"old={plan.head or '$(git mktree </dev/null)'}"
    yield f'{apart} read-tree --reset -i "$old"'
    for number, (message, files) in enumerate(plan.commits):
        (spool / f"{number}.message").write_bytes(f"{message}\n".encode())
        (spool / f"{number}.paths").write_bytes(os.fsencode("\0".join(files)))
        stem = f'"$spool"/{number}'
        for at, (path, file) in enumerate(files.items()):
            if file:
                (spool / f"{number}.{at}").write_bytes(file.data)
                # By its path, a file gets the person's line ends and filters, such as git-crypt's.
                filters = "--no-filters" if file.mode == _LINK else quote(f"--path={path}")
                yield f"key=$({git} hash-object -w {filters} {stem}.{at})"
            row = f'{file.mode} "$key"' if file else '0 "$old"'
            yield rf"printf '%s %s\t%s\0' {row} {quote(path)} >>{stem}.rows"
        yield f"{apart} update-index -z --index-info <{stem}.rows"
        yield f"{apart} commit --quiet --allow-empty --cleanup=whitespace --file {stem}.message"
        yield f": >{stem}.made"
        # The person's index follows HEAD. The merge also brings in what a hook has added.
        reset = (
            f"--literal-pathspecs reset -q --pathspec-file-nul --pathspec-from-file={stem}.paths"
        )
        yield f'{git} read-tree -m -i "$old" HEAD || {git} {reset}'
        yield "old=$(git rev-parse HEAD)"


def _git_folder(top: Path) -> Path:
    """The folder that holds a work tree's own HEAD and index."""
    return git_folders(top)[:2][-1] if (top / ".git").is_file() else top / ".git"


def _listed(root: Path, key_column: int, *arguments: str) -> dict[str, _Tracked]:
    """The files below `root` in one of git's listings. These commands run no filter or hook."""
    options = "-C", str(root), "-c", "core.fsmonitor=false", "-c", "safe.directory=*"
    try:
        rows = os.fsdecode(run_git(*options, *arguments)).split("\0")[:-1]
    except (OSError, SubprocessError) as error:
        raise SaysoError("git could not read your repository. Try `git status`.") from error
    parts = ((about.split(), path) for about, _, path in (row.partition("\t") for row in rows))
    return {path: _Tracked(columns[0], columns[key_column]) for columns, path in parts}


def _names(paths: Sequence[str], most: int = 20) -> str:
    names = ", ".join(one_line(shown_path(path), 200) for path in sorted(paths)[:most])
    return names if len(paths) <= most else f"{names} and {len(paths) - most:,} more"
