"""Linux's inotify(7), by which the kernel reports changes to folders."""

import os
import struct
from pathlib import Path
from typing import Final, NamedTuple

MODIFY: Final = 0x2
ATTRIB: Final = 0x4
CLOSE_WRITE: Final = 0x8
OPEN: Final = 0x20
MOVED_FROM: Final = 0x40
MOVED_TO: Final = 0x80
CREATE: Final = 0x100
DELETE: Final = 0x200
Q_OVERFLOW: Final = 0x4000
IGNORED: Final = 0x8000
ONLYDIR: Final = 0x1000000
EXCL_UNLINK: Final = 0x4000000
ISDIR: Final = 0x40000000

_HEADER: Final = struct.Struct("iIII")
_READ_BYTES: Final = 65_536


class InotifyEvent(NamedTuple):
    watch: int
    mask: int
    name: str
    """Empty if the event is about the watched folder itself."""


class Inotify:
    def __init__(self) -> None:
        import ctypes

        self._libc, self._errno = ctypes.CDLL(None, use_errno=True), ctypes.get_errno
        descriptor = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._file = os.fdopen(descriptor, "rb", buffering=0)

    def fileno(self) -> int:
        return self._file.fileno()

    def add(self, path: Path | str, mask: int) -> int:
        """Watch a folder. Returns the watch's number, which is the same by every path to it."""
        return self._checked(self._libc.inotify_add_watch(self.fileno(), os.fsencode(path), mask))

    def read(self) -> list[InotifyEvent]:
        """The events since the last call, without waiting for any."""
        data, events, at = bytearray(), list[InotifyEvent](), 0
        while chunk := self._file.read(_READ_BYTES):
            data += chunk
        while at < len(data):
            watch, mask, _, size = _HEADER.unpack_from(data, at)
            at += _HEADER.size + size
            name = bytes(data[at - size : at]).rstrip(b"\0")
            events.append(InotifyEvent(watch, mask, os.fsdecode(name)))
        return events

    def close(self) -> None:
        self._file.close()

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(code := self._errno(), os.strerror(code))
        return result
