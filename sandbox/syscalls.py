"""The system calls that change files or connect, and what one that is waiting is about to do."""

# ruff: noqa: PTH115  pathlib would double the cost of each watched call.

import errno
import os
import socket
from contextlib import suppress
from functools import cache
from typing import Final, NamedTuple

from ..workspace.history.writes import Write, WriteKind
from .seccomp import AARCH64, I386, X86_64, FlagTest, WaitingSyscall, program_for

_WRITING: Final = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_CWD: Final = -100
_NO_FOLLOW: Final = 0x100
_NO_REPLACE, _EXCHANGE = 1, 2
_PATH_BYTES: Final = 4_096
_ADDRESS_BYTES: Final = 110
_MAX_LINKS: Final = 40


class _At(NamedTuple):
    """The places of a path's two arguments. With no name, the descriptor is the file's own."""

    descriptor: int | None
    name: int | None


class _Syscall(NamedTuple):
    kind: WriteKind
    at: _At
    to: _At | None = None
    flags: int | None = None
    follows: bool = False


_FIRST, _SECOND, _OPEN_FILE = _At(None, 0), _At(None, 1), _At(0, None)
_IN_FOLDER, _IN_OTHER_FOLDER = _At(0, 1), _At(2, 3)

# fmt: off
_TABLE: Final[dict[str, tuple[_Syscall, int | None, int | None, int | None]]] = {
    #                                                                     x86-64  i386  ARM64
    "open":        (_Syscall("open", _FIRST, flags=1),                            2,    5, None),
    "creat":       (_Syscall("open", _FIRST),                                    85,    8, None),
    "openat":      (_Syscall("open", _IN_FOLDER, flags=2),                      257,  295,   56),
    "openat2":     (_Syscall("open", _IN_FOLDER),                               437,  437,  437),
    "truncate":    (_Syscall("resize", _FIRST, follows=True),                    76,   92,   45),
    "truncate64":  (_Syscall("resize", _FIRST, follows=True),                  None,  193, None),
    "ftruncate":   (_Syscall("resize", _OPEN_FILE),                              77,   93,   46),
    "ftruncate64": (_Syscall("resize", _OPEN_FILE),                            None,  194, None),
    "fallocate":   (_Syscall("resize", _OPEN_FILE),                             285,  324,   47),
    "unlink":      (_Syscall("remove", _FIRST),                                  87,   10, None),
    "rmdir":       (_Syscall("remove", _FIRST),                                  84,   40, None),
    "unlinkat":    (_Syscall("remove", _IN_FOLDER),                             263,  301,   35),
    "rename":      (_Syscall("rename", _FIRST, _SECOND),                         82,   38, None),
    "renameat":    (_Syscall("rename", _IN_FOLDER, _IN_OTHER_FOLDER),           264,  302,   38),
    "renameat2":   (_Syscall("rename", _IN_FOLDER, _IN_OTHER_FOLDER, flags=4),  316,  353,  276),
    "mkdir":       (_Syscall("make_folder", _FIRST),                             83,   39, None),
    "mkdirat":     (_Syscall("make_folder", _IN_FOLDER),                        258,  296,   34),
    "link":        (_Syscall("make", _SECOND),                                   86,    9, None),
    "linkat":      (_Syscall("make", _IN_OTHER_FOLDER),                         265,  303,   37),
    "symlink":     (_Syscall("make", _SECOND),                                   88,   83, None),
    "symlinkat":   (_Syscall("make", _At(1, 2)),                                266,  304,   36),
    "mknod":       (_Syscall("make", _FIRST),                                   133,   14, None),
    "mknodat":     (_Syscall("make", _IN_FOLDER),                               259,  297,   33),
    "chmod":       (_Syscall("status", _FIRST, follows=True),                    90,   15, None),
    "fchmod":      (_Syscall("status", _OPEN_FILE),                              91,   94,   52),
    "fchmodat":    (_Syscall("status", _IN_FOLDER, follows=True),               268,  306,   53),
    "fchmodat2":   (_Syscall("status", _IN_FOLDER, flags=3, follows=True),      452,  452,  452),
    "chown":       (_Syscall("status", _FIRST, follows=True),                    92,  212, None),
    "lchown":      (_Syscall("status", _FIRST),                                  94,  198, None),
    "fchown":      (_Syscall("status", _OPEN_FILE),                              93,  207,   55),
    "fchownat":    (_Syscall("status", _IN_FOLDER, flags=4, follows=True),      260,  298,   54),
    "utimensat":   (_Syscall("status", _IN_FOLDER, flags=3, follows=True),      280,  320,   88),
}
# fmt: on
_CALLS: Final = {
    (abi, number): (name, call)
    for name, (call, *numbers) in _TABLE.items()
    for abi, number in zip((X86_64, I386, AARCH64), numbers, strict=True)
    if number is not None
}
RESIZES_OPEN_FILE: Final = frozenset(
    key for key, (_, call) in _CALLS.items() if call == _Syscall("resize", _OPEN_FILE)
)


CONNECTS: Final = frozenset({(X86_64, 42), (I386, 362), (AARCH64, 203)})
STARTS: Final = frozenset({(X86_64, 218), (I386, 258), (AARCH64, 96)})
"""set_tid_address, which the C library calls as a program starts. To wait at execve instead would
hold up Python's own vfork, which in some versions keeps the watcher's thread from running."""


class Connect(NamedTuple):
    """A connection that a process is about to make."""

    host: str
    """An address, or the path of a Unix socket."""
    port: int
    pid: int


