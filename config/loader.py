"""The settings in force: the user's config, tightened by the repository's and by a policy."""

import os
import re
from collections.abc import Iterable
from hashlib import sha256
from itertools import repeat
from pathlib import Path
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ..events import AgentPolicy, Limits, Policy, ProjectRule, Rule, Subfolder
from ..events.policy import ADVISERS, PROXY_VARIABLES
from ..patterns import regex
from .agents import AgentSettings, ClaudeAgent, EmbeddedAgent, OpenAIAgent
from .models import hub_name
from .own_program import led_by
from .projects import rules_in
from .settings import (
    DEFAULT_PRIMARY,
    AcpSettings,
    ArchiveSettings,
    PolicySettings,
    PrivacySettings,
    PythonSettings,
    RepositorySettings,
    RuleSettings,
    Settings,
)
from .toml import ConfigError, convert, decode, nearest, parse_table, read_bytes, read_table

SYSTEM_FILE = Path("/etc/sayso/policy.toml")
VARIABLE: Final = "SAYSO_POLICY"

_KEY: Final = regex(r"""\s*(?:archive\s*\.\s*)?["']?(\w+)["']?\s*=""", re.IGNORECASE)
_STRICTNESS: Final = (True, "person", False)
_Approver = TypeVar("_Approver", AcpSettings, PythonSettings)
REPOSITORY_FILE: Final = ".sayso.toml"
DEFAULT_ESCALATION: Final = "claude"
_ASKED: Final = "will be asked about before anything is sent to it"
CLAUDE_NOTICE: Final = f"No escalation_agent is set. Claude, the default, {_ASKED}."

# These patterns can only mean a workspace folder. From the root, they would hide the system.
_NOT_FROM_THE_ROOT: Final = regex(
    r"/(\*.*|(s?bin|lib\d*|usr|etc|var|tmp|opt|run|dev|proc|sys|home|Users)[/*]*)"
)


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


class Config(Struct, frozen=True):
    settings: Settings
    policy: Policy
    suggested_check: str | None
    """The repository's check, which is not to be run on the user's authority."""
    warnings: tuple[str, ...]
    private: tuple[tuple[str, tuple[str, ...]], ...]
    """Each list of private patterns, with the folder that it is relative to."""
    folders: tuple[Path, ...]
    """The folders whose `.sayso.toml` binds the whole session."""
    primary_is_unset: bool = False
    """Whether the user defined no primary, so that a server or the default model stands in."""
    policies: tuple[PolicyFile, ...] = ()
    project_rules: tuple[ProjectRule, ...] = ()
    own_ports: tuple[int, ...] = ()
    """The ports under `[sandbox]` itself. In `settings`, the project's are added to them."""

    def with_rules(self, rules: Iterable[ProjectRule]) -> "Config":
        """The config with these rules. No folder joins `sandbox.writable`: cloud agents get it."""
        rules = tuple(dict.fromkeys(rules))
        ports = (*self.own_ports, *(int(rule.scope) for rule in rules if rule.kind == "port"))
        settings = replace(self.settings, sandbox=replace(self.settings.sandbox, ports=ports))
        return replace(self, settings=settings, project_rules=rules)

    @property
    def archives(self) -> tuple[ArchiveSettings, ...]:
        """Every archive that gets the log: the policies' and the user's own."""
        given = [a for a in (*(each.archive for each in self.policies), self.settings.archive) if a]
        required = {each.dsn for each in given if each.required}
        named = dict.fromkeys(each.dsn for each in given)
        return tuple(ArchiveSettings(dsn=dsn, required=dsn in required) for dsn in named)

    def check_for(self, task: str) -> str | None:
        return next((rule.check for rule in self.settings.rules if rule.task == task), None)


