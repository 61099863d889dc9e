"""What a tool call may do, whichever engine made it.

An engine translates its frames to a `ToolCall`, and the session finds the `CallFacts`. In order:

1. An adviser is denied everything. Off the machine, whatever touches a private file is denied.
2. A call that reaches off the machine is an egress question, and `local_only` denies it.
3. A command is a question, unless it or its engine runs in sayso's sandbox. So is a write to git.
4. A read, search or edit goes unasked only at ordinary places in the workspace, and for an agent
   off the machine only in the view.
5. Whatever is not understood is a question.

A plan denies whatever could change a file. A review asks about each diff, and about each command
that could change a file with no diff to show.
"""

from typing import Final, Literal, TypeAlias

from ...events import Mode, RequestKind, ToolKind, Value
from ...patterns import regex
from ..command_line import hosts_named, is_daily_git, prefixes, writes_git
from ..hosts import host_of
from ..text import one_line, size_text
from ..words.wording import DAILY_GIT
from .nearby import is_nearby

Zone: TypeAlias = Literal["inside", "protected", "outside"]
Access: TypeAlias = Literal["read", "write", "git"]
"""What a command may do to the workspace."""

FILE_KINDS: Final = ("read", "search", "edit")
BEYOND_BOUNDS: Final = "It is not among the files that you chose to show."

_LEAVES_ITS_FOLDER: Final = regex(r"(^|[{,])\s*[/~]|\.\.([/,}]|$)")
_UNCONFINED: Final = "It runs with no sandbox, so it could reach the network and any file."
_OPENS_GIT: Final = "git's config and hooks stay read-only, and a hook runs in the sandbox."
_WHOLE_TREE: Final = "What it changes outside the workspace cannot be rolled back."
_OUTSIDE_THE_VIEW: Final = "It runs in your real folder, with its history and its ignored files."
_HAS_NO_DIFF: Final = "It could change files, and there is no diff to review beforehand."
_HOLDS_A_MARK: Final = "it could overwrite withheld text. Edit only the other lines"


class ToolCall(Value, frozen=True):
    """One call of a tool, in the form that every engine's calls are translated to."""

    kind: ToolKind
    tool: str
    arguments: str
    """The call's arguments, as a JSON object."""
    text: str = ""
    """The command line, or else the whole call, as a question shows it."""
    subject: str = ""
    """What to log the call by, if not by the names of its files or by `text`."""
    runner: Literal["sayso", "engine", "copy"] = "engine"
    """Who carries the call out. With "copy", sayso lends the engine a file to edit."""
    paths: tuple[str, ...] = ()
    """The paths that the call names, as the model wrote them."""
    glob: str | None = ""
    """A pattern that picks files below `paths`. None if it could be anything."""
    attached: tuple[str, ...] = ()
    """The files that the engine adds to the result, unasked."""
    destination: str = ""
    """What the call reaches off the machine. A fetch that names nothing reaches "the web"."""
    host: str = ""
    """The one host that sayso itself sends the call to, if it does."""
    note: str = ""
    """What else a person should know before they allow the call."""
    fault: str = ""
    """Why the call cannot be run at all."""
    hears_why: bool = True
    """Whether a refusal reaches the model with its reason."""
    is_tracked: bool = False
    """The call's edits are recorded anyway: with all of the attempt's, or call by call."""
    is_harmless: bool = False
    """The call only asks sayso for a skill, or for a background command's output or end."""

    @property
    def reaches(self) -> str:
        return self.destination or ("the web" if self.kind == "fetch" else "")


class CallTarget(Value, frozen=True):
    """Where a path in a call really leads."""

    path: str
    name: str
    """The file's name in the workspace. Of several names, a private one."""
    zone: Zone = "inside"
    is_private: bool = False
    is_hidden: bool = False
    """The path holds credentials, is sayso's own, or is under `sandbox.hidden`."""
    folder: str = ""
    """The folder that an "always" would cover. None is offered for the root or a home."""
    is_approved: bool = False
    """The call only carries out part of another, which was allowed to do the same here."""
    is_barred: bool = False
    """The path is in a subfolder whose `deny_agents` names the calling agent."""
    is_unseen: bool = False
    """The path exists, the agent is off the machine, and the view does not hold it."""
    is_beyond: bool = False
    """The path, which may be a new one, is unseen only because the view was narrowed."""
    size: int | None = None
    """The size of an unseen file."""
    is_check_output: bool = False
    """The file is beyond a narrowed view because the check wrote it."""


