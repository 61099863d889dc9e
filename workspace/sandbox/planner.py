"""From a workspace and its walls to a layout. It is made anew for each command."""

import os
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final

from msgspec import Struct

from ...privacy import Privacy
from ...privacy.credentials import bound_sockets, credentials, shared_folders
from ..paths import protected_among, real
from .cleanup import Watch
from .layout import Layout, links_to

_SIGNS_OF_A_PREFIX: Final = ("pyvenv.cfg", "conda-meta", "lib")


class Walls(Struct, frozen=True):
    """What a command is kept from, where there is a sandbox."""

    privacy: Privacy
    hidden: tuple[Path, ...] = ()
    """sayso's own files, and those that the user added."""
    writable: tuple[Path, ...] = ()
    secret_names: frozenset[str] = frozenset()
    """Variables that the config shows to hold keys."""
    histories: Callable[[], Collection[Path]] = tuple
    """git's folders that are to be hidden just now. No filter on output could do instead."""


class Planner:
    def __init__(self, root: Path, environ: Mapping[str, str], walls: Walls) -> None:
        self._root, self._environ, self._walls = real(root), environ, walls

    def hide_private(self, keep: Collection[Path] | None = None) -> Layout:
        private = self._walls.privacy.look().private
        if keep is not None:
            needed = [real(path) for path in (*keep, self._root)]
            logins = map(real, credentials(self._environ))
            private += (path for path in logins if not any(p.is_relative_to(path) for p in needed))
        hidden = self._to_hide([*private, *self._walls.hidden])
        return Layout(self._root, frozenset({self._root}), hidden=hidden, hides_only=True)

    def confine(self, *, network: bool) -> tuple[Layout, Watch]:
        root, environ, walls = self._root, self._environ, self._walls
        found = walls.privacy.look()
        named = protected_among(root, found.names)
        places = {root, *map(real, walls.writable)}

        def is_exposed(path: Path) -> bool:
            return not places.isdisjoint(path.parents)

        def trusted(paths: Iterable[Path]) -> list[Path]:
            """A link that a command could have made must not widen what the next one gets."""
            return [p for p in paths if _mode(p) and not any(map(is_exposed, links_to(p)))]

        scratch = {real(path) for path in shared_folders(environ) if stat.S_ISDIR(_mode(path))}
        writable = trusted(walls.writable)
        needed = trusted([*_tools(environ), *([Path("/etc/resolv.conf")] if network else [])])
        shown = {
            path
            for tool in needed
            for path in _with_installation(tool)
            if not scratch.isdisjoint(path.parents) and path not in scratch
            if path not in places and not is_exposed(path)
        }
        protected = {path for path in map(real, named) if is_exposed(path) and _mode(path)}
        guarded = [*found.private, *named, *walls.hidden]
        links = {link for path in (*guarded, *needed, *writable) for link in links_to(path)}
        hidden = [*found.private, *walls.hidden, *credentials(environ), *bound_sockets()]
        layout = Layout(
            root,
            writable=frozenset({root, *map(real, writable)}),
            read_only=frozenset(shown | protected),
            hidden=self._to_hide(hidden),
            scratch=frozenset(scratch - {Path("/")}),
            links=frozenset(links),
            network=network,
        )
        absent = (real(path) for path in (*named, *walls.hidden) if not _mode(path))
        return layout, Watch(
            root,
            protected=frozenset(named),
            unseen=frozenset(found.private),
            absent=frozenset(filter(layout.can_write, absent)),
            links={link: link.readlink() for link in links if layout.can_write(link)},
        )

    def _to_hide(self, paths: Iterable[Path]) -> frozenset[Path]:
        paths = (*paths, *self._walls.histories())
        # A private name may be a link to anything, such as /dev/null.
        there = {real(p) for p in paths if (mode := _mode(p)) and not stat.S_ISCHR(mode)}
        return frozenset(there - {Path("/"), self._root})


def _tools(environ: Mapping[str, str]) -> Iterator[Path]:
    """sayso's own Python, the folders of the PATH, and the Python in each of them."""
    yield from map(Path, (sys.prefix, sys.base_prefix))
    for folder in filter(Path.is_absolute, map(Path, environ.get("PATH", "").split(os.pathsep))):
        yield from (folder, folder / "python3")


def _with_installation(tool: Path) -> Iterator[Path]:
    """A tool's real path, and the folder that holds its libraries if it has one."""
    yield (path := real(tool))
    folder = path if path.is_dir() else path.parent
    if folder.name == "bin" and any(_mode(folder.parent / sign) for sign in _SIGNS_OF_A_PREFIX):
        yield folder.parent


def _mode(path: Path) -> int:
    """0 for what is not there, or is out of this user's reach."""
    try:
        return path.stat().st_mode
    except OSError:
        return 0
