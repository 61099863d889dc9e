"""One adapter per kind of agent, each imported only when an agent of its kind is used."""

from pathlib import Path
from typing import assert_never

from ..config import settings
from .base import Engine

__all__ = ["Engine", "engine_for"]


def engine_for(name: str, agent: settings.AgentSettings, root: Path) -> Engine:
    match agent:
        case settings.OpenAIAgent():
            from .openai import OpenAIEngine

            return OpenAIEngine(name, agent)
        case settings.EmbeddedAgent():
            from .embedded.engine import EmbeddedEngine

            return EmbeddedEngine(name, agent)
        case settings.CommandAgent():
            from .command import CommandEngine

            return CommandEngine(name, agent, root)
        case settings.ClaudeAgent():
            from .claude.engine import ClaudeEngine

            return ClaudeEngine(name, agent, root)
        case settings.CodexAgent():
            from .codex.engine import CodexEngine

            return CodexEngine(name, agent, root)
        case settings.AiderAgent():
            from .aider.engine import AiderEngine

            return AiderEngine(name, agent, root)
        case settings.AcpAgent():
            from .acp.engine import AcpEngine

            return AcpEngine(name, agent, root)
        case settings.PluginAgent():
            from .plugin import PluginEngine

            return PluginEngine(name, agent)
        case _:
            assert_never(agent)
