"""The text of private files, so as to know it wherever it turns up. None is ever forgotten."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from itertools import filterfalse
from pathlib import Path
from subprocess import SubprocessError
from typing import Final
from urllib.parse import unquote

from ..events import SaysoError
from ..patterns import regex
from ..textfile import decode, regular
from ..tree import REMADE
from .paths import BUILT_IN, Privacy
from .repository import git_folders, run_git
from .scan import files_in

_NAMED: Final = re.compile(rb"(\w{40,}) (?:[A-Z]+\0|\d\t)([^\0]+)")
"""An object and its path, in a row of `diff-tree` or of `ls-files`."""

_PRIVATE_BYTES: Final = 1_000_000
_PUBLIC_BYTES: Final = 5_000_000
_FILE_BYTES: Final = 64_000
_SHORTEST: Final = 6
_FEW: Final = 300
"""Below so many secrets, a search for each is quicker than a look at each piece of the text."""

_QUOTED: Final = regex(r"""("(?:[^"\\]|\\.)*+"|'[^']*+')(\s*:)?""")
_IN_URL: Final = regex(r"""://[^\s/:]*+:([^\s/"]+)@|\w:([^\s/"']{1,200})@[\w.-]*+[(:/]""")
_KEY_OR_USER: Final = regex(
    r"""(?:user(?:name)?|login)(?:=|["']:|:?\s)\W*+(\w+)"""
    r"""|(?<![a-z])([a-z]++)(?=\w{0,60}+["']?\s*[=:>])"""
)
_PASSWORD: Final = regex(
    r"""(?:pass(?:word|wd|phrase)?|pwd|secret|token|key)
        (?:["']?\s*[=:>]\s*["']?|(?<=password)\s+(?=\S+$))([^\s"'&;,<]+)
      | ^(?=(?:[^\s:]++:){4}(\S+)$)""",
    re.VERBOSE | re.IGNORECASE,
)
# A secret in a program's output or in a stray copy has leaked there. It was not published.
_OUTPUT: Final = regex(
    r"(?<![a-z])logs?(?![a-z])|(~|(?<!readme)\.(txt|out|err|jsonl|har|dump|tmp|bak|old|orig))$",
    re.IGNORECASE,
)