def load_config(
    path: Path,
    workspace: Path,
    *,
    local_only: bool = False,
    earlier: Iterable[Path] = (),
    denied: Iterable[str] = (),
    found: AgentSettings | None = None,
    program: str | None = None,
) -> Config:
    """Read the user's config at `path`, and tighten it by the repository files and the policies.

    `earlier` are the other workspaces that the session has worked in, and may quote from.
    If the user defined no primary, it is `found`, or else the default embedded model.
    """
    own = convert(read_table(path), Settings, path)
    agents = {name: _anchored(agent, path.parent) for name, agent in own.agents.items()}
    if unset := own.primary == DEFAULT_PRIMARY and DEFAULT_PRIMARY not in agents:
        agents[DEFAULT_PRIMARY] = found or EmbeddedAgent()
    settings = replace(
        own,
        agents={DEFAULT_ESCALATION: ClaudeAgent(), **agents},
        local_only=own.local_only or local_only,
    )
    _validate(settings, path)
    settings = led_by(program, settings, own.agents) if program else settings
    warnings = _unknown_agents(settings, path)
    settings = _tighten(
        settings, RepositorySettings(privacy=PrivacySettings(deny_agents=tuple(denied)))
    )

    # Outer folders count too, so that starting in a subfolder loosens nothing.
    suggested_check, private = None, [(str(workspace), own.privacy.private)]
    private.append(("/", _absolute(own.privacy.private)))
    others = {folder for root in (*earlier, workspace) for folder in (root, *root.parents)}
    folders = (*sorted(others - {workspace}), workspace)
    for folder in folders:
        repository = _read_repository(folder / REPOSITORY_FILE, warnings)
        settings = _tighten(settings, repository)
        suggested_check = repository.check
        private.append((str(folder), repository.privacy.private))

    if own.escalation_agent is None:
        implicit = DEFAULT_ESCALATION not in own.agents
    else:
        implicit = own.escalation_agent not in settings.agents
    config = Config(
        settings, _policy(settings, implicit), suggested_check, (), tuple(private), folders, unset
    )
    config = _under_policies(config)
    if implicit:
        warnings += _implicit_default(config.policy, own.escalation_agent)
    warnings += (
        f"{each.problem} Nothing can leave until this policy is mended."
        for each in config.policies
        if each.problem
    )
    config = replace(config, warnings=tuple(warnings), own_ports=own.sandbox.ports)
    return config.with_rules(rules_in(own, workspace))


def tightened(config: Config) -> Config:
    """The config, with the limits that repository files and policies have since gained."""
    config = _under_policies(config)
    settings, private = config.settings, config.private
    for folder in config.folders:
        repository = _read_repository(folder / REPOSITORY_FILE, [])
        settings = _tighten(settings, repository)
        if (lines := repository.privacy.private) and (str(folder), lines) not in private:
            private += ((str(folder), lines),)
    denied = settings.privacy.deny_agents
    policy = replace(config.policy, local_only=settings.local_only, deny_agents=denied)
    return replace(config, settings=settings, policy=policy, private=private)


def read_subfolders(
    config: Config, files: Iterable[Path]
) -> tuple[list[Subfolder], dict[Subfolder, str]]:
    """The limits that these files set, and for each unreadable one the strictest, with the cause.

    The files that bind the whole session are passed over.
    """
    limits, unread = list[Subfolder](), dict[Subfolder, str]()
    for file in (file for file in files if file.parent not in config.folders):
        folder = str(file.parent)
        try:
            given = _read_repository(file, [])
        except ConfigError as error:
            unread[Subfolder(folder, local_only=True)] = str(error)
            continue
        found = Subfolder(
            folder, given.privacy.private, given.local_only, given.privacy.deny_agents
        )
        if found != Subfolder(folder):
            limits.append(found)
    return limits, unread


def _under_policies(config: Config) -> Config:
    """Apply the policies. One that has bound the session stays, whatever becomes of its file."""
    known = [each for each in config.policies if not each.problem]
    policies = (*known, *(each for each in read_policies() if each not in known))
    if policies == config.policies:
        return config
    settings, workspace = bound_by(policies, config.settings), config.folders[-1]
    # From every folder above too, so that starting in a subfolder loosens nothing.
    bases = [str(folder) for folder in (*workspace.parents[:-1], workspace)]
    lists = [each.private for each in policies if each.private]
    private = (
        each for lines in lists for each in (*zip(bases, repeat(lines)), ("/", _absolute(lines)))
    )
    policy = _policy(settings, config.policy.implicit)
    return replace(
        config,
        settings=settings,
        policy=replace(policy, limits=tuple(each.limits for each in policies)),
        private=tuple(dict.fromkeys((*config.private, *private))),
        policies=policies,
    )


def _absolute(patterns: Iterable[str]) -> tuple[str, ...]:
    """The private patterns that also bind from the root, since a leading slash may mean that."""
    paths = map(os.path.expanduser, patterns)
    return tuple(p for p in paths if p.startswith("/") and not _NOT_FROM_THE_ROOT.fullmatch(p))


