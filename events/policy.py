"""The settings that routing and consent depend on.

A policy is logged with every route, so it holds no secret, command, URL or path.
"""

from ipaddress import ip_address
from typing import Final, Literal, TypeAlias

from .values import Egress, Value

OnCrash: TypeAlias = Literal["next", "stop"]
Consent: TypeAlias = Literal["standing", "ask"]

ADVISERS: Final = ("openai", "embedded", "claude", "codex")
"""The kinds of agent that can be run with no tools."""


def is_loopback(host: str) -> bool:
    """A connection to 0.0.0.0 or ::, which a server gives as its address, stays here too."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


class AgentPolicy(Value, frozen=True):
    kind: str
    egress: Egress
    """What the config shows. An agent that looks local may still be found to forward."""
    consent: Consent = "standing"


class Rule(Value, frozen=True):
    task: str
    agent: str
    chain: tuple[str, ...] = ()
    on_crash: OnCrash = "next"
    require_change: bool = False
    tries: int | None = None
    consult: str | None = None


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
