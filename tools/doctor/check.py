"""Rehearsing the project's check in the sandbox, to say what it needs there.

It gets the sandbox of a local turn, with two differences. It never has a network. And each folder
that it could write to is seen through a layer that ends with it, or is read-only where no layer can
be mounted, so no file of the person's changes. With no sandbox neither holds, so it is not run.
"""

import os
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

from msgspec.structs import replace

from ...config import Config, Home
from ...core.check.denials import what_was_denied, why_it_cannot_pass
from ...core.consent.network_policy import why_port_is_closed
from ...core.state.session import State
from ...core.text import one_line
from ...events import Denied, SessionStarted
from ...sandbox.discovery import Sandbox, find_sandbox
from ...sandbox.guard import Guard
from ...sandbox.layout import HAS_NAMESPACES, Layout
from ...sandbox.openings import Openings
from ...sandbox.planner import LayoutPlanner
from ...sandbox.shell import Ran, Shell
from ...session.journal import Journal
from ...session.workspace import Workspace
from ...store.writer import create_log, open_writer
from ...version import __version__
from ...workspace.process import Output
from .findings import Finding

_CANNOT_RUN: Final = (126, 127)
_LAST_LINES: Final = 3
_IN_A_TURN: Final = "Give it to `sayso run --check`, which says what it needs."


async def examine_checks(
    home: Home, config: Config, root: Path, given: str | None, tell: Callable[[str], object]
) -> list[Finding]:
    """A finding for the `given` check, or else for each configured one, or the repository's."""
    own = [given] if given else [rule.check for rule in config.settings.rules if rule.check]
    commands = [*dict.fromkeys(own or filter(None, [config.suggested_check]))]
    is_project = not Path(os.path.realpath(Path.home())).is_relative_to(root)
    if not (commands and (given or is_project)):
        return []
    findings: list[Finding] = []
    for command in commands:
        try:
            async with _session_shell(home, config, root) as shell:
                findings.append(await _rehearse(shell, config, command, tell, is_own=bool(own)))
        except OSError as error:
            findings.append(_warning(command, f"it could not be run: {error}", _IN_A_TURN))
    return findings


@asynccontextmanager
async def _session_shell(home: Home, config: Config, root: Path) -> AsyncGenerator[Shell]:
    """The shell that a session would have, from one whose log and folder are thrown away."""
    with TemporaryDirectory(prefix="sayso-doctor-", ignore_cleanup_errors=True) as folder:
        log, state = Path(folder, "doctor.db"), State()
        create_log(log, SessionStarted(log.stem, __version__, config.policy, str(root), False))
        async with open_writer(log, state.apply) as writer:
            workspace = Workspace(home, root, log.with_suffix(".files"), Journal(writer, state))
            with closing(workspace):
                workspace.adopt(config)
                async with aclosing(workspace.shared):
                    yield workspace.shell


class _RehearsalPlanner(LayoutPlanner):
    """Lays out a sandbox in which no write reaches a real file."""

    layered = frozenset[Path]()
    """The folders that were to be writable."""

    def confine(self, **options: Any) -> tuple[Layout, Guard]:
        layout, _ = super().confine(**options)
        sockets = frozenset(filter(Path.is_socket, layout.writable))
        self.layered = frozenset(filter(Path.is_dir, layout.writable))
        layout = replace(
            layout,
            writable=sockets,
            read_only=layout.read_only | layout.writable - sockets,
            overlaid=layout.overlaid | self.layered if HAS_NAMESPACES else layout.overlaid,
        )
        return layout, Guard(None)


