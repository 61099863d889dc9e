"""Carrying out what surfaces order: one order at a time, and one turn at a time."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import assert_never

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from .. import events as ev
from ..config import Config
from ..core import grants
from ..core.failures import describe
from ..core.routing import decide_route, require_utf8, route_warnings, validate_prompt
from ..core.turn import Turn
from ..store.schema import LogError
from .reports import report
from .services import Services
from .turn import TurnRunner, close_interrupted
from .undo import move_edits


class Dispatcher:
    def __init__(
        self, services: Services, tasks: TaskGroup, load: Callable[[], Awaitable[Config]]
    ) -> None:
        self._services = services
        self._journal = services.journal
        self._state = services.journal.state
        self._tasks = tasks
        self._load = load
        self._lock = anyio.Lock()
        self._turn_scope = anyio.CancelScope()
        self._turn_over = anyio.Event()
        self._turn_over.set()

    def cancel(self) -> None:
        self._turn_scope.cancel()

    async def idle(self) -> None:
        await self._turn_over.wait()

    async def stop(self) -> None:
        """End the running turn, and take no order ever again."""
        await self._lock.acquire()
        self.cancel()
        await self.idle()

    async def obey(self, order: ev.Order, surface: str) -> ev.Receipt:
        require_utf8(order)
        async with self._lock:
            match order:
                case ev.Prompt():
                    return ev.Receipt(turn=await self._start_turn(order, surface))
                case ev.Cancel():
                    if self._state.turn is None:
                        return ev.Receipt(False, "No turn is running.")
                    self.cancel()
                case ev.Pin():
                    await self._journal.commit(ev.Pinned(order.target, surface))
                case ev.SetTask(task):
                    await self._journal.commit(
                        ev.TaskSet(task and task.lower(), self._state.check or "")
                    )
                case ev.SetCheck(check):
                    await self._journal.commit(ev.TaskSet(self._state.task, check or ""))
                case ev.Revoke():
                    await self._revoke(order.agent)
                case ev.Reload():
                    await self._reload()
                case ev.StartOver():
                    await self._require_idle()
                    await self._journal.commit(ev.StartedOver())
                case ev.Undo() | ev.Restore():
                    await self._require_idle()
                    root, checkpoints = (
                        self._services.workspace.root,
                        self._services.workspace.checkpoints,
                    )
                    with anyio.CancelScope(shield=True):
                        await self._journal.commit(
                            await move_edits(order, self._state, root, checkpoints)
                        )
                case ev.UseServers():
                    self._services.mcp.add(order.servers)
                case ev.Query():
                    return ev.Receipt(message=await report(self._services, order))
                case _:
                    assert_never(order)
            return ev.Receipt()

    async def _start_turn(self, prompt: ev.Prompt, surface: str) -> int:
        await self._require_idle()
        validate_prompt(prompt)
        await self._services.heed_repository()
        state, policy = self._state, self._services.config.policy
        prompt = replace(prompt, task=prompt.task or state.task, check=prompt.check or state.check)
        if earlier := state.unfinished if prompt.ask else None:
            task, check = prompt.task or earlier.task, prompt.check or earlier.check
            prompt = replace(prompt, task=task, check=check)
        route = decide_route(
            policy,
            prompt,
            pin=state.pin,
            sticky=state.sticky,
            surface=surface,
            follows_up=earlier is not None,
        )
        self._turn_scope = anyio.CancelScope()
        await self._journal.commit(route, *route_warnings(route))
        assert state.turn
        self._turn_over = anyio.Event()
        self._tasks.start_soon(self._run_turn, state.turn, prompt)
        return state.turn.number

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
        ended = grants.on_revoke(self._services.config.policy, agent)
        await self._journal.commit(ended)
        if grants.stops_turn(ended, self._state, self._services.gate.relayed):
            self.cancel()

    async def _reload(self) -> None:
        await self._require_idle()
        old, new = self._services.config, await self._load()
        self._services.adopt(new)
        await self._journal.commit(
            ev.SettingsReloaded(new.policy),
            *grants.on_reload(self._journal.approvals, _targets(old), _targets(new)),
            *grants.on_cost(new.policy, self._state),
            *map(ev.Warned, new.warnings),
        )

    async def _require_idle(self) -> None:
        if self._journal.halted:
            raise LogError(self._journal.halted.message)
        if self._state.turn:
            raise ev.SaysoError("A turn is running. Wait for it, or cancel it.")
        await self.idle()


def _targets(config: Config) -> dict[str, object]:
    return {name: agent.target for name, agent in config.settings.agents.items()}
