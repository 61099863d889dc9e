"""One adapter per kind of agent, each imported only when an agent of its kind is used."""

from pathlib import Path
from typing import assert_never

from ..config import AgentSettings, ClaudeAgent, CommandAgent, EmbeddedAgent, OpenAIAgent
from .base import Engine, Host

__all__ = ["Engine", "Host", "engine_for"]


def engine_for(name: str, agent: AgentSettings, root: Path) -> Engine:
    match agent:
        case OpenAIAgent():
            from .openai import OpenAIEngine

            return OpenAIEngine(name, agent)
        case EmbeddedAgent():
            from .embedded.engine import EmbeddedEngine

            return EmbeddedEngine(name, agent)
        case CommandAgent():
            from .command import CommandEngine

            return CommandEngine(name, agent, root)
        case ClaudeAgent():
            from .claude import ClaudeEngine

            return ClaudeEngine(name, agent, root)
        case _:
            assert_never(agent)
