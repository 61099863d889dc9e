"""Deciding what a confined program may see and change. Each command gets a new layout."""

import os
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Final

from msgspec import Struct, field
from msgspec.structs import replace

from ..core.consent.tool_policy import Access
from ..privacy import Privacy
from ..privacy.credentials import bound_sockets, credentials, shared_folders
from ..privacy.ignore import ignored_in
from ..privacy.machine import interpreter_of, made_up_etc, system, toolchains, with_installation
from ..privacy.repository import config_files, excludes_files, folders_down, git_folders, top_of
from ..privacy.scan import survey
from ..tree import HOISTED, MARKERS, REMADE
from ..workspace.paths import real
from .denials import BUILT
from .guard import Guard
from .layout import HAS_NAMESPACES, Layout, MountedCopy, ProgramRequirements, ViewMounts, links_to
from .openings import Openings
from .supervisor import default_memory_bytes

_RUNS_PROGRAMS: Final = """
    config config.worktree hooks commondir gitdir modules worktrees remotes branches rebase-merge
    objects/info/alternates
"""
"""The parts of git's folder by which git could later be made to run a program, outside."""
_MANIFESTS: Final = (
    *("Cargo.toml", "package.json", "pyproject.toml", "go.work", "pom.xml"),
    *("settings.gradle", "settings.gradle.kts"),
)
_POSTGRES: Final = ("/run/postgresql", "/tmp")
"""Where PostgreSQL has a socket for its port, which its clients prefer."""


class SandboxRules(Struct, frozen=True):
    """What a command is kept from, where there is a sandbox."""

    privacy: Privacy
    hidden: tuple[Path, ...] = ()
    """What no command can read: sayso's own files, and `sandbox.hidden`."""
    writable: tuple[Path, ...] = ()
    secret_names: frozenset[str] = frozenset()
    """Variables that the config shows to hold keys."""
    histories: Callable[[], Collection[Path]] = tuple
    """git's folders that are to be hidden just now. No filter on output could do instead."""
    readable: tuple[Path, ...] = ()
    """The paths that stay visible, though they are outside the view or below /tmp."""
    memory_bytes: int = field(default_factory=default_memory_bytes)
    may_watch: bool = True
    is_cloud_at_work: Callable[[], bool] = bool
    is_offline: bool = False
    """Whether a command is kept off the network even where there is no sandbox."""


