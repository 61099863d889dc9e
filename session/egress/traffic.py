"""The session's side of the relay: which hosts a program may reach, and the log of what it sent."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import unquote_plus

import anyio
from anyio.to_thread import run_sync

from ...core import hosts
from ...core.consent import grants, network_policy
from ...core.consent.egress import NetworkGrant
from ...core.consent.tool_policy import AskEgress, Deny
from ...core.words.narration import request_stopped
from ...events import HostChosen, RequestStopped, SaysoError, TunnelOpened, TunnelSent, Warned
from ...events.policy import PROXY_VARIABLES
from ...privacy import Secrets
from ...relay.policy import Asks, Outgoing, RefusedError, TunnelMeter
from ...sandbox.relay_port import RelayPort, SandboxEndedError
from ..context import TurnContext
from .gate import ForbiddenHostError, Gate

if TYPE_CHECKING:
    from ...relay.connections import Upstream


class Traffic:
    """One program's traffic. A yes to a host lasts until the program or the grants end."""

    def __init__(
        self,
        context: TurnContext,
        gate: Gate,
        network_grants: Sequence[NetworkGrant],
        stop: Callable[[str], None] = lambda _: None,
        waiting: Callable[[], AbstractContextManager[None]] = nullcontext,
        before_request: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`network_grants` may change while it runs. `stop` ends the attempt, and is told why.

        A person is asked within `waiting`. `before_request` runs before each one to the model.
        """
        self._gate, self._waiting, self._before_request = gate, waiting, before_request
        self._context, self._turn = context, context.turn
        self._network_grants, self._stop = network_grants, stop
        self._confirm = partial(gate.confirm, context.turn)
        self._answers: dict[str, NetworkGrant | Deny] = {}
        self._asking = anyio.Lock()
        self._searching = anyio.CapacityLimiter(1)
        """Lets one body be searched at a time, since a small one can unpack to the limit."""
        self._forbidden: set[str] = set()
        self._chosen: set[HostChosen] = set()
        self._api = ""
        self._lists_read: object = None
        """The patterns of private files, as they stood when those files were last read."""

    async def serve(
        self,
        relay_port: RelayPort,
        api: str = "",
        environ: Mapping[str, str] | None = None,
        asks: Asks | None = None,
    ) -> None:
        from ...relay.server import Relay

        address = hosts.Address.of(api) if api else None
        self._api = str(address or "")
        try:
            with self._gate.relaying(self._turn):
                await Relay(relay_port, self, self.upstream(environ), address, asks).serve()
        except* SandboxEndedError:
            pass  # Whoever started it reports why.

    def upstream(self, environ: Mapping[str, str] | None = None) -> "Upstream":
        from ...relay.connections import Upstream

        # A policy has judged sayso's own proxy, and not one that an engine's settings name.
        is_bound = any(each.allow_hosts is not None for each in self._turn.route.policy.limits)
        barred = PROXY_VARIABLES if is_bound else ()
        own = {name: value for name, value in (environ or {}).items() if name.lower() not in barred}
        return Upstream({**self._context.workspace.shell.environ, **own})

    async def admit(self, destination: str) -> None:
        async with self._refusing(destination):
            # A name that the program chose is data. To ask about it or look it up is to send it.
            if not any(network_policy.names(each, destination) for each in self._network_grants):
                await self.search_name(destination)
            grant = await self._grant_for(destination)
            new = set[HostChosen]()
            if grant.egress and not network_policy.names(grant, destination):
                new = {HostChosen(self._turn.leg.agent, grant.egress, destination)} - self._chosen
            await self._confirm(grant, *new, to=destination)
            self._chosen |= new

    async def search_name(self, destination: str) -> None:
        await self._search("a host", partial(self._private_files_in_name, destination))

    async def forwarding(self, request: Outgoing) -> None:
        async with self._refusing(request.destination):
            # A program whose API sayso does not know may reach it as any other host.
            if self._before_request and self._api in ("", request.destination):
                await self._before_request()
            if (grant := await self._grant_for(request.destination)).egress is None:
                return
            await self._search(request.destination, partial(self._private_files_in, request))
            await self._gate.clear_request(self._turn, grant, request)

    async def tunnelling(self, destination: str) -> TunnelMeter:
        async def meter(size: int) -> None:
            """Pass each piece of a tunnel through the gate, as one can carry many requests."""
            async with self._refusing(destination):
                await self._confirm(grant, TunnelSent(seq, size), to=destination)

        async with self._refusing(destination):
            grant = await self._grant_for(destination)
            opened = TunnelOpened(self._turn.leg.agent, grant.egress or 0, destination)
            seq = await self._confirm(grant, opened, to=destination)
        return meter

    async def _grant_for(self, destination: str) -> NetworkGrant:
        # The newest first: a call's own yes, before that of the attempt which makes it.
        for grant in reversed(self._network_grants):
            if hosts.covers(grant.hosts, destination) and not self._has_ended(grant):
                return grant
        async with self._asking:
            answer = self._answers.get(destination)
            if answer is None or (isinstance(answer, NetworkGrant) and self._has_ended(answer)):
                question = AskEgress(destination, "", (destination,), is_measured=True)
                with self._waiting():
                    answer = await self._gate.clear_network(self._turn, question)
                self._answers[destination] = answer
        if isinstance(answer, NetworkGrant):
            return answer
        raise RefusedError(
            answer.warning or f"The user did not allow a connection to {destination}."
        )

    def _has_ended(self, grant: NetworkGrant) -> bool:
        return grants.has_ended(grant, self._turn.leg.agent, self._context.journal.state)

    async def _search(self, destination: str, find: Callable[[], tuple[str, ...]]) -> None:
        if files := await run_sync(find, limiter=self._searching):
            event = RequestStopped(self._turn.leg.agent, destination, files)
            await self._context.journal.commit(event)
            raise self._refusal(destination, request_stopped(event))

    def _secrets(self) -> Secrets:
        workspace = self._context.workspace
        if self._lists_read != (lists := workspace.privacy.patterns):
            workspace.secrets.refresh(history=True)
            self._lists_read = lists
        return workspace.secrets

    def _private_files_in_name(self, host: str) -> tuple[str, ...]:
        workspace, found = self._context.workspace, self._secrets().find_in_name(host)
        found |= {key: name for key, name in workspace.keys.items() if key.lower() in host}
        return network_policy.leaked(found, b"", str(workspace.root))

    def _private_files_in(self, request: Outgoing) -> tuple[str, ...]:
        from ...core.request_bodies import texts_in

        workspace, is_api = self._context.workspace, not (request.headers or request.is_own)
        try:
            texts = texts_in(request.body, request.encoding, frame=not is_api)
        except ValueError as error:
            cause = error.with_traceback(None)  # Its frames hold the unpacked body.
            raise RefusedError(f"sayso stopped this request: {error}.", 415) from cause
        if not is_api:  # The API's own key may well stand in a private file.
            texts += [unquote_plus(request.target), request.headers]
        found, whole = self._secrets().find_among(texts), "\n".join(texts)
        found |= {key: name for key, name in workspace.keys.items() if key in whole}
        found |= workspace.leaked_tokens(whole)
        to_model = b"" if request.is_own else request.body
        return network_policy.leaked(found, to_model, str(workspace.root))

    @asynccontextmanager
    async def _refusing(self, destination: str) -> AsyncGenerator[None]:
        try:
            try:
                yield
            except ForbiddenHostError as error:
                if destination not in self._forbidden:
                    self._forbidden.add(destination)
                    blocked = Warned(f"A connection was blocked. {error}")
                    await self._context.journal.commit(blocked)
                raise self._refusal(destination, str(error)) from error
        except SaysoError as error:  # With no grant or no log, nothing more can ever be sent.
            self._stop(str(error))
            raise RefusedError(str(error)) from error

    def _refusal(self, destination: str, reason: str) -> RefusedError:
        if destination == self._api:  # Each later request to the model would fare the same.
            self._stop(reason)
        return RefusedError(reason)
