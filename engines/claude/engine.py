"""Starting Claude Code for one attempt, and making sense of how it ended."""

from contextlib import AsyncExitStack, suppress
from typing import Final

import anyio
from anyio.abc import Process
from anyio.to_thread import run_sync

from ...config.settings import ClaudeAgent
from ...core.consent import Grant
from ...core.endings import Declined, Done, Ending, Failed
from ...core.handoff import Handoff
from ...core.text import one_line
from ...events import AgentInspected, UsageReported
from ...workspace.process import Output, communicate, spawn
from ..base import Host, Wants
from ..program import ProgramEngine, find_program
from . import launch, transcripts
from .frames import BadFrameError, Result
from .relay import Relay

_VERSION_S: Final = 15
_EXIT_S: Final = 5
_STDERR_CHARS: Final = 2_000


class ClaudeEngine(ProgramEngine[ClaudeAgent]):
    # Its file tools are refused private files. But a command that a person allows can read any
    # file, and the output leaves without passing through sayso, so only a sandbox closes the gap.
    privacy = "sandbox"
    wants = Wants(instructions=("CLAUDE.md", "AGENTS.md"))
    how_to_install = "Install it with `npm install -g @anthropic-ai/claude-code`"

    def destination(self) -> str:
        return launch.destination(self.agent)

    async def inspect(self) -> AgentInspected:
        if problem := await self._problem():
            detail = (
                f"Claude Code is not installed, or does not start ({problem}). "
                f"{self.how_to_install}, or set `command` under [agents.{self.name}]."
            )
            return AgentInspected(self.name, self.destination(), "not_installed", detail=detail)
        return AgentInspected(self.name, self.destination())

    async def remembers(self, thread: str) -> bool:
        return await run_sync(transcripts.find, self.agent, thread) is not None

    async def run(self, grant: Grant, host: Host) -> Ending:
        try:
            return await self._run(grant.handoff, host)
        except ExceptionGroup as group:
            # The session knows its own errors, such as a log that cannot be written, only bare.
            raise group.exceptions[0] from None

    async def _run(self, handoff: Handoff, host: Host) -> Ending:
        stderr, thread = Output(), handoff.brief.thread
        spent_usd = await run_sync(transcripts.cost_so_far, self.agent, thread) if thread else 0
        arguments = launch.arguments(self.agent, thread)
        async with anyio.create_task_group() as tasks, AsyncExitStack() as stack:
            relay = Relay(self.name, host, tasks)
            # Edits stay tracked until the process is gone, however the attempt ends.
            stack.callback(relay.close)
            process = await stack.enter_async_context(
                self.start(host, arguments, launch.variables(self.agent, host.environ))
            )
            stderr_closed = anyio.Event()
            tasks.start_soon(_collect, process, stderr, stderr_closed)
            try:
                result = await relay.converse(process, handoff)
            except BadFrameError as error:
                return Failed(
                    f"Claude Code sent something that sayso cannot read: {error}. "
                    f"Check that `command` under [agents.{self.name}] starts a current version."
                )
            if result:
                await host.record(_usage(self.name, result, spent_usd))
            with anyio.move_on_after(_EXIT_S):
                await process.wait()
                await stderr_closed.wait()
            if result:
                return _ending(result, relay.api_error, relay.worked)
            code, said = process.returncode, stderr.text[-_STDERR_CHARS:].strip()
            return self.crash(code, said) or _early_exit(code, said)
        raise AssertionError("nothing cancels the task group from inside")

    async def _problem(self) -> str | None:
        if not (program := find_program(self.agent, self.root)):
            return f"{self.agent.argv[0]} was not found"
        argv, output = [program, *self.agent.argv[1:], "--version"], Output()
        try:
            async with spawn(argv, cwd=self.root, env=launch.variables(self.agent)) as process:
                with anyio.move_on_after(_VERSION_S):
                    code = await communicate(process, b"", output.add, output.add)
                    return f"--version failed: {one_line(output.text, 200)}" if code else None
        except OSError as error:
            return str(error)
        return f"--version gave no answer in {_VERSION_S} s"


async def _collect(process: Process, output: Output, closed: anyio.Event) -> None:
    assert process.stderr
    with suppress(anyio.ClosedResourceError):
        async for chunk in process.stderr:
            output.add(chunk)
    closed.set()


def _usage(agent: str, result: Result, spent_usd: float) -> UsageReported:
    """Its tokens are this run's alone, but its cost counts on from `spent_usd`."""
    usage, cost_usd = result.usage, result.total_cost_usd
    if cost_usd is not None and cost_usd >= spent_usd:
        cost_usd = round(cost_usd - spent_usd, 10)
    tokens = (usage.prompt_tokens, usage.output_tokens) if usage else (None, None)
    return UsageReported(agent, *tokens, cost_usd)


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


def _early_exit(code: int | None, stderr: str) -> Failed:
    how = "closed its output" if code is None else f"exited with code {code}"
    advice = stderr or "Run `claude` by itself to see whether it works."
    return Failed(f"Claude Code {how} before it finished.\n{advice}")
