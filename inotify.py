"""Linux's inotify, which tells of each change in the folders that it is given."""

import os
import struct
from functools import cache
from typing import Any, Final, NamedTuple

ATTRIB: Final = 0x4
CLOSE_WRITE: Final = 0x8
MOVED_FROM: Final = 0x40
MOVED_TO: Final = 0x80
CREATE: Final = 0x100
DELETE: Final = 0x200
OVERFLOW: Final = 0x4000
EXCL_UNLINK: Final = 0x4000000

_HEADER: Final = struct.Struct("iIII")


class Event(NamedTuple):
    watch: int
    mask: int
    name: str


class Inotify:
    def __init__(self) -> None:
        self._descriptor = _call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def fileno(self) -> int:
        return self._descriptor

    def add(self, path: str, mask: int) -> int:
        return _call("inotify_add_watch", self._descriptor, os.fsencode(path), mask)

    def read(self) -> list[Event]:
        """All that has happened since the last call. It does not wait."""
        events: list[Event] = []
        while True:
            try:
                data, at = os.read(self._descriptor, 65_536), 0
            except BlockingIOError:
                return events
            while at < len(data):
                watch, mask, _, size = _HEADER.unpack_from(data, at)
                at += _HEADER.size + size
                events.append(Event(watch, mask, os.fsdecode(data[at - size : at].rstrip(b"\0"))))

    def close(self) -> None:
        os.close(self._descriptor)


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: object) -> int:
    import ctypes

    if (result := getattr(_libc(), name)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
