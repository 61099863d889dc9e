"""What a confined program may reach unasked, and which of its requests are stopped."""

import re
from collections.abc import Mapping

from ..events import RequestStopped
from ..events.policy import is_loopback
from .consent import Permit, Reach
from .hosts import covers, host_of


def permit_for(reach: Reach, egress: int | None) -> Permit | None:
    """With no egress, the agent is local: it gets its model, and its hosts on this machine."""
    if reach.unmeasured:
        return None
    if egress:
        return Permit(egress, reach.all_hosts, is_handoff=True)
    here = (host for host in reach.hosts if is_loopback(host_of(host)))
    return Permit(None, (*filter(None, [reach.api]), *here))


def names(permit: Permit, destination: str) -> bool:
    """Under a wildcard it does not: there the program chooses the name."""
    return covers((host for host in permit.hosts if not host.startswith("*")), destination)


def leaked(found: Mapping[str, str], body: bytes, root: str) -> tuple[str, ...]:
    """The files of these secrets. A `.env` may name the model or the folder, as requests do."""
    if not found:
        return ()
    models = b" ".join(re.findall(rb'"model":\s*"([\w./:@-]{1,100})"', body)[:1]).decode()
    return tuple(sorted({name for value, name in found.items() if value not in f"{models} {root}"}))


def stopped(event: RequestStopped) -> str:
    return (
        f"sayso stopped a request to {event.destination}, as it holds private text from "
        f"{', '.join(event.files) or 'a file'}. Take that text out of the files that are not "
        "private. If it is no secret, put it in one such as .env.example and start a new session."
    )
