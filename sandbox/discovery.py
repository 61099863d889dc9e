"""Finding this machine's sandbox, and proving that it holds."""

import os
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Final

import anyio
from msgspec import Struct

from ..core.text import one_line
from ..events import Value
from ..workspace.paths import real
from ..workspace.process import Output, communicate, spawn
from . import bubblewrap, seatbelt
from .layout import HAS_NAMESPACES, Layout, links_to

_TRIAL_S: Final = 20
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
_NAME, _COMMAND = ("bubblewrap", "bwrap") if HAS_NAMESPACES else ("sandbox-exec", "sandbox-exec")
_HOW_TO_INSTALL: Final = (
    "Install the package bubblewrap, as with `sudo apt install bubblewrap`."
    if HAS_NAMESPACES
    else "Put /usr/bin on the PATH."
)
_HOW_TO_MEND: Final = (
    "Allow unprivileged user namespaces. On Ubuntu 24.04, run "
    "`sudo apt install apparmor-profiles && "
    "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`. "
    "In a container, change its seccomp profile."
    if HAS_NAMESPACES
    else "Start sayso outside any other sandbox."
)

_trials: dict[Path, str | None] = {}
"""Why each program that this process tried failed its proof, or None if it passed."""


class Diagnosis(Value, frozen=True):
    available: bool
    name: str
    """The sandbox that this system uses, or would use."""
    problem: str = ""
    fix: str = ""


class Sandbox(Struct, frozen=True):
    program: Path

    def wrap(self, argv: Sequence[str], layout: Layout) -> list[str]:
        return [*(bubblewrap if HAS_NAMESPACES else seatbelt).command(self.program, layout), *argv]

    async def can_overlay(self, folders: frozenset[Path]) -> bool:
        """Whether folders can get a throwaway writable layer, which takes bubblewrap 0.11."""
        return await self.can_mount(Layout(Path("/"), read_only=folders, overlaid=folders))

    async def can_mount(self, layout: Layout) -> bool:
        async with spawn(self.wrap(["/bin/sh", "-c", ":"], layout), cwd=Path("/"), env={}) as trial:
            return await communicate(trial, b"", Output().add, Output().add) == 0


async def diagnose(root: Path | None = None, environ: Mapping[str, str] = os.environ) -> Diagnosis:
    """Whether commands in a workspace, by default the current folder, would be sandboxed."""
    found = await find_sandbox(environ, [root or Path.cwd()])
    return Diagnosis(True, _NAME) if isinstance(found, Sandbox) else found


async def find_sandbox(environ: Mapping[str, str], writable: Iterable[Path]) -> Sandbox | Diagnosis:
    """A sandbox that passed its proof, or why there is none."""
    program = _look_up(environ.get("PATH", os.defpath), [real(path) for path in writable])
    if program is None:
        problem = f"{_COMMAND} is not on the PATH, outside the workspace."
        return Diagnosis(False, _NAME, problem, _HOW_TO_INSTALL)
    if program not in _trials:
        _trials[program] = await _prove(Sandbox(program))
    if failure := _trials[program]:
        problem = f"{program} {one_line(failure, 300)}"
        return Diagnosis(False, _NAME, problem, _HOW_TO_MEND)
    return Sandbox(program)


def _look_up(search_path: str, writable: Sequence[Path]) -> Path | None:
    """The sandbox's program on the PATH, but never one that a command could have put there."""
    for folder in filter(Path.is_absolute, map(Path, search_path.split(os.pathsep))):
        program = real(folder / _COMMAND)
        route = (program, *links_to(folder / _COMMAND))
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
