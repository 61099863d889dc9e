"""The one thing that a session does at a time: a turn, or the person's own command."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ... import events as ev
from ...core.consent import grants
from ...core.routing.route import decide_route, route_warnings, validate_prompt
from ...core.state.turn import Turn
from ...core.text import describe
from ...store.schema import LogError
from ..config import LiveConfig
from ..context import TurnContext
from ..egress.gate import Gate
from ..journal import Journal
from ..permissions import Seat
from ..turn.host import AttemptInputs
from ..turn.runner import TurnRunner, close_interrupted
from ..workspace import Workspace
from .queries import agent_for


class Activity:
    def __init__(
        self,
        journal: Journal,
        workspace: Workspace,
        config: LiveConfig,
        gate: Gate,
        inputs: AttemptInputs,
        tasks: TaskGroup,
    ) -> None:
        self.when_over: Callable[[], None] = lambda: None
        self._journal, self._state, self._workspace = journal, journal.state, workspace
        self._config, self._gate, self._inputs, self._tasks = config, gate, inputs, tasks
        self._scope = anyio.CancelScope()
        self._over = anyio.Event()
        self._over.set()

    @property
    def is_busy(self) -> bool:
        return bool(self._state.turn or self._state.command)

    def cancel(self) -> None:
        self._scope.cancel()

    def cancel_if_sending(self, ended: ev.GrantsEnded) -> None:
        if grants.stops_turn(ended, self._state, self._gate.relayed):
            self.cancel()

    async def idle(self) -> None:
        await self._over.wait()

    async def require_idle(self) -> None:
        if self._journal.halted:
            raise LogError(self._journal.halted.message)
        if self.is_busy:
            what = "A turn" if self._state.turn else "Your command"
            raise ev.SaysoError(f"{what} is running. Wait for it, or cancel it.")
        await self.idle()

    async def start_turn(
        self, prompt: ev.Prompt, seat: Seat, *, is_said: bool = False, queued: str | None = None
    ) -> int:
        await self.require_idle()
        await self._config.heed_limits()
        state = self._state
        prompt = await self._completed(prompt)
        route = decide_route(
            self._config.current.policy,
            prompt,
            pin=state.pin,
            sticky=state.sticky,
            surface=seat.info.name,
            follows_up=prompt.ask and state.unfinished is not None,
            pinned_agent=state.pinned_agent,
            pinned_by_editor=state.pinned_by_editor,
            keeps_edits=is_said,
        )
        self._scope = anyio.CancelScope()
        await self._journal.commit(replace(route, queued=queued), *route_warnings(route))
        assert state.turn
        shares_buffers = seat.info.reads_files or seat.info.writes_files
        self._inputs.buffers.seat = seat if shares_buffers else None
        self._begin(partial(self._run_turn, state.turn, prompt))
        return state.turn.number

    async def start_command(self, command: str, seat: Seat) -> None:
        from .own_command import run_own_command

        if not seat.info.local:
            raise ev.SaysoError("A command of your own can be run only from this machine.")
        await self.require_idle()
        self._scope = anyio.CancelScope()
        started = ev.CommandStarted(secrets.token_hex(6), seat.info.name, command)
        await self._journal.commit(started)

        async def run() -> None:
            with self._scope:
                await run_own_command(self._journal, self._workspace, started)

        self._begin(run)

    async def agent_for(self, name: str) -> str:
        return await agent_for(name, self._config, self._journal, self._inputs.gauges)

    async def _completed(self, prompt: ev.Prompt) -> ev.Prompt:
        """The prompt, with the task, check and mode that the session has set."""
        state = self._state
        prompt = replace(prompt, text=self._inputs.recipes.expand(prompt.text))
        validate_prompt(prompt)
        earlier = state.unfinished if prompt.ask else None
        return replace(
            prompt,
            task=prompt.task or state.task or (earlier and earlier.task),
            check=prompt.check or state.check or (earlier and earlier.check),
            mode=prompt.mode or state.mode,
            agent=None if prompt.agent is None else await self.agent_for(prompt.agent),
        )

    def _begin(self, work: Callable[[], Awaitable[None]]) -> None:
        async def run(over: anyio.Event) -> None:
            try:
                with suppress(LogError):  # The journal has told every surface.
                    await work()
                    await self._workspace.shell.stop_outdated_jobs()
            finally:
                over.set()
                self.when_over()

        self._over = anyio.Event()
        self._tasks.start_soon(run, self._over)

    async def _run_turn(self, turn: Turn, prompt: ev.Prompt) -> None:
        context = TurnContext(turn, self._journal, self._workspace, self._config)
        outcome, message = "cancelled", "Cancelled."
        try:
            with self._scope:
                await TurnRunner(context, self._gate, self._inputs, prompt).run()
        except Exception as error:
            outcome, message = "error", describe(error)
        finally:
            await close_interrupted(context, "cancelled", outcome, message)
