"""Carrying out what surfaces order, one order at a time."""

from contextlib import suppress
from typing import assert_never

import anyio
from anyio.abc import TaskGroup

from ... import events as ev
from ...config import Config
from ...core.consent import grants
from ...core.routing.route import validate_prompt
from ...core.state.turn import Turn
from ...store.schema import LogError
from ..config import LiveConfig
from ..egress.mentions import has_mentions
from ..journal import Journal
from ..permissions import Seat
from ..project_rules import ProjectRules
from ..turn.host import AttemptInputs
from ..workspace import Workspace
from .activity import Activity
from .queries import Queries


class Dispatcher:
    def __init__(
        self,
        journal: Journal,
        workspace: Workspace,
        config: LiveConfig,
        rules: ProjectRules,
        inputs: AttemptInputs,
        activity: Activity,
        queries: Queries,
        tasks: TaskGroup,
    ) -> None:
        self.goes_on = True
        """Whether a message that could not steer a turn starts the next."""
        self._journal, self._state, self._workspace = journal, journal.state, workspace
        self._config, self._inputs, self._queries = config, inputs, queries
        self._activity, self._tasks, activity.when_over = activity, tasks, self._go_on
        self._rules, self._lock = rules, anyio.Lock()
        self._outdated: Turn | None = None

    async def stop(self) -> None:
        """End the running turn, and take no order ever again."""
        self.goes_on = False
        await self._lock.acquire()
        self._activity.cancel()
        await self._activity.idle()
        with suppress(LogError):
            await self._inputs.inbox.clear("ended")

    async def obey(self, order: ev.Order, seat: Seat) -> ev.Receipt:
        async with self._lock:
            match order:
                case ev.Prompt():
                    return ev.Receipt(turn=await self._activity.start_turn(order, seat))
                case ev.Say(prompt):
                    return await self._say(prompt, seat)
                case ev.Query():
                    return await self._queries.answer(order)
                case ev.Cancel():
                    if not (self._activity.is_busy or self._inputs.inbox.messages):
                        return ev.Receipt(False, "No turn is running.")
                    self._activity.cancel()
                    await self._inputs.inbox.clear("cancelled")
                case ev.TakeBack(queued):
                    await self._inputs.inbox.take_back(queued)
                case ev.RunCommand(command):
                    await self._activity.start_command(command, seat)
                case ev.StopJob(number):
                    jobs = self._workspace.shared.jobs
                    for job in jobs.running if number is None else [jobs[number]]:
                        await job.stop()
                case ev.OpenPort(port):
                    return await self._open_ports(port, seat)
                case ev.Pin(target, by_editor):
                    return await self._reroute(ev.Pinned(target, seat.info.name, None, by_editor))
                case ev.ChooseModel():
                    await self._choose_model(order, seat)
                case ev.SetMode(mode):
                    return await self._reroute(ev.ModeSet(mode, seat.info.name))
                case ev.SetTask(task):
                    await self._journal.commit(
                        ev.TaskSet(task and task.lower(), self._state.check or "")
                    )
                case ev.SetCheck(check):
                    await self._journal.commit(ev.TaskSet(self._state.task, check or ""))
                case ev.Compact():
                    await self._compact()
                case ev.Revoke():
                    await self._revoke(order.agent)
                case ev.RemoveRule(number):
                    await self._rules.remove(number, seat.info.name)
                case ev.Reload():
                    await self._reload()
                case ev.StartOver():
                    await self._activity.require_idle()
                    self._inputs.gauges.clear()
                    await self._journal.commit(ev.StartedOver())
                case ev.Undo() | ev.Restore():
                    await self._move_edits(order)
                case ev.Rewind():
                    await self._rewind(order, seat)
                case ev.UseServers():
                    self._inputs.recipes.servers.add(order.servers)
                case _:
                    assert_never(order)
            return ev.Receipt()

    async def _open_ports(self, only: int | None, seat: Seat) -> ev.Receipt:
        if not seat.info.local:
            raise ev.SaysoError("A port can be opened only from this machine.")
        opened = await self._workspace.shared.loopback.show(only)
        await self._journal.commit(*(ev.PortOpened(*each, seat.info.name) for each in opened))
        return ev.Receipt(message="\n".join(f"http://localhost:{port}" for _, port in opened))

    async def _reroute(self, change: ev.Pinned | ev.ModeSet) -> ev.Receipt:
        """Log a new pin or mode. A running turn keeps its own, so no later message steers it."""
        await self._journal.commit(change)
        self._outdated = self._state.turn
        return ev.Receipt(message="That holds from the next turn on." if self._outdated else "")

    async def _say(self, prompt: ev.Prompt, seat: Seat) -> ev.Receipt:
        self._activity.require_open_to_prompts()
        inbox, text = self._inputs.inbox, prompt.text
        if not (self._activity.is_busy or inbox.messages or not self.goes_on):
            return ev.Receipt(turn=await self._activity.start_turn(prompt, seat, is_said=True))
        validate_prompt(prompt)
        is_plain = prompt == ev.Prompt(text) and self._inputs.recipes.expand(text).text == text
        is_plain &= not self._inputs.hooks.at("prompt")  # They see only a turn's prompt.
        can_steer = is_plain and not has_mentions(text) and self._state.turn is not self._outdated
        return ev.Receipt(queued=await inbox.add(prompt, seat, can_steer=can_steer))

    def _go_on(self) -> None:
        if self.goes_on and self._inputs.inbox.messages:
            self._tasks.start_soon(self._start_next)

    async def _start_next(self) -> None:
        inbox = self._inputs.inbox
        with suppress(LogError):
            async with self._lock:
                while self.goes_on and inbox.messages and not self._activity.is_busy:
                    next_up = inbox.messages.pop(0)
                    try:
                        await self._activity.start_turn(
                            next_up.prompt, next_up.seat, is_said=True, queued=next_up.id
                        )
                    except ev.SaysoError as error:
                        failed = ev.MessageWithdrawn(next_up.id, "failed")
                        await self._journal.commit(ev.Warned(str(error)), failed)

    async def _choose_model(self, order: ev.ChooseModel, seat: Seat) -> None:
        await self._activity.require_idle()
        agent = await self._activity.agent_for(order.name)
        policy, state = self._config.current.policy, self._state
        # With no pin, an editor's choice of a remote primary would run on its standing grant.
        must_ask = order.by_editor and policy.agents[agent].egress == "cloud"
        if agent != policy.primary or must_ask:
            await self._journal.commit(ev.Pinned(None, seat.info.name, agent, order.by_editor))
        elif state.pin or state.pinned_agent or state.sticky or order.name.lower() == agent:
            await self._journal.commit(ev.Pinned(None, seat.info.name))

    async def _compact(self) -> None:
        await self._activity.require_idle()
        conversation = self._state.conversation
        after = conversation.condensed(self._state.private_read).tokens
        self._inputs.gauges.clear()
        await self._journal.commit(ev.Condensed(conversation.tokens, after))

    async def _move_edits(self, order: ev.Undo | ev.Restore) -> None:
        from ..stored.undo import move_edits

        await self._activity.require_idle()
        workspace = self._workspace
        with anyio.CancelScope(shield=True):
            await workspace.shared.jobs.report()
            moved = await move_edits(order, self._state, workspace.root, workspace.mover)
            await self._journal.commit(moved)

    async def _rewind(self, order: ev.Rewind, seat: Seat) -> None:
        from ..stored.undo import rewind

        await self._activity.require_idle()
        workspace, state, commit = self._workspace, self._state, self._journal.commit
        with anyio.CancelScope(shield=True):
            await workspace.shared.jobs.report()
            self._inputs.gauges.clear()
            await rewind(order, seat.info.name, state, workspace.root, workspace.mover, commit)

    async def _revoke(self, agent: str | None) -> None:
        ended = grants.on_revoke(self._config.current.policy, agent)
        await self._journal.commit(ended)
        self._activity.cancel_if_sending(ended)

    async def _reload(self) -> None:
        await self._activity.require_idle()
        old, new = self._config.current, await self._config.load()
        self._config.adopt(new)
        await self._journal.commit(
            ev.SettingsReloaded(new.policy),
            *grants.on_reload(self._journal.with_a_yes, _targets(old), _targets(new)),
            *grants.on_policy(old.policy, new.policy),
            *grants.on_cost(new.policy, self._state),
            *map(ev.Warned, new.warnings),
        )


def _targets(config: Config) -> dict[str, object]:
    return {name: agent.target for name, agent in config.settings.agents.items()}
