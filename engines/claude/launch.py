"""How Claude Code is started.

sayso can ask about, log and roll back only what it sees. So every tool call has to come to it as a
permission request, and has to be over when its result arrives.
"""

import json
from collections.abc import Mapping
from typing import Final

from ...config.settings import ClaudeAgent
from ...core.handoff.consult import ADVISER
from ...sandbox.confinement import Confinement
from ..program import environment

_SWITCHES: Final = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    # The user's own collector can be sent the prompts too, and no question names it.
    "CLAUDE_CODE_ENABLE_TELEMETRY": "0",
    "ENABLE_BETA_TRACING_DETAILED": "0",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    # It would send the branch, the latest commits and the names of untracked files.
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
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

FOR_ADVICE: Final = (
    *("--tools", "", "--strict-mcp-config", "--system-prompt", ADVISER),
    "--safe-mode",  # No CLAUDE.md, skill or plug-in of the user's.
    "--no-session-persistence",
)


def arguments(agent: ClaudeAgent, thread: str | None, confinement: Confinement | None) -> list[str]:
    env = _SWITCHES
    if confinement and confinement.relay:
        env = env | confinement.relay[0].variables | {"ANTHROPIC_BASE_URL": confinement.api}
    options = _OPTIONS | {"--settings": json.dumps(_SETTINGS | {"env": env})}
    options |= {"--model": agent.model} if agent.model else {}
    options |= {"--resume": thread} if thread else {}
    words = (word for option in options.items() for word in option)
    return ["-p", "--verbose", "--include-partial-messages", *words]


def variables(agent: ClaudeAgent, base: Mapping[str, str]) -> dict[str, str]:
    # Left alone, it retries ten times over several minutes, even after a 401.
    return {"CLAUDE_CODE_MAX_RETRIES": "2"} | environment(agent, base) | _SWITCHES
