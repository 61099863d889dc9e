"""The copy's repository of one commit, written in git's own formats.

git is not run, so no setting, hook or filter can make it run anything. Nor could it drop an old
version of a file without packing everything again. Here the objects are spread over many packs, by
folder, and only the packs whose members differ are written anew.

The formats are those of gitformat-pack(5), with version 1 of its index, and gitformat-index(5).
dulwich is not used: with the same packs, it made a refresh of 50,000 files take twice the CPU time.
"""

import os
import re
import stat
import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from hashlib import sha1
from itertools import accumulate
from typing import IO, Final

from anyio import from_thread
from msgspec import Struct

from ...tree import Stamp
from .tree import Entries, Tree

FOLDERS: Final = tuple(
    f".git/{name}" for name in ("", "info/", "objects/", "objects/pack/", "refs/", "refs/heads/")
)
_PACKS: Final = 64
_KINDS: Final = {b"commit": 1, b"tree": 2, b"blob": 3}
_SIGNED: Final = b"sayso <sayso@localhost> 946684800 +0000"
_COMMIT: Final = b"tree %s\nauthor %s\ncommitter %s\n\nThe workspace\n"
_SETTINGS: Final = {
    "HEAD": b"ref: refs/heads/main\n",
    "config": b"[core]\nrepositoryformatversion = 0\nautocrlf = false\n[gc]\nauto = 0\n"
    b"[user]\nname = sayso\nemail = sayso@localhost\n",
    # The commit holds each file's very bytes, whatever a .gitattributes would make of them.
    "info/attributes": b"* -text -filter -ident -working-tree-encoding\n",
}


