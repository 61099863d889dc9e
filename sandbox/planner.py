"""From a workspace and its walls to a layout. It is made anew for each command."""

import os
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Final

from msgspec import Struct, field
from msgspec.structs import replace

from ..core.tool_policy import Access
from ..privacy import Privacy
from ..privacy.credentials import bound_sockets, credentials, shared_folders
from ..privacy.repository import git_folders, top_of
from ..workspace.paths import real
from .guard import Guard
from .layout import HAS_NAMESPACES, Layout, links_to
from .needs import Needs, View
from .supervisor import default_memory_bytes

_SIGNS_OF_A_PREFIX: Final = ("pyvenv.cfg", "conda-meta", "lib")
_RUNS_PROGRAMS: Final = """
    config config.worktree hooks commondir gitdir modules worktrees remotes branches rebase-merge
    objects/info/alternates
"""
"""The parts of git's folder by which git could later be made to run a program, outside."""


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
    readable: tuple[Path, ...] = ()
    """What stays in sight, though it is among the person's own folders or below /tmp."""
    memory_bytes: int = field(default_factory=default_memory_bytes)
    may_watch: bool = True


class Planner:
    def __init__(self, root: Path, environ: Mapping[str, str], walls: Walls) -> None:
        self._root, self._environ, self._walls = real(root), environ, walls

    @cached_property
    def _logins(self) -> list[Path]:
        return list(credentials(self._environ))

    def hide_private(self, keep: Collection[Path] | None = None) -> Layout:
        private = self._walls.privacy.look().private
        if keep is not None:
            needed = [real(path) for path in (*keep, self._root)]
            logins = map(real, self._logins)
            private += (path for path in logins if not any(p.is_relative_to(path) for p in needed))
        hidden = self._to_hide([*private, *self._walls.hidden])
        return Layout(self._root, frozenset({self._root}), hidden=hidden, hides_only=True)

    def private_now(self) -> frozenset[Path]:
        return self._to_hide(self._walls.privacy.look().private)

    def confine(
        self,
        *,
        network: bool = False,
        view: View | None = None,
        needs: Needs | None = None,
        access: Access = "write",
    ) -> tuple[Layout, Guard]:
        """For a command, or with `needs` for an engine's program."""
        # All that an engine on a copy reads can leave, and it reads unasked.
        layout, guard = self._in_place(network, needs, hides_home=bool(view and needs))
        if access == "read":
            inside = {path for path in layout.writable if path.is_relative_to(self._root)}
            writable, read_only = layout.writable - inside, layout.read_only | {self._root}
            return replace(layout, writable=writable, read_only=read_only), Guard(None)
        if access == "git":
            return self._with_git(layout, guard)
        if view and view.is_apart and needs:  # Its program, or sayso's, may lie in the workspace.
            tools = filter(_mode, (*_tools(self._environ), *needs.programs))
            paths = (path for tool in tools for path in _with_installation(tool))
            inside = (path.relative_to(self._root) for path in paths if self._root in path.parents)
            view = replace(view, lent=tuple(map(str, inside)))
        return self._on_copy(layout, guard, view) if view else (layout, guard)

    def _in_place(
        self, network: bool, needs: Needs | None, *, hides_home: bool
    ) -> tuple[Layout, Guard]:
        root, environ, walls = self._root, self._environ, self._walls
        found = walls.privacy.look()
        named = found.protected
        state, settings = (needs.state, needs.settings) if needs else ((), ())
        for folder in state:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        outlets = (*state, *walls.writable)
        places = {root, *map(real, outlets)}

        def is_exposed(path: Path) -> bool:
            return not places.isdisjoint(path.parents)

        def trusted(paths: Iterable[Path]) -> list[Path]:
            """A link that a command could have made must not widen what the next one gets."""
            return [p for p in paths if _mode(p) and not any(map(is_exposed, links_to(p)))]

        writable = trusted(outlets)
        more = (*needs.programs, *settings) if needs else [Path("/etc/resolv.conf")] * network
        around = [top for top in walls.privacy.repositories if hides_home and top in root.parents]
        needed = trusted([*_tools(environ), *more, *walls.readable, *around])
        in_sight = {path for tool in needed for path in _with_installation(tool)}
        personal = set(_personal(environ, root) if hides_home else ()) - in_sight - places
        scratch = {real(p) for p in (*shared_folders(environ), *personal) if stat.S_ISDIR(_mode(p))}
        shown = {
            path
            for path in in_sight
            if not scratch.isdisjoint(path.parents) and path not in scratch
            if path not in places and not is_exposed(path)
        }
        fixed = [*named, *settings]
        protected = {path for path in map(real, fixed) if is_exposed(path) and _mode(path)}
        guarded = [*found.private, *fixed, *walls.hidden]
        links = {link for path in (*guarded, *needed, *writable) for link in links_to(path)}
        own = [*map(real, (*needs.state, *settings, *needs.programs))] if needs else []
        logins = (c for c in self._logins if not any(p.is_relative_to(real(c)) for p in own))
        hidden = [*found.private, *walls.hidden, *logins, *bound_sockets(), *(personal - scratch)]
        hidden += needs.hidden if needs else ()
        layout = Layout(
            root,
            writable=frozenset({root, *map(real, writable)}),
            read_only=frozenset(shown | protected),
            hidden=self._to_hide(hidden),
            scratch=frozenset(scratch - {Path("/")}),
            links=frozenset(links),
            network=network,
        )
        absent = (real(path) for path in (*fixed, *walls.hidden) if not _mode(path))
        return layout, Guard(
            root,
            lambda: walls.privacy.look().protected,
            protected=frozenset(named),
            absent=frozenset(filter(layout.can_write, absent)),
            links={link: link.readlink() for link in links if layout.can_write(link)},
        )

    def _with_git(self, layout: Layout, guard: Guard) -> tuple[Layout, Guard]:
        named = git_folders(top) if (top := top_of(self._root)) else []
        folders = {real(path) for path in named if (path / "HEAD").is_file()} - layout.hidden
        fixed = {folder / name for folder in folders for name in _RUNS_PROGRAMS.split()}
        links = {link for path in fixed for link in links_to(path)}
        layout = replace(
            layout,
            writable=layout.writable | folders,
            read_only=layout.read_only - folders | {real(path) for path in fixed if _mode(path)},
            links=layout.links | links,
            locks_hidden=True,
        )
        absent = {*guard.absent, *(path for path in fixed if not os.path.lexists(path))}
        known = {**guard.links, **{link: link.readlink() for link in links}}
        return layout, Guard(
            guard.root, guard.find_protected, guard.protected, absent, known, folders
        )

    def _on_copy(self, layout: Layout, guard: Guard, view: View) -> tuple[Layout, Guard]:
        """Of the workspace there is only what is lent, and of a repository around it no history."""
        root = self._root
        lent = frozenset(root / name for name in view.lent)

        def is_there(path: Path) -> bool:
            return not path.is_relative_to(root) or not lent.isdisjoint((path, *path.parents))

        histories = (git for top in self._walls.privacy.repositories for git in git_folders(top))
        hidden = frozenset(filter(is_there, layout.hidden | self._to_hide(histories)))
        layout = replace(
            layout,
            writable=frozenset({root, *filter(is_there, layout.writable)}),
            read_only=frozenset(filter(is_there, layout.read_only)) | lent,
            overlaid=frozenset(filter(Path.is_dir, lent if HAS_NAMESPACES else ())),
            hidden=hidden,
            links=frozenset(filter(is_there, layout.links)),
            copy=view.folder,
        )
        if view.is_apart or not HAS_NAMESPACES:
            writable = layout.writable - {root} | {view.folder}
            layout = replace(layout, cwd=view.folder, copy=None, writable=writable)
            layout = (
                replace(layout, scratch=layout.scratch | {root})
                if HAS_NAMESPACES
                else replace(layout, hidden=hidden | {root}, lent=lent)
            )
        links = {link: target for link, target in guard.links.items() if is_there(link)}
        return layout, Guard(None, absent=frozenset(filter(is_there, guard.absent)), links=links)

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


def _personal(environ: Mapping[str, str], root: Path) -> Iterator[Path]:
    """A home's documents and other projects. Toolchains are in its dot folders, and in `go`."""
    if HAS_NAMESPACES and (home := environ.get("HOME")):
        for path in real(home).glob("[!.]*"):
            if not (path.name == "go" or path.is_symlink() or path.is_relative_to(root)):
                yield path


def _with_installation(tool: Path) -> Iterator[Path]:
    """A tool's real path, and the folder that holds its libraries if it has one."""
    yield (path := real(tool))
    folder = path if path.is_dir() else path.parent
    if folder.name == "bin" and any(_mode(folder.parent / sign) for sign in _SIGNS_OF_A_PREFIX):
        yield folder.parent
    yield from (up for up in path.parents if up.name == "node_modules")


def _mode(path: Path) -> int:
    """0 for what is not there, or is out of this user's reach."""
    try:
        return path.stat().st_mode
    except OSError:
        return 0
