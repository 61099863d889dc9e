"""Letting a local model read the conversation while the person types the next prompt."""

from contextlib import suppress
from typing import Final

import anyio
from anyio.abc import TaskGroup

from ... import events as ev
from ...config import EmbeddedAgent, OpenAIAgent
from ...core.consent.egress import blocked
from ...core.hosts import off_machine
from ...core.routing.route import decide_route
from ...core.state.turn import Turn
from ...engines import engine_for
from ..config import LiveConfig
from ..context import TurnContext
from ..egress.brief import brief_for
from ..journal import Journal
from ..turn.host import AttemptInputs
from ..workspace import Workspace

_STAND_IN: Final = "."
"""What takes the place of the prompt. No part of the draft is sent."""


class Warmer:
    """Warms the cache of the agent that a plain prompt would go to, if that agent is local.

    The reply is not read and no tool runs, so there is nothing to log.
    """

    def __init__(
        self,
        journal: Journal,
        workspace: Workspace,
        config: LiveConfig,
        inputs: AttemptInputs,
        tasks: TaskGroup,
    ) -> None:
        self._journal, self._workspace, self._config = journal, workspace, config
        self._inputs, self._tasks = inputs, tasks
        self._scope = anyio.CancelScope()
        self._warmed_at: int | None = None

    def start(self) -> None:
        """Begin in the background, unless the session is busy or unchanged since the last time."""
        state, head = self._journal.state, self._journal.bus.head
        if state.turn or state.command or self._inputs.warming or head == self._warmed_at:
            return
        route = decide_route(
            self._config.current.policy,
            ev.Prompt(_STAND_IN, task=state.task, check=state.check),
            pin=state.pin,
            sticky=state.sticky,
            surface="",
            pinned_agent=state.pinned_agent,
            pinned_by_editor=state.pinned_by_editor,
        )
        self._warmed_at, self._scope = head, anyio.CancelScope()
        self._inputs.warming[route.leg.agent] = anyio.Event()
        self._tasks.start_soon(self._run, Turn(0, route, route.leg))

    def stop(self) -> None:
        self._scope.cancel()

    async def _run(self, turn: Turn) -> None:
        try:
            with (
                self._scope,
                suppress(Exception),
            ):  # The turn meets any fault again, and reports it.
                await self._warm(turn)
        finally:
            self._inputs.warming.pop(turn.leg.agent).set()

    async def _warm(self, turn: Turn) -> None:
        await self._config.heed_limits()
        config, state, name = self._config.current, self._journal.state, turn.leg.agent
        agent, found, workspace = (
            config.settings.agents.get(name),
            state.found.get(name),
            self._workspace,
        )
        if (
            not isinstance(agent, OpenAIAgent | EmbeddedAgent)
            or off_machine(config.policy, name, found)
            or blocked(config.policy, name, found)
            or state.subfolders  # What they withhold from an agent is worked out in its turn.
            or (config.settings.mcp and not self._inputs.gauges)  # Typing starts no MCP server.
        ):
            return
        engine = engine_for(name, agent, workspace.root)
        context = TurnContext(turn, self._journal, workspace, self._config)
        brief = await brief_for(
            context, self._inputs.recipes, _STAND_IN, (), engine, on_copy=False, afresh=True
        )
        await engine.warm(brief, state.conversation.as_sent_to(name), workspace.shell.environ)
