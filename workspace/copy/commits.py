"""Reading the commits that an engine made in the copy.

An untrusted program wrote the copy's `.git`, so git is not run on it: a setting, an alternate or a
link could make git run or read anything. git writes each new object as a loose file, and the old
ones are in sayso's own spool, so no pack has to be parsed. Each object is checked against its key.
"""

import os
import re
import zlib
from collections.abc import Iterator
from hashlib import sha1
from typing import Final, NamedTuple

from anyio import from_thread

from ...core.text import printable
from ...events import SaysoError
from ...privacy.scanner import STAND_IN
from .mirror import Mirror

MAX_COMMITS: Final = 100
MAX_FILES: Final = 5_000
MAX_BYTES: Final = 100_000_000
_MAX_OBJECTS: Final = 50_000
_MAX_TREE_ROWS: Final = 2_000_000
_MAX_DEPTH: Final = 100
_MAX_COMMIT_BYTES: Final = 20_000
_MAX_REFS_BYTES: Final = 100_000
_FOLDER: Final = b"40000"
_SUBMODULE: Final = b"160000"
_TREE_ROW: Final = re.compile(rb"(40000|100644|100755|120000|160000) ([^\0/]+)\0(.{20})", re.DOTALL)
_HEADER: Final = re.compile(rb"tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*)")
_DAMAGED: Final = "Its repository is packed or damaged."
_TOO_MUCH: Final = "There are too many, or they are too large."


class CommittedFile(NamedTuple):
    mode: str
    """As git writes it, such as 100644."""
    data: bytes
    """As it is in the copy, with stand-ins."""


class CopyCommit(NamedTuple):
    message: str
    """Fit to show, and with no stand-in."""
    files: dict[str, CommittedFile | None]
    """The files that it changes, with None for one that it removes."""


class CopyCommits(NamedTuple):
    line: list[CopyCommit]
    """The commits that lead to the copy's HEAD, oldest first."""
    originals: dict[str, CommittedFile | None]
    """Each of their files as it was copied."""
    aside: list[str]
    """The messages of the commits on other branches."""
    brought_in: frozenset[str] = frozenset()
    """The files in which the person's saves reached the copy, and so may be in a commit."""


class _ParsedCommit(NamedTuple):
    tree: bytes
    parents: list[bytes]
    message: str


class _TreeRow(NamedTuple):
    mode: bytes
    key: bytes


