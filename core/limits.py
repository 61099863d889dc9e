"""What an administrator's policy forbids, in words that name the line which says so."""

from collections.abc import Callable

from ..events import Limits, Policy
from .hosts import covers


def cite(limits: Limits, key: str) -> str:
    line = f", line {limits.lines[key]}" if key in limits.lines else ""
    return f"{key} in the policy {limits.file}{line}"


def cited(policy: Policy, key: str, applies: Callable[[Limits], object]) -> str:
    """A sentence that names the first policy for which `applies` holds, or an empty one."""
    found = next(filter(applies, policy.limits), None)
    return f"That is set by {cite(found, key)}." if found else ""


def why_local_only(policy: Policy) -> str:
    return cited(policy, "local_only", lambda limits: limits.local_only)


def why_no_standing_grant(policy: Policy) -> str:
    return cited(policy, "standing_grants", lambda limits: not limits.standing_grants)


def why_this_cost(policy: Policy) -> str:
    limit = policy.max_cost_usd
    return cited(policy, "max_cost_usd", lambda limits: limit and limits.max_cost_usd == limit)


def forbidden(policy: Policy, host: str = "", *, measured: bool = True) -> str:
    """Why a policy forbids egress to a host, if one does. With no host, why it forbids any."""
    reasons = (forbidden_by(limits, host, measured=measured) for limits in policy.limits)
    return next(filter(None, reasons), "")


def forbidden_by(limits: Limits, host: str, *, measured: bool = True) -> str:
    if limits.unreadable:
        return f"The policy {limits.file} cannot be read, so nothing may leave."
    if not measured and limits.require_measured:
        return f"Its traffic would not be measured, against {cite(limits, 'require_measured')}."
    if limits.allow_hosts is None:
        return ""
    line = cite(limits, "allow_hosts")
    for variable, proxy in limits.proxies.items():
        if not covers(limits.allow_hosts, proxy):
            return f"The proxy that {variable} names, {proxy}, is not among the {line}."
    if host and not covers(limits.allow_hosts, host):
        return f"{host} is not among the {line}."
    return "" if measured else f"sayso could not hold it to the {line}, as it has no relay."
