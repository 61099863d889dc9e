"""The session's side of the relay: which hosts a program may reach, and the log of what it sent."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from urllib.parse import unquote_plus

import anyio
from anyio.to_thread import run_sync

from ..core import hosts, traffic_policy
from ..core.consent import Permit
from ..core.limits import forbidden, why_local_only
from ..core.tool_policy import AskEgress
from ..core.turn import Turn
from ..events import RequestStopped, SaysoError, TunnelOpened, TunnelSent, Warned
from ..events.policy import PROXY_VARIABLES
from ..relay.keeper import Meter, Outgoing, RefusedError
from ..sandbox.door import Door
from .services import Services


class Traffic:
    """That of one program. A host is asked about once, and the answer lasts until it ends."""

    def __init__(
        self,
        services: Services,
        turn: Turn,
        permits: Sequence[Permit],
        stop: Callable[[str], None] = lambda _: None,
        waiting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`permits` may change while it runs. `stop` ends the attempt, and is told why.

        A person is asked within `waiting`.
        """
        self._waiting = waiting
        self._services, self._turn, self._permits, self._stop = services, turn, permits, stop
        self._answers: dict[str, Permit | None] = {}
        self._asking = anyio.Lock()
        self._searching = anyio.CapacityLimiter(1)
        """A small body can unpack to the limit, so only one is open at a time."""
        self._forbidden: set[str] = set()
        self._api = ""
        self._knows_secrets = False

    async def serve(
        self, door: Door, api: str = "", environ: Mapping[str, str] | None = None
    ) -> None:
        from ..relay.server import Relay
        from ..relay.upstream import Upstream

        address = hosts.Address.of(api) if api else None
        self._api = str(address or "")
        # A policy has judged sayso's own proxy, and not one that an engine's settings name.
        is_bound = any(each.allow_hosts is not None for each in self._turn.route.policy.limits)
        barred = PROXY_VARIABLES * is_bound
        own = {name: value for name, value in (environ or {}).items() if name.lower() not in barred}
        upstream = Upstream({**self._services.workspace.shell.environ, **own})
        # The door fails only if the program has gone, or never started.
        with self._services.gate.relaying(self._turn), suppress(ConnectionError):
            await Relay(door, self, upstream, address).serve()

    async def admit(self, destination: str) -> None:
        async with self._refusing():
            await self._services.gate.confirm(self._turn, await self._permit(destination))

    async def forwarding(self, request: Outgoing) -> None:
        async with self._refusing():
            if (permit := await self._permit(request.destination)).egress is None:
                return
            if files := await run_sync(self._private_files_in, request, limiter=self._searching):
                event = RequestStopped(self._turn.leg.agent, request.destination, files)
                await self._services.journal.commit(event)
                reason = traffic_policy.stopped(event)
                if request.destination == self._api:  # Each later request would repeat the text.
                    self._stop(reason)
                raise RefusedError(reason)
            await self._services.gate.clear_request(self._turn, permit, request)

    async def tunnelling(self, destination: str) -> Meter:
        async with self._refusing():
            permit = await self._permit(destination)
            if permit.egress is None:
                return partial(self._meter, permit, destination, None)
            opened = TunnelOpened(self._turn.leg.agent, permit.egress, destination)
            seq = await self._services.gate.confirm(self._turn, permit, opened)
            return partial(self._meter, permit, destination, seq)

    async def _meter(self, permit: Permit, destination: str, tunnel: int | None, size: int) -> None:
        if tunnel is not None:
            async with self._refusing():
                await self._heed_policy(destination)
                await self._services.gate.confirm(self._turn, permit, TunnelSent(tunnel, size))

    async def _permit(self, destination: str) -> Permit:
        # The newest first: a call's own yes, before that of the attempt which makes it.
        for permit in reversed(self._permits):
            if hosts.covers(permit.hosts, destination):
                if permit.egress is not None:
                    await self._heed_policy(destination)
                return permit
        await self._heed_policy(destination)
        async with self._asking:
            if destination not in self._answers:
                self._answers[destination] = await self._ask(destination)
        if permit := self._answers[destination]:
            return permit
        raise RefusedError(f"The user did not allow a connection to {destination}.")

    async def _heed_policy(self, destination: str) -> None:
        await self._services.heed_repository()
        if why := forbidden(self._turn.route.policy, destination):
            if destination not in self._forbidden:
                self._forbidden.add(destination)
                await self._services.journal.commit(Warned(f"A connection was blocked. {why}"))
            if destination == self._api:
                self._stop(why)
            raise RefusedError(why)

    async def _ask(self, destination: str) -> Permit | None:
        if self._turn.route.policy.local_only:
            line = why_local_only(self._turn.route.policy)
            blocked = Warned(f"local_only blocked a connection to {destination}. {line}".strip())
            await self._services.journal.commit(blocked)
            return None
        question = AskEgress(destination, "", (destination,), is_measured=True)
        with self._waiting():
            answer = await self._services.gate.clear_network(self._turn, question)
        return answer if isinstance(answer, Permit) else None

    def _private_files_in(self, request: Outgoing) -> tuple[str, ...]:
        from ..core.sent_text import texts_in

        workspace, is_api = self._services.workspace, request.destination == self._api
        try:
            texts = texts_in(request.body, request.encoding, frame=not is_api)
        except ValueError as error:
            cause = error.with_traceback(None)  # Its frames hold the unpacked body.
            raise RefusedError(f"sayso stopped this request: {error}.", 415) from cause
        if not self._knows_secrets:
            workspace.secrets.refresh(history=True)
            self._knows_secrets = True
        if not is_api:  # The API's own key may well stand in a private file.
            texts += [unquote_plus(request.target), request.headers]
        found, whole = workspace.secrets.find_among(texts), "\n".join(texts)
        found |= {key: name for key, name in workspace.keys.items() if key in whole}
        return traffic_policy.leaked(found, request.body, str(workspace.root))

    @asynccontextmanager
    async def _refusing(self) -> AsyncGenerator[None]:
        """With no grant or no log, nothing more can ever be sent."""
        try:
            yield
        except SaysoError as error:
            self._stop(str(error))
            raise RefusedError(str(error)) from error
