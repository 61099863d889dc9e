"""Starting Claude Code for one attempt, and making sense of how it ended."""

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import Process

from ...config.settings import ClaudeAgent
from ...core.consent import Grant
from ...core.endings import Declined, Done, Ending, Failed
from ...core.handoff import Brief, Handoff, as_text
from ...core.text import one_line
from ...events import AgentInspected
from ...workspace.process import Output, communicate, spawn
from ..base import Engine, Host, Wants
from ..program import find_program
from . import launch
from .frames import BadFrameError, Result
from .relay import Relay

_VERSION_S: Final = 15
_EXIT_S: Final = 5
_STDERR_CHARS: Final = 2_000


class ClaudeEngine(Engine):
    wants = Wants(instructions=("CLAUDE.md", "AGENTS.md"))

    def __init__(self, name: str, agent: ClaudeAgent, root: Path | None = None) -> None:
        self._name = name
        self._root = root or Path.cwd()
        self._agent = agent

    async def inspect(self) -> AgentInspected:
        destination = launch.destination(self._agent)
        if problem := await self._problem():
            detail = self._not_installed(problem)
            return AgentInspected(self._name, destination, "not_installed", detail=detail)
        return AgentInspected(self._name, destination)

    def compose(self, brief: Brief) -> Handoff:
        return as_text(brief)

    async def run(self, grant: Grant, host: Host) -> Ending:
        try:
            return await self._run(grant.handoff, host)
        except ExceptionGroup as group:
            # The session knows its own errors, such as a log that cannot be written, only bare.
            raise group.exceptions[0] from None

    async def _run(self, handoff: Handoff, host: Host) -> Ending:
        stderr = Output()
        async with anyio.create_task_group() as tasks, AsyncExitStack() as stack:
            relay = Relay(self._name, host, tasks)
            # Edits stay tracked until the process is gone, however the attempt ends.
            stack.callback(relay.close)
            try:
                process = await stack.enter_async_context(
                    self._spawn(launch.arguments(self._agent), host.root, host.environ)
                )
            except OSError as error:
                return Failed(self._not_installed(str(error)), unreachable=True)
            stderr_closed = anyio.Event()
            tasks.start_soon(_collect, process, stderr, stderr_closed)
            try:
                result = await relay.converse(process, handoff)
            except BadFrameError as error:
                return Failed(
                    f"Claude Code sent something that sayso cannot read: {error}. "
                    f"Check that `command` under [agents.{self._name}] starts a current version."
                )
            with anyio.move_on_after(_EXIT_S):
                await process.wait()
                await stderr_closed.wait()
            if result:
                return _ending(result, relay.api_error, relay.worked)
            return _death(process.returncode, stderr.text[-_STDERR_CHARS:].strip())
        raise AssertionError("nothing cancels the task group from inside")

    async def _problem(self) -> str | None:
        output = Output()
        try:
            async with self._spawn(["--version"], self._root, os.environ) as process:
                with anyio.move_on_after(_VERSION_S):
                    code = await communicate(process, b"", output.add, output.add)
                    return f"--version failed: {one_line(output.text, 200)}" if code else None
        except OSError as error:
            return str(error)
        return f"--version gave no answer in {_VERSION_S} s"

    def _spawn(
        self, arguments: list[str], root: Path, environ: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Process]:
        program = find_program(self._agent, root)
        if program is None:
            raise FileNotFoundError(f"{self._agent.argv[0]} was not found")
        argv = [program, *self._agent.argv[1:], *arguments]
        return spawn(argv, cwd=root, env=launch.variables(self._agent, environ))

    def _not_installed(self, problem: str) -> str:
        return (
            f"Claude Code is not installed, or does not start ({problem}). Install it with "
            f"`npm install -g @anthropic-ai/claude-code`, or set `command` under "
            f"[agents.{self._name}]."
        )


async def _collect(process: Process, output: Output, closed: anyio.Event) -> None:
    assert process.stderr
    with suppress(anyio.ClosedResourceError):
        async for chunk in process.stderr:
            output.add(chunk)
    closed.set()


def _ending(result: Result, api_error: str | None, worked: bool) -> Ending:
    if result.subtype == "success" and not result.is_error:
        return Done()
    said = result.result or " ".join(result.errors) or result.subtype
    status = result.api_error_status or 0
    if api_error == "rate_limit" or status == 429:
        return Declined("rate_limited", said)
    if result.terminal_reason == "prompt_too_long" or "prompt is too long" in said.lower():
        return Declined("context", said)
    if api_error == "authentication_failed" or status == 401:
        return Failed(
            f"Claude Code could not log in ({said}). "
            "Run `claude` and type /login, or set a valid ANTHROPIC_API_KEY."
        )
    down = api_error == "server_error" or status >= 500
    return Failed(f"Claude Code failed: {said}", unreachable=down and not worked)


def _death(code: int | None, stderr: str) -> Ending:
    if code is not None and code < 0:
        return Declined("crashed", f"Claude Code was killed by signal {-code}.\n{stderr}".strip())
    how = "closed its output" if code is None else f"exited with code {code}"
    advice = stderr or "Run `claude` by itself to see whether it works."
    return Failed(f"Claude Code {how} before it finished.\n{advice}")
