"""A live session: opening one, new or stored, and attaching surfaces to it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Final

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup, TaskStatus
from msgspec import Struct
from msgspec.structs import replace

from .. import events as ev
from ..config import Config, Home, OpenAIAgent
from ..core.consent import grants
from ..core.own_interface import OwnInterface
from ..core.routing.endings import after_crash
from ..core.routing.route import require_utf8
from ..core.state.session import State
from ..core.text import describe, printable
from ..engines import engine_for
from ..engines.mcp import ToolServers
from ..store.reader import find_log, new_log_path
from ..store.schema import LogError
from ..store.writer import create_log, open_writer
from ..version import __version__
from .commands.activity import Activity
from .commands.dispatch import Dispatcher
from .commands.queries import Queries
from .commands.warming import Warmer
from .config import LiveConfig, find_config, start_up_warnings
from .context import TurnContext
from .editor import Buffers
from .egress.disclosure import disclose
from .egress.gate import Gate
from .egress.own_requests import McpWayOut
from .egress.witnesses import Witnesses
from .hooks import Hooks
from .inbox import Inbox
from .journal import Journal
from .permissions import Coordinator, Seat
from .project_rules import ProjectRules
from .recipes import Recipes
from .surface import Link, Surface
from .turn.host import AttemptInputs
from .turn.runner import close_interrupted
from .workspace import Workspace

_FAREWELL_S: Final = 3
"""How long surfaces get to show a session's last events, such as the result on a chat card."""


class Session:
    """The one place where a session's parts are put together."""

    def __init__(
        self,
        home: Home,
        config: Config,
        load: Callable[[], Awaitable[Config]],
        journal: Journal,
        workspace: Workspace,
        tasks: TaskGroup,
        interface: OwnInterface | None = None,
    ) -> None:
        self._journal, self._workspace, self._tasks = journal, workspace, tasks
        self._opened_after = journal.bus.head
        self._coordinator = coordinator = Coordinator(journal)
        self._witnesses = witnesses = Witnesses(home, journal, tasks)
        self._servers = ToolServers(workspace.root, tasks, journal.commit)
        self._buffers = Buffers(journal, workspace)
        recipes = Recipes(home.config.parent, workspace, self._servers, journal.commit)
        followers = coordinator.adopt, witnesses.adopt, recipes.adopt
        self._config = live = LiveConfig(config, load, journal, workspace, followers)
        rules = ProjectRules(home.config, workspace.root, live, journal)
        hooks = Hooks(journal, workspace, live)
        gate = Gate(journal, coordinator, live.tighten, witnesses, rules, hooks)
        self._servers.way_out = McpWayOut(journal, workspace, live, gate)
        inputs = AttemptInputs(Inbox(journal), self._buffers, recipes, hooks, gauges={})
        self._activity = Activity(journal, workspace, live, gate, inputs, tasks, interface)
        self._warmer = Warmer(journal, workspace, live, inputs, tasks)
        self._queries = Queries(journal, workspace, live, coordinator, inputs)
        self._dispatcher = Dispatcher(
            journal, workspace, live, rules, inputs, self._activity, self._queries, tasks
        )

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
        return self._config.current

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
            self._coordinator.join(seat)
        try:
            updates = partial(self._updates, seat, after, news_after, answers=answers)
            yield _LocalLink(self.id, updates, partial(self._send, seat))
        finally:
            self._coordinator.leave(seat)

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
            found = await engine_for(name, agent, self._workspace.root).inspect()
            async with self._journal.deciding() as commit:
                if found.forwards and self.state.turn is None and self.config is config:
                    await commit(found)

    def cancel(self) -> None:
        self._activity.cancel()

    def stop_after_this_turn(self) -> None:
        """From now on a message can steer the running turn, but starts no other."""
        self._dispatcher.goes_on = False

    async def finished(self) -> None:
        """Wait until no turn is running. Raises if the log failed, and the turn with it."""
        await self._activity.idle()
        if self._journal.halted:
            raise LogError(self._journal.halted.message)

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._dispatcher.stop()
            self._warmer.stop()
            await self._workspace.shared.aclose()
            await self._workspace.shared_in_view.aclose()
            await self._witnesses.aclose()
        self._servers.close()
        self._journal.bus.close()
        self._tasks.cancel_scope.deadline = anyio.current_time() + _FAREWELL_S

    async def recover(self, local_only: bool) -> None:
        """Close what the process that last had this log left open, and log that it is resumed."""
        journal, workspace, state = self._journal, self._workspace, self.state
        if state.intents:
            from .stored.undo import recover

            await recover(workspace.folder, workspace.history.limit, state, journal.commit)
        if state.turn:
            context = TurnContext(state.turn, journal, workspace, self._config)
            await close_interrupted(context, "crashed", "error", after_crash(state))
        before, now = state.workspace, str(workspace.root)
        moved = [ev.Warned(f"This session was in {before}. It now works in {now}.")]
        await journal.commit(
            ev.SessionResumed(__version__, self.config.policy, now, local_only),
            *grants.on_cost(self.config.policy, state),
            *(moved if before not in ("", now) else []),
        )

    async def _updates(
        self, seat: Seat, after: int, news_after: int, *, answers: bool
    ) -> AsyncGenerator[ev.Update]:
        """The bus, with each change of status, and a question for each request still open."""
        status: ev.Status | None = None
        unasked: list[str] = []
        async with aclosing(self._journal.bus.follow(after, news_after)) as updates:
            async for update in updates:
                if isinstance(update, ev.FileWanted) and self._buffers.seat is not seat:
                    continue
                yield update
                if isinstance(update, ev.Record):
                    if isinstance(update.event, ev.PermissionRequest) and answers:
                        unasked.append(update.event.request)
                    if update.seq <= news_after:
                        continue
                elif not isinstance(update, ev.CaughtUp):
                    continue
                if status != (status := self._queries.status()):
                    yield status
                for request in unasked:
                    if question := self._coordinator.question(request):
                        yield question
                unasked.clear()

    async def _send(self, seat: Seat, command: ev.Command) -> ev.Receipt:
        try:
            require_utf8(command)
            match command:
                case ev.Answer():
                    return await self._coordinator.answer(seat, command)
                case ev.Trim():
                    return await self._coordinator.trim(seat, command)
                case ev.Presence():
                    return await self._coordinator.set_presence(seat, command)
                case ev.Typing():
                    if self._dispatcher.goes_on:
                        self._warmer.start()
                    return ev.Receipt()
                case ev.FileAnswer():
                    return self._buffers.answer(seat, command)
                case ev.Disclose():
                    parts = self._journal, self._workspace, self._config, self._witnesses
                    return await disclose(command, seat.info.name, *parts)
                case _:
                    receipt = await self._dispatcher.obey(command, seat)
                    return replace(receipt, seq=self._journal.bus.head)
        except ev.SaysoError as error:
            return ev.Receipt(False, str(error))


