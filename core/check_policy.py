"""Whether a check may run, and whether it has a network."""

from typing import Literal

from msgspec.structs import replace

from ..events import EgressStarted, Policy, Warned
from .hosts import ANY
from .limits import forbidden
from .state import State


def trust(policy: Policy, *, is_own: bool, is_sandboxed: bool) -> Literal["run", "warn", "ask"]:
    if is_own:
        return "run" if is_sandboxed else "warn"
    # The user gave a network to their own checks, not to whatever a repository suggests.
    return "run" if is_sandboxed and not policy.check_network else "ask"


def network(
    policy: Policy, agent: str, state: State, *, is_measured: bool
) -> EgressStarted | Warned | None:
    """What to log before the check runs. It has a network only if that is an egress."""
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
