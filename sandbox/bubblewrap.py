"""bubblewrap, for Linux: a layout as its command line, and whether it made its mounts.

Once they are made it reads a byte from its `--block-fd`, and closes that. A socket whose other end
is closed with a byte unread is reset, where otherwise it just ends.
"""

import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Final, Literal, Self, TypeAlias

import anyio

from .layout import HAS_NAMESPACES, Layout

_Access: TypeAlias = Literal["scratch", "layered", "writable", "read_only", "hidden", "lent"]

_ISOLATION: Final = (
    *("--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    # With a process table of its own, all that a command started ends with it, daemons too.
    *("--unshare-pid", "--die-with-parent"),
    *("--cap-drop", "ALL"),
)
_UNCHANGED: Final = ("--dev-bind", "/", "/")
_MAX_ARGUMENTS: Final = 8_900
"""A bound on the sandbox's own arguments: bubblewrap takes 9,000, the command's included."""

_PATIENCE_S: Final = 5
"""How long to wait for mounts, which can hang. Then the program's own time limit applies."""


def command(program: Path, layout: Layout) -> list[str]:
    start = [str(program), "--unshare-user"]
    if layout.hides_only:
        argv = [*start, *_UNCHANGED, *_mounts(layout), "--"]
        # root needs its capabilities to start a sandbox of its own, and could unmount with them.
        # Mounts that come from an outer user namespace are locked.
        return [*argv, *start, *_UNCHANGED, "--"] if os.getuid() == 0 else argv
    argv = [*start, *_ISOLATION, *_root(layout), "--dev", "/dev", "--proc", "/proc"]
    argv += [*_mounts(layout), "--chdir", str(layout.cwd)]
    if not layout.network:
        argv.append("--unshare-net")
    for descriptor in layout.mounted:
        argv += ["--block-fd", str(descriptor)]
    for name, value in layout.variables.items():
        argv += ["--setenv", name, value]
    if len(argv) > _MAX_ARGUMENTS:
        raise ValueError(
            "there are too many private files to hide one by one. "
            "Name their folders in privacy.private."
        )
    return [*argv, "--"]


def _root(layout: Layout) -> tuple[str, ...]:
    if not layout.is_closed:
        return "--ro-bind", "/", "/"
    return ("--bind", str(layout.root_folder), "/") if layout.root_folder else ()


def _mounts(layout: Layout) -> Iterator[str]:
    # A mount point cannot be renamed, even once a later mount covers it. Left on top, these would
    # make a move between two folders of the workspace a move between devices.
    for path in sorted(layout.pinned):
        yield from ("--ro-bind", str(path), str(path))

    access: dict[Path, _Access] = dict.fromkeys(layout.scratch, "scratch")
    access |= dict.fromkeys([layout.layer.home] if layout.layer else [], "layered")
    access |= dict.fromkeys(layout.writable, "writable")
    access |= dict.fromkeys(layout.read_only, "read_only")
    access |= dict.fromkeys(layout.stand_ins, "writable")
    access |= dict.fromkeys(layout.lent, "lent")
    access |= dict.fromkeys(layout.hidden, "hidden")

    def around(path: Path) -> _Access | None:
        for parent in filter(access.__contains__, path.parents):
            return access[parent]
        return "scratch" if layout.is_closed else None

    sealed: list[str] = []
    for path in sorted(access):
        name = str(path)
        match access[path]:
            case "scratch" if layout.tmp and name == "/tmp":
                yield from ("--bind", str(layout.tmp), name)
            case "scratch" if layout.is_closed and around(path) == "scratch":
                yield from ("--dir", name)
            case "scratch":
                yield from ("--tmpfs", name)
            case "layered" if layer := layout.layer:
                yield from (
                    "--overlay-src",
                    name,
                    "--overlay",
                    str(layer.upper),
                    str(layer.work),
                    name,
                )
            case "writable":
                source = layout.copy if path == layout.cwd else layout.stand_ins.get(path)
                yield from ("--bind", str(source or path), name)
            case "lent":
                yield from ("--ro-bind", name, name)
            case "read_only" if path in layout.overlaid and around(path) != "hidden":
                yield from ("--overlay-src", name, "--tmp-overlay", name)
            case "read_only" if around(path) != "hidden":
                yield from ("--ro-bind", name, name)
            case "hidden" if around(path) not in ("hidden", "scratch"):
                if path.is_dir():
                    if layout.locks_hidden and path.is_relative_to(layout.cwd):
                        yield from ("--perms", "000")
                    yield from ("--tmpfs", name)
                    sealed += ["--remount-ro", name]
                else:  # Devices are off in this mount, so even /dev/null cannot be opened.
                    yield from ("--ro-bind", str(layout.blank or os.devnull), name)
            case _:
                pass  # It is hidden already.
    for link in sorted(layout.links):
        if around(link) == "scratch" and not link.is_relative_to("/proc"):
            yield from ("--symlink", str(link.readlink()), str(link))
    for path, descriptor in layout.piped.items():
        yield from ("--ro-bind-data", str(descriptor), str(path))
    yield from sealed


class Mounting:
    """Tells whether bubblewrap has made its mounts, by way of its `--block-fd`."""

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        self._ours.send(b".")
        self.descriptors = (self._theirs.fileno(),) if HAS_NAMESPACES else ()
        """The descriptor for bubblewrap to inherit. There is none on macOS."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ours.close()
        self._theirs.close()

    async def has_failed(self) -> bool:
        """Whether the sandbox, which must have been started, ended before it made its mounts."""
        if not self.descriptors:
            return False
        self._theirs.close()
        try:
            with anyio.move_on_after(_PATIENCE_S):
                await anyio.wait_readable(self._ours)
                self._ours.recv(1)
        except ConnectionResetError:
            return True
        return False