class CallFacts(Value, frozen=True):
    """What the session found out about a tool call's setting, for `decide` to rule on."""

    off_machine: bool = False
    local_only: bool = False
    policy_line: str = ""
    """The sentence that cites the policy which makes the session local-only, if one does."""
    unmeasured_is_forbidden: str = ""
    """The sentence that cites a policy against unmeasured egress, if there is one."""
    is_sandboxed: bool = False
    is_confined: bool = False
    """The engine itself is in the sandbox, and has no network but the relay."""
    relays_commands: bool = False
    """The network of a command that sayso runs is the relay."""
    is_adviser: bool = False
    mode: Mode = "edit"
    only_reads: bool = False
    """The command is made of programs that are known to change nothing."""
    targets: tuple[CallTarget, ...] = ()
    """The files that the call names. Only a sandbox keeps a command from the others."""
    is_clear: bool = True
    """Each path in the call has one meaning, whoever follows it."""
    attached: tuple[CallTarget, ...] = ()
    exposed: tuple[str, ...] = ()
    """The files that a search would open, and that the engine could not simply read."""
    holds_mark: bool = False
    """The call holds the mark that stands for withheld text."""


class Allow(Value, frozen=True):
    pass


class Deny(Value, frozen=True):
    reason: str
    """Why the call is refused, in words for the model."""
    warning: str = ""
    """Why the call is refused, in words for the person, if they should know."""
    status: Literal["denied", "failed"] = "denied"


class Ask(Value, frozen=True):
    kind: RequestKind
    subject: str
    reason: str = ""
    scopes: tuple[str, ...] = ()
    """The prefixes, folders or tool that a remembered yes must be for, to cover the call."""
    opens: tuple[str, ...] = ()
    """The paths that a yes adds to the view."""


class AskEgress(Value, frozen=True):
    destination: str
    subject: str
    hosts: tuple[str, ...] = ()
    """The hosts that a yes covers, if the relay carries the call's traffic."""
    is_measured: bool = False
    is_own: bool = False
    """sayso sends the call itself, so its host is no guess, and no program shares the yes."""
    may_last: bool = True
    """Whether a yes can be remembered for the hosts, and a remembered one can cover this."""
    reason: str = ""
    lists_tools: bool = False
    """An MCP server in the user's config is only to be asked for its tools."""


Ruling: TypeAlias = Allow | Deny | Ask | AskEgress

SAID_NO: Final = Deny("The user did not allow this. Do not try it again.")


def said_no(note: str) -> Deny:
    return Deny(f"The user did not allow this, and says: {note}") if note else SAID_NO


def access(ruling: Ruling, facts: CallFacts) -> Access:
    """What a command that was allowed may do to the workspace."""
    if facts.mode == "plan":
        return "read"
    return "git" if isinstance(ruling, Ask) and ruling.kind == "git" else "write"


def decide(call: ToolCall, facts: CallFacts) -> Ruling:
    """Allow a tool call, deny it, or say which question it needs."""
    ruling = _refusal(call, facts) or _need(call, facts)
    if isinstance(ruling, Ask) and call.runner == "copy":
        return Deny(ruling.reason or "It is not an ordinary file of the workspace.")
    return ruling


def _refusal(call: ToolCall, facts: CallFacts) -> Deny | None:
    if facts.is_adviser:
        return Deny("You have no tools here. Answer from the message alone.")
    if call.fault:
        return _not_run(call.fault)
    is_loose = call.kind == "execute" and not (facts.only_reads or _is_confined(call, facts))
    if facts.mode == "plan" and (call.kind == "edit" or is_loose):
        return Deny("The user wants a plan, and nothing changed. Reply with the plan.")
    if barred := [each.name for each in (*facts.targets, *facts.attached) if each.is_barred]:
        return Deny(f"{barred[0]} is in a folder that is closed to you. Work without it.")
    for file in facts.attached:
        if file.zone != "inside" or (facts.off_machine and file.is_private):
            why = f"it would also send {file.name}, which is private, protected or outside"
            return Deny(f"Refused: {why}.", f"A read of {call.paths[0]} was denied: {why}.")
    if facts.off_machine:
        private = [target.name for target in facts.targets if target.is_private]
        # A model that is not told why could not learn to search elsewhere, so a person decides.
        private += facts.exposed if call.hears_why else ()
        if private:
            advice = "Work without it, and search only where there is no such file."
            return Deny(f"{private[0]} is private. {advice}")
        if facts.holds_mark and call.kind in ("edit", "execute"):
            return _not_run(_HOLDS_A_MARK)
    if call.reaches and facts.local_only:
        blocked = f"local_only blocked a call to {call.reaches}. {facts.policy_line}".strip()
        return Deny(f"{blocked} Work without it.", blocked)
    if call.kind == "execute" and facts.unmeasured_is_forbidden and not _is_confined(call, facts):
        blocked = f"A command with no sandbox was blocked. {facts.unmeasured_is_forbidden}"
        return Deny(f"{blocked} Work without it.", blocked)
    return None


