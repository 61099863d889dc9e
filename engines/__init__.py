"""One adapter per kind of agent, each imported only when an agent of its kind is used."""

from pathlib import Path
from typing import assert_never

from ..config import agents
from ..core.own_interface import OwnInterface
from .base import Engine

__all__ = ["Engine", "engine_for"]


def engine_for(
    name: str, agent: agents.AgentSettings, root: Path, interface: OwnInterface | None = None
) -> Engine:
    """An agent's engine. With an `interface`, its program shows the person its own."""
    match agent:
        case agents.ClaudeAgent() if interface:
            from .claude.interactive import InteractiveClaude

            return InteractiveClaude(name, agent, root, interface)
        case agents.CodexAgent() if interface:
            from .codex.interactive import InteractiveCodex

            return InteractiveCodex(name, agent, root, interface)
        case agents.OpenAIAgent():
            from .openai import OpenAIEngine

            return OpenAIEngine(name, agent)
        case agents.EmbeddedAgent():
            from .embedded.engine import EmbeddedEngine

            return EmbeddedEngine(name, agent)
        case agents.CommandAgent():
            from .command import CommandEngine

            return CommandEngine(name, agent, root)
        case agents.ClaudeAgent():
            from .claude.engine import ClaudeEngine

            return ClaudeEngine(name, agent, root)
        case agents.CodexAgent():
            from .codex.engine import CodexEngine

            return CodexEngine(name, agent, root)
        case agents.AiderAgent():
            from .aider.engine import AiderEngine

            return AiderEngine(name, agent, root)
        case agents.AcpAgent():
            from .acp.engine import AcpEngine

            return AcpEngine(name, agent, root)
        case agents.PluginAgent():
            from .plugin import PluginEngine

            return PluginEngine(name, agent)
        case _:
            assert_never(agent)
