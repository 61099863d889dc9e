"""Logging what the sandbox denies a local command or the check, and asking the person about it."""

import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...core.consent import grants
from ...core.consent.egress import NetworkGrant
from ...core.consent.network_policy import why_port_is_closed
from ...core.consent.tool_policy import Ask, AskEgress, Deny
from ...events import Denied, Event, SandboxDenied, Warned
from ...sandbox.openings import Openings
from ...sandbox.supervisor import Ran
from ..context import TurnContext

_PORT: Final = (
    "{} connects to this port of the machine. If what listens there is a proxy or a tunnel, it is"
    " a way out, and sayso cannot see what leaves by it."
)
_FOLDER: Final = (
    "{} failed, as it may not write to {}. After a yes it runs again. A change there cannot be"
    " rolled back, and may later run outside the sandbox."
)


def private_read(context: TurnContext, opened: Iterable[Path]) -> list[Event]:
    """The events to commit for the private files that commands have opened."""
    files = [os.path.relpath(path, context.workspace.root) for path in opened]
    return grants.on_private_read(context.turn.route.policy, context.journal.state, files)


class AskedOpenings(Openings):
    """The openings of one command. With no `ask`, it gets only those that are allowed already."""

    def __init__(
        self,
        context: TurnContext,
        ask: Callable[[Ask | AskEgress], Awaitable[NetworkGrant | Deny | None]] | None,
        *,
        is_check: bool = False,
    ) -> None:
        self._context, self._ask, self._is_check = context, ask, is_check
        self._who = "The check" if is_check else "A command"
        self._was_held = self._has_connected = False
        answers = context.journal.remembered_answers
        super().__init__(self._open_ports(), shows_private=True)
        self.paths.update(Path(each.scope) for each in answers if each.kind == "folder")
        self.skills = () if is_check else context.workspace.skills
        state = context.journal.state
        if is_check and not state.local_only:
            held = context.check_sockets.items()
            agent = context.turn.leg.agent
            self.paths.update(p for p, yes in held if not grants.has_ended(yes, agent, state))

    async def before_job(self) -> None:
        await run_sync(self._context.workspace.secrets.refresh)  # Later, sayso's opens would count.

    async def may_connect(self, port: int) -> bool:
        self.ports = self._open_ports()  # A job outlasts the yes that it started with.
        if port not in self.ports:
            if why := self._why_closed(port):
                await self._warn_once(Denied("port", str(port)), why)
            elif await self._asked(
                Ask("port", f"localhost:{port}", _PORT.format(self._who), (str(port),))
            ):
                self.ports.add(port)
                self._was_held = True
        self._has_connected |= port in self.ports
        return port in self.ports

    async def runs_again(self, command: str, ran: Ran) -> bool:
        with anyio.CancelScope(shield=True):
            await self._log(ran)
        if ran.exit_code == 0 or self._context.turn.mode == "plan":
            return False
        # The check may have given up on a connection while the person read the question.
        is_worth_it, self._was_held = self._was_held and self._is_check, False
        for denied in ran.causes:
            if await self._opened(denied, command):
                return True
        return is_worth_it

    async def _log(self, ran: Ran) -> None:
        context, state = self._context, self._context.journal.state
        has_opened = bool(ran.private_opened or self._has_connected)
        context.has_opened |= self._is_check and bool(has_opened or self.paths)
        events = private_read(context, ran.private_opened)
        if has_opened and self._ask and not events:
            events += grants.on_cloud_code_run(
                context.turn.route.policy, state, context.journal.approvals
            )
        told = (SandboxDenied(context.turn.leg.agent, each) for each in ran.told)
        await context.journal.commit(*events, *told)

    async def _opened(self, denied: Denied, command: str) -> bool:
        folder = Path(denied.folder)
        match denied.kind:
            case "port" if int(denied.target) not in self.ports:  # By its Unix socket.
                return await self.may_connect(int(denied.target))
            case "outside" if denied.folder and folder not in self.paths:
                reason = _FOLDER.format(self._who, denied.target)
                if await self._asked(Ask("folder", str(folder), reason, (str(folder),))):
                    self.paths.add(folder)
                return folder in self.paths
            case "socket" if (socket := Path(denied.target)) not in self.paths:
                way_out = f"the socket {socket}, which can reach any file and any host"
                if isinstance(yes := await self._asked(AskEgress(way_out, command)), NetworkGrant):
                    self._context.check_sockets |= {socket: yes} if self._is_check else {}
                    self.paths.add(socket)
                return bool(yes)
            case _:
                return False

    async def _asked(self, question: Ask | AskEgress) -> NetworkGrant | bool:
        """The person's answer. A No lasts for the turn, since a check runs many times."""
        if not self._ask or self._context.turn.end or question in self._context.refused:
            return False
        if isinstance(answer := await self._ask(question), Deny):
            self._context.refused.add(question)
            return False
        return answer or True

    def _open_ports(self) -> set[int]:
        answers = self._context.journal.remembered_answers
        allowed = (int(each.scope) for each in answers if each.kind == "port")
        ports = {*self._context.config.settings.sandbox.ports, *allowed}
        return {port for port in ports if not self._why_closed(port)}

    def _why_closed(self, port: int) -> str:
        context, policy = self._context, self._context.journal.state.policy
        assert policy
        is_configured = port in context.config.settings.sandbox.ports
        environ = context.workspace.shell.environ
        return why_port_is_closed(policy, port, environ, is_configured=is_configured)

    async def _warn_once(self, denied: Denied, why: str) -> None:
        if denied not in self._context.refused:
            self._context.refused.add(denied)
            await self._context.journal.commit(
                Warned(f"localhost:{denied.target} stays closed. {why}")
            )
