"""The stored events of a session's own life, and of routing."""

from typing import Literal

from .policy import Policy, Rule
from .values import (
    Blocked,
    Content,
    Entry,
    EventBase,
    Leg,
    Mode,
    Signals,
    Target,
    Unavailable,
    Value,
)


class SessionStarted(EventBase, frozen=True, tag="session_started"):
    """The first event of every log."""

    session: str
    version: str
    policy: Policy
    workspace: Content[str] = ""
    local_only_flag: bool = False
    """The policy is local-only by `--local-only` or by a fork, whatever the config says."""


class SessionResumed(EventBase, frozen=True, tag="session_resumed"):
    """Another process took the session up. No earlier approval is in force."""

    version: str
    policy: Policy
    workspace: Content[str] = ""
    local_only_flag: bool = False
    """The policy is local-only by `--local-only` or by a fork, whatever the config says."""


class SessionForked(EventBase, frozen=True, tag="session_forked"):
    """The session continues another from the end of one of its turns, with no approval."""

    parent: str
    after_turn: int
    workspaces: Content[tuple[str, ...]] = ()
    """The folders that the parent worked in. Their limits bind this session too."""


class TurnInherited(EventBase, frozen=True, tag="turn_inherited"):
    """One turn of the parent's conversation."""

    entries: Content[tuple[Entry, ...]] = ()


class Subfolder(Value, frozen=True):
    """The limits that a `.sayso.toml` sets for its own folder, which is not the whole workspace."""

    folder: str
    private: tuple[str, ...] = ()
    local_only: bool = False
    deny_agents: tuple[str, ...] = ()


class SettingsReloaded(EventBase, frozen=True, tag="settings_reloaded"):
    """The config was read again."""

    policy: Policy
    subfolders: Content[tuple[Subfolder, ...]] = ()
    """The subfolders whose limits bind the session from now on, beside any that already did."""


class Pinned(EventBase, frozen=True, tag="pinned"):
    """A person pinned the session, or with no target gave routing back to the router."""

    target: Target | None
    surface: str
    agent: str | None = None
    """With no target: the agent that the session is pinned to by name."""
    by_editor: bool = False
    """An editor's control chose the pin, so the pin borrows no standing grant."""


class ModelChosen(EventBase, frozen=True, tag="model_chosen"):
    """An agent uses another model of its server, until the config is next read."""

    agent: str
    model: str


class ModeSet(EventBase, frozen=True, tag="mode_set"):
    """The mode for later prompts that name none."""

    mode: Mode
    surface: str


class Condensed(EventBase, frozen=True, tag="condensed"):
    """A person had the tools' results and the diffs dropped from the conversation."""

    tokens_before: int
    tokens_after: int


class MessageQueued(EventBase, frozen=True, tag="message_queued"):
    """A message came while the session was busy. Its text is logged once an engine gets it."""

    queued: str
    surface: str


class MessageWithdrawn(EventBase, frozen=True, tag="message_withdrawn"):
    """A queued message will reach no engine."""

    queued: str
    cause: Literal["taken_back", "cancelled", "ended", "failed"]


class CommandStarted(EventBase, frozen=True, tag="command_started"):
    """A person ran a command of their own, with no sandbox."""

    call: str
    surface: str
    command: Content[str] = ""


class CommandFinished(EventBase, frozen=True, tag="command_finished"):
    """A person's own command has ended."""

    call: str
    exit_code: int | None
    """The command's exit code, or None if it was cancelled."""
    output: Content[str] = ""
    is_private: bool = False
    """The command names a private file, so its output stays out of the conversation."""


class TaskSet(EventBase, frozen=True, tag="task_set"):
    """The task and the check for later prompts that name none."""

    task: str | None
    check: Content[str] = ""


class StartedOver(EventBase, frozen=True, tag="started_over"):
    """The conversation is empty again, with no pin, task or approval."""


class Rewound(EventBase, frozen=True, tag="rewound"):
    """A person took the latest turns out of the conversation. An `undone` follows for each edit."""

    turns: tuple[int, ...]
    surface: str
    ends_sticky: bool = False
    """One of the turns had made escalation sticky, which it no longer is."""


class Warned(EventBase, frozen=True, tag="warned"):
    """Something that the person should know and that stops nothing."""

    text: Content[str] = ""


class ContentErased(EventBase, frozen=True, tag="content_erased"):
    """The content of the events from `first` to `last` was removed for good."""

    first: int
    last: int
    cause: Literal["unsent", "forget"]


# Routing


class RouteDecided(EventBase, frozen=True, tag="route_decided"):
    """Opens a turn: where it goes first, and all the inputs of that decision."""

    leg: Leg
    rule: Rule | None
    signals: Signals
    policy: Policy
    pin: Target | None
    sticky: bool
    surface: str
    keyword: Content[str] = ""
    queued: str | None = None
    """The id of the message that the turn starts from, if that had to wait."""


class StickyStarted(EventBase, frozen=True, tag="sticky_started"):
    """This turn escalated, and later prompts will follow it."""

    agent: str
    off_machine: bool


class AgentInspected(EventBase, frozen=True, tag="agent_inspected"):
    """An agent's availability and real destination, found without sending it anything."""

    agent: str
    destination: str
    unavailable: Unavailable | None = None
    forwards: bool = False
    """The agent listens on this machine, but passes requests on or cannot be shown not to."""
    detail: Content[str] = ""
    host: str = ""
    """The host of the agent's model API, if it has one and that is known."""
    measured: bool = False
    """All that the agent sent would pass sayso."""
    unwitnessed: bool = False
    """An archive is required, and could not be given the log."""


class CandidateSkipped(EventBase, frozen=True, tag="candidate_skipped"):
    """An agent was passed over."""

    agent: str
    reason: Blocked | Unavailable
    detail: Content[str] = ""


class Fallback(EventBase, frozen=True, tag="fallback"):
    """The turn moves on to another agent. This is routing only, and allows nothing."""

    previous: str
    leg: Leg
