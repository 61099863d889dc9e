"""Seeing what one command's sandbox denies it, and refusing the writes that a mount lets through.

Two kinds of place are mounted writable only in part. The home takes writes to tools' own hidden
folders, which land in the session's layer. The repository above the workspace takes a build's
folders, or after a yes what git itself writes.
"""

# ruff: noqa: PTH112, PTH113  pathlib would double the cost of each watched call.

import errno
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal, TypeAlias

from ..events import Denied, DeniedKind
from ..events.policy import is_loopback
from ..patterns import regex
from ..workspace.history.writes import Write
from .layout import Layout
from .ports import Bridges, is_served
from .syscalls import Connect

BUILT: Final = regex(r"target|build|node_modules|\.(venv|gradle|tox|nox|turbo|nx|\w+_cache)")
"""How the name of a build's folder starts. cargo makes its own under a longer name."""
_NEW_LOCK_FILE: Final = regex(r"[\w-]+(\.lock|-lock\.(json|yaml))(\.\w+)?")
_OF_A_TOOL: Final = regex(r"(?!\.(config|local/(bin|lib))(/|$))(\.[^/]+|go)/")
_INSTALLED: Final = regex(r"/(node_modules|site-packages)/(?!\.)")
_POSTGRES: Final = regex(r".*/\.s\.PGSQL\.(\d+)")
_DNS_PORT: Final = 53
_MAX_DENIALS: Final = 200

_Place: TypeAlias = Literal["open", "closed", "home", "above", "tree"]


class Denials:
    """The watcher tells it of each write and connection. `open_port` may wait for a person."""

    has_unsaved_appends = False

    def __init__(self, open_port: Callable[[Connect], bool], bridges: Bridges) -> None:
        self.found: dict[Denied, None] = {}
        self.layered: dict[str, None] = {}
        """The tools' folders in which a file of the person's was changed, for the session only."""
        self._open_port, self._bridges = open_port, bridges
        self._layout = Layout(Path("/"))
        self._places: dict[str, _Place] = {}

    def adopt(self, layout: Layout) -> None:
        def each(paths: Iterable[Path | str], place: _Place) -> dict[str, _Place]:
            return dict.fromkeys(map(str, paths), place)

        self._layout = layout
        self._places = (
            each([""], "open" if layout.is_closed else "closed")
            | each(["/dev", "/proc"], "open")
            | each(layout.scratch, "open")
            | each([layout.layer.home] if layout.layer else [], "home")
            | each(layout.writable, "open")
            | each(layout.build_roots, "above")
            | each(filter(None, [layout.work_tree]), "tree")
            | each(layout.read_only - layout.overlaid, "closed")
            | each(layout.overlaid, "open")
            | each(layout.hidden, "closed")
        )

    def before(self, write: Write) -> None:
        for path in filter(None, (write.path, write.to)):
            top = path
            while top not in self._places:
                top = top.rpartition("/")[0]
            place = self._places[top]
            # bubblewrap makes its mount points before the layout holds.
            if place == "open" or (place == "closed" and write.program == "bwrap"):
                continue
            if place == "closed" or not self._takes(place, top, path, write):
                self._note_write(path)
                # The kernel refuses a private file too, but only after it was read to be saved.
                if place != "closed" or Path(top) in self._layout.private:
                    raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def connecting(self, to: Connect) -> None:
        if self._layout.network:
            return
        if not to.port:
            if _is_socket(to.host) and not _is_socket(f"/proc/{to.pid}/root{to.host}"):
                server = _POSTGRES.fullmatch(to.host)
                self._note(Denied("port", server[1]) if server else Denied("socket", to.host))
        elif to.port == _DNS_PORT:
            self._note(Denied("network", "a name server"))
        elif not is_loopback(to.host):
            self._note(Denied("network", f"{to.host}:{to.port}"))
        elif self._is_to_the_machine(to) and not self._open_port(to):
            self._note(Denied("port", str(to.port)))
            raise ConnectionRefusedError(errno.ECONNREFUSED, "")  # It may be open for a job.

    def keep_from(self, private: Iterable[Path]) -> None:
        """Note the private files that are hidden for once. A refused open cannot be seen."""
        for path in private:
            self._note(Denied("private", str(path)))

    def _is_to_the_machine(self, to: Connect) -> bool:
        outside = to._replace(pid=os.getpid())
        if is_served(to):
            return self._bridges.is_bridge(to)
        return is_served(outside) and not self._bridges.is_bridge(outside)

    def withdraw(self) -> None:
        pass

    def _takes(self, place: _Place, top: str, path: str, write: Write) -> bool:
        if place == "tree":
            return write.is_by_git
        name, exists = path[len(top) + 1 :], os.path.isfile(path)
        is_folder = write.kind == "make_folder" or os.path.isdir(f"/proc/{write.pid}/root{path}")
        is_folder |= bool(write.to) and os.path.isdir(f"/proc/{write.pid}/root{write.path}")
        if exists and _INSTALLED.search(path):
            return write.kind == "status"
        if place == "above":
            is_built = BUILT.match(name) and ("/" in name or is_folder)
            return bool(is_built or _NEW_LOCK_FILE.fullmatch(name))
        is_installed = path.startswith(self._layout.installations)
        if is_installed or not _OF_A_TOOL.match(f"{name}/" if is_folder else name):
            return write.kind == "status"
        if exists and write.kind == "open" and "cache" not in name.lower():
            self.layered[name.partition("/")[0]] = None
        return True

    def _note_write(self, path: str) -> None:
        layout, place = self._layout, Path(path)
        kind: DeniedKind = "outside"
        if place.is_relative_to(layout.cwd) and layout.cwd not in layout.writable:
            kind = "plan"
        elif ".git" in place.parts:
            kind = "git"
        elif place.is_relative_to(layout.cwd) or any(map(place.is_relative_to, layout.hidden)):
            kind = "protected"
        self._note(Denied(kind, path, _folder_for(place) if kind == "outside" else ""))

    def _note(self, denied: Denied) -> None:
        if len(self.found) < _MAX_DENIALS:
            self.found[denied] = None


def _folder_for(path: Path) -> str:
    """What to open for a write: the nearest folder that exists, unless that holds the home."""
    folder = next(up for up in (path, *path.parents) if os.path.isdir(up))
    if not Path.home().is_relative_to(folder):
        return str(folder)
    return str(path) if os.path.isfile(path) else ""


def _is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.stat(path).st_mode)  # noqa: PTH116
    return False
