"""A write that a program is about to make, and who is told of it."""

import os
from contextlib import suppress
from typing import Literal, NamedTuple, Protocol, TypeAlias

WriteKind: TypeAlias = Literal[
    "open",  # for writing; it may make the file
    "append",  # the same, at the end only
    "resize",
    "remove",
    "rename",
    "exchange",  # two paths swap their files
    "make",  # a link, or a special file
    "make_folder",
    "status",  # the mode, the owner or the times
]


class Write(NamedTuple):
    kind: WriteKind
    path: str
    """Absolute, with no symlink on the way."""
    to: str = ""
    pid: int = 0
    """The process that waits, or 0 for sayso itself."""

    @property
    def is_by_git(self) -> bool:
        with suppress(OSError):
            program = os.readlink(f"/proc/{self.pid}/exe").rpartition("/")[2]  # noqa: PTH115
            return program == "git" or program.startswith("git-")
        return False

    def reaches(self, path: str) -> bool:
        """Whether the process can change the file that sayso sees there, whatever is mounted."""
        theirs = f"/proc/{self.pid}/root{path}" if self.pid else path
        if (inode := _inode(theirs)) != _inode(path):
            return False
        if self.kind == "status":
            return not os.statvfs(theirs.rpartition("/")[0]).f_flag & os.ST_RDONLY
        is_in_place = inode and self.kind in ("open", "append", "resize")
        return os.access(theirs if is_in_place else theirs.rpartition("/")[0], os.W_OK)


class Observer(Protocol):
    def before(self, write: Write) -> None:
        """Called while the program waits. An OSError makes its call fail with that error."""

    def withdraw(self) -> None:
        """The program is being ended, so a write that waits for a person's answer fails."""

    @property
    def has_unsaved_appends(self) -> bool:
        """Whether a file is open whose content would be lost if it were now cut short."""
        ...


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None
