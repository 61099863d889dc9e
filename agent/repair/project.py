"""A workspace's public files, as the search for evidence reads them.

Each is read at most once and only on demand, so a prompt that points to nothing costs nothing.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

from ...core.text import printable
from ...events import SaysoError
from ...privacy import Privacy
from ...privacy.ignore import walk
from ...privacy.view import View
from ...textfile import read_text
from ...workspace.files.outline import Definition, outline
from ...workspace.paths import locate

_MAX_FILE_BYTES: Final = 500_000
_MAX_SEARCHED_CHARS: Final = 60_000_000
_LEAD_CHARS: Final = 40
_MAX_PARSED: Final = 8
"""The most files parsed for one name. A name that more files define says little about any."""


class Project:
    """The workspace's public files, each read at most once."""

    def __init__(self, root: Path, privacy: Privacy, view: View | None = None) -> None:
        self._root, self._privacy, self._view = root, privacy, view
        self._texts: dict[str, str] = {}

    @cached_property
    def paths(self) -> list[str]:
        found = walk(self._root)
        return [path for path, kind in found if kind == "file" and printable(path) == path]

    def text(self, path: str) -> str:
        """A file's text, which is empty if the file is private, too large or not text."""
        if path not in self._texts:
            self._texts[path] = ""
            with suppress(OSError, SaysoError):
                file = self._root / path
                is_seen = self._view is None or self._view.holds(path)
                if (
                    is_seen
                    and not self._privacy.is_private(path)
                    and file.stat().st_size <= _MAX_FILE_BYTES
                ):
                    self._texts[path] = read_text(file)
        return self._texts[path]

    def named(self, name: str) -> list[str]:
        """The files that a name can mean: the one at that path, or those whose paths end so."""
        with suppress(OSError, ValueError):
            place = locate(self._root, name)
            if place.path.is_file() or place.zone == "outside":
                is_public = place.zone == "inside" and not self._privacy.is_private(place.alias)
                return [place.name] if is_public else []
        ending = re.compile(rf"(^|/){re.escape(name)}(\.\w+)?$", re.IGNORECASE)
        return sorted(filter(ending.search, self._by_stem.get(_stem(name), ())), key=len)

    def lacks(self, name: str) -> bool:
        """Whether a name is free for a new file of the workspace."""
        with suppress(OSError, ValueError):
            place = locate(self._root, name)
            return place.zone == "inside" and not (place.path.exists() or self.named(name))
        return False

    def texts(self, near: str = "") -> Iterator[tuple[str, str]]:
        """The path and text of as many files as there is time for, the nearest to `near` first."""
        room = _MAX_SEARCHED_CHARS
        for path in sorted(self.paths, key=lambda path: -len(os.path.commonpath((path, near)))):
            if text := self.text(path):
                yield path, text
            if (room := room - len(text)) < 0:
                return

    def uses(self, name: str, path: str) -> str:
        """The text around each use of a name in a file: little enough for a slow pattern."""
        text, found = self.text(path), list[str]()
        for use in re.finditer(rf"{re.escape(name)}\b(?<!\w{re.escape(name)}).{{0,200}}", text):
            before = text[max(0, use.start() - _LEAD_CHARS) : use.start()]
            found.append(before.rpartition("\n")[2] + use[0])
        return "\n".join(found)

    def definitions(self, name: str, among: Iterable[str]) -> list[tuple[str, Definition]]:
        # Parsing is slow, so the files in which a line looks like its definition go first.
        word = re.escape(name)
        declares = re.compile(rf"(?<=\w)[ *&:.)]+{word}\b|\b{word}(?=\s*[=:]|\(.*\{{)")
        keyword = re.compile(rf"\b(?:def|fn|fun|func|function|class|const|type|struct) {word}\b")
        holding = {path: uses for path in among if (uses := self.uses(name, path))}
        likely = [path for path, uses in holding.items() if keyword.search(uses)]
        possible = (p for p, uses in holding.items() if p not in likely and declares.search(uses))
        parsed = (path for _, path in zip(range(_MAX_PARSED), (*likely, *possible), strict=False))
        return [(p, each) for p in parsed for each in outline(p, self.text(p)) if each.name == name]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for path in self.paths:
            stems.setdefault(_stem(path), []).append(path)
        return stems


def _stem(path: str) -> str:
    return path.rpartition("/")[2].lower().rsplit(".", 1)[0]
