"""Starting Claude Code for one attempt, and making sense of how it ended.

sayso can ask about, log and roll back only what it sees. So Claude Code is set up to make every
tool call a permission request, and to be done with it when its result arrives.
"""

import json
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...agent.host import Reporter
from ...config.agents import ClaudeAgent
from ...core.consent.egress import Grant
from ...core.handoff.consult import ADVISER
from ...core.routing.endings import Declined, Done, Ending, Failed
from ...core.words.wording import table_of
from ...events import AgentInspected, SaysoError
from ...sandbox.confinement import Confinement
from ...sandbox.layout import HAS_NAMESPACES
from ...wire.framing import BadFrameError
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import (
    OWN_ADDITIONS,
    ProgramEngine,
    Stderr,
    dotted,
    early_exit,
    report_usage,
    unreadable,
)
from .frames import ResultFrame
from .home import NO_PROVIDER, ClaudeHome, cost_so_far, final_cost, find_transcript
from .translator import ClaudeTranslator

_EXIT_S: Final = 5

QUIET: Final = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    # The user's own collector can be sent the prompts too, and no question names it.
    "CLAUDE_CODE_ENABLE_TELEMETRY": "0",
    "ENABLE_BETA_TRACING_DETAILED": "0",
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_ERROR_REPORTING": "1",
    # It would send the branch, the latest commits and the names of untracked files.
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
}
"""The switches for all that would be sent beyond what a question names."""
_SWITCHES: Final = QUIET | {
    # These would go on changing files after their tool call had ended.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_CRON": "1",
    "CLAUDE_CODE_DISABLE_WORKFLOWS": "1",
    # After a `cd`, a relative path would not lead where sayso judged it to.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
}

# Settings on the command line outrank the user's, and an `ask` rule outranks any `allow`.
_SETTINGS: Final = {
    "permissions": {"ask": ["*"]},
    "sandbox": {"autoAllowBashIfSandboxed": False},
    # A hook can answer a request in sayso's place, and change files outside any tool call.
    "disableAllHooks": True,
}

_OPTIONS: Final = {
    "--input-format": "stream-json",
    "--output-format": "stream-json",
    "--permission-prompt-tool": "stdio",
    "--permission-mode": "default",
    # A repository's own settings could run a program, or move the API's address.
    "--setting-sources": "user",
    # Unless they are named it lacks these, and searches through the shell. They still ask.
    "--allowedTools": "Grep,Glob",
    # Monitor works in the background, and the others ask in dialogs that sayso does not have.
    "--disallowedTools": "Monitor,AskUserQuestion,EnterPlanMode,EnterWorktree",
}

_FOR_ADVICE: Final = (
    *("--tools", "", "--strict-mcp-config", "--system-prompt", ADVISER),
    "--safe-mode",  # No CLAUDE.md, skill or plug-in of the user's.
    "--no-session-persistence",
)


class ClaudeEngine(ProgramEngine[ClaudeAgent]):
    traits = EngineTraits(instructions=("CLAUDE.md", "AGENTS.md"), images=True)
    how_to_install = "Install it with `npm install -g @anthropic-ai/claude-code`"
    tried_with = (2, 1, 358)

    def destination(self) -> str:
        return self.home().destination

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        # Left alone, it retries ten times over several minutes, even after a 401.
        return {"CLAUDE_CODE_MAX_RETRIES": "2"} | super().variables(base) | _SWITCHES

    def requirements(self) -> ProgramRequirements:
        home = self.home()
        own = ProgramRequirements(
            api=home.api,
            hosts=home.login_hosts,
            state=(home.folder,),
            settings=tuple(home.settings),
            stand_ins=home.stand_ins(self.root),
            variables=("ANTHROPIC_*", "CLAUDE_*"),
            environ=home.env,
        )
        return self.with_common_requirements(home.confined(own, has_keychain=not HAS_NAMESPACES))

    def adds(self) -> tuple[str, ...]:
        if self.is_adviser:
            return ("a few lines of its own instructions", "your system's name")
        return (*OWN_ADDITIONS, *self.home().additions)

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
            has, needed = dotted(version), dotted(self.tried_with)
            detail = (
                f"Claude Code is at {f'version {has}' if has else 'an unknown version'}, "
                f"and sayso needs {needed} or later. Run `claude update`."
            )
            return AgentInspected(self.name, self.destination(), "outdated", detail=detail)
        return AgentInspected(self.name, self.destination())

    async def remembers(self, thread: str) -> bool:
        return await run_sync(find_transcript, self.home().folder, thread) is not None

    async def run(self, grant: Grant, host: Host) -> Ending:
        handoff, thread = grant.handoff, grant.handoff.brief.thread
        home = self.home()
        spent_usd = await run_sync(cost_so_far, home.folder, thread) if thread else 0
        arguments = _arguments(self.agent, thread, host.confinement)
        arguments += _FOR_ADVICE if self.is_adviser else ()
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

    def home(self) -> ClaudeHome:
        return ClaudeHome(self.variables(os.environ))

    async def _account(
        self, host: Reporter, translator: ClaudeTranslator, before_usd: float
    ) -> None:
        """Report an attempt's tokens and cost, however it ended. The process must be gone."""
        meter = translator.meter
        if not (meter.result or translator.worked):
            return
        total_usd = meter.result.total_cost_usd if meter.result else None
        is_whole = total_usd is not None or not translator.worked
        if not is_whole and translator.thread:
            with anyio.CancelScope(shield=True):
                total_usd = await run_sync(
                    final_cost, self.home().folder, translator.thread, before_usd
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


def relayed(confinement: Confinement | None) -> dict[str, str]:
    """The variables that send its requests to the relay, if it has one."""
    if not (confinement and confinement.relay):
        return {}
    return confinement.relay[0].variables | NO_PROVIDER | {"ANTHROPIC_BASE_URL": confinement.api}


def _arguments(
    agent: ClaudeAgent, thread: str | None, confinement: Confinement | None
) -> list[str]:
    env = _SWITCHES | relayed(confinement)
    options = _OPTIONS | {"--settings": json.dumps(_SETTINGS | {"env": env})}
    options |= {"--model": agent.model} if agent.model else {}
    options |= {"--resume": thread} if thread else {}
    words = (word for option in options.items() for word in option)
    return ["-p", "--verbose", "--include-partial-messages", *words]