class Objects:
    """Every version that was copied, packed, in a file that has no name for an engine to find."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._end = file, 0
        self._places: dict[bytes, tuple[int, int]] = {}

    def add(self, kind: bytes, data: bytes) -> bytes:
        key = _hash(b"%s %d\0%s" % (kind, len(data), data))
        if key not in self._places:
            head, size = [_KINDS[kind] << 4 | len(data) & 15], len(data) >> 4
            while size:
                head[-1] |= 128
                head, size = [*head, size & 127], size >> 7
            packed, done = bytes(head) + zlib.compress(data, 1), 0
            while done < len(packed):
                done += os.pwrite(self.file.fileno(), packed[done:], self._end + done)
            self._places[key], self._end = (done, self._end), self._end + done
        return key

    def holds(self, kind: bytes, key: bytes) -> bool:
        place = self._places.get(key)
        return bool(place and os.pread(self.file.fileno(), 1, place[1])[0] >> 4 & 7 == _KINDS[kind])

    def packed(self, key: bytes) -> bytes:
        return os.pread(self.file.fileno(), *self._places[key])

    def read(self, key: bytes) -> bytes:
        packed = self.packed(key)
        return zlib.decompress(packed[next(n for n, byte in enumerate(packed, 1) if byte < 128) :])


class Blob(Struct, frozen=True, gc=False):
    """A file's rows in the index and in its folder's tree."""

    key: bytes
    path: bytes
    folder: bytes
    in_index: bytes
    in_tree: bytes


class Repository:
    def __init__(self, tree: Tree, objects: Objects) -> None:
        self._tree, self._objects = tree, objects
        self._packs: dict[str, Stamp] = {}
        self.head = b""
        """The key of the one commit."""

    def intact_packs(self, found: Entries) -> Collection[str]:
        """The pack files that are as they were written. All others must go before `commit`."""
        packs = self._packs
        spoilt = {_stem(p) for p in packs if p not in found or Stamp.of(found[p]) != packs[p]}
        self._packs = {path: each for path, each in packs.items() if _stem(path) not in spoilt}
        return self._packs.keys()

    def commit(self, blobs: list[Blob], excluded: Iterable[str]) -> None:
        blobs.sort(key=lambda blob: blob.path)
        head, members = self._add_trees(blobs)
        self.head = head
        packs = {f".git/objects/pack/pack-{_hash(b''.join(keys)).hex()}": keys for keys in members}
        for path in [path for path in self._packs if _stem(path) not in packs]:
            self._tree.remove(path)
            del self._packs[path]
        for stem, keys in packs.items():
            if f"{stem}.pack" not in self._packs:
                self._write_pack(stem, dict.fromkeys(keys))
        index = struct.pack(">4sII", b"DIRC", 2, len(blobs)) + b"".join(b.in_index for b in blobs)
        names = (re.sub(r"([\\*?\[ ])", r"\\\1", path.rstrip("/")) for path in excluded)
        patterns = "".join("/" + re.sub(r"[\r\n]", "?", name) + "\n" for name in names)
        files = {"index": index + _hash(index), "info/exclude": os.fsencode(patterns)}
        for name, data in {**_SETTINGS, **files, "refs/heads/main": _hex(head) + b"\n"}.items():
            self._tree.write(f".git/{name}", data)

    def _add_trees(self, blobs: list[Blob]) -> tuple[bytes, Iterable[list[bytes]]]:
        """Store the trees and the commit. Returns the commit's key and each pack's members."""
        rows: defaultdict[bytes, list[tuple[bytes, bytes]]] = defaultdict(list, {b"": []})
        members: defaultdict[int, list[bytes]] = defaultdict(list)
        for blob in blobs:
            rows[blob.folder].append((blob.path, blob.in_tree))
            members[zlib.crc32(blob.folder) % _PACKS].append(blob.key)
        for folder in list(rows):
            while (folder := folder.rpartition(b"/")[0]) not in rows:
                rows[folder] = []
        key = b""
        for folder in sorted(rows, reverse=True):  # Each before its parent, and so the top last.
            key = self._objects.add(b"tree", b"".join(row for _, row in sorted(rows[folder])))
            members[zlib.crc32(folder) % _PACKS].append(key)
            parent, _, name = folder.rpartition(b"/")
            rows[parent].append((folder + b"/", b"40000 %s\0%s" % (name, key)))
        head = self._objects.add(b"commit", _COMMIT % (_hex(key), _SIGNED, _SIGNED))
        return head, [*members.values(), [head]]

    def _write_pack(self, stem: str, keys: Collection[bytes]) -> None:
        header = struct.pack(">4sII", b"PACK", 2, len(keys))
        check, rows = sha1(header, usedforsecurity=False), dict[bytes, bytes]()
        with self._tree.create(f"{stem}.pack") as file:
            offset = file.write(header)
            for key in keys:
                from_thread.check_cancelled()
                rows[key] = offset.to_bytes(4) + key
                check.update(packed := self._objects.packed(key))
                offset += file.write(packed)
            file.write(check.digest())
        firsts = Counter(key[0] for key in keys)
        fan_out = struct.pack(">256I", *accumulate(firsts[byte] for byte in range(256)))
        index = b"".join([fan_out, *(rows[key] for key in sorted(rows)), check.digest()])
        self._tree.write(f"{stem}.idx", index + _hash(index))
        self._packs |= {p: Stamp.of(self._tree.status(p)) for p in (f"{stem}.pack", f"{stem}.idx")}


def blob_of(name: str, key: bytes, s: os.stat_result) -> Blob:
    path = os.fsencode(name)
    folder, _, base = path.rpartition(b"/")
    mode = 0o120000 if stat.S_ISLNK(s.st_mode) else 0o100755 if s.st_mode & 0o100 else 0o100644
    times = (*divmod(s.st_ctime_ns, 10**9), *divmod(s.st_mtime_ns, 10**9))
    numbers = (*times, s.st_dev, s.st_ino, mode, s.st_uid, s.st_gid, s.st_size)
    row = struct.pack(">10I20sH", *(n % 2**32 for n in numbers), key, min(len(path), 0xFFF)) + path
    return Blob(key, path, folder, row + bytes(8 - len(row) % 8), b"%o %s\0%s" % (mode, base, key))


def _stem(path: str) -> str:
    return path.rpartition(".")[0]


def _hash(data: bytes) -> bytes:
    return sha1(data, usedforsecurity=False).digest()


def _hex(key: bytes) -> bytes:
    return key.hex().encode()
