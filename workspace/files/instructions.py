"""Reading instruction files, such as AGENTS.md, with the files that they import by an @."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from ...core.handoff.brief import Attachment
from ...core.text import one_line
from ...events import SaysoError
from ...patterns import regex
from ...privacy import Privacy
from ...textfile import open_text
from ...tree import VERSION_CONTROL
from ..paths import locate, real
from .operations import legible

_CODE: Final = regex(r"^ *(`{3,}|~{3,}).*?^ *\1|`[^`\n]+`", re.MULTILINE | re.DOTALL)
_IMPORT: Final = regex(r"(?<![!-'+-~])@((?:\\ |[\w./~+-])+)")
_MAX_DEPTH: Final = 5
_MAX_FILES: Final = 100
_MAX_CHARS: Final = 1_000_000
"""More than any window has room for, so a file that is read only this far is also reported cut."""


def own_file(folder: Path) -> Path:
    """A folder's instruction file for sayso's own loop. It need not exist."""
    file = folder / "AGENTS.md"
    return file if os.path.lexists(file) else folder / "CLAUDE.md"


class InstructionReader:
    """Gathers instruction files, each once, and notes the imports that it will not follow."""

    def __init__(
        self, root: Path, top: Path, privacy: Privacy, is_seen: Callable[[str], bool] | None = None
    ) -> None:
        """A project's files stay below `top`. `is_seen` is the view of an agent off the machine."""
        self.found: list[Attachment] = []
        self.notices: list[str] = []
        self._root, self._top, self._privacy, self._is_seen = root, top, privacy, is_seen
        self._read: set[Path] = set()

    def add(self, file: Path) -> None:
        """Read a project's file. A private one is for the caller to withhold, by its name."""
        if not os.path.lexists(file):
            return
        with suppress(OSError, ValueError, SaysoError):
            zone = locate(self._top, str(file)).zone
            if zone == "inside" or (zone == "protected" and self._is_prose(real(file))):
                self._take(real(file), self._name(file), None, 0)

    def add_import(self, file: Path) -> None:
        """Read a project's file under the stricter rules for an import."""
        with suppress(OSError, ValueError, SaysoError):
            if os.path.lexists(file) and not self._objection(file, None):
                self._take(real(file), self._name(file), None, 0)

    def add_personal(self, file: Path) -> None:
        """Read one of the person's own files, which hold for every project."""
        with suppress(OSError, ValueError, SaysoError):
            if file.is_file() and not self._objection(file, file.parent):
                self._take(real(file), _from_home(file), file.parent, 0, file.parent)

    def _take(
        self, path: Path, name: str, own_folder: Path | None, depth: int, base: Path | None = None
    ) -> None:
        if path in self._read:
            return
        self._read.add(path)
        with open_text(path) as opened:
            text = opened.read(_MAX_CHARS)
        self.found.append(Attachment(name, text, is_personal=own_folder is not None))
        if self._privacy.is_private(name):
            return  # Even the names of its imports are its text.
        for word in dict.fromkeys(_IMPORT.findall(_CODE.sub("", text))):
            given = os.path.expanduser(word.replace("\\ ", " ").rstrip("."))  # noqa: PTH111
            files = (folder / given for folder in (base or path.parent, path.parent))
            # Any other word is a package, a decorator or somebody's name.
            if file := next(filter(os.path.isfile, files), None):
                self._import(file, name, own_folder, depth + 1)

    def _import(self, file: Path, parent: str, own_folder: Path | None, depth: int) -> None:
        if real(file) in self._read:
            return
        try:
            why = self._objection(file, own_folder)
            if depth > _MAX_DEPTH or len(self.found) >= _MAX_FILES:
                why = "the imports go too far"
            if not why:
                name = _from_home(file) if own_folder else self._name(file)
                self._take(real(file), name, own_folder, depth)
                return
        except (OSError, ValueError, SaysoError):
            why = "it cannot be read as text"
        self.notices.append(f"{parent} imports {one_line(file.name)}, which is left out: {why}.")

    def _objection(self, file: Path, own_folder: Path | None) -> str:
        path, privacy = real(file), self._privacy
        if own_folder:
            # An agent's folder is guarded for its login, which is not Markdown.
            is_own = path.suffix == ".md" and path.is_relative_to(real(own_folder))
            is_kept = privacy.is_listed if is_own else privacy.is_private
            return "it is private" if is_kept(str(path)) or privacy.is_listed(str(file)) else ""
        zone = locate(self._top, str(file)).zone
        if zone == "outside":
            return "it is outside the repository"
        if privacy.is_private(str(path)) or privacy.is_private(str(file)):
            return "it is private"
        if zone == "protected" and not self._is_prose(path):
            return "it is git's or an agent's own"
        is_unseen = self._is_seen and not self._is_seen(self._name(file))
        return "an agent off the machine may not see it" if is_unseen else ""

    def _is_prose(self, path: Path) -> bool:
        """Whether a protected file is Markdown of an agent's, which only a local agent gets."""
        return not self._is_seen and path.suffix == ".md" and VERSION_CONTROL.isdisjoint(path.parts)

    def _name(self, file: Path) -> str:
        place = locate(self._root, str(file))
        known = place.known_as(self._privacy)
        # Only by its full name is a file above the workspace known to be private.
        if place.zone == "outside" and not self._privacy.is_private(known):
            known = os.path.relpath(place.path, self._root)
        return legible(known)


def _from_home(file: Path) -> str:
    path, home = Path(os.path.normpath(file)), Path.home()
    return legible(f"~/{path.relative_to(home)}" if path.is_relative_to(home) else str(path))
