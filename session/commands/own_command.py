"""A command that the person runs themselves. It has all their rights, and no model chose it."""

import os

import anyio
from anyio.to_thread import run_sync

from ...core.consent.tool_policy import ToolCall
from ...events import CommandFinished, CommandStarted, ToolOutput
from ...privacy import MARK
from ...privacy.credentials import without_secrets
from ...workspace.process import Output, communicate, showing, spawn
from ..journal import Journal
from ..private_reads import in_event
from ..turn.footprint import Footprint
from ..workspace import Workspace


async def run_own_command(journal: Journal, workspace: Workspace, started: CommandStarted) -> None:
    output, exit_code = Output(), None
    environ = workspace.shell.environ
    argv = ["/bin/sh", "-c", 'exec "$0" -c "$1" 2>&1', environ.get("SHELL") or "/bin/sh"]

    def show(text: str) -> None:
        journal.bus.publish(ToolOutput(started.call, text))

    try:
        async with (
            spawn([*argv, started.command], cwd=workspace.root, env=environ) as process,
            showing(output, show),
        ):
            exit_code = await communicate(process, b"", output.add, output.add)
    except (OSError, ValueError) as error:
        output.add(f"The command could not be started: {error}".encode())
        exit_code = 126
    finally:
        with anyio.CancelScope(shield=True):
            await _finish(journal, workspace, started, exit_code, output)


async def _finish(
    journal: Journal,
    workspace: Workspace,
    started: CommandStarted,
    exit_code: int | None,
    output: Output,
) -> None:
    footprint = Footprint(workspace.root, workspace.privacy, ToolCall("execute", "", ""))
    named = await run_sync(footprint.targets, started.command, ())
    is_private = any(target.is_private or target.is_hidden for target in named)
    text = _without_keys(output.on_screen, workspace.shell.sandbox_rules.secret_names)
    finished = CommandFinished(started.call, exit_code, text, is_private)
    seen = [] if is_private else await in_event(workspace, journal.state, finished)
    await journal.commit(finished, *seen)


def _without_keys(text: str, names: frozenset[str]) -> str:
    """The output less the environment's keys, which the person's own command can print."""
    for name in os.environ.keys() - without_secrets(os.environ, names).keys():
        if len(value := os.environ[name].strip()) >= 8:
            text = text.replace(value, f"{MARK}]")
    return text