class Secrets:
    """Learns the lines and values of private files, and finds them in other text.

    The name and text of a `public` file are no secret, unless it has changed `since` that time.
    """

    def __init__(
        self, privacy: Privacy, public: Callable[[], Iterable[str]] = tuple, since: float = 0
    ) -> None:
        self.privacy, self._list_public, self._since = privacy, public, since
        self._committed: dict[Path, set[str]] = {}
        """The private files in each repository. An unticked one is private only for a time."""
        self._unread: set[Path] = set()
        self._by_middle: dict[str, dict[str, tuple[str, ...]]] = {}
        """Each value with the files that hold it, of which some may be private no longer."""
        self._files: dict[int, int] = {}
        """When each file that was read had last changed, by inode."""
        self._histories: set[object] = set()
        self._learned = 0
        self._clean: dict[object, frozenset[str]] = {}

    def find(self, text: str) -> dict[str, str]:
        """The secrets in a text, each with the name of its file."""
        if not self._by_middle:
            return {}
        text = text.replace("\0", "")
        if len(self._by_middle) < _FEW:
            pieces = set(filter(text.__contains__, [*self._by_middle]))
        else:
            pieces = {text[at : at + _SHORTEST] for at in range(len(text))}
        return self._found(pieces & self._by_middle.keys(), text.__contains__)

    def find_in_name(self, host: str) -> dict[str, str]:
        """The secrets in a host's name, which has been put in lower case, each with its file."""
        return self._found([*self._by_middle], lambda value: value.lower() in host)

    def find_among(self, texts: Collection[str]) -> dict[str, str]:
        """The secrets in a request's texts. Texts that were clean in the last one are skipped."""
        basis = self._learned, self.privacy.is_listed  # That is made anew with the lists.
        clean = self._clean.get(basis, ())
        found = self.find("\n".join(text for text in texts if text not in clean))
        self._clean = {} if found else {basis: frozenset(texts)}
        return found

    def learn(self, text: str, name: str) -> None:
        for value in fingerprints(text):
            middle = value[(len(value) - _SHORTEST) // 2 :][:_SHORTEST]
            known = self._by_middle.setdefault(middle, {})
            if name not in (names := known.get(value, ())):
                known[value] = (*names, name)
        self._learned += 1

    def refresh(self, *, history: bool = False) -> None:
        """Learn new private files: keys first, then the smallest, so bulk crowds out neither."""
        files: dict[Path, os.stat_result] = {}
        for found in filterfalse(self._is_library, self.privacy.look().private):
            for path in (found, *files_in(found)):
                with suppress(OSError, SaysoError):
                    files[path] = regular(path)
        room = _PRIVATE_BYTES
        order = sorted(files, key=lambda p: (not BUILT_IN.search(str(p)), files[p].st_size))
        for done, path in enumerate(order):
            status, share = files[path], max(room // (len(order) - done), _FILE_BYTES)
            if room < 0 and not BUILT_IN.search(str(path)):
                break
            room -= min(share, status.st_size)
            if self._files.get(status.st_ino) != status.st_ctime_ns:
                self.learn(start_of(path, share), self._name(path))
                self._files[status.st_ino] = status.st_ctime_ns
        if history:
            self.read_history()

    def read_history(self) -> list[Path]:
        """Learn the private files in git. Returns the git folders that may give one away."""
        for top in self.privacy.repositories:
            state = None
            try:
                objects = _git(top, "rev-parse --all") + _git(top, "count-objects -v")
                state = top, objects, self.privacy.is_listed  # That is made anew with the lists.
                if state not in self._histories:
                    for path, data in _committed(top, self.privacy, _PRIVATE_BYTES):
                        self._committed.setdefault(top, set()).add(path)
                        self.learn(_letters(data), self._name(path))
            except (OSError, SubprocessError):
                self._unread.add(top)
            self._histories.add(state)
        held = [(top, [*paths]) for top, paths in [*self._committed.items()]]
        leaky = {top for top, paths in held if any(map(self.privacy.is_private, paths))}
        return [git_folders(top)[-1] for top in leaky | self._unread]

    def _found(self, middles: Iterable[str], is_there: Callable[[str], bool]) -> dict[str, str]:
        return {
            value: name
            for middle in middles
            for value, names in [*self._by_middle[middle].items()]
            if is_there(value) and (name := next(filter(self.privacy.is_private, names), None))
            if not self.is_public(value)
        }

    def _is_library(self, path: Path) -> bool:
        """Whether a file is a dependency's. Its boilerplate is public too, and is not learned."""
        folders = self._name(path).split("/")[:-1]
        return not (REMADE.isdisjoint(folders) or BUILT_IN.search(str(path)))

    def _name(self, path: Path | str) -> str:
        return os.fsencode(os.path.relpath(path, self.privacy.root)).decode(errors="replace")

    def is_public(self, value: str) -> bool:
        return any(value in text and not self.privacy.is_private(n) for n, text in self._public)

    @cached_property
    def _public(self) -> list[tuple[str, str]]:
        texts, room = list[tuple[str, str]](), _PUBLIC_BYTES
        for name in sorted(self._list_public(), key=lambda name: name.count("/")):
            with suppress(OSError):
                status = (path := self.privacy.root / name).lstat()
                # Unlike mtime, ctime cannot be set back.
                is_old = status.st_ctime < self._since and status.st_ino not in self._files
                if is_old and not (_OUTPUT.search(name) or path.is_symlink()):
                    texts.append((name, f"{name}\n{start_of(path, _FILE_BYTES)}"))
                    if (room := room - len(texts[-1][1])) < 0:
                        break
        return texts


def start_of(path: Path, size: int) -> str:
    with suppress(OSError), path.open("rb") as file:
        return _letters(file.read(size))
    return ""


def _letters(data: bytes) -> str:
    """A file's text without NULs, which a secret is also searched for without."""
    return decode(data).replace("\0", "")


def fingerprints(text: str) -> Iterator[str]:
    """The lines and values of a private text that are unlikely to occur elsewhere by chance."""
    for line in map(str.strip, text.splitlines()):
        value = re.split(r"[=:]", line, maxsplit=1)[-1]
        quoted = [each for each, is_key in _QUOTED.findall(line) if not is_key]
        parts = {line, *(p.strip(" \t\"',;") for p in (value, value.partition(" #")[0], *quoted))}
        for each in (each for each in quoted if "\\" in each):
            with suppress(ValueError):
                parts.update(json.loads(each).splitlines())
        for part in parts:
            is_word = part.isalpha() and len(part) < 12
            if len(part) >= 8 and not is_word and re.search(r"[^\W\d_]|\d{8}", part):
                yield part
        # A short word is too common, unless its place in a URL leaves no doubt.
        assigned = map("".join, _PASSWORD.findall(line))
        passwords = [each for each in assigned if len(each) >= 8 or not each.isalpha()]
        passwords += map("".join, _IN_URL.findall(line))
        names = _KEY_OR_USER.findall(line.lower()) if passwords else ()
        placeholders = {"password", *filter(str.isalpha, map("".join, names))}
        for password in (each for each in passwords if each.lower() not in placeholders):
            yield from (p for p in {password, unquote(password)} if len(p) >= _SHORTEST)


def _git(top: Path, command: str, given: bytes = b"") -> bytes:
    options = (f"--git-dir={top}/.git", "--no-replace-objects", "-c", "core.fsmonitor=false")
    return run_git("-C", str(top), *options, *command.split(), given=given)


def _committed(top: Path, privacy: Privacy, room: int) -> Iterator[tuple[str, bytes]]:
    """Each private file's versions in git, by absolute path. Past `room` bytes they are empty."""
    commits = _git(top, "rev-list --all --reflog")
    changes = _git(top, "diff-tree --stdin -r -c --root --no-commit-id -z", commits)
    # This adds bare trees and other work trees' indexes, but gives an object only one of its names.
    tips = _git(top, "rev-list --objects --no-walk --all --indexed-objects --missing=allow-any")
    rows = _NAMED.findall(changes + _git(top, "ls-files -sz")) + re.findall(rb"(\w+) (.+)", tips)
    named = ((key.decode(), f"{top}/{os.fsdecode(name)}") for key, name in rows)
    if not (paths := {key: path for key, path in named if privacy.is_private(path)}):
        return
    heads = _git(top, "cat-file --batch-check", "\n".join(paths).encode()).decode().splitlines()
    sizes = {key: int(rest[1]) for key, *rest in map(str.split, heads) if rest[0] == "blob"}
    order = sorted(sizes, key=lambda key: (not BUILT_IN.search(paths[key]), sizes[key]))
    taken = [key for key in order if (room := room - sizes[key]) >= 0]
    blobs = BytesIO(_git(top, "cat-file --batch", "\n".join(taken).encode()))
    for key in order:
        yield paths[key], blobs.readline() and blobs.read(sizes[key] + 1)[:-1]