async def _rehearse(
    shell: Shell, config: Config, command: str, tell: Callable[[str], object], *, is_own: bool
) -> Finding:
    if not await shell.is_sandboxed():
        summary = "it was not run, since with no sandbox it could change files or send them"
        return _warning(command, summary, "Get a sandbox, as the finding on it says.")
    shell.planner = planner = _RehearsalPlanner(shell.root, shell.environ, shell.sandbox_rules)
    ports = config.settings.sandbox.ports
    why_closed = partial(why_port_is_closed, config.policy, environ=shell.environ)
    openings = Openings(
        [port for port in ports if not why_closed(port, is_configured=True)], shows_private=True
    )
    openings.paths.update(Path(r.scope) for r in config.project_rules if r.kind == "folder")
    tell(f"Running the check in the sandbox: {one_line(command)}")
    output, timeout_s = Output(), config.settings.check_timeout_s
    ran = await shell.opened(openings).run(command, timeout_s, output=output, is_check=True)

    details = [*([] if is_own else ["The repository suggests it."]), *_details(ran, shell.root)]
    warning = partial(_warning, command, details=details)
    if ran.exit_code == 0:
        return Finding("check", one_line(command), "ok", "it passes in the sandbox", (*details,))
    if not ran.private_opened:  # Or these lines could quote one, in a report that gets pasted.
        text = output.on_screen or (ran.output if ran.exit_code in _CANNOT_RUN else "")
        lines = filter(str.strip, text.splitlines())
        details += (f"| {one_line(line, 200)}" for line in [*lines][-_LAST_LINES:])
    if ran.exit_code is None:
        limit = "memory_mb under [sandbox]" if ran.overrun else "check_timeout_s"
        return warning("it was stopped before its end", f"Raise {limit}, or use a smaller check.")
    if ran.exit_code in _CANNOT_RUN:
        return warning("it cannot be run", "Install its program, or correct the command.")
    if ran.causes:
        denied = ran.causes[0]
        is_ours = any(
            Path(c.target).is_relative_to(up) for c in ran.causes for up in planner.layered
        )
        if is_ours and not await _can_layer(shell, planner.layered):
            summary = "it writes to your files, which on this machine the doctor cannot let it do"
            return warning(summary, _IN_A_TURN)
        if denied.kind == "network" and config.policy.check_network and is_own:
            summary = "it needs a network, which check_network gives it, but the doctor never does"
            return warning(summary, _IN_A_TURN)
        # Only the rehearsal's layout makes the workspace look like that of a plan.
        denied = replace(denied, kind="protected") if denied.kind == "plan" else denied
        closed = denied.kind == "port" and why_closed(int(denied.target), is_configured=True)
        summary = f"it cannot pass, since the sandbox denies it {what_was_denied(denied)}"
        return warning(summary, f"That port stays closed. {closed}" if closed else _way(denied))
    if why := await shell.why_unwatched():
        summary = f"it fails, and what the sandbox denied it cannot be seen, because {why}"
        return warning(summary, "Run it yourself. If it passes there, the sandbox is the cause.")
    summary = f"it fails by itself, with exit code {ran.exit_code}, and not because of the sandbox"
    return Finding("check", one_line(command), "ok", summary, (*details,))


def _details(ran: Ran, root: Path) -> list[str]:
    named = ran.causes[:1] if ran.exit_code not in (None, *_CANNOT_RUN) else ()
    others = (each for each in ran.told if each not in named and each.kind != "plan")
    lines = [f"The sandbox denied it {what_was_denied(each)}." for each in others]
    if names := ", ".join(os.path.relpath(path, root) for path in ran.private_opened):
        lines.append(f"It reads {names}. In a session that is a private read, which ends grants.")
    return lines


async def _can_layer(shell: Shell, folders: frozenset[Path]) -> bool:
    found = await find_sandbox(shell.environ, (shell.root, *shell.sandbox_rules.writable))
    return HAS_NAMESPACES and isinstance(found, Sandbox) and await found.can_overlay(folders)


def _way(denied: Denied) -> str:
    """The setting that would let the check pass, without the cause that the summary has given."""
    return why_it_cannot_pass(denied).rpartition(f"{what_was_denied(denied)}. ")[2]


def _warning(command: str, summary: str, fix: str, details: Sequence[str] = ()) -> Finding:
    return Finding("check", one_line(command), "warning", summary, (*details,), fix)
