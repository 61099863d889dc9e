"""Typed settings, where they are read from, and what a repository may and may not set."""

from .loader import Config, load_config
from .paths import Home, find_home
from .settings import (
    AgentSettings,
    ClaudeAgent,
    CommandAgent,
    EmbeddedAgent,
    OpenAIAgent,
    ProgramAgent,
    Settings,
)

__all__ = [
    "AgentSettings",
    "ClaudeAgent",
    "CommandAgent",
    "Config",
    "EmbeddedAgent",
    "Home",
    "OpenAIAgent",
    "ProgramAgent",
    "Settings",
    "find_home",
    "load_config",
]
