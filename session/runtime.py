"""A live session: it takes commands from attached surfaces, and runs one turn at a time."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import assert_never

import anyio
from anyio.abc import TaskGroup

from .. import events as ev
from ..config import Config
from ..core.routing import decide_route, validate_prompt
from ..core.state import State, Turn
from ..store.schema import LogError
from .asking import Seat
from .failures import describe
from .services import Services
from .surface import Link, Surface
from .turn import TurnRunner, close_interrupted


class Session:
    def __init__(
        self, services: Services, tasks: TaskGroup, load: Callable[[], Config], opened_after: int
    ) -> None:
        self._services = services
        self._journal = services.journal
        self._tasks = tasks
        self._load = load
        self._opened_after = opened_after
        self._orders = anyio.Lock()
        self._turn_scope = anyio.CancelScope()
        self._turn_over = anyio.Event()
        self._turn_over.set()

    @property
    def id(self) -> str:
        return self.state.session

    @property
    def state(self) -> State:
        return self._journal.state

    @contextmanager
    def attach(self, info: ev.SurfaceInfo, *, history: bool = False) -> Generator[Link]:
        """Take a seat in every race, from now until the block ends.

        With `history`, updates start at the first event. Without, all that this process has logged
        counts as news, so that no start-up warning is missed.
        """
        seat = Seat(info)
        self._services.coordinator.join(seat)
        try:
            after = 0 if history else self._opened_after
            yield _LocalLink(
                self, seat, after, max(after, self._journal.bus.head if history else 0)
            )
        finally:
            self._services.coordinator.leave(seat)

    async def serve(
        self,
        surface: Surface,
        *,
        task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Run a surface. If it fails, the session goes on without it."""
        try:
            with self.attach(surface.info) as link:
                task_status.started()
                await surface.run(link)
        except Exception as error:
            with suppress(LogError):
                warning = f"The {surface.info.name} surface stopped: {describe(error)}"
                await self._journal.commit(ev.Warned(warning))

    async def finished(self) -> None:
        """Wait until no turn is running. Raises if the log failed, and the turn with it."""
        await self._turn_over.wait()
        if self._journal.halted:
            raise LogError(self._journal.halted.message)

    def cancel(self) -> None:
        self._turn_scope.cancel()

    async def follow(self, after: int, news_after: int) -> AsyncGenerator[ev.Update]:
        """The bus, with a question for each request that is still open when the surface sees it."""
        unasked: list[str] = []
        caught_up = False
        async with aclosing(self._journal.bus.follow(after, news_after)) as updates:
            async for update in updates:
                yield update
                match update:
                    case ev.CaughtUp():
                        caught_up = True
                    case ev.Record(event=ev.PermissionRequest(request=request)):
                        unasked.append(request)
                    case _:
                        pass
                while caught_up and unasked:
                    if question := self._services.coordinator.question(unasked.pop(0)):
                        yield question

    async def handle(self, seat: Seat, command: ev.Command) -> ev.Receipt:
        try:
            if isinstance(command, ev.Answer):
                return await self._services.coordinator.answer(seat, command)
            async with self._orders:
                return await self._obey(command, seat.info.name)
        except ev.SaysoError as error:
            return ev.Receipt(False, str(error))

    async def _obey(
        self, command: ev.Prompt | ev.Cancel | ev.Pin | ev.Revoke | ev.Reload, surface: str
    ) -> ev.Receipt:
        match command:
            case ev.Prompt():
                return await self._start_turn(command, surface)
            case ev.Cancel():
                if self._turn_over.is_set():
                    return ev.Receipt(False, "No turn is running.")
                self.cancel()
            case ev.Pin():
                await self._journal.commit(ev.Pinned(command.target, surface))
            case ev.Revoke():
                await self._revoke(command.agent)
            case ev.Reload():
                await self._reload()
            case _:
                assert_never(command)
        return ev.Receipt()

    async def _start_turn(self, prompt: ev.Prompt, surface: str) -> ev.Receipt:
        await self._require_idle()
        validate_prompt(prompt)
        state, policy = self.state, self._services.config.policy
        route = decide_route(policy, prompt, pin=state.pin, sticky=state.sticky, surface=surface)
        self._turn_scope = anyio.CancelScope()
        await self._journal.commit(route)
        assert state.turn
        self._turn_over = anyio.Event()
        self._tasks.start_soon(self._run_turn, state.turn, prompt)
        return ev.Receipt(turn=state.turn.number)

    async def _run_turn(self, turn: Turn, prompt: ev.Prompt) -> None:
        outcome, message = "cancelled", "Cancelled."
        try:
            with self._turn_scope:
                await TurnRunner(self._services, turn, prompt).run()
        except Exception as error:
            outcome, message = "error", describe(error)
        finally:
            try:
                with suppress(LogError):  # The journal has told every surface.
                    await close_interrupted(self._services, "cancelled", outcome, message)
            finally:
                self._turn_over.set()

    async def _revoke(self, agent: str | None) -> None:
        known = self._services.config.policy.agents
        if agent and agent.lower() not in known:
            raise ev.SaysoError(f"There is no agent {agent!r}. The agents are {', '.join(known)}.")
        agents = (agent.lower(),) if agent else tuple(known)
        await self._journal.commit(ev.GrantsEnded(agents, "revoked"))
        running = self.state.turn and self.state.turn.running
        if running and running.off_machine and running.leg.agent in agents:
            self.cancel()

    async def _reload(self) -> None:
        await self._require_idle()
        old, new = self._services.config, self._load()
        moved = tuple(
            agent
            for agent in self._journal.approvals
            if agent not in new.settings.agents
            or new.settings.agents[agent].target != old.settings.agents[agent].target
        )
        ended = [ev.GrantsEnded(moved, "reload")] if moved else []
        await self._journal.commit(
            ev.SettingsReloaded(new.policy), *ended, *map(ev.Warned, new.warnings)
        )
        self._services.config = new
        self._services.coordinator.timeout_s = new.settings.ask_timeout_s

    async def _require_idle(self) -> None:
        if self._journal.halted:
            raise LogError(self._journal.halted.message)
        if self.state.turn:
            raise ev.SaysoError("A turn is running. Wait for it, or cancel it.")
        await self._turn_over.wait()


@dataclass(frozen=True, slots=True)
class _LocalLink:
    _session: Session
    _seat: Seat
    _after: int
    _news_after: int

    @property
    def session(self) -> str:
        return self._session.id

    def updates(self) -> AsyncGenerator[ev.Update]:
        return self._session.follow(self._after, self._news_after)

    async def send(self, command: ev.Command) -> ev.Receipt:
        return await self._session.handle(self._seat, command)