def _anchored(agent: AgentSettings, folder: Path) -> AgentSettings:
    """Start a model's path at the config's folder, so that no workspace can supply the file."""
    if not isinstance(agent, EmbeddedAgent):
        return agent
    # Unlike pathlib's, these two take an unknown user and an overlong name calmly.
    file = folder.absolute() / os.path.expanduser(agent.model)  # noqa: PTH111
    is_path = os.path.isfile(file) or not hub_name(agent.model)  # noqa: PTH113
    return replace(agent, model=str(file)) if is_path else agent


def _validate(settings: Settings, path: Path) -> None:
    if settings.primary not in settings.agents:
        raise ConfigError(
            f"{path}: `primary` is {settings.primary!r}, but there is no"
            f" [agents.{settings.primary}]; {nearest(settings.primary, settings.agents)}."
        )
    tasks = [rule.task for rule in settings.rules]
    if twice := [task for task in tasks if tasks.count(task) > 1]:
        raise ConfigError(f"{path}: there are two rules for the task {twice[0]!r}. Keep one.")
    for name in (settings.consult, *(rule.consult for rule in settings.rules)):
        if name in settings.agents and (kind := settings.agents[name].kind) not in ADVISERS:
            raise ConfigError(
                f"{path}: `consult` is {name!r}, but an agent of kind {kind} cannot be kept from"
                f" using tools. These kinds can advise: {', '.join(ADVISERS)}."
            )


def _unknown_agents(settings: Settings, path: Path) -> list[str]:
    rules = [_rule(rule, settings) for rule in settings.rules]
    places: dict[str, tuple[str | None, ...]] = {
        f"the rule for {rule.task}": (rule.agent, *rule.chain, rule.consult) for rule in rules
    }
    places["consult"] = (settings.consult,)
    places["deny_agents"] = settings.privacy.deny_agents
    return [
        f"{path}: {place} names {name!r}, which is not an agent; {nearest(name, settings.agents)}."
        for place, names in places.items()
        for name in names
        if name and name not in settings.agents
    ]


def _read_repository(path: Path, warnings: list[str]) -> RepositorySettings:
    if not (table := read_table(path)):
        return RepositorySettings()
    # Only the user's own keys are passed over. A misspelt key is an error, as it may have been
    # meant to tighten.
    user_keys = set(Settings.__struct_fields__) - set(RepositorySettings.__struct_fields__)
    if ignored := sorted(table.keys() & (user_keys | {"url", "model", "command", "env"})):
        warnings.append(
            f"{path}: ignored {', '.join(ignored)}."
            " A repository can only set local_only, [privacy] and check."
        )
    return convert({k: v for k, v in table.items() if k not in ignored}, RepositorySettings, path)


def _tighten(settings: Settings, repository: RepositorySettings) -> Settings:
    denied = tuple(dict.fromkeys(settings.privacy.deny_agents + repository.privacy.deny_agents))
    privacy = replace(settings.privacy, deny_agents=denied)
    return replace(
        settings, local_only=settings.local_only or repository.local_only, privacy=privacy
    )


def _policy(settings: Settings, implicit: bool) -> Policy:
    return Policy(
        agents={
            name: AgentPolicy(agent.kind, "local" if agent.looks_local else "cloud", agent.consent)
            for name, agent in settings.agents.items()
        },
        primary=settings.primary,
        escalation=(not implicit and settings.escalation_agent) or DEFAULT_ESCALATION,
        implicit=implicit,
        sticky=settings.sticky_escalation,
        rules=tuple(_rule(rule, settings) for rule in settings.rules),
        on_crash=settings.on_crash,
        keywords=settings.router.escalate_keywords,
        above_tokens=settings.router.escalate_above_tokens,
        local_only=settings.local_only,
        max_cost_usd=settings.max_cost_usd,
        check_network=settings.sandbox.check_network,
        deny_agents=settings.privacy.deny_agents,
        tries=settings.tries,
        consult=settings.consult,
    )


def _rule(rule: RuleSettings, settings: Settings) -> Rule:
    return Rule(
        task=rule.task,
        agent=rule.agent or settings.primary,
        chain=(rule.fallback,) if rule.fallback else rule.escalation_chain,
        on_crash=rule.on_crash or settings.on_crash,
        require_change=rule.require_change,
        tries=rule.tries,
        consult=rule.consult,
    )


def _implicit_default(policy: Policy, named: str | None) -> list[str]:
    is_blocked = policy.local_only or DEFAULT_ESCALATION in policy.deny_agents
    outlook = "is blocked" if is_blocked else _ASKED
    if named:
        return [f"escalation_agent {named!r} is not an agent. Claude, the default, {outlook}."]
    return [] if is_blocked else [CLAUDE_NOTICE]
