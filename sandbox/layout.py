"""What a confined program may see and change, whichever sandbox enforces it."""

import os
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from msgspec import Struct

from ..events import Value
from ..workspace.paths import real

HAS_NAMESPACES: Final[bool] = platform.system() != "Darwin"
"""Whether a sandbox can have mounts and a loopback of its own."""

_MAX_LINKS: Final = 40


class ProgramRequirements(Value, frozen=True, kw_only=True):
    api: str = ""
    """The base URL of its model's API. It is given the relay's in its place."""
    hosts: tuple[str, ...] = ()
    """Its own other hosts, such as the one that renews a login."""
    state: tuple[Path, ...] = ()
    """The folders that it writes to. Each is made if it is missing."""
    settings: tuple[Path, ...] = ()
    """What it may read and not change, whether or not that is in `state`, or exists."""
    hidden: tuple[Path, ...] = ()
    """Its own files that it must not read."""
    stand_ins: dict[Path, Path] = {}
    """What in `state` tells of other work, each with what it gets in its place."""
    obstacle: str = ""
    """Why its traffic cannot pass the relay, if it cannot. It then has the machine's network."""
    uses_keychain: bool = False
    programs: tuple[Path, ...] = ()
    """What it runs from, so that this stays in sight."""
    variables: tuple[str, ...] = ()
    """Patterns for the names of the variables that it keeps."""
    environ: dict[str, str] = {}
    """Its own proxy and certificate variables, which the relay then goes by."""


class MountedCopy(Value, frozen=True):
    """A copy of the workspace, in the workspace's place."""

    folder: Path
    lent: tuple[str, ...] = ()
    """What it holds of the workspace itself, read-only."""
    is_apart: bool = False
    """It is an empty folder with a path of its own, and the workspace is out of sight."""


class ViewMounts(Value, frozen=True):
    """How the view is laid out for a program of an agent off the machine."""

    copy: MountedCopy | None
    """None for a git command that the person has allowed, which needs the real repository."""
    added: tuple[Path, ...] = ()
    """What the person has let it see outside the workspace."""
    ground: Path | None = None
    """An empty folder to be its root, through which files can be handed in while it runs."""


class Layout(Struct, frozen=True):
    """No path has a symlink in it, but for `links`. Of two nested paths, the inner one decides."""

    cwd: Path
    writable: frozenset[Path] = frozenset()
    read_only: frozenset[Path] = frozenset()
    overlaid: frozenset[Path] = frozenset()
    """Of the `read_only` folders, those that seem to take writes, which end with the program."""
    hidden: frozenset[Path] = frozenset()
    scratch: frozenset[Path] = frozenset()
    """Folders that the program gets empty and to itself."""
    links: frozenset[Path] = frozenset()
    """The symlinks by which those paths are reached."""
    variables: Mapping[str, str] = {}
    """Set for the program, and not for the sandbox around it."""
    network: bool = False
    mounted: tuple[int, ...] = ()
    """The descriptor, if any, by which the sandbox says that it has made its mounts."""
    relay_port: int | None = None
    """The port on loopback at which the relay answers."""
    copy: Path | None = None
    """The folder that is mounted at `cwd` in its place."""
    lent: frozenset[Path] = frozenset()
    """Where a copy cannot be mounted: what its links lead to, inside the hidden workspace."""
    tmp: Path | None = None
    """The folder that is mounted at /tmp, in place of an empty one."""
    locks_hidden: bool = False
    """A hidden folder cannot be entered. git would take an empty one's files for deleted."""
    is_closed: bool = False
    """It starts from nothing: only what is `writable` or `read_only` is there."""
    ground: Path | None = None
    """The folder that is the root of a closed one, in place of an empty one."""
    stand_ins: Mapping[Path, Path] = {}
    """What is mounted, writable, in place of each of these."""
    texts: Mapping[Path, str] = {}
    """Files that are made up, with their content."""
    piped: Mapping[Path, int] = {}
    """The descriptors from which the sandbox reads those."""
    uses_keychain: bool = False
    hides_only: bool = False
    """Nothing is taken away but what is `hidden`."""

    def can_write(self, path: Path) -> bool:
        return not self.writable.isdisjoint(path.parents)

    @property
    def pinned(self) -> frozenset[Path]:
        """Folders that must keep their names, as what they hold is known by its path."""
        guarded = self.hidden | self.read_only | self.links
        ups = filter(self.can_write, {up for path in guarded for up in path.parents})
        return frozenset(up for up in ups if not (self.copy and up.is_relative_to(self.cwd)))


def links_to(path: Path) -> Iterator[Path]:
    """Each symlink that is followed on the way to a path, by where it really lies."""
    for _ in range(_MAX_LINKS):
        link = next(filter(os.path.islink, (*reversed(path.parents), path)), None)
        if link is None:
            return
        yield real(link.parent) / link.name
        path = link.parent / link.readlink() / path.relative_to(link)


def temporary_in(folder: str) -> dict[str, str]:
    """Claude Code and zsh go by variables of their own, and else use /tmp."""
    own = {} if HAS_NAMESPACES else {"CLAUDE_CODE_TMPDIR": folder, "TMPPREFIX": f"{folder}/zsh"}
    return {"TMPDIR": folder, **own}
