"""The settings of a session that runs the person's own Claude Code or Codex, and nothing else."""

from collections.abc import Mapping

from msgspec.structs import replace

from ..events import SaysoError
from .agents import AgentSettings, ClaudeAgent, CodexAgent
from .settings import Settings


def led_by(kind: str, settings: Settings, configured: Mapping[str, AgentSettings]) -> Settings:
    """The settings with an agent of this kind as the primary: the user's, if they have one.

    It has no standing grant, since its arguments can change where it sends, and no time limit.
    """
    names = [name for name, agent in configured.items() if agent.kind == kind]
    name = kind if kind in names or not names else names[0]
    agent = configured.get(name) or (ClaudeAgent() if kind == "claude" else CodexAgent())
    if agent.kind != kind:
        raise SaysoError(f'[agents.{name}] is of kind {agent.kind}. Add one with kind = "{kind}".')
    agent = replace(agent, consent="ask", timeout_s=None)
    return replace(settings, primary=name, agents=settings.agents | {name: agent})
