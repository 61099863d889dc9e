"""Typed settings, where they are read from, and what a repository may and may not set."""

from .settings import AgentSettings, ClaudeAgent, CommandAgent, OpenAIAgent, ProgramAgent, Settings

__all__ = [
    "AgentSettings",
    "ClaudeAgent",
    "CommandAgent",
    "OpenAIAgent",
    "ProgramAgent",
    "Settings",
]
