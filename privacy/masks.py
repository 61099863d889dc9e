"""Stand-ins for the secrets in visible files, so that an engine can edit around them.

A stand-in is a keyed hash of its value. The key never leaves the session's folder, so a stand-in
says nothing about the value, and is the same after a resume.

`unmask(mask(data)) == data` for any bytes. Text that already looks like a stand-in is therefore
masked too, and UTF-16 or UTF-32 is never decoded: it is taken as letters with NULs between them.
"""

import mmap
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from threading import Lock
from typing import Final

from .scanner import KEY_LINE, STAND_IN, STAND_IN_PREFIX, FoundSecret, scan

_STAND_IN: Final = re.compile(STAND_IN)
_AS_LETTERS: Final = bytes.maketrans(b"0123456789abcdef", b"abcdefghijklmnop")
_GAPS: Final = (b"\0", b"\0\0\0")
"""What stands between two ASCII letters in UTF-16 and in UTF-32."""


class Masks:
    """One session's stand-ins for secrets, and the way back to the values. Thread-safe."""

    def __init__(self, key_file: Path | None = None) -> None:
        """`key_file` is made when it is first needed. Without one, the key is kept in memory."""
        self._key_file, self._lock = key_file, Lock()
        self._by_stand_in: dict[bytes, bytes] = {}
        self._files: dict[bytes, str] = {}
        self._certain: set[bytes] = set()
        self._distinctive: dict[bytes, str] = {}
        """The values that are masked anywhere, with their kinds. Never changed in place."""

    @property
    def values(self) -> dict[str, str]:
        """Each secret that was masked, with the file that it was first found in."""
        with self._lock:
            return {_text(value): path for value, path in self._files.items()}

    @property
    def certain(self) -> dict[str, str]:
        """The masked secrets that are surely a service's tokens, each with its file."""
        with self._lock:
            return {_text(value): self._files[value] for value in self._certain}

    @property
    def sought(self) -> int:
        """How many values are masked wherever they turn up. It only grows."""
        return len(self._distinctive)

    def mask(self, data: bytes, path: str = "") -> bytes:
        """Replace each secret with its stand-in. Data with none comes back as the same object."""
        data = self._mask(data, path)
        for gap in _GAPS:
            data = _in_wide_text(data, gap, lambda text: self._mask(text, path))
        return data

    def unmask(self, data: bytes) -> bytes:
        for gap in reversed(_GAPS):
            data = _in_wide_text(data, gap, self._unmask)
        return self._unmask(data)

    def unmask_text(self, text: str) -> str:
        return _text(self._unmask(text.encode(errors="surrogateescape")))

    def unknown(self, data: bytes) -> set[bytes]:
        """The stand-ins that cannot be put back, such as a mistyped one, or another session's."""
        return {each for each in _STAND_IN.findall(data) if each not in self._by_stand_in}

    def holds_value(self, data: bytes) -> bool:
        """Whether data holds a value that is masked anywhere. This is far quicker than a scan."""
        return any(map(data.replace(b"\0", b"").__contains__, self._distinctive))

    def find(self, data: bytes) -> list[FoundSecret]:
        """The secrets in data: what the scanner finds, and the values that are masked anywhere."""
        found = scan(data)
        fresh = _distinctive_among(data, found)
        sought = fresh | self._distinctive if fresh else self._distinctive
        for value in filter(data.__contains__, sought):
            places = re.finditer(re.escape(value), data)
            found += (FoundSecret(*at.span(), sought[value]) for at in places)
        return found

    def knows(self, value: bytes) -> bool:
        """Whether a secret has been found in a file before."""
        return value in self._files

    def stand_in(self, data: bytes, group: list[FoundSecret], path: str) -> bytes:
        """The stand-in for a group of overlapping secrets, which are remembered from now on."""
        value = data[group[0].start : max(each.end for each in group)]
        with self._lock:
            digest = blake2b(value, key=self._key, digest_size=8).hexdigest()
            stand_in = STAND_IN_PREFIX + digest.encode().translate(_AS_LETTERS)
            self._by_stand_in[stand_in] = value
            secrets = [each for each in group if each.kind]
            for start, end, _, is_certain in secrets:
                self._files.setdefault(data[start:end], path)
                if is_certain:
                    self._certain.add(data[start:end])
            if not (fresh := _distinctive_among(data, secrets)).keys() <= self._distinctive.keys():
                self._distinctive = fresh | self._distinctive
        return stand_in

    def _mask(self, data: bytes, path: str) -> bytes:
        found = self.find(data)
        found += (FoundSecret(*at.span(), kind="") for at in _STAND_IN.finditer(data))
        return replaced(data, found, lambda group: self.stand_in(data, group, path))

    def _unmask(self, data: bytes) -> bytes:
        return _STAND_IN.sub(lambda at: self._by_stand_in.get(at[0], at[0]), data)

    @cached_property
    def _key(self) -> bytes:
        if self._key_file is None:
            return os.urandom(32)
        self._key_file.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._key_file.touch(0o600)
        if not (key := self._key_file.read_bytes()):
            self._key_file.write_bytes(key := os.urandom(32))
        return key


def replaced(
    data: bytes, found: list[FoundSecret], by: Callable[[list[FoundSecret]], bytes]
) -> bytes:
    """Replace the secrets in data. Overlapping ones go as one, or a part would be left showing."""
    if not found:
        return data
    parts, group, end = list[bytes](), list[FoundSecret](), 0
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not group or each.start >= end:
            parts += (by(group) if group else b"", data[end : each.start])
            group = []
        group.append(each)
        end = max(end, each.end)
    return b"".join([*parts, by(group), data[end:]])


def _distinctive_among(data: bytes, found: Iterable[FoundSecret]) -> dict[bytes, str]:
    """The secrets to mask anywhere. Not a key's lines: they have a shape, and can be thousands."""
    values = {data[each.start : each.end]: each.kind for each in found if each.kind != KEY_LINE}
    return {value: kind for value, kind in values.items() if _is_distinctive(value)}


def _is_distinctive(value: bytes) -> bool:
    is_mixed = bool(re.search(rb"\d", value) and re.search(rb"[A-Za-z]", value))
    is_long = len(value) >= 20 and not re.fullmatch(rb"[a-z_.:-]+|[A-Z_]+", value)
    return is_long or (is_mixed and len(value) >= 10)


def _in_wide_text(data: bytes, gap: bytes, change: Callable[[bytes], bytes]) -> bytes:
    def changed(run: re.Match[bytes]) -> bytes:
        return gap.join(bytes([byte]) for byte in change(run[0][:: len(gap) + 1]))

    if gap not in data:
        return data
    new = re.sub(rb"[^\0](?:%s[^\0]){7,}+" % gap, changed, data)
    return data if new == data else new


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def held_in(folders: Iterable[Path], values: Collection[str]) -> set[str]:
    """Which of the `values` occur in some file under the `folders`."""
    held = set[str]()
    for path in (path for folder in folders for path in folder.rglob("*")):
        if len(held) == len(values):
            break
        with suppress(OSError, ValueError):  # An empty file cannot be mapped.
            if path.is_file() and not path.is_symlink():
                with (
                    path.open("rb") as file,
                    mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
                ):
                    held.update(value for value in values if data.find(value.encode()) >= 0)
    return held