class CommitReader:
    def __init__(self, mirror: Mirror) -> None:
        self._tree, self._objects, self._base = mirror.tree, mirror.objects, mirror.repository.head
        self._brought_in = frozenset(mirror.brought_in)
        self._bytes = self._reads = self._rows = self._files = 0

    def run(self) -> CopyCommits:
        head, branches = self._refs()
        found, waiting = dict[bytes, _ParsedCommit](), [*branches, *filter(None, [head])]
        while waiting:
            if (key := waiting.pop()) != self._base and key not in found:
                _require(len(found) < MAX_COMMITS, _TOO_MUCH)
                found[key] = self._commit(key)
                waiting += found[key].parents
        line = list[_ParsedCommit]()
        while commit := found.pop(head, None):  # An amended first commit has no parent.
            line.append(commit)
            head = commit.parents[0] if commit.parents else b""
        commits = CopyCommits([], {}, [each.message for each in found.values()], self._brought_in)
        tree = self._commit(self._base).tree
        for commit in reversed(line):
            files: dict[str, CommittedFile | None] = {}
            for path, old, new in self._differences(tree, commit.tree, ""):
                self._files += 1
                _require(self._files <= MAX_FILES, _TOO_MUCH)
                if path not in commits.originals:
                    commits.originals[path] = self._file(old)
                files[path] = self._file(new)
            commits.line.append(CopyCommit(commit.message, files))
            tree = commit.tree
        return commits

    def _refs(self) -> tuple[bytes, list[bytes]]:
        """The keys of HEAD, which is empty if there is none, and of each branch."""
        rows = re.findall(rb"(?m)^(\w{40}) (refs/heads/.+)$", self._text(".git/packed-refs"))
        refs: dict[bytes, bytes] = {name: key for key, name in rows}
        if ".git/" not in self._tree.entries(""):
            return b"", []
        try:
            for _, entries in self._tree.walk(".git/refs/heads/"):
                from_thread.check_cancelled()
                _require(len(refs) + len(entries) <= MAX_FILES, _TOO_MUCH)
                files = (path for path in entries if not path.endswith("/"))
                refs |= {os.fsencode(p.removeprefix(".git/")): self._text(p) for p in files}
        except FileNotFoundError:
            pass
        head = self._text(".git/HEAD")
        head = refs.get(head.removeprefix(b"ref: "), head)
        return _key(head), [*filter(None, map(_key, refs.values()))]

    def _text(self, path: str) -> bytes:
        try:
            with self._tree.open(path) as file:
                return file.read(_MAX_REFS_BYTES).strip()
        except OSError:
            return b""

    def _commit(self, key: bytes) -> _ParsedCommit:
        data = self._read(b"commit", key)
        _require(len(data) <= _MAX_COMMIT_BYTES, _TOO_MUCH)
        if not (header := _HEADER.match(data)):
            raise SaysoError(_DAMAGED)
        # A value that is put back here would be published with no diff to show it.
        message = re.sub(STAND_IN, b"[secret]", data.partition(b"\n\n")[2])
        text = printable(message.decode(errors="replace")).strip() or "(no message)"
        return _ParsedCommit(_key(header[1]), [*map(_key, header[2].split()[1::2])], text)

    def _differences(
        self, old: bytes, new: bytes, folder: str
    ) -> Iterator[tuple[str, _TreeRow | None, _TreeRow | None]]:
        """The files that differ between two trees. An empty key is an empty tree."""
        _require(folder.count("/") <= _MAX_DEPTH, _TOO_MUCH)
        before, after = self._listing(old), self._listing(new)
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            was, now = before.get(name), after.get(name)
            if name.endswith("/"):
                keys = was.key if was else b"", now.key if now else b""
                yield from self._differences(*keys, folder + name)
            else:
                yield folder + name, was, now

    def _listing(self, key: bytes) -> dict[str, _TreeRow]:
        data, at, rows = self._read(b"tree", key) if key else b"", 0, dict[str, _TreeRow]()
        while at < len(data):
            self._rows += 1
            _require(self._rows <= _MAX_TREE_ROWS, _TOO_MUCH)
            if not (row := _TREE_ROW.match(data, at)):
                raise SaysoError(_DAMAGED)
            at, name = row.end(), os.fsdecode(row[2])
            if row[1] != _SUBMODULE:  # The history of a repository inside the copy is not merged.
                rows[f"{name}/" if row[1] == _FOLDER else name] = _TreeRow(row[1], row[3])
        return rows

    def _file(self, row: _TreeRow | None) -> CommittedFile | None:
        return CommittedFile(row.mode.decode(), self._read(b"blob", row.key)) if row else None

    def _read(self, kind: bytes, key: bytes) -> bytes:
        from_thread.check_cancelled()
        data = self._objects.read(key) if self._objects.holds(kind, key) else self._loose(kind, key)
        self._bytes, self._reads = self._bytes + len(data), self._reads + 1
        _require(self._bytes <= MAX_BYTES and self._reads <= _MAX_OBJECTS, _TOO_MUCH)
        return data

    def _loose(self, kind: bytes, key: bytes) -> bytes:
        if key == sha1(b"%s 0\0" % kind, usedforsecurity=False).digest():
            return b""  # git need not store the empty tree.
        name, room = key.hex(), MAX_BYTES - self._bytes + 1
        try:
            with self._tree.open(f".git/objects/{name[:2]}/{name[2:]}") as file:
                packed = file.read(min(room, os.fstat(file.fileno()).st_size))
            whole = (inflater := zlib.decompressobj()).decompress(packed, room)
        except (OSError, zlib.error) as error:
            raise SaysoError(_DAMAGED) from error
        _require(max(len(packed), len(whole)) < room, _TOO_MUCH)
        head, _, data = whole.partition(b"\0")
        is_whole = inflater.eof and not inflater.unused_data and head.startswith(kind + b" ")
        _require(is_whole and sha1(whole, usedforsecurity=False).digest() == key, _DAMAGED)
        self._bytes += max(len(packed) - len(data), 0)  # Padding takes time to read too.
        return data


def _key(text: bytes) -> bytes:
    return bytes.fromhex(text.decode()) if re.fullmatch(rb"[0-9a-f]{40}", text) else b""


def _require(condition: bool, why: str) -> None:
    if not condition:
        raise SaysoError(why)
