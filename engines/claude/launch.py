"""How Claude Code is started, and where it will then send what it is given.

sayso can ask about, log and roll back only what it sees. So every tool call has to come to it as a
permission request, and has to be over when its result arrives.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import msgspec

from ...config.settings import ClaudeAgent
from ...textfile import read_utf8
from ..program import environment, host_of

_SWITCHES: Final = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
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
    "env": _SWITCHES,
}

_OPTIONS: Final = {
    "--input-format": "stream-json",
    "--output-format": "stream-json",
    "--permission-prompt-tool": "stdio",
    "--permission-mode": "default",
    # A repository's own settings could run a program, or move the API's address.
    "--setting-sources": "user",
    "--settings": json.dumps(_SETTINGS),
    # Unless they are named it lacks these, and searches through the shell. They still ask.
    "--allowedTools": "Grep,Glob",
    # Monitor works in the background, and the others ask in dialogs that sayso does not have.
    "--disallowedTools": "Monitor,AskUserQuestion,EnterPlanMode,EnterWorktree",
}

_PROVIDERS: Final = {
    "BEDROCK": "Amazon Bedrock",
    "VERTEX": "Google Vertex AI",
    "FOUNDRY": "Microsoft Foundry",
}


class _UserSettings(msgspec.Struct):
    env: dict[str, object] = {}


def arguments(agent: ClaudeAgent, thread: str | None = None) -> list[str]:
    options = _OPTIONS | ({"--model": agent.model} if agent.model else {})
    options |= {"--resume": thread} if thread else {}
    words = (word for option in options.items() for word in option)
    return ["-p", "--verbose", "--include-partial-messages", *words]


def variables(agent: ClaudeAgent, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    # Left alone, it retries ten times over several minutes, even after a 401.
    return {"CLAUDE_CODE_MAX_RETRIES": "2"} | environment(agent, base) | _SWITCHES


def destination(agent: ClaudeAgent) -> str:
    env = variables(agent)
    env |= _from_user_settings(env)
    name, url = "Anthropic", env.get("ANTHROPIC_BASE_URL")
    for provider, title in _PROVIDERS.items():
        if env.get(f"CLAUDE_CODE_USE_{provider}", "").strip().lower() in ("1", "true", "yes", "on"):
            name, url = title, env.get(f"ANTHROPIC_{provider}_BASE_URL")
            break
    return f"{host_of(url) if url else name}, through Claude Code"


def config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))


def _from_user_settings(env: Mapping[str, str]) -> dict[str, str]:
    """Claude Code puts these over its environment, so they too can move the API's address."""
    try:
        text = read_utf8(config_folder(env) / "settings.json", "replace")
        found = msgspec.json.decode(text, type=_UserSettings)
    except (OSError, msgspec.DecodeError):
        return {}
    return {name: str(value) for name, value in found.env.items()}
