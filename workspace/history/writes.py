"""A write that a program is about to make, who is told of it, and who has a file open."""

import fcntl
import os
import shutil
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from typing import Final, Literal, NamedTuple, Protocol, TypeAlias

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

_AT_ONCE: Final = 200
_PATIENCE_S: Final = 20


class Write(NamedTuple):
    kind: WriteKind
    path: str
    """Absolute, with no symlink on the way."""
    to: str = ""
    pid: int = 0
    """The process that waits, or 0 for sayso itself."""

    @property
    def program(self) -> str:
        """The file name of the process's executable."""
        with suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/exe").rpartition("/")[2]  # noqa: PTH115
        return ""

    @property
    def is_by_git(self) -> bool:
        return self.program.partition("-")[0] == "git"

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
    """What the sandbox's watcher tells of each write, before the write goes through."""

    def before(self, write: Write) -> None:
        """Hear of a write while the program waits. Raise an OSError to make its call fail."""

    def withdraw(self) -> None:
        """Fail any write that waits for a person's answer, as the program is being ended."""

    @property
    def has_unsaved_appends(self) -> bool:
        """Whether a file is open whose content would be lost if it were now cut short."""
        ...


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


def take_lease(descriptor: int, *, is_exclusive: bool = False) -> bool | None:
    """Ask Linux for a lease, which lasts until the file is closed. None if it gives no leases.

    False if the file is open for writing, or for an exclusive lease if it is open at all.
    """
    if not hasattr(fcntl, "F_SETLEASE"):
        return None
    try:
        # A program that opens it meanwhile makes the kernel signal us, by default fatally.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK if is_exclusive else fcntl.F_RDLCK)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def has_writer(path: str) -> bool | None:
    """Whether a file is open for writing, by asking Linux for a read lease. None if unknown."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return None if (is_leased := take_lease(descriptor)) is None else not is_leased
    finally:
        os.close(descriptor)


def with_writers(paths: Iterable[str]) -> set[str]:
    """The regular files among `paths` that are open for writing, by lease or else by lsof."""
    answers = {path: has_writer(path) for path in paths}
    unknown = [path for path, answer in answers.items() if answer is None]
    found = {path for path, answer in answers.items() if answer}
    for start in range(0, len(unknown), _AT_ONCE):
        found |= _listed_by_lsof(unknown[start : start + _AT_ONCE])
    return found


def _listed_by_lsof(paths: list[str]) -> set[str]:
    inodes, access = set[bytes](), b""
    if lsof := shutil.which("lsof", path=f"{os.defpath}:/usr/sbin"):
        with suppress(OSError, subprocess.TimeoutExpired):
            argv = [lsof, "-w", "-Fai", "--", *paths]
            done = subprocess.run(argv, capture_output=True, timeout=_PATIENCE_S, check=False)
            for field in done.stdout.splitlines():
                access = field if field.startswith(b"a") else access
                inodes |= {field} if access in (b"aw", b"au") else set()
    return {path for path in paths if inodes and b"i%d" % os.lstat(path).st_ino in inodes}
