"""The stored events of questions, grants and all that leaves the machine."""

import builtins
from typing import Literal

from .values import Authority, Content, Denial, EventBase, Extent, Leg, RequestKind, Send


class PermissionRequest(EventBase, frozen=True, kw_only=True, tag="permission_request"):
    """A question for a person."""

    request: str
    kind: RequestKind
    agent: str
    default_no: bool = True
    offered_to: tuple[str, ...] = ()
    """The surfaces that were attached when the question opened. Others may have joined later."""
    leg: Leg | None = None
    destination: str | None = None
    size: int = 0
    file_count: int = 0
    reads_workspace: bool = False
    resumes: bool = False
    """The engine goes on with its own earlier conversation, and so sends that again."""
    reads_private: bool = False
    """Nothing keeps the engine from reading the workspace's private files."""
    spent_usd: float | None = None
    """With `max_cost_usd`, the session's reported cost, once that limit has ended its grants."""
    max_cost_usd: float | None = None
    reason: Content[str] = ""
    subject: Content[str] = ""
    """The command, path or tool call that is asked about."""
    files: Content[tuple[str, ...]] = ()
    withheld: Content[tuple[str, ...]] = ()
    """The private files and the kinds of secret that are kept out of the handoff."""
    private_read: Content[tuple[str, ...]] = ()
    """The private files that the session has read."""
    measured: bool = False
    """All that a yes lets out passes sayso, which counts it."""
    hosts: tuple[str, ...] = ()
    """The hosts that a yes covers, if traffic is measured. Any other is a question of its own."""
    on_copy: bool = False
    """The engine works on a copy of the workspace, with no private file and no git history."""
    unmeasured: Content[str] = ""
    """Why the traffic is not measured."""
    adds: Content[tuple[str, ...]] = ()
    """What the engine sends by itself, beyond the handoff."""
    once: bool = False
    """A yes covers this one attempt, or this one command."""
    sticks: bool = False
    """After a yes, escalation turns sticky."""
    left_out_before: bool = False
    """The person trimmed an earlier handoff, and this one may hold what they took out."""
    scopes: Content[tuple[str, ...]] = ()
    """The command prefixes, tools, ports, folders or hosts for which a yes could last."""
    opens: Content[tuple[str, ...]] = ()
    """The paths that a yes adds to what an agent off the machine may see."""
    view: Extent | None = None
    """What the engine can read of the workspace after a yes, beside its dependencies."""
    is_interactive: bool = False
    """A yes starts the agent's own interface, so there is no handoff."""
    early: bool = False
    """A local agent's tries go on while the question is open, and a fix withdraws it."""
    project: Content[str] = ""
    """The folder of the project for which a yes could become a rule in the user's config."""
    only: Content[tuple[str, ...]] = ()
    """The files and folders that the view is narrowed to, if it is."""
    budget: int = 0
    """The bytes that a yes lets go to the adviser in later rounds, from `folders`."""
    folders: Content[tuple[str, ...]] = ()
    repeated: int = 0
    """The part of `size` that the adviser has had before, in an earlier round."""


class PermissionApproved(EventBase, frozen=True, tag="permission_approved"):
    """A person said yes. It holds in this process alone, whatever the log remembers."""

    request: str
    surface: str
    waited_ms: int
    client: str | None = None
    send: Send = "conversation"
    """What the person chose to send of a handoff."""
    once: bool = False
    """The yes covers one attempt, and then ends."""
    trimmed: bool = False
    """The person kept part of the conversation or a file back, which ends every other grant."""
    edited: bool = False
    without: Content[tuple[str, ...]] = ()
    """The turns and files that the person unticked."""
    always: bool = False
    """The yes covers the request's `scopes` for the session."""
    in_project: bool = False
    """The yes is also to be written to the user's config, as a rule for the request's `project`."""
    only: Content[tuple[str, ...]] = ()
    """The files and folders that the person narrowed the view to."""
    budget: int = 0
    """The bytes that may go to the adviser in this turn's later rounds, from `folders`."""
    folders: Content[tuple[str, ...]] = ()


class PermissionDenied(EventBase, frozen=True, tag="permission_denied"):
    """A person said no, or nobody said yes."""

    request: str
    reason: Denial
    surface: str | None = None
    waited_ms: int = 0
    client: str | None = None
    note: Content[str] = ""
    """What the person told the model."""


class AnswerReused(EventBase, frozen=True, tag="answer_reused"):
    """A call needed no question, as the yes to this request still holds."""

    request: str
    agent: str


class ProjectRuleAdded(EventBase, frozen=True, tag="project_rule_added"):
    """The yes to this request was written to the user's config, as a rule for the project."""

    request: str
    kind: RequestKind
    scope: Content[str] = ""


class ProjectRuleUsed(EventBase, frozen=True, tag="project_rule_used"):
    """A call needed no question, as the project's rules in the user's config cover it."""

    agent: str
    kind: RequestKind
    scopes: Content[tuple[str, ...]] = ()


