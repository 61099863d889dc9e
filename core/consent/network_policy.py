"""What a confined program or the check may reach unasked, and which requests are stopped."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import replace

from ...events import EgressStarted, Policy, Warned
from ...events.policy import PROXY_VARIABLES, is_loopback
from ..hosts import ANY, covers, host_of
from ..limits import forbidden, why_no_standing_grant
from ..state.session import State
from .egress import Exposure, NetworkGrant


def network_grant_for(exposure: Exposure, egress: int | None) -> NetworkGrant | None:
    """The hosts that a measured engine may reach. A local one gets its model, and loopback."""
    if exposure.unmeasured:
        return None
    if egress:
        return NetworkGrant(egress, exposure.all_hosts, is_handoff=True)
    here = (host for host in exposure.hosts if is_loopback(host_of(host)))
    return NetworkGrant(None, (*filter(None, [exposure.api]), *here))


def names(grant: NetworkGrant, destination: str) -> bool:
    """Whether a grant lists a host by name. Under a wildcard, the program chooses the name."""
    return covers((host for host in grant.hosts if not host.startswith("*")), destination)


def may_list_tools(policy: Policy, agent: str, state: State) -> bool:
    """Whether the config that names an MCP server is still enough to ask it for its tools."""
    return not (agent in state.lapsed or state.private_read or why_no_standing_grant(policy))


def leaked(found: Mapping[str, str], body: bytes, root: str) -> tuple[str, ...]:
    """The files whose secrets a request holds, but for a `.env` naming the model or the folder."""
    if not found:
        return ()
    models = b" ".join(re.findall(rb'"model":\s*"([\w./:@-]{1,100})"', body)[:1]).decode()
    return tuple(sorted({name for value, name in found.items() if value not in f"{models} {root}"}))


def why_port_is_closed(
    policy: Policy, port: int, environ: Mapping[str, str], *, is_configured: bool
) -> str:
    """Why no yes opens a port of this machine to the sandbox, if none does."""
    for name, proxy in environ.items():
        if name.lower() in PROXY_VARIABLES and re.search(rf":{port}/?$", proxy):
            return f"{name} names it, so it is a way out. A command can ask for the network."
    if policy.local_only and not is_configured:
        return "It could be a way out, and under local_only only ports under [sandbox] opens one."
    return forbidden(policy, f"localhost:{port}")


def trust(policy: Policy, *, is_own: bool, is_sandboxed: bool) -> Literal["run", "warn", "ask"]:
    """Whether a check runs, runs with a warning, or is a question. `is_own`: the user set it."""
    if is_own:
        return "run" if is_sandboxed else "warn"
    # The user gave a network to their own checks, not to whatever a repository suggests.
    return "run" if is_sandboxed and not policy.check_network else "ask"


def network(
    policy: Policy, agent: str, state: State, *, is_measured: bool
) -> EgressStarted | Warned | None:
    """What to log before the check runs. The check has a network only if that is an egress."""
    if not policy.check_network or policy.local_only:
        return None
    if why := forbidden(policy, measured=is_measured):
        return Warned(f"The check has no network. {why}")
    if state.ever_trimmed:  # An engine can have made a test send what it was not given.
        return Warned("The check has no network, since you have left something out of a handoff.")
    if state.private_read:
        return Warned("The check has no network, since this session has read a private file.")
    egress = EgressStarted(agent, None, "the network, from the check", "config", None, 0)
    return replace(egress, measured=True, hosts=(ANY,)) if is_measured else egress
