"""The policy files that an administrator installs, which can only tighten the settings."""

import os
import re
from hashlib import sha256
from pathlib import Path
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ..events import Limits
from ..events.policy import PROXY_VARIABLES
from ..patterns import regex
from .settings import (
    AcpSettings,
    AgentSettings,
    ArchiveSettings,
    OpenAIAgent,
    PolicySettings,
    PythonSettings,
    Settings,
)
from .toml import ConfigError, convert, decode, parse_table, read_bytes

SYSTEM_FILE = Path("/etc/sayso/policy.toml")
VARIABLE: Final = "SAYSO_POLICY"

_KEY: Final = regex(r"""\s*(?:archive\s*\.\s*)?["']?(\w+)["']?\s*=""", re.IGNORECASE)
_STRICTNESS: Final = (True, "person", False)
_Approver = TypeVar("_Approver", AcpSettings, PythonSettings)


class PolicyFile(Struct, frozen=True):
    limits: Limits
    private: tuple[str, ...] = ()
    archive: ArchiveSettings | None = None
    problem: str = ""


def read_policies() -> tuple[PolicyFile, ...]:
    """The system's policy, unless it is surely absent, and the one that SAYSO_POLICY names."""
    named = [Path(given).expanduser().absolute()] if (given := os.environ.get(VARIABLE)) else []
    system = [SYSTEM_FILE] if _may_exist(SYSTEM_FILE) else []
    return tuple(map(_read, dict.fromkeys([*system, *named])))


def bound_by(policies: tuple[PolicyFile, ...], settings: Settings) -> Settings:
    for limits in (each.limits for each in policies):
        costs = [cost for cost in (settings.max_cost_usd, limits.max_cost_usd) if cost]
        has_network = settings.sandbox.check_network and limits.standing_grants
        settings = replace(
            settings,
            local_only=settings.local_only or limits.local_only,
            max_cost_usd=min(costs, default=None),
            acp=_stricter(settings.acp, limits),
            python=_stricter(settings.python, limits),
            sandbox=replace(settings.sandbox, check_network=has_network),
            agents={name: _bound_agent(agent, limits) for name, agent in settings.agents.items()},
        )
    return settings


def _stricter(table: _Approver, limits: Limits) -> _Approver:
    both = (table.may_approve_egress, limits.may_approve_egress)
    return replace(table, may_approve_egress=max(both, key=_STRICTNESS.index))


def _bound_agent(agent: AgentSettings, limits: Limits) -> AgentSettings:
    if not limits.standing_grants:
        agent = replace(agent, consent="ask")
    if isinstance(agent, OpenAIAgent) and agent.egress == "local":
        return replace(agent, egress=None)  # Its host decides, and not the user's word.
    return agent


def _proxy_at(url: str) -> str:
    """A proxy URL's host and port, without its login."""
    return url.lower().rpartition("://")[2].rpartition("@")[2].partition("/")[0]


def _may_exist(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _read(path: Path) -> PolicyFile:
    try:
        text = decode(data := read_bytes(path), path)
        given = convert(parse_table(text, path), PolicySettings, path)
    except ConfigError as error:
        return PolicyFile(Limits(file=str(path), unreadable=True), problem=str(error))
    found = map(_KEY.match, text.split("\n"))
    named = os.environ.items() if given.allow_hosts is not None else ()
    proxies = {name: url for name, url in named if url and name.lower() in PROXY_VARIABLES}
    limits = Limits(
        file=str(path),
        sha256=sha256(data).hexdigest(),
        lines={key[1].lower(): number for number, key in enumerate(found, 1) if key},
        local_only=given.local_only,
        allow_hosts=given.allow_hosts,
        standing_grants=given.standing_grants,
        require_measured=given.require_measured,
        may_approve_egress=given.may_approve_egress,
        max_cost_usd=given.max_cost_usd,
        archive_required=bool(given.archive and given.archive.required),
        proxies={name: _proxy_at(url) for name, url in proxies.items()},
    )
    return PolicyFile(limits, given.private, given.archive)
