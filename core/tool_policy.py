"""What a tool call may do, whichever engine made it.

An engine translates its frames to a `ToolCall`, and the session finds out the `Facts`. In order:

1. An adviser is denied everything. Off the machine, whatever touches a private file is denied.
2. A call that reaches off the machine is an egress question, and `local_only` denies it.
3. A command is a question, unless it or its engine runs in sayso's sandbox.
4. A read, search or edit goes unasked only at ordinary places in the workspace.
5. Whatever is not understood is a question.
"""

import re
from typing import Final, Literal, TypeAlias

from ..events import RequestKind, ToolKind, Value
from .hosts import named_in
from .text import one_line

Zone: TypeAlias = Literal["inside", "protected", "outside"]

FILE_KINDS: Final = ("read", "search", "edit")

_LEAVES_ITS_FOLDER: Final = re.compile(r"(^|[{,])\s*[/~]|\.\.([/,}]|$)")
_UNCONFINED: Final = "It runs with no sandbox, so it could reach the network and any file."
_HOLDS_A_MARK: Final = "it could overwrite withheld text. Edit only the other lines"


class ToolCall(Value, frozen=True):
    kind: ToolKind
    tool: str
    arguments: str
    """A JSON object."""
    text: str = ""
    """The command line, or else the whole call, as a question shows it."""
    subject: str = ""
    """What to log it by, if not by the names of its files or by `text`."""
    runner: Literal["sayso", "engine", "copy"] = "engine"
    """Who carries it out. With "copy", sayso lends the engine a file that it can then edit."""
    paths: tuple[str, ...] = ()
    """As the model wrote them."""
    glob: str | None = ""
    """A pattern that picks files below `paths`. None if it could be anything."""
    attached: tuple[str, ...] = ()
    """The files that the engine adds to the result, unasked."""
    destination: str = ""
    """What it reaches off the machine. For a fetch, that goes without saying."""
    note: str = ""
    """What else a person should know before they allow it."""
    fault: str = ""
    """Why it cannot be run at all."""
    hears_why: bool = True
    """Whether a refusal reaches the model with its reason."""
    is_tracked: bool = False
    """Whether its edits are checkpointed anyway: with all of the attempt's, or call by call."""

    @property
    def reaches(self) -> str:
        return self.destination or ("the web" if self.kind == "fetch" else "")


class Target(Value, frozen=True):
    """Where a path in a call really leads."""

    path: str
    name: str
    """A private one, if it has one."""
    zone: Zone = "inside"
    is_private: bool = False
    is_hidden: bool = False
    """It holds credentials, is sayso's own, or is under `sandbox.hidden`."""
    is_approved: bool = False
    """This call only carries out part of another, which was allowed to do the same there."""


class Facts(Value, frozen=True):
    off_machine: bool = False
    local_only: bool = False
    is_sandboxed: bool = False
    is_confined: bool = False
    """The engine itself is in the sandbox, and has no network but the relay."""
    relays_commands: bool = False
    """The network of a command that sayso runs is the relay."""
    is_adviser: bool = False
    targets: tuple[Target, ...] = ()
    """For a command, the files that its words name. Only a sandbox keeps it from the others."""
    is_clear: bool = True
    """Each path has one meaning, whoever follows it."""
    attached: tuple[Target, ...] = ()
    exposed: tuple[str, ...] = ()
    """The files that a search would open, and that the engine could not simply read."""
    holds_mark: bool = False
    """The call holds the mark that stands for withheld text."""


class Allow(Value, frozen=True):
    pass


class Deny(Value, frozen=True):
    reason: str
    """In words for the model."""
    warning: str = ""
    """In words for the person, if they should know."""
    status: Literal["denied", "failed"] = "denied"


class Ask(Value, frozen=True):
    kind: RequestKind
    subject: str
    reason: str = ""


class AskEgress(Value, frozen=True):
    destination: str
    subject: str
    hosts: tuple[str, ...] = ()
    """Those that a yes covers, if the relay is what carries it."""
    is_measured: bool = False


Verdict: TypeAlias = Allow | Deny | Ask | AskEgress

SAID_NO: Final = Deny("The user did not allow this. Do not try it again.")


def decide(call: ToolCall, facts: Facts) -> Verdict:
    verdict = _refusal(call, facts) or _need(call, facts)
    if isinstance(verdict, Ask) and call.runner == "copy":
        return Deny(verdict.reason or "It is not an ordinary file of the workspace.")
    return verdict


def _refusal(call: ToolCall, facts: Facts) -> Deny | None:
    if facts.is_adviser:
        return Deny("You have no tools here. Answer from the message alone.")
    if call.fault:
        return _not_run(call.fault)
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
        blocked = f"local_only blocked a call to {call.reaches}."
        return Deny(f"{blocked} Work without it.", blocked)
    return None


def _need(call: ToolCall, facts: Facts) -> Allow | Ask | AskEgress:
    if call.reaches:
        return _egress(call, facts)
    match call.kind:
        case "execute":
            is_confined = facts.is_sandboxed if call.runner == "sayso" else facts.is_confined
            return Allow() if is_confined else Ask("shell", call.text, _UNCONFINED)
        case "read" | "search" | "edit" if _stays_put(call, facts):
            return _need_for_files(call, facts)
        case _:
            return Ask("tool", call.text, call.note)


def _egress(call: ToolCall, facts: Facts) -> AskEgress:
    is_command = call.kind == "execute" and facts.relays_commands
    if not (is_command if call.runner == "sayso" else facts.is_confined):
        return AskEgress(call.reaches, call.text)
    hosts = named_in(call.text) if call.kind == "execute" or call.reaches == "the web" else ()
    return AskEgress(", ".join(hosts) or call.reaches, call.text, hosts, is_measured=True)


def _stays_put(call: ToolCall, facts: Facts) -> bool:
    strays = call.glob is None or _LEAVES_ITS_FOLDER.search(call.glob)
    return facts.is_clear and bool(facts.targets) and not strays


def _need_for_files(call: ToolCall, facts: Facts) -> Allow | Ask:
    writes = call.kind == "edit" or call.runner == "copy"
    targets = [target for target in facts.targets if not target.is_approved]
    zones = {target.zone for target in targets}
    if any(target.is_hidden for target in targets):
        reason = "It holds credentials, belongs to sayso itself, or is under sandbox.hidden."
    elif facts.exposed:
        reason = f"No sandbox hides these private files: {one_line(', '.join(facts.exposed), 300)}"
    elif "outside" in zones:
        reason = "It is outside the workspace." + " A change cannot be rolled back." * writes
    elif "protected" in zones and writes:
        reason = "It belongs to git, or holds an agent's settings."
    else:
        return Allow()
    paths = ", ".join(dict.fromkeys(target.path for target in targets))
    return Ask("write" if writes else "read", paths, reason)


def _not_run(why: str) -> Deny:
    return Deny(f"Error: nothing was run, because {why}", status="failed")
