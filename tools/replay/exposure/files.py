"""A workspace's text files: their lines, the names that they go by, and which hold a line."""

import json
import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Set
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Final, NamedTuple

from ....core.text import size_text
from ....events import SaysoError
from ....patterns import regex
from ....textfile import decode, is_text
from ....tree import VERSION_CONTROL, is_remade, listing, name_in, walk

KEY_CHARS: Final = 60
"""Lines are looked up by their start, so that one which a tool cut short is found too."""
MAX_HOLDERS: Final = 20
"""A line that so many files hold says nothing about any of them."""
_MAX_FILE_BYTES: Final = 8_000_000
_HEAD_BYTES: Final = 8192
_OPEN_FILES: Final = 64
_WORD: Final = regex(r"""[^\s"'`:;,|&<>()=*]+""")
_QUOTED: Final = regex(r"""(?<=["'`])[^"'`\n]{1,300}(?=["'`])""")


class FileLines(NamedTuple):
    path: str
    lines: list[str]
    """The lines, without the space around them."""
    places: dict[str, list[int]]
    """The indexes of the lines, by their first `KEY_CHARS` characters."""
    keys: list[str]
    """Those of `places`, sorted."""

    def starting_with(self, start: str) -> list[int]:
        key = start[:KEY_CHARS]
        first, end = bisect_left(self.keys, key), bisect_left(self.keys, f"{key}\U0010ffff")
        return sorted(place for each in self.keys[first:end] for place in self.places[each])


class TextFiles:
    """All files under a root, private and ignored ones too, but for the folders that tools make."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.line_counts: dict[str, int] = {}
        """Of each text file that has been read."""
        self.opened = lru_cache(_OPEN_FILES)(self._open)
        self._unread: dict[str, str] = {}
        self._by_name = defaultdict[str, set[str]](set)
        for folder, entries in walk(partial(listing, root)):
            if is_remade(folder, entries) or name_in(folder) in VERSION_CONTROL:
                entries.clear()
            for path, kind in entries.items():
                if kind == "file":
                    self._by_name[name_in(path)].add(path)
        self._paths = sorted(path for paths in self._by_name.values() for path in paths)

    @property
    def unread(self) -> Counter[str]:
        """How many files could not be searched, by the reason."""
        return Counter(self._unread.values())

    def searched_part(self, path: Path) -> str:
        """The name of a file or folder under the root. An error says why it is not searched."""
        whole = Path(os.path.realpath(path))
        if not whole.is_relative_to(self.root):
            raise SaysoError(f"{path} is outside this folder. Run the command in its workspace.")
        if not os.path.lexists(whole):
            raise SaysoError(f"There is no {path}. `sayso replay ledger --file` looks for a name.")
        part = "" if whole == self.root else str(whole.relative_to(self.root))
        if part and not any(is_under(each, part) and self.read(each) for each in self._paths):
            raise SaysoError(
                f"{path} has no lines that are searched: it is empty, binary, unreadable, over"
                f" {size_text(_MAX_FILE_BYTES)}, or in a folder that a tool makes."
            )
        return part

    def holders(self, keys: Set[str]) -> dict[str, list[str]]:
        """Read every file, and give those that hold each key, up to `MAX_HOLDERS`."""
        found, wanted = defaultdict[str, list[str]](list), set(keys)
        for path in self._paths:
            for key in wanted.intersection([line[:KEY_CHARS] for line in self._stripped(path)]):
                found[key].append(path)
                if len(found[key]) == MAX_HOLDERS:
                    wanted.remove(key)
        return dict(found)

    def called(self, name: str) -> tuple[str, ...]:
        """The files that a path may mean, as seen from a copy, a subfolder or a folder above."""
        if not (paths := self._by_name.get(name.rpartition("/")[2])):
            return ()
        parts = name.split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            if tail in paths:
                return (tail,)
        ending = "/" + name.lstrip("./")
        below = [path for path in paths if path.endswith(ending)] if len(paths) < 1000 else []
        return tuple(sorted(below)) if len(below) < MAX_HOLDERS else ()

    def named_in(self, text: str) -> set[str]:
        names = {*text.split("\n"), *_WORD.findall(text), *_QUOTED.findall(text)}
        return {path for name in names for path in self.called(name)}

    def read(self, path: str) -> list[str]:
        """A file's lines, of which it has none if it is not text, or cannot be read."""
        try:
            with open(f"{self.root}/{path}", "rb") as file:  # noqa: PTH123 - a Path is slower.
                if not is_text(data := file.read(_HEAD_BYTES)):
                    return []
                if len(data) == _HEAD_BYTES:
                    data += file.read(_MAX_FILE_BYTES)
        except OSError:
            self._unread[path] = "files that cannot be read"
            return []
        if len(data) > _MAX_FILE_BYTES:
            self._unread[path] = f"files of over {size_text(_MAX_FILE_BYTES)}"
            return []
        lines = decode(data).removesuffix("\n").split("\n") if data else []
        self.line_counts[path] = len(lines)
        return lines

    def _stripped(self, path: str) -> list[str]:
        lines = list(map(str.strip, self.read(path)))
        return list(map(unquoted, lines)) if path.endswith(".ipynb") else lines

    def _open(self, path: str) -> FileLines:
        lines, places = self._stripped(path), dict[str, list[int]]()
        for index, line in enumerate(lines):
            places.setdefault(line[:KEY_CHARS], []).append(index)
        return FileLines(path, lines, places, sorted(places))


def is_under(path: str, part: str) -> bool:
    return not part or f"{path}/".startswith(f"{part}/")


def unquoted(line: str) -> str:
    """The code in a line of a notebook, which is how tools show it. Any other line as it is."""
    if line.startswith('"') and line.endswith(('"', '",')):
        with suppress(ValueError):
            return json.loads(line.removesuffix(",")).strip()
    return line