@cache
def filter_program(*, with_connects: bool, with_starts: bool) -> bytes:
    def test(call: _Syscall) -> FlagTest | None:
        return FlagTest(call.flags, _WRITING) if call.kind == "open" and call.flags else None

    writes = {key: test(call) for key, (_, call) in _CALLS.items()}
    others = (*(CONNECTS if with_connects else ()), *(STARTS if with_starts else ()))
    return program_for(writes | dict.fromkeys(others))


def command_of(waiting: WaitingSyscall) -> tuple[str, list[str]]:
    """The folder that a program is starting in, and its arguments."""
    with open(f"/proc/{waiting.pid}/cmdline", "rb") as file:  # noqa: PTH123
        words = os.fsdecode(file.read()).split("\0")
    return os.readlink(f"/proc/{waiting.pid}/cwd"), words[1:-1]


def connect_of(waiting: WaitingSyscall) -> Connect | None:
    _, address, size, *_ = waiting.arguments
    data = _Process(waiting).read(address, min(size, _ADDRESS_BYTES)).ljust(_ADDRESS_BYTES, b"\0")
    family, port = int.from_bytes(data[:2], "little"), int.from_bytes(data[2:4], "big")
    if family == socket.AF_UNIX and data[2:3] == b"/":
        return Connect(os.fsdecode(data[2:].partition(b"\0")[0]), 0, waiting.pid)
    if family not in (socket.AF_INET, socket.AF_INET6) or not port:
        return None
    host = socket.inet_ntop(family, data[4:8] if family == socket.AF_INET else data[8:24])
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host).removeprefix("::ffff:")
    return Connect(host, port, waiting.pid)


def write_of(waiting: WaitingSyscall) -> Write | None:
    """The write that a waiting call would make, if any. Raises if its process cannot be read."""
    name, call = _CALLS[waiting.call]
    process, kind, follows = _Process(waiting), call.kind, call.follows
    flags = 0 if call.flags is None else waiting.arguments[call.flags]
    must_be_new = kind in ("make", "make_folder")
    if kind == "open":
        if name == "openat2":
            flags = int.from_bytes(process.read(waiting.arguments[2], 8), "little")
        elif name == "creat":
            flags = os.O_CREAT | os.O_TRUNC
        if not flags & _WRITING:
            return None
        must_be_new = bool(flags & os.O_EXCL and flags & os.O_CREAT)
        follows = not (must_be_new or flags & os.O_NOFOLLOW)
        kind = "append" if flags & os.O_APPEND and not flags & os.O_TRUNC else kind
    elif kind == "status":
        follows &= not flags & _NO_FOLLOW
    elif kind == "rename" and flags & _EXCHANGE:
        kind = "exchange"

    path = process.path(call.at, follows=follows)
    to = process.path(call.to, follows=False) if call.to else None
    if path is None or (call.to and to is None):
        return None
    is_there = os.path.lexists(process.root + path)
    may_be_new = must_be_new or (call.kind == "open" and flags & os.O_CREAT)
    if (is_there and must_be_new) or not (is_there or may_be_new):
        return None
    if to and flags & _NO_REPLACE and os.path.lexists(process.root + to):
        return None
    if not os.path.isdir(process.root + (to or path).rpartition("/")[0] + "/"):  # noqa: PTH112
        return None
    return Write(kind, path, to or "", waiting.pid)


class _Process:
    """A waiting process, which may have mounts of its own."""

    def __init__(self, waiting: WaitingSyscall) -> None:
        self._folder, self._arguments = f"/proc/{waiting.pid}", waiting.arguments
        self.root = f"{self._folder}/root"

    def read(self, address: int, size: int) -> bytes:
        descriptor = os.open(f"{self._folder}/mem", os.O_RDONLY)
        try:
            with suppress(OverflowError):
                return os.pread(descriptor, size, address)
            return b""
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return b""  # A bad address, for which the call will fail by itself.
        finally:
            os.close(descriptor)

    def path(self, at: _At, *, follows: bool) -> str | None:
        """A path argument of the call as the process sees it: absolute, with links resolved."""
        address = 0 if at.name is None else self._arguments[at.name]
        name = os.fsdecode(self.read(address, _PATH_BYTES).partition(b"\0")[0]) if address else ""
        if name.startswith("/"):
            return self._resolve("", name, follows)
        number = _AT_CWD if at.descriptor is None else _signed(self._arguments[at.descriptor])
        try:
            start = os.readlink(f"{self._folder}/{'cwd' if number == _AT_CWD else f'fd/{number}'}")
        except FileNotFoundError:
            return None
        return self._resolve(start.rstrip("/"), name, follows) if start.startswith("/") else None

    def _resolve(self, path: str, name: str, follows: bool) -> str | None:
        parts, links = [*filter(None, reversed(name.split("/")))], 0
        while parts:
            if (part := parts.pop()) in (".", ".."):
                path = path if part == "." else path.rpartition("/")[0]
                continue
            path = f"{path}/{part}"
            if (parts or follows) and (target := self._target(path)):
                if (links := links + 1) > _MAX_LINKS:
                    return None
                path = "" if target.startswith("/") else path.rpartition("/")[0]
                parts += filter(None, reversed(target.split("/")))
        return path or "/"

    def _target(self, path: str) -> str | None:
        if path in ("/proc/self", "/proc/thread-self"):
            return None  # From here, that link would lead to this process.
        is_own = path.startswith(("/proc/self/", "/proc/thread-self/"))
        try:
            return os.readlink(
                f"{self._folder}/{path.split('/', 3)[3]}" if is_own else self.root + path
            )
        except OSError:
            return None


def _signed(argument: int) -> int:
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000