def _need(call: ToolCall, facts: CallFacts) -> Allow | Ask | AskEgress:
    if call.reaches:
        return _egress(call, facts)
    match call.kind:
        case _ if call.is_harmless:
            return Allow()
        case "execute":
            return _need_for_command(call, facts)
        case "read" | "search" | "edit" if _stays_put(call, facts):
            return _need_for_files(call, facts)
        case _:
            is_of_a_server = call.runner == "sayso" and call.kind == "other" and "__" in call.tool
            may_last = is_of_a_server and not facts.off_machine  # Or each result would leave.
            return Ask("tool", call.text, call.note, (call.tool,) if may_last else ())


def _is_confined(call: ToolCall, facts: CallFacts) -> bool:
    return facts.is_sandboxed if call.runner == "sayso" else facts.is_confined


def _need_for_command(call: ToolCall, facts: CallFacts) -> Allow | Ask:
    if not _is_confined(call, facts):
        return Ask("shell", call.text, _UNCONFINED, prefixes(call.text))
    if call.runner != "sayso" or facts.mode == "plan":
        return Allow()
    if writes_git(call.text):
        if facts.off_machine:  # No yes lasts, since git can print any file.
            return Ask("git", call.text, f"{_OPENS_GIT} {_OUTSIDE_THE_VIEW}")
        if is_daily_git(call.text):
            return Ask("git", call.text, _OPENS_GIT, (DAILY_GIT,))
        return Ask("git", call.text, f"{_OPENS_GIT} {_WHOLE_TREE}")
    if facts.mode == "review" and not facts.only_reads:
        return Ask("shell", call.text, _HAS_NO_DIFF, prefixes(call.text))
    return Allow()


def fetch_question(url: str, host: str, reason: str = "", nearby_at: str = "") -> AskEgress:
    """The question for sayso's own fetch. `nearby_at` is where the host's name turned out to be."""
    may_last = not (nearby_at or is_nearby(host_of(host)))
    if not may_last:
        at = f", at {nearby_at}" if nearby_at else ""
        reason = f"{reason} That host is on this machine or its network{at}.".strip()
    return AskEgress(
        host, url, (host,), is_measured=True, is_own=True, may_last=may_last, reason=reason
    )


def _egress(call: ToolCall, facts: CallFacts) -> AskEgress:
    if call.host and call.kind == "fetch":
        return fetch_question(call.text, call.host)
    if call.host:
        return AskEgress(
            call.reaches, call.text, (call.host,), is_measured=True, is_own=True, may_last=False
        )
    is_command = call.kind == "execute" and facts.relays_commands
    if not (is_command if call.runner == "sayso" else facts.is_confined):
        return AskEgress(call.reaches, call.text)
    hosts = hosts_named(call.text) if call.kind == "execute" or call.reaches == "the web" else ()
    return AskEgress(", ".join(hosts) or call.reaches, call.text, hosts, is_measured=True)


def _stays_put(call: ToolCall, facts: CallFacts) -> bool:
    strays = call.glob is None or _LEAVES_ITS_FOLDER.search(call.glob)
    return facts.is_clear and bool(facts.targets) and not strays


def _need_for_files(call: ToolCall, facts: CallFacts) -> Allow | Ask:
    writes = call.kind == "edit" or call.runner == "copy"
    targets = [target for target in facts.targets if not target.is_approved]
    zones, folders = {target.zone for target in targets}, tuple[str, ...]()
    opens = tuple(dict.fromkeys(target.path for target in targets if target.is_unseen))
    if any(target.is_hidden for target in targets):
        reason = "It holds credentials, belongs to sayso itself, or is under sandbox.hidden."
    elif facts.exposed:
        reason = f"No sandbox hides these private files: {one_line(', '.join(facts.exposed), 300)}"
    elif "outside" in zones:
        reason = "It is outside the workspace."
        reason += " A change cannot be rolled back." if writes else ""
        if zones == {"outside"} and all(each.folder and not each.is_private for each in targets):
            folders = tuple(dict.fromkeys(target.folder for target in targets))
    elif "protected" in zones and writes:
        reason = "git, an editor or an agent acts on it by itself."
    elif any(target.is_check_output for target in targets):
        reason = "The check wrote it, so it may quote files that you chose not to show."
    elif any(target.is_beyond for target in targets):
        reason = BEYOND_BOUNDS
    elif opens:
        reason = "It is ignored by git, or is git's or an agent's own."
    else:
        return Allow()
    paths = ", ".join(dict.fromkeys(target.path for target in targets))
    if sizes := {target.path: target.size for target in targets if target.size is not None}:
        reason += f" It has {size_text(sum(sizes.values()))}."
    reason += " A yes lets the agent see it for the session." if opens else ""
    return Ask("write" if writes else "read", paths, reason, folders, opens)


def _not_run(why: str) -> Deny:
    return Deny(f"Error: nothing was run, because {why}", status="failed")