class LayoutPlanner:
    def __init__(self, root: Path, environ: Mapping[str, str], rules: SandboxRules) -> None:
        self._root, self._environ, self._rules = real(root), environ, rules

    @cached_property
    def _logins(self) -> list[Path]:
        return list(credentials(self._environ))

    def hide_private(self, keep: Collection[Path] | None = None) -> Layout:
        """A layout that only hides the private files. With `keep`, all other logins too."""
        private = self._rules.privacy.look().private
        if keep is not None:
            needed = [real(path) for path in (*keep, self._root)]
            logins = map(real, self._logins)
            private += (path for path in logins if not any(p.is_relative_to(path) for p in needed))
        hidden = self._to_hide([*private, *self._rules.hidden])
        return Layout(self._root, frozenset({self._root}), hidden=hidden, hides_only=True)

    def private_now(self) -> frozenset[Path]:
        """The private paths that a job must not see just now."""
        private = self._rules.privacy.look().private
        shown = frozenset[Path]() if self._rules.is_cloud_at_work() else self._readable(private)
        return self._to_hide(private) - shown

    def readable_private(self) -> frozenset[Path]:
        return self._readable(self._rules.privacy.look().private)

    def _readable(self, private: Iterable[Path]) -> frozenset[Path]:
        """The private paths that local work may read: the project's own, and no login."""
        privacy, top = self._rules.privacy, self._top

        def is_own(path: Path) -> bool:
            is_plain = stat.S_IFMT(_mode(path)) in (stat.S_IFREG, stat.S_IFDIR)
            is_kept = privacy.is_guarded(str(real(path))) or privacy.is_barred(f"{path}/")
            is_listed = privacy.is_listed(f"{path}/" if path.is_dir() else str(path))
            return is_plain and is_listed and path.is_relative_to(top) and not is_kept

        return frozenset(map(real, filter(is_own, private))) - {self._root, *self._root.parents}

    @property
    def _top(self) -> Path:
        """The root of the workspace's repository, unless that holds the whole home."""
        top = top_of(self._root) or self._root
        return self._root if real(self._environ.get("HOME", "/")).is_relative_to(top) else top

    def confine(
        self,
        *,
        network: bool = False,
        requirements: ProgramRequirements | None = None,
        access: Access = "write",
        view_mounts: ViewMounts | None = None,
        copy: MountedCopy | None = None,
        openings: Openings | None = None,
        is_watched: bool = False,
    ) -> tuple[Layout, Guard]:
        """The layout and guard for a command, or with `requirements` for an engine's program.

        With `view_mounts` it is for an agent off the machine, which sees only the view. A local
        command has `openings`.
        """
        copy = view_mounts.copy if view_mounts else copy
        if copy and copy.is_apart and requirements:
            # Its program, or sayso's, may lie in the workspace.
            tools = filter(_mode, (*_tools(self._environ), *requirements.programs))
            paths = (real(path) for tool in tools for path in with_installation(tool))
            inside = (path for path in paths if self._root in path.parents and _mode(path))
            copy = replace(copy, lent=tuple(str(path.relative_to(self._root)) for path in inside))
        layout, guard = self._in_place(network, requirements, view_mounts, openings, access)
        if openings and is_watched and access == "write":
            layout = self._with_build_roots(layout)
        if copy:
            layout, guard = self._on_copy(layout, guard, copy, may_install=not requirements)
        if access == "read":
            inside = {path for path in layout.writable if path.is_relative_to(self._root)}
            kept = {self._root} if layout.copy else set[Path]()
            writable, read_only = layout.writable - inside | kept, layout.read_only | inside - kept
            return replace(layout, writable=writable, read_only=read_only), Guard(None)
        return self._with_git(layout, guard) if access == "git" else (layout, guard)

    def _in_place(
        self,
        network: bool,
        requirements: ProgramRequirements | None,
        view: ViewMounts | None,
        openings: Openings | None,
        access: Access,
    ) -> tuple[Layout, Guard]:
        root, environ, rules = self._root, self._environ, self._rules
        found, program = rules.privacy.look(), requirements or ProgramRequirements()
        state, settings = program.state, program.settings
        for folder in state:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        outlets = [*state, *rules.writable]
        if openings:
            outlets += openings.paths
            outlets += (Path(at, f".s.PGSQL.{n}") for at in _POSTGRES for n in openings.ports)
        is_wider = (
            openings
            and access == "git"
            and self._rules.may_watch
            and self._top not in (root, *outlets)
        )
        outlets += [self._top] if is_wider else []
        places = {root, *map(real, outlets)}

        def is_exposed(path: Path) -> bool:
            return not places.isdisjoint(path.parents)

        def trusted(paths: Iterable[Path]) -> list[Path]:
            """The paths that exist, less those behind a link that a command could have made."""
            return [p for p in paths if _mode(p) and not any(map(is_exposed, links_to(p)))]

        writable = trusted(outlets)
        resolver = [Path("/etc/resolv.conf")] if network and not requirements else []
        tools = trusted([*_tools(environ), *program.programs, *settings, *resolver])
        added = trusted(view.added if view else ())
        installed = [path for tool in tools for path in with_installation(tool)]
        listed = self._of_the_view(view, network) if view else []
        # A program's folder may be a home, or hold the workspace. Only the person can show that.
        wide = {*root.parents, *(home := real(environ.get("HOME", "/"))).parents, home}
        needed = [p for p in (*installed, *listed) if _mode(p) and real(p) not in wide]
        needed += [*trusted(rules.readable), *added, *([self._top] if openings else [])]
        scratch = {real(p) for p in shared_folders(environ) if stat.S_ISDIR(_mode(p))}
        scratch = {Path("/tmp"), home} if view else scratch
        # With no view, the whole machine is there already, but for what scratch folders cover.
        missing = {p for p in map(real, needed) if view or not scratch.isdisjoint(p.parents)}
        shown = {p for p in missing - (scratch - {home}) - places if not is_exposed(p)}
        fixed = [*found.protected, *found.around, *settings]
        protected = {path for path in map(real, fixed) if is_exposed(path) and _mode(path)}
        guarded = [*found.private, *fixed, *rules.hidden]
        links = {link for path in (*guarded, *needed, *writable) for link in links_to(path)}
        own = [*map(real, (*state, *settings, *program.programs))]
        logins = (c for c in self._logins if not any(p.is_relative_to(real(c)) for p in own))
        hidden = [*found.private, *rules.hidden, *logins, *bound_sockets(), *program.hidden]
        skills = [*map(real, trusted(openings.skills if openings else ()))]
        settled = [*places, *map(real, rules.hidden)]
        skills = [
            at for at in skills if at not in wide and not any(map(at.is_relative_to, settled))
        ]
        for top in filter(Path.is_dir, [*map(real, added), *skills]):
            inside = survey(top, lambda name, top=top: rules.privacy.is_listed(f"{top}/{name}"))
            hidden += inside.private
        writable = frozenset({root, *map(real, writable)})
        readable = self._readable(found.private if openings and openings.shows_private else ())
        readable -= self._to_hide(rules.hidden)
        layout = Layout(
            root,
            writable=writable,
            # git has to be able to replace one that it tracks.
            read_only=frozenset(shown | protected | (set() if access == "git" else readable)),
            hidden=self._to_hide(hidden) - readable - set(filter(Path.is_socket, writable)),
            private=readable,
            lent=frozenset(skills),
            work_tree=self._top if is_wider else None,
            installations=tuple(f"{real(p)}/" for p in installed if real(p) not in wide),
            ports=frozenset(openings.ports if openings else ()),
            scratch=frozenset(scratch - {Path("/")}),
            links=frozenset(links),
            network=network,
        )
        if view:
            layout = self._closed(layout, view, program)
        absent = (real(path) for path in (*fixed, *rules.hidden) if not _mode(path))
        return layout, Guard(
            root,
            lambda: rules.privacy.look().protected,
            protected=frozenset(found.protected),
            absent=frozenset(filter(layout.can_write, absent)),
            links={link: link.readlink() for link in links if layout.can_write(link)},
        )

    def _with_build_roots(self, layout: Layout) -> Layout:
        """Let a build use each folder above the workspace that holds its manifest.

        All that is there already is read-only, but for its output. The watcher judges new names.
        """
        above = folders_down(self._top, self._root)[:-1]
        roots = {up for up in above if any(os.path.lexists(up / name) for name in _MANIFESTS)}
        roots = {up for up in roots if not any(map(up.is_relative_to, layout.writable))}
        entries = (path for up in roots for path in up.iterdir() if not path.is_symlink())
        fixed = {path for path in entries if not (BUILT.fullmatch(path.name) and _is_output(path))}
        return replace(
            layout,
            writable=layout.writable | roots,
            build_roots=frozenset(roots),
            read_only=(layout.read_only | fixed) - roots - layout.writable,
        )

    def _of_the_view(self, view: ViewMounts, network: bool) -> list[Path]:
        """What the view holds beyond the workspace, the PATH and what the person has named."""
        root, top = self._root, top_of(self._root) or self._root
        above = [up / name for up in folders_down(top, root)[:-1] for name in HOISTED]
        lent = [root / name for name in (view.copy.lent if view.copy else [".venv"])]
        pythons = (path for folder in (*above, *lent) for path in interpreter_of(folder))
        tools = (path for tool in toolchains(self._environ) for path in with_installation(tool))
        # For a commit, git needs the author's name, and to know what they ignore.
        settings = () if view.copy else (*dict(config_files(top)), *excludes_files(top))
        found = [*system(with_network=network), *tools, *above, *pythons, *settings]
        return list(filter(Path.is_absolute, found))

    def _closed(self, layout: Layout, view: ViewMounts, program: ProgramRequirements) -> Layout:
        shown, outlets = layout.read_only, layout.writable | layout.scratch

        def is_needed(path: Path) -> bool:
            """Whether a path needs its own mount, as the nearest one around does not show it."""
            around = next((up for up in path.parents if up in shown or up in outlets), None)
            return around not in shown

        cargo = real(self._environ.get("CARGO_HOME") or f"{self._environ.get('HOME')}/.cargo")
        return replace(
            layout,
            is_closed=True,
            root_folder=view.root_folder,
            read_only=frozenset(filter(is_needed, shown)) - program.stand_ins.keys(),
            overlaid=shown & {cargo / "registry"},  # It unpacks a crate when it first builds it.
            stand_ins={real(p.parent) / p.name: real(own) for p, own in program.stand_ins.items()},
            texts=made_up_etc(self._environ, with_network=layout.network),
            uses_keychain=program.uses_keychain,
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
        root = self._top if self._top in layout.writable else guard.root
        guard = Guard(root, guard.find_protected, guard.protected, absent, known, folders)
        return layout, guard

    def _on_copy(
        self, layout: Layout, guard: Guard, copy: MountedCopy, *, may_install: bool
    ) -> tuple[Layout, Guard]:
        """Put a copy in the workspace's place. Only lent folders stay, and no git history."""
        root = self._root
        lent = frozenset(root / name for name in copy.lent)
        borrowed = frozenset[Path]() if may_install else lent

        def is_there(path: Path) -> bool:
            return not path.is_relative_to(root) or not lent.isdisjoint((path, *path.parents))

        histories = (git for top in self._rules.privacy.repositories for git in git_folders(top))
        hidden = frozenset(filter(is_there, layout.hidden | self._to_hide(histories)))
        layout = replace(
            layout,
            writable=frozenset({root, *filter(is_there, layout.writable)}) | lent - borrowed,
            read_only=frozenset(filter(is_there, layout.read_only)) | borrowed,
            overlaid=layout.overlaid | {*filter(Path.is_dir, borrowed if HAS_NAMESPACES else ())},
            hidden=hidden,
            links=frozenset(filter(is_there, layout.links)),
            copy=copy.folder,
        )
        if copy.is_apart or not HAS_NAMESPACES:
            writable = layout.writable - {root} | {copy.folder}
            layout = replace(layout, cwd=copy.folder, copy=None, writable=writable)
            if HAS_NAMESPACES:
                layout = replace(layout, scratch=layout.scratch | {root})
            else:
                layout = replace(layout, hidden=hidden | {root}, lent=lent)
        links = {link: target for link, target in guard.links.items() if is_there(link)}
        return layout, Guard(None, absent=frozenset(filter(is_there, guard.absent)), links=links)

    def _to_hide(self, paths: Iterable[Path]) -> frozenset[Path]:
        paths = (*paths, *self._rules.histories())
        # A private name may be a link to anything, such as /dev/null.
        there = {real(p) for p in paths if (mode := _mode(p)) and not stat.S_ISCHR(mode)}
        return frozenset(there - {Path("/"), self._root})


def _is_output(folder: Path) -> bool:
    """Whether a folder is a tool's own, by its name, a marker in it, or being ignored."""
    is_marked = any(os.path.lexists(folder / marker) for marker in MARKERS)
    is_remade = folder.name in REMADE or is_marked
    return folder.is_dir() and (is_remade or ignored_in(folder.parent)(f"{folder.name}/"))


def _tools(environ: Mapping[str, str]) -> Iterator[Path]:
    """sayso's own Python, the folders of the PATH, and the Python in each of them."""
    yield from (Path(sys.executable), Path(sys.base_prefix, "bin"))
    for folder in filter(Path.is_absolute, map(Path, environ.get("PATH", "").split(os.pathsep))):
        yield from (folder, folder / "python3")


def _mode(path: Path) -> int:
    """A path's mode, or 0 if nothing is there or it is out of this user's reach."""
    try:
        return path.stat().st_mode
    except OSError:
        return 0
