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
    """What an engine's program needs of its sandbox and of the relay."""

    api: str = ""
    """The base URL of the model's API. The program is given the relay's in its place."""
    hosts: tuple[str, ...] = ()
    """The program's other hosts, such as the one that renews a login."""
    state: tuple[Path, ...] = ()
    """The folders that the program writes to. Each is made if it is missing."""
    settings: tuple[Path, ...] = ()
    """Paths that the program may read and not change, even in `state` or not yet there."""
    hidden: tuple[Path, ...] = ()
    """The program's own files that it must not read."""
    stand_ins: dict[Path, Path] = {}
    """The paths in `state` that tell of other work, each with what is mounted in its place."""
    obstacle: str = ""
    """Why the program cannot use the relay, if it cannot. It then has the machine's network."""
    uses_keychain: bool = False
    programs: tuple[Path, ...] = ()
    """The executables that the program runs from, which have to stay visible."""
    variables: tuple[str, ...] = ()
    """Patterns for the names of the variables that the program keeps."""
    environ: dict[str, str] = {}
    """The program's own proxy and certificate variables, which the relay then goes by."""


class MountedCopy(Value, frozen=True):
    """A copy of the workspace, in the workspace's place."""

    folder: Path
    lent: tuple[str, ...] = ()
    """The real workspace's folders, such as .venv, that are mounted into the copy."""
    is_apart: bool = False
    """Whether the copy is an empty folder at its own path, with the workspace hidden."""


class ViewMounts(Value, frozen=True):
    """How the view is laid out for a program of an agent off the machine."""

    copy: MountedCopy | None
    """The copy to work on. A git command that the person allowed gets the real folder instead."""
    added: tuple[Path, ...] = ()
    """What the person has let the agent see outside the workspace."""
    root_folder: Path | None = None
    """An empty folder to be the sandbox's `/`, through which files are handed in as it runs."""


class Layer(Value, frozen=True):
    """A layer over the home, which takes a program's writes there in its place."""

    home: Path
    upper: Path
    work: Path


class Layout(Struct, frozen=True):
    """One sandbox's paths and network. Only `links` hold symlinks, and an inner path decides."""

    cwd: Path
    writable: frozenset[Path] = frozenset()
    read_only: frozenset[Path] = frozenset()
    overlaid: frozenset[Path] = frozenset()
    """Of the `read_only` folders, those that seem to take writes, which end with the program."""
    hidden: frozenset[Path] = frozenset()
    private: frozenset[Path] = frozenset()
    """The private paths that the program may read."""
    build_roots: frozenset[Path] = frozenset()
    """Of the `writable` folders, those above the workspace, which take only a build's output."""
    work_tree: Path | None = None
    """The repository around the workspace, if it is `writable` only for git."""
    layer: Layer | None = None
    installations: tuple[str, ...] = ()
    """The folders of installed programs, each with a last slash. No layer takes writes there."""
    ports: frozenset[int] = frozenset()
    """The machine's loopback ports that the program may reach, where it shares that loopback."""
    blank: Path | None = None
    """An unreadable file, to mount on each hidden one."""
    scratch: frozenset[Path] = frozenset()
    """Folders that the program gets empty and to itself."""
    links: frozenset[Path] = frozenset()
    """The symlinks by which the layout's other paths are reached."""
    variables: Mapping[str, str] = {}
    """Environment variables for the program, and not for the sandbox around it."""
    network: bool = False
    mounted: tuple[int, ...] = ()
    """The descriptor, if any, by which the sandbox says that it has made its mounts."""
    relay_port: int | None = None
    """The port on loopback at which the relay answers."""
    copy: Path | None = None
    """The folder that is mounted at `cwd` in its place."""
    lent: frozenset[Path] = frozenset()
    """What can be read inside a hidden folder: skills, or what an unmounted copy links to."""
    tmp: Path | None = None
    """The folder that is mounted at /tmp, in place of an empty one."""
    locks_hidden: bool = False
    """Whether hidden folders are locked, since git takes an empty one's files for deleted."""
    is_closed: bool = False
    """Whether the sandbox starts empty, and holds only what is `writable` or `read_only`."""
    root_folder: Path | None = None
    """The folder that is `/` in a closed sandbox, in place of an empty one."""
    stand_ins: Mapping[Path, Path] = {}
    """Paths that are replaced, each with the writable one that is mounted in its place."""
    texts: Mapping[Path, str] = {}
    """Files that are made up, with their content."""
    piped: Mapping[Path, int] = {}
    """The descriptors from which the sandbox reads the made-up files in `texts`."""
    uses_keychain: bool = False
    hides_only: bool = False
    """Whether the sandbox takes nothing away but what is `hidden`."""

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
    """The variables that move temporary files to a folder. Claude Code and zsh have their own."""
    own = {} if HAS_NAMESPACES else {"CLAUDE_CODE_TMPDIR": folder, "TMPPREFIX": f"{folder}/zsh"}
    return {"TMPDIR": folder, **own}