class _LocalLink(Struct, frozen=True):
    session: str
    _updates: Callable[[], AsyncGenerator[ev.Update]]
    _send: Callable[[ev.Command], Awaitable[ev.Receipt]]

    def updates(self) -> AsyncGenerator[ev.Update]:
        return self._updates()

    async def send(self, command: ev.Command) -> ev.Receipt:
        return await self._send(command)


@asynccontextmanager
async def open_session(
    home: Home,
    workspace: Path,
    *,
    resume: str | None = None,
    local_only: bool = False,
    interface: OwnInterface | None = None,
) -> AsyncGenerator[Session]:
    """Own a session for the length of the block. A turn still running at its end is cancelled."""
    root, state = workspace.resolve(), State()
    if printable(str(root)) != str(root):
        raise ev.SaysoError(
            f"The folder {root} has a name that is not plain UTF-8 text. Rename it."
        )

    async def load() -> Config:
        return await find_config(
            home,
            root,
            local_only=local_only or state.local_only,
            earlier=[*map(Path, state.workspaces)],
            denied=sorted(state.denied),
            program=interface.kind if interface else None,
        )

    config = await load()
    if resume is None:
        path = new_log_path(home.sessions)
        started = ev.SessionStarted(path.stem, __version__, config.policy, str(root), local_only)
        await to_thread.run_sync(create_log, path, started)
    else:
        path = find_log(home.sessions, resume)

    async with open_writer(path, state.apply) as writer:
        if resume is not None:
            config = await load()  # Again, now with all that the session was ever bound by.
        journal = Journal(writer, state)
        with closing(Workspace(home, root, path.with_suffix(".files"), journal)) as held:
            async with anyio.create_task_group() as tasks:
                session = Session(home, config, load, journal, held, tasks, interface)
                if resume is not None:
                    await session.recover(local_only)
                await journal.commit(*map(ev.Warned, start_up_warnings(home, config)))
                if age := config.settings.forget_after:
                    from .stored.directory import forget_old

                    tasks.start_soon(forget_old, home, age)
                try:
                    yield session
                finally:
                    await session.close()
