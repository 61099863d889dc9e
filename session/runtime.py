"""A live session, as those who attach surfaces to it see it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import TaskGroup, TaskStatus
from msgspec import Struct
from msgspec.structs import replace

from .. import events as ev
from ..config import Config, OpenAIAgent
from ..core.failures import describe
from ..core.routing import require_utf8
from ..core.state import State
from ..engines import engine_for
from ..store.schema import LogError
from .disclosure import disclose
from .dispatch import Dispatcher
from .permissions import Seat
from .services import Services
from .surface import Link, Surface

_FAREWELL_S: Final = 3
"""How long surfaces get to show a session's last events, such as the result on a chat card."""


class Session:
    def __init__(
        self,
        services: Services,
        tasks: TaskGroup,
        load: Callable[[], Awaitable[Config]],
        opened_after: int,
    ) -> None:
        self._services = services
        self._journal = services.journal
        self._tasks = tasks
        self._dispatcher = Dispatcher(services, tasks, load)
        self._opened_after = opened_after

    @property
    def id(self) -> str:
        return self.state.session

    @property
    def path(self) -> Path:
        return self._journal.path

    @property
    def state(self) -> State:
        return self._journal.state

    @property
    def config(self) -> Config:
        return self._services.config

    @contextmanager
    def attach(
        self, info: ev.SurfaceInfo, *, history: bool = False, answers: bool = True
    ) -> Generator[Link]:
        """Follow the session until the block ends, and if `answers`, take a seat in every race.

        With `history`, updates start at the first event. Without, all that this process has logged
        counts as news, so that no start-up warning is missed.
        """
        seat = Seat(info)
        after, news_after = (0, self._journal.bus.head) if history else (self._opened_after,) * 2
        if answers:
            self._services.coordinator.join(seat)
        try:
            yield _LocalLink(self._services, self._dispatcher, seat, after, news_after, answers)
        finally:
            self._services.coordinator.leave(seat)

    async def add(self, surface: Surface, *, history: bool = False, answers: bool = True) -> None:
        """Seat a surface, and run it in the background. If it fails, the session goes on."""

        async def serve(*, task_status: TaskStatus[None]) -> None:
            try:
                with self.attach(info, history=history, answers=answers) as link:
                    task_status.started()
                    await surface.run(link)
            except Exception as error:
                await self.warn(f"The {info.name} surface stopped: {describe(error)}")

        info = surface.info
        await self._tasks.start(serve)

    async def warn(self, text: str) -> None:
        with suppress(LogError):  # The journal has told every surface.
            await self._journal.commit(ev.Warned(text))

    async def inspect_primary(self) -> None:
        """Find out ahead of the first turn whether a primary that looks local really is."""
        config, name = self.config, self.config.policy.primary
        if isinstance(agent := config.settings.agents[name], OpenAIAgent) and agent.looks_local:
            found = await engine_for(name, agent, self._services.workspace.root).inspect()
            async with self._journal.deciding() as commit:
                if found.forwards and self.state.turn is None and self.config is config:
                    await commit(found)

    def cancel(self) -> None:
        self._dispatcher.activity.cancel()

    def stop_after_this_turn(self) -> None:
        """A message can still steer the turn, but starts no other."""
        self._dispatcher.goes_on = False

    async def finished(self) -> None:
        """Wait until no turn is running. Raises if the log failed, and the turn with it."""
        await self._dispatcher.activity.idle()
        if self._journal.halted:
            raise LogError(self._journal.halted.message)

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._dispatcher.stop()
            await self._services.workspace.shared.aclose()
            await self._services.workspace.shared_in_view.aclose()
            await self._services.witnesses.aclose()
        self._services.mcp.close()
        self._journal.bus.close()
        self._tasks.cancel_scope.deadline = anyio.current_time() + _FAREWELL_S


class _LocalLink(Struct, frozen=True):
    _services: Services
    _dispatcher: Dispatcher
    _seat: Seat
    _after: int
    _news_after: int
    _answers: bool

    @property
    def session(self) -> str:
        return self._services.journal.state.session

    async def updates(self) -> AsyncGenerator[ev.Update]:
        """The bus, with each change of status, and a question for each request still open."""
        services = self._services
        status: ev.Status | None = None
        unasked: list[str] = []
        async with aclosing(services.journal.bus.follow(self._after, self._news_after)) as updates:
            async for update in updates:
                if isinstance(update, ev.FileWanted) and services.buffers.seat is not self._seat:
                    continue
                yield update
                if isinstance(update, ev.Record):
                    if isinstance(update.event, ev.PermissionRequest) and self._answers:
                        unasked.append(update.event.request)
                    if update.seq <= self._news_after:
                        continue
                elif not isinstance(update, ev.CaughtUp):
                    continue
                if status != (status := services.status()):
                    yield status
                for request in unasked:
                    if question := services.coordinator.question(request):
                        yield question
                unasked.clear()

    async def send(self, command: ev.Command) -> ev.Receipt:
        try:
            require_utf8(command)
            match command:
                case ev.Answer():
                    return await self._services.coordinator.answer(self._seat, command)
                case ev.Trim():
                    return await self._services.coordinator.trim(self._seat, command)
                case ev.Presence():
                    return await self._set_presence(command)
                case ev.FileAnswer():
                    return self._services.buffers.answer(self._seat, command)
                case ev.Disclose():
                    return await disclose(self._services, self._seat.info.name, command)
                case _:
                    receipt = await self._dispatcher.obey(command, self._seat)
                    return replace(receipt, seq=self._services.journal.bus.head)
        except ev.SaysoError as error:
            return ev.Receipt(False, str(error))

    async def _set_presence(self, presence: ev.Presence) -> ev.Receipt:
        if presence.online != self._seat.online:
            self._services.coordinator.set_online(self._seat, presence.online)
            state = "online" if presence.online else "offline"
            text = f"{self._seat.info.name.capitalize()} {state}. {presence.detail}"
            await self._services.journal.commit(ev.Warned(text.strip()))
        return ev.Receipt()
