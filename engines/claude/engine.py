"""Starting Claude Code for one attempt, and making sense of how it ended."""

from contextlib import AsyncExitStack
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...config.settings import ClaudeAgent
from ...core.consent import Grant
from ...core.endings import Declined, Done, Ending, Failed
from ...core.text import one_line
from ...events import AgentInspected
from ...wire.framing import BadFrameError
from ...workspace.process import Output, communicate, spawn
from ..base import Host, Wants
from ..program import ProgramEngine, Stderr, early_exit, find_program, report_usage, unreadable
from . import launch, transcripts
from .frames import Result
from .relay import Relay

_VERSION_S: Final = 15
_EXIT_S: Final = 5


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
        handoff, thread = grant.handoff, grant.handoff.brief.thread
        spent_usd = await run_sync(transcripts.cost_so_far, self.agent, thread) if thread else 0
        arguments = launch.arguments(self.agent, thread)
        async with anyio.create_task_group() as tasks, AsyncExitStack() as stack:
            relay = Relay(self.name, host, tasks)
            stack.push_async_callback(self._account, host, relay, spent_usd)
            stack.callback(relay.close)
            process = await stack.enter_async_context(
                self.start(host, arguments, launch.variables(self.agent, host.shell.environ))
            )
            stderr = stack.enter_context(Stderr(process))
            try:
                result = await relay.converse(process, handoff)
            except BadFrameError as error:
                return unreadable("Claude Code", self.name, error)
            with anyio.move_on_after(_EXIT_S):
                await process.wait()
            if result:
                return _ending(result, relay.api_error, relay.worked)
            code, said = process.returncode, await stderr.last_words()
            advice = said or "Run `claude` by itself to see whether it works."
            return self.crash(code, said) or early_exit("Claude Code", code, advice)
        raise AssertionError("nothing cancels the task group from inside")

    async def _account(self, host: Host, relay: Relay, before_usd: float) -> None:
        """Report what the attempt used, however it ended. The process must be gone."""
        meter = relay.meter
        if not (meter.result or relay.worked):
            return
        total_usd = meter.result.total_cost_usd if meter.result else None
        is_whole = total_usd is not None or not relay.worked
        if not is_whole and relay.thread:
            with anyio.CancelScope(shield=True):
                total_usd = await run_sync(
                    transcripts.final_cost, self.agent, relay.thread, before_usd
                )
            is_whole = total_usd is not None and not meter.is_mid_message
        await report_usage(host, meter.usage(self.name, before_usd, total_usd), is_whole=is_whole)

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
