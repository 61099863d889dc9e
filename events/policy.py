"""The settings that routing and consent depend on.

A policy is logged with every route, so it holds no secret, command or URL, and no path of the
user's.
"""

from ipaddress import ip_address
from typing import Final, Literal, TypeAlias

from .values import Egress, Value

OnCrash: TypeAlias = Literal["next", "stop"]
Consent: TypeAlias = Literal["standing", "ask"]

ADVISERS: Final = ("openai", "embedded", "claude", "codex")
"""The kinds of agent that can be run with no tools."""


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, as are 0.0.0.0 and ::, which a server may give as its own."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


class AgentPolicy(Value, frozen=True):
    kind: str
    egress: Egress
    """Where the config says that the agent is. One that looks local may be found to forward."""
    consent: Consent = "standing"


class Rule(Value, frozen=True):
    task: str
    agent: str
    chain: tuple[str, ...] = ()
    on_crash: OnCrash = "next"
    require_change: bool = False
    tries: int | None = None
    consult: str | None = None


PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


class Limits(Value, frozen=True, kw_only=True):
    """What one policy file of an administrator's demands."""

    file: str
    sha256: str = ""
    lines: dict[str, int] = {}
    """The line on which each key stands in the policy file."""
    unreadable: bool = False
    local_only: bool = False
    allow_hosts: tuple[str, ...] | None = None
    standing_grants: bool = True
    require_measured: bool = False
    may_approve_egress: bool | Literal["person"] = True
    max_cost_usd: float | None = None
    archive_required: bool = False
    proxies: dict[str, str] = {}
    """With `allow_hosts`: the host that each proxy variable names, which gets all that is sent."""


class Policy(Value, frozen=True, kw_only=True):
    agents: dict[str, AgentPolicy]
    primary: str
    escalation: str
    implicit: bool
    """The escalation agent is the built-in default, which the user never chose."""
    sticky: bool = True
    rules: tuple[Rule, ...] = ()
    on_crash: OnCrash = "next"
    keywords: tuple[str, ...] = ()
    above_tokens: int | None = None
    local_only: bool = False
    check_network: bool = False
    max_cost_usd: float | None = None
    deny_agents: tuple[str, ...] = ()
    tries: int | None = None
    consult: str | None = None
    limits: tuple[Limits, ...] = ()
