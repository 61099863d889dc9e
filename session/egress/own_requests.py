"""The way off the machine for the requests of sayso's own tools: a fetch, or an MCP server's."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...core.consent.egress import NetworkGrant
from ...core.consent.tool_policy import AskEgress, Deny
from ...core.hosts import Address
from ...engines.mcp.launch import Launch
from ...events import SaysoError
from ...relay.policy import Outgoing
from ..config import LiveConfig
from ..context import TurnContext
from ..journal import Journal
from ..workspace import Workspace
from .gate import Gate
from .traffic import Traffic

if TYPE_CHECKING:
    from httpx2 import AsyncBaseTransport, Request


@contextmanager
def transport_under(
    context: TurnContext,
    gate: Gate,
    grant: NetworkGrant,
    as_logged: Callable[["Request"], Outgoing],
    addresses: Sequence[str] = (),
) -> Generator["AsyncBaseTransport"]:
    """A transport that sends under one grant. While the block lasts, a revoke stops the turn."""
    from ...relay.transport import RelayedTransport

    traffic = Traffic(context, gate, [grant])
    with gate.relaying(context.turn):
        yield RelayedTransport(traffic, traffic.upstream(), as_logged, addresses)


class McpWayOut:
    """Lets MCP servers over HTTP be reached, within a turn and under one of its grants."""

    def __init__(
        self, journal: Journal, workspace: Workspace, config: LiveConfig, gate: Gate
    ) -> None:
        self._journal, self._workspace, self._config, self._gate = journal, workspace, config, gate

    @property
    def is_open(self) -> bool:
        return self._journal.state.turn is not None

    async def clear_listing(self, launch: Launch) -> NetworkGrant | Deny:
        question = AskEgress(
            f"the tool list of the MCP server {launch.name}",
            "The handshake, and a request for its tools. Neither holds anything of your work.",
            (launch.host,),
            is_measured=True,
            is_own=True,
            may_last=False,
            lists_tools=launch.is_configured,
        )
        return await self._gate.clear_network(self._context().turn, question)

    @contextmanager
    def transport(self, grant: NetworkGrant) -> Generator["AsyncBaseTransport"]:
        with transport_under(self._context(), self._gate, grant, _without_its_path) as transport:
            yield transport

    def _context(self) -> TurnContext:
        if (turn := self._journal.state.turn) is None:
            raise SaysoError("The turn is over, so nothing more was sent.")
        return TurnContext(turn, self._journal, self._workspace, self._config)


def _without_its_path(request: "Request") -> Outgoing:
    """Only the body is searched and stored, as some servers take their key in the path."""
    to = str(Address.of(str(request.url)))
    return Outgoing(to, request.method, "(an MCP server's URL)", request.content, is_own=True)
