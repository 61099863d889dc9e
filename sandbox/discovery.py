"""Finding this machine's sandbox, and proving that it holds."""

import os
import socket
import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Final

import anyio
from msgspec import Struct
from msgspec.structs import replace

from ..core.text import one_line
from ..events import Value
from ..workspace.paths import real
from ..workspace.process import Output, communicate, spawn
from . import bubblewrap, seatbelt
from .layout import HAS_NAMESPACES, Layout, links_to, temporary_in

_TRIAL_S: Final = 20
_IS_MACOS: Final = not HAS_NAMESPACES
_PROBE: Final = """
import _socket, sys
found = ["started"]
try:
    open(sys.argv[1]).close()
    found.append("does not hide a private file")
except OSError:
    pass
try:
    _socket.socket().connect(("127.0.0.1", int(sys.argv[2])))
    found.append("does not close the network")
except OSError:
    pass
print(*found, sep="\\n")
"""


class Diagnosis(Value, frozen=True):
    available: bool
    name: str
    """The sandbox that this system uses, or would use."""
    problem: str = ""
    fix: str = ""


class _Kind(Struct, frozen=True):
    name: str
    command: str
    options: Callable[[Path, Layout], list[str]]
    how_to_install: str
    how_to_mend: str


_KIND: Final = (
    _Kind(
        "sandbox-exec",
        "sandbox-exec",
        seatbelt.command,
        "Put /usr/bin on the PATH.",
        "Start sayso outside any other sandbox.",
    )
    if _IS_MACOS
    else _Kind(
        "bubblewrap",
        "bwrap",
        bubblewrap.command,
        "Install the package bubblewrap, as with `sudo apt install bubblewrap`.",
        "Allow unprivileged user namespaces. On Ubuntu 24.04, run "
        "`sudo apt install apparmor-profiles && "
        "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
        "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`. "
        "In a container, change its seccomp profile.",
    )
)

_trials: dict[Path, str | None] = {}
"""Why each program that this process tried failed its proof, or None if it passed."""


class Sandbox(Struct, frozen=True):
    program: Path

    def wrap(self, argv: Sequence[str], layout: Layout) -> list[str]:
        return [*_KIND.options(self.program, layout), *argv]

    async def can_overlay(self, folders: frozenset[Path]) -> bool:
        """It takes bubblewrap 0.11, and a kernel and a file system that allow it."""
        layout = Layout(Path("/"), read_only=folders, overlaid=folders)
        async with spawn(self.wrap(["/bin/sh", "-c", ":"], layout), cwd=Path("/"), env={}) as trial:
            return await communicate(trial, b"", Output().add, Output().add) == 0


async def diagnose(root: Path | None = None, environ: Mapping[str, str] = os.environ) -> Diagnosis:
    """Whether commands in a workspace, by default the current folder, would be sandboxed."""
    found = await find_sandbox(environ, [root or Path.cwd()])
    return Diagnosis(True, _KIND.name) if isinstance(found, Sandbox) else found


async def find_sandbox(environ: Mapping[str, str], writable: Iterable[Path]) -> Sandbox | Diagnosis:
    """A sandbox that passed its proof, or why there is none."""
    program = _look_up(environ.get("PATH", os.defpath), [real(path) for path in writable])
    if program is None:
        problem = f"{_KIND.command} is not on the PATH, outside the workspace."
        return Diagnosis(False, _KIND.name, problem, _KIND.how_to_install)
    if program not in _trials:
        _trials[program] = await _prove(Sandbox(program))
    if failure := _trials[program]:
        problem = f"{program} {one_line(failure, 300)}"
        return Diagnosis(False, _KIND.name, problem, _KIND.how_to_mend)
    return Sandbox(program)


@contextmanager
def with_private_tmp(layout: Layout) -> Generator[Layout]:
    """Linux mounts a new /tmp. macOS cannot, so a command gets a folder of its own as TMPDIR."""
    if _IS_MACOS:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            variables = {**layout.variables, **temporary_in(folder)}
            yield replace(layout, writable=layout.writable | {real(folder)}, variables=variables)
    else:
        yield replace(layout, variables={**layout.variables, "TMPDIR": "/tmp"})


def _look_up(search_path: str, writable: Sequence[Path]) -> Path | None:
    """Like `which`, but never a program that a repository or a command could have put there."""
    for folder in filter(Path.is_absolute, map(Path, search_path.split(os.pathsep))):
        program = real(folder / _KIND.command)
        route = (program, *links_to(folder / _KIND.command))
        is_exposed = any(step.is_relative_to(place) for step in route for place in writable)
        if not is_exposed and os.access(program, os.X_OK) and program.is_file():
            return program
    return None


async def _prove(sandbox: Sandbox) -> str | None:
    """Try to read a hidden file and to reach a port from inside. Returns what went wrong."""
    output, errors = Output(), Output()
    try:
        with NamedTemporaryFile() as private, socket.create_server(("127.0.0.1", 0)) as server:
            path, port = real(private.name), server.getsockname()[1]
            probe = [os.path.realpath(sys.executable), "-ISc", _PROBE, str(path), str(port)]
            argv = sandbox.wrap(probe, Layout(Path("/"), hidden=frozenset({path})))
            async with spawn(argv, cwd=Path("/"), env={}) as process:
                with anyio.move_on_after(_TRIAL_S):
                    await communicate(process, b"", output.add, errors.add)
    except OSError as error:
        return f"does not start: {error}"
    if output.text.startswith("started\n"):
        return " and ".join(output.text.splitlines()[1:]) or None
    return f"does not start: {errors.text.strip() or 'it gave no reason'}"