class ProjectRuleRemoved(EventBase, frozen=True, tag="project_rule_removed"):
    """A person ended one of the project's rules. It is about to be taken out of the config."""

    surface: str
    kind: RequestKind
    scope: Content[str] = ""


class AnswerIgnored(EventBase, frozen=True, tag="answer_ignored"):
    """An answer that changed nothing."""

    request: str
    surface: str
    approve: bool
    reason: Literal["late", "not_allowed", "too_fast"]
    client: str | None = None


class GrantsEnded(EventBase, frozen=True, tag="grants_ended"):
    """Approvals for these agents are over; unless by a reload, their standing grants too."""

    agents: tuple[str, ...]
    cause: Literal["revoked", "reload", "private", "cost", "trimmed"]


class PrivateRead(EventBase, frozen=True, tag="private_read"):
    """A local engine has seen these private files for the first time."""

    files: Content[tuple[str, ...]] = ()


class EgressStarted(EventBase, frozen=True, tag="egress_started"):
    """Data is about to leave the machine. On disk before its first byte is sent."""

    agent: str
    leg: Leg | None
    """Where a handoff goes. None for one tool call, or one check, that has a network."""
    destination: str
    authority: Authority
    request: str | None
    """The approved request, when the authority is an approval."""
    bytes: int
    """The size of the handoff or the call."""
    files: Content[tuple[str, ...]] = ()
    handoff_sha256: Content[str] = ""
    measured: bool = False
    """What leaves follows as `request_sent` and `tunnel_sent` events. Only those count."""
    hosts: tuple[str, ...] = ()
    """The hosts that the egress covers, if it is measured."""
    file_count: int | None = None
    lists_tools: bool = False
    """Only a handshake and a request for its tools go, to an MCP server in the user's config."""
    only: Content[tuple[str, ...]] = ()
    """The files and folders that the view is narrowed to, if it is."""
    on_budget: bool = False
    """Nobody previewed this round of advice. It counts against the budget of the `request`."""
    new_files: Content[tuple[str, ...]] = ()
    """In a later round of advice, the files from which the text has something new."""


class EgressContinued(EventBase, frozen=True, tag="egress_continued"):
    """More is about to leave within the same attempt, such as the result of a tool."""

    agent: str
    bytes: int
    """The size of what is to leave, as the engine reports it. 0 if the attempt is measured."""
    files: Content[tuple[str, ...]] = ()
    file_count: int | None = None
    """How many of the files are new in this attempt."""


class HostChosen(EventBase, frozen=True, tag="host_chosen"):
    """A program chose this host under a wildcard. On disk before its name is looked up."""

    agent: str
    egress: int
    """The `seq` of the `egress_started` that allows the host."""
    destination: str


class RequestSent(EventBase, frozen=True, tag="request_sent"):
    """A request that sayso could read. On disk before its first byte is sent."""

    agent: str
    egress: int
    """The `seq` of the `egress_started` that allows the request."""
    destination: str
    bytes: int
    """The size of the request's body. For a `fetch`, its path and query stand as the body."""
    base: int | None = None
    """The `seq` of the earlier request whose body `delta` refers to."""
    line: Content[str] = ""
    """The request's method and path. A query or header can hold a key, so a query is a bare `?`."""
    encoding: Content[str] = ""
    """The request's Content-Encoding."""
    delta: Content[builtins.bytes] = b""
    """The body as one zstd frame, with the body of `base` as its prefix."""


class RequestStopped(EventBase, frozen=True, tag="request_stopped"):
    """A request held private text, and none of it was sent."""

    agent: str
    destination: str
    files: Content[tuple[str, ...]] = ()
    """The files that the private text is from."""


class TunnelOpened(EventBase, frozen=True, tag="tunnel_opened"):
    """A connection that sayso passes on and cannot read."""

    agent: str
    egress: int
    """The `seq` of the `egress_started` that allows the tunnel."""
    destination: str


class TunnelSent(EventBase, frozen=True, tag="tunnel_sent"):
    """So many bytes are about to go into a tunnel."""

    tunnel: int
    """The `seq` of the tunnel's `tunnel_opened`."""
    bytes: int


class ChatSent(EventBase, frozen=True, tag="chat_sent"):
    """A surface is about to send this text off the machine, such as a card to Telegram."""

    surface: str
    destination: str
    bytes: int
    text: Content[str] = ""


class ArchiveJoined(EventBase, frozen=True, tag="archive_joined"):
    """This log goes to a team's archive as it grows, without its content."""

    destination: str
    required: bool


class ArchivePushed(EventBase, frozen=True, tag="archive_pushed"):
    """Part of a session's log is about to go to a team's archive. Kept in a log of the push."""

    session: str
    destination: str
    events: int
    contents: int
    """How many events' content goes too."""
    bytes: int
    authority: Literal["command", "config"] = "command"
    """What ordered the push: `sayso archive push`, or `[archive]` in the config or a policy."""
