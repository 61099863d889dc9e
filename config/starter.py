"""The commented config that `sayso init` writes."""

import os
from pathlib import Path
from typing import Final

import tomlkit

from .agents import EmbeddedAgent, OpenAIAgent
from .toml import ConfigError

_TEXT: Final = """\
# sayso's settings. `sayso doctor` says what they mean on this machine.

{escalation}

# Block all that would leave this machine, with no question.
# local_only = true

{primary}

# For `sayso run --task code-implement`: who tries first, who is next, and what must pass.
# Under a rule, an agent off this machine is always asked about.
# [[rules]]
# task = "code-implement"
# agent = "local"
# escalation_chain = ["claude"]
# check = "pytest -q"

# Files that are withheld from all that sayso sends. Keys and .env files already are.
# [privacy]
# private = ["secrets/**"]
"""

_IMPLICIT: Final = """\
# Claude Code takes over when a task is escalated, and sayso asks before it sends it anything.
# Naming it here is a standing grant: escalations then go to Anthropic with no question.
# escalation_agent = "claude\""""

_CHOSEN: Final = """\
# A standing grant: escalations go to Claude Code, and so to Anthropic, with no question.
# Remove this line to be asked first.
escalation_agent = "claude\""""

_NO_PRIMARY: Final = """\
# The primary agent, which tries every task first. While there is none here, sayso looks for
# Ollama, llama.cpp or LM Studio at each start, and then for its embedded model.
# [agents.local]
# kind = "openai"
# url = "http://127.0.0.1:11434/v1"
# model = "qwen3.5:4b\""""


def write_starter(
    path: Path, primary: OpenAIAgent | EmbeddedAgent | None, *, chose_claude: bool
) -> None:
    """Create the first config. Whatever is already at `path` is never overwritten."""
    text = _TEXT.format(
        escalation=_CHOSEN if chose_claude else _IMPLICIT,
        primary=_table(primary) if primary else _NO_PRIMARY,
    )
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"Cannot create {path}: {error.strerror}.") from error


def _table(agent: OpenAIAgent | EmbeddedAgent) -> str:
    url = {"url": agent.url} if isinstance(agent, OpenAIAgent) else {}
    keys = tomlkit.dumps({"kind": agent.kind, **url, "model": agent.model}).rstrip()
    return f"# The primary agent, which tries every task first.\n[agents.local]\n{keys}"
