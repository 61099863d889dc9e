"""Starting Claude Code for one attempt, and making sense of how it ended."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...config.settings import ClaudeAgent
from ...core.consent.egress import Grant
from ...core.routing.endings import Declined, Done, Ending, Failed
from ...core.words.wording import table_of
from ...events import AgentInspected, SaysoError
from ...sandbox.layout import HAS_NAMESPACES
from ...wire.framing import BadFrameError
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import OWN_ADDITIONS, ProgramEngine, Stderr, early_exit, report_usage, unreadable
from . import launch
from .frames import ResultFrame
from .home import ClaudeHome, cost_so_far, final_cost, find_transcript
from .translator import ClaudeTranslator

_EXIT_S: Final = 5


class ClaudeEngine(ProgramEngine[ClaudeAgent]):
    traits = EngineTraits(instructions=("CLAUDE.md", "AGENTS.md"), images=True)
    how_to_install = "Install it with `npm install -g @anthropic-ai/claude-code`"
    tried_with = (2, 1, 358)

    def destination(self) -> str:
        return self._home.destination

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        return launch.variables(self.agent, base)

    def requirements(self) -> ProgramRequirements:
        home = self._home
        own = ProgramRequirements(
            api=home.api,
            hosts=home.login_hosts,
            state=(home.folder,),
            settings=tuple(home.settings),
            stand_ins=home.stand_ins(self.root) if HAS_NAMESPACES else {},
            variables=("ANTHROPIC_*", "CLAUDE_*"),
            environ=home.env,
        )
        return self.needing(home.confined(own, has_keychain=not HAS_NAMESPACES))

    def adds(self) -> tuple[str, ...]:
        if self.is_adviser:
            return ("a few lines of its own instructions", "your system's name")
        return (*OWN_ADDITIONS, *self._home.additions)

    async def inspect(self) -> AgentInspected:
        try:
            version = await self.version()
        except SaysoError as problem:
            detail = (
                f"Claude Code is not installed, or does not start ({problem}). "
                f"{self.how_to_install}, or set `command` under {table_of(self.name)}."
            )
            return AgentInspected(self.name, self.destination(), "not_installed", detail=detail)
        # An earlier one uploads any file that a prompt names with `@`, and asks nobody.
        if version < self.tried_with:
            has, needed = (".".join(map(str, each)) for each in (version, self.tried_with))
            detail = (
                f"Claude Code is at {f'version {has}' if has else 'an unknown version'}, "
                f"and sayso needs {needed} or later. Run `claude update`."
            )
            return AgentInspected(self.name, self.destination(), "outdated", detail=detail)
        return AgentInspected(self.name, self.destination())

    async def remembers(self, thread: str) -> bool:
        return await run_sync(find_transcript, self._home.folder, thread) is not None

    async def run(self, grant: Grant, host: Host) -> Ending:
        handoff, thread = grant.handoff, grant.handoff.brief.thread
        home = self._home
        spent_usd = await run_sync(cost_so_far, home.folder, thread) if thread else 0
        arguments = launch.arguments(self.agent, thread, host.confinement)
        arguments += launch.FOR_ADVICE if self.is_adviser else ()
        if host.confinement:
            home.prepare(self.root)
        async with anyio.create_task_group() as tasks, AsyncExitStack() as stack:
            translator = ClaudeTranslator(self.name, host, tasks)
            stack.push_async_callback(self._account, host, translator, spent_usd)
            stack.callback(translator.close)
            process = await stack.enter_async_context(self.start(host, arguments, asks_first=True))
            stderr = stack.enter_context(Stderr(process))
            try:
                result = await translator.converse(process, handoff)
            except BadFrameError as error:
                return unreadable("Claude Code", self.name, error)
            with anyio.move_on_after(_EXIT_S):
                await process.wait()
            if result:
                return _ending(result, translator.api_error, translator.worked)
            code, said = process.returncode, await stderr.last_words()
            advice = said or "Run `claude` by itself to see whether it works."
            return self.crash(code, said) or early_exit("Claude Code", code, advice)
        raise AssertionError("nothing cancels the task group from inside")

    @property
    def _home(self) -> ClaudeHome:
        return ClaudeHome(self.variables(os.environ))

    async def _account(self, host: Host, translator: ClaudeTranslator, before_usd: float) -> None:
        """Report what the attempt used, however it ended. The process must be gone."""
        meter = translator.meter
        if not (meter.result or translator.worked):
            return
        total_usd = meter.result.total_cost_usd if meter.result else None
        is_whole = total_usd is not None or not translator.worked
        if not is_whole and translator.thread:
            with anyio.CancelScope(shield=True):
                total_usd = await run_sync(
                    final_cost, self._home.folder, translator.thread, before_usd
                )
            is_whole = total_usd is not None and not meter.is_mid_message
        await report_usage(host, meter.usage(self.name, before_usd, total_usd), is_whole=is_whole)


def _ending(result: ResultFrame, api_error: str | None, worked: bool) -> Ending:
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
