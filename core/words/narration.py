"""One line for each event, for live surfaces and for replay alike."""

from typing import assert_never

from ... import events as ev
from ..check.denials import what_was_denied
from ..text import counted, one_line, size_text
from . import wording
from .file_lines import changed_text, files_text, held_text, left_alone, merged_text, moved_text

_MODES: dict[ev.Mode, str] = {
    "edit": "Edits are made as they come",
    "plan": "Plan mode: nothing is changed. /plan off ends it",
    "review": "Review mode: each diff is shown first. /review off ends it",
}
_WAY_BACK = "`sayso restore` brings them back"
_STOPPED: dict[ev.Overrun | None, str] = {
    None: "timed out",
    "memory": "ran out of memory",
    "busy": "was stopped in a loop",
    "idle": "was stopped as it hung",
}

_PURPOSES: dict[ev.Purpose, str] = {
    "try": "a fresh try",
    "rollback": "a rollback",
    "undo": "an undo",
    "restore": "a restore",
    "merge": "a merge",
    "control": "a run of the check without the edits to tests",
}

_ALWAYS_NOTICES = (
    ev.ProjectRuleAdded,
    ev.ProjectRuleRemoved,
    ev.Warned,
    ev.SettingsReloaded,
    ev.SessionForked,
    ev.TurnInherited,
    ev.Pinned,
    ev.ModelChosen,
    ev.ModeSet,
    ev.Condensed,
    ev.InlineCommandRan,
    ev.JobStarted,
    ev.JobEnded,
    ev.SandboxDenied,
    ev.EditsKept,
    ev.TaskSet,
    ev.StartedOver,
    ev.Rewound,
    ev.StickyStarted,
    ev.CandidateSkipped,
    ev.Fallback,
    ev.PermissionApproved,
    ev.PermissionDenied,
    ev.GrantsEnded,
    ev.EgressStarted,
    ev.RequestStopped,
    ev.CheckFinished,
    ev.EvidenceShown,
    ev.PatchTried,
    ev.TryRolledBack,
    ev.RolledBack,
    ev.Undone,
    ev.Restored,
    ev.PrivateRead,
    ev.Compacted,
)


def narrate(event: ev.Event | ev.Unknown) -> str:
    match event:
        case ev.SessionStarted():
            return f"Session started in {event.workspace or 'a workspace'}"
        case ev.SessionResumed():
            return "Session resumed. No earlier approval is in force"
        case ev.SessionForked():
            return f"Forked from {event.parent} after its turn {event.after_turn}, with no approval"
        case ev.TurnInherited():
            prompts = (entry.text for entry in event.entries if isinstance(entry, ev.Asked))
            return f"Inherited a turn: {one_line(next(prompts, ''))}"
        case ev.SettingsReloaded(subfolders=subfolders) if subfolders:
            return f"A .sayso.toml limits {', '.join(each.folder for each in subfolders)}"
        case ev.SettingsReloaded():
            return "Config reloaded"
        case ev.Pinned(agent=str(agent)):
            return f"Pinned to {agent}. /auto ends that"
        case ev.Pinned():
            return f"Pinned to the {event.target} agent" if event.target else "Routing is automatic"
        case ev.ModelChosen(agent, model):
            return f"{agent} now uses {model}"
        case ev.ModeSet(mode):
            return _MODES[mode]
        case ev.Condensed(before, after):
            return f"Compacted the conversation from about {before:,} to {after:,} tokens"
        case ev.MessageQueued():
            return "Queued a message"
        case ev.MessageWithdrawn():
            return f"A queued message was not sent ({event.cause.replace('_', ' ')})"
        case ev.Steered():
            return f"Told {event.agent} as it worked: {one_line(event.text)}"
        case ev.CommandStarted():
            return f"You ran: {one_line(event.command)}"
        case ev.CommandFinished(_, code):
            how = "was stopped" if code is None else f"ended with exit code {code}"
            return f"Your command {how}" + (". No model is told of it" if event.is_private else "")
        case ev.AnswerReused():
            return f"An earlier yes covered a call of {event.agent}'s"
        case ev.ProjectRuleAdded(_, kind, scope):
            rule = wording.lasts_for(kind, [scope])
            return f"Saved a rule for this project in your config: {rule}. /grants lists it"
        case ev.ProjectRuleUsed(agent, kind, scopes):
            return f"This project's rules allowed {agent} {wording.lasts_for(kind, scopes)}"
        case ev.ProjectRuleRemoved(_, kind, scope):
            return f"Ended this project's rule for {wording.lasts_for(kind, [scope])}"
        case ev.GitOpened():
            return f"A command of {event.agent}'s may write to git"
        case ev.JobStarted(job, command):
            ways = "/jobs shows it, and /open its server"
            return f"Job {job} runs in the background: {one_line(command)}. {ways}"
        case ev.PortOpened(inside, port):
            return f"Opened the sandbox's port {inside} as http://localhost:{port}"
        case ev.SandboxDenied(_, denied):
            return f"The sandbox denied {what_was_denied(denied) if denied else 'something'}"
        case ev.JobEnded(job):
            return f"Job {job} {'was stopped' if event.stopped else 'has ended'}"
        case ev.ChatSent():
            return f"Sending {size_text(event.bytes)} to {event.destination}, from {event.surface}"
        case ev.EditsKept():
            left = f" Not brought back: {', '.join(event.kept)}." if event.kept else ""
            return f"{event.agent}'s edits stay.{left} /undo, or `sayso undo`, takes them back"
        case ev.TaskSet():
            return f"Task: {event.task or 'none'}. Check: {one_line(event.check) or 'none'}"
        case ev.StartedOver():
            return "Started over, with an empty conversation and no approvals"
        case ev.Rewound():
            return _rewound(event)
        case ev.Warned() | ev.DeclineNote():
            return event.text
        case ev.ContentErased(cause="unsent"):
            return "Prompt erased, as no engine received it"
        case ev.ContentErased():
            return "Content erased"
        case ev.RouteDecided(leg):
            return f"Routed to {leg.agent}: {wording.VIA[leg.via]}"
        case ev.StickyStarted(agent, off_machine):
            what = f"leave this machine too, for {agent}" if off_machine else f"go to {agent} too"
            return f"Escalation is now sticky: later prompts will {what}. /auto ends that"
        case ev.AgentInspected():
            state = (
                wording.SKIP[event.unavailable] if event.unavailable else f"is {event.destination}"
            )
            return f"{event.agent} {state}{', and not shown to be local' if event.forwards else ''}"
        case ev.CandidateSkipped():
            return f"Skipped: {wording.skipped(event)}"
        case ev.Fallback(_, leg) if leg.round > 1:
            return f"{leg.agent} asks to see more"
        case ev.Fallback(previous, leg):
            return f"Moving from {previous} to {leg.agent}: {wording.VIA[leg.via]}"
        case ev.PermissionRequest():
            return f"Asked: {wording.question_title(event)} {one_line(event.subject)}".rstrip()
        case ev.PermissionApproved() | ev.PermissionDenied():
            return wording.decided(event)
        case ev.AnswerIgnored(reason="too_fast"):
            return wording.too_fast(event)
        case ev.AnswerIgnored():
            why = "it came too late" if event.reason == "late" else "it may not approve egress"
            return f"Ignored a {'Yes' if event.approve else 'No'} from {event.surface}: {why}"
        case ev.GrantsEnded(cause="cost"):
            return (
                "Every grant has ended, as the session's cost has reached max_cost_usd, or may have"
            )
        case ev.GrantsEnded(cause="trimmed"):
            return "Every grant has ended, so that what you took out cannot leave later unasked"
        case ev.GrantsEnded():
            return f"Grants ended ({event.cause}) for {', '.join(event.agents)}"
        case ev.EgressStarted():
            by = "your config" if event.authority == "config" else "your approval"
            by = "your budget" if event.on_budget else by
            if event.leg is None:
                return f"Opening {event.destination} for one call, allowed by {by}"
            return f"Sending {size_text(event.bytes)} to {event.destination}, allowed by {by}"
        case ev.HostChosen():
            return f"Looking up {event.destination}, a host that the program chose"
        case ev.RequestSent():
            line = f" ({one_line(event.line)})" if event.line else ""
            return f"Sending {size_text(event.bytes)} to {event.destination}{line}"
        case ev.RequestStopped():
            return request_stopped(event)
        case ev.TunnelOpened():
            return f"Opening a tunnel to {event.destination}, which sayso cannot read"
        case ev.TunnelSent():
            return f"Sending {size_text(event.bytes)} into the tunnel of event {event.tunnel}"
        case ev.EgressContinued(bytes=0):
            return f"Sending {one_line(', '.join(event.files)) or 'more'} to {event.agent}"
        case ev.EgressContinued():
            return f"Sending {size_text(event.bytes)} more to {event.agent}"
        case ev.ArchiveJoined():
            return f"This log goes to the archive at {event.destination}, without its content"
        case ev.ArchivePushed():
            counts = f"{event.events:,} events and the content of {event.contents:,}"
            return f"Pushing {counts} from {event.session} to {event.destination}"
        case ev.TurnStarted():
            return f"Prompt: {one_line(event.prompt)}"
        case ev.AttemptStarted():
            return f"{event.leg.agent} started, {'off' if event.off_machine else 'on'} this machine"
        case ev.ThreadOpened():
            return f"{event.agent} keeps its own conversation, as {event.thread or 'a thread'}"
        case ev.Replied():
            said = event.text or event.reasoning or counted(event.calls, "call")
            return f"{event.agent}: {one_line(said)}"
        case ev.ToolStarted():
            return one_line(f"{event.tool or event.kind} {event.subject}")
        case ev.ToolFinished():
            return f"{event.status}: {one_line(event.output)}".removesuffix(": ")
        case ev.HookRan():
            return _hook(event)
        case ev.InlineCommandRan(status, command, output):
            why = "" if status == "ok" else f". {one_line(output, 300)}"
            return f"{'Did not run' if status == 'denied' else 'Ran'} {one_line(command)}{why}"
        case ev.FilesChanged():
            return changed_text(event)
        case ev.WriteIntended():
            what = files_text(event.intended) if event.intended else "the workspace"
            return (
                f"Saved {what} before a write"
                if event.intended or event.snapshot
                else f"Saw writes to {files_text(event.made)}"
            )
        case ev.NothingChanged():
            return "No file was changed"
        case ev.MoveStarted():
            return f"About to change {files_text(event.steps)}, for {_PURPOSES[event.purpose]}"
        case ev.ControlEnded(agent, kept) if kept:
            return f"{agent}'s edits to {', '.join(kept)} are not back, as you changed those lines"
        case ev.ControlEnded():
            return f"Put {event.agent}'s edits to tests and settings back"
        case ev.EditsHeld():
            return held_text(event)
        case ev.MergedBack():
            return merged_text(event)
        case ev.UsageReported():
            return _usage(event)
        case ev.CheckFinished():
            return _check(event)
        case ev.AttemptFinished():
            return _attempt(event)
        case ev.RolledBack():
            way_back = f". {_WAY_BACK}" if event.restored else ""
            return moved_text(f"Rolled back {event.agent}'s edits", event, way_back)
        case ev.TryRolledBack():
            text = f"Try {event.number} missed{f', as {event.reason}' if event.reason else ''}"
            return (
                moved_text(f"{text}. Rolled back its edits", event)
                if event.restored or event.kept
                else text + left_alone(event)
            )
        case ev.EvidenceShown():
            return f"Showing {event.agent} {one_line(', '.join(event.places), 300) or 'some code'}"
        case ev.ModelTold():
            return f"Told {event.agent}: {one_line(event.text)}"
        case ev.FaultTraced(tests, lines):
            return f"Traced {counted(tests, 'test')}, and ranked {counted(lines, 'line')}"
        case ev.PatchTried():
            return f"Trying the patch in {event.adviser}'s advice"
        case ev.Undone():
            return moved_text(f"Undid {event.agent}'s edits of turn {event.of_turn}", event)
        case ev.Restored():
            return moved_text(f"Restored {event.agent}'s edits of turn {event.of_turn}", event)
        case ev.PrivateRead():
            return f"Read a private file: {', '.join(event.files)}"
        case ev.Compacted():
            sizes = f"from about {event.tokens_before:,} to {event.tokens_after:,} tokens"
            return f"Shortened the conversation {sizes}, for {event.agent}'s {event.window:,}"
        case ev.TurnFinished():
            return _turn(event)
        case ev.Unknown():
            return f"{event.name} {event.fields}"
        case _:
            assert_never(event)


def is_notice(event: ev.Event | ev.Unknown) -> bool:
    """Whether a live surface shows an event's line. Messages, tools and diffs are shown apart."""
    match event:
        case ev.RouteDecided():
            return event.leg.via != "default"
        case ev.AttemptFinished():
            return event.outcome == "declined" or bool(event.tests_changed)
        case ev.HookRan("prompt", "denied" | "failed") | ev.PermissionDenied(reason="hook"):
            return False  # The turn's last message gives the hook's reason.
        case ev.HookRan():
            return event.outcome != "passed" or bool(event.notice)
        case ev.EditsHeld():
            return not event.merging
        case ev.FilesChanged():
            return any(c.author == "unknown" and not c.is_folder for c in event.changes)
        case ev.ControlEnded():
            return bool(event.kept)
        case ev.MergedBack():
            return bool(event.conflicts or event.left)
        case ev.AnswerIgnored():
            return event.reason == "too_fast"
        case ev.TurnFinished():
            return event.outcome != "done" or event.verified is not None
        case _:
            return isinstance(event, _ALWAYS_NOTICES)


def _rewound(event: ev.Rewound) -> str:
    which = f"{counted(len(event.turns), 'turn')}, to before turn {event.turns[0]}"
    sticky = " Escalation is no longer sticky." if event.ends_sticky else ""
    return f"Rewound {which}.{sticky} What has left this machine stays sent"


def _hook(ran: ev.HookRan) -> str:
    said = one_line(" ".join(filter(None, (ran.said, ran.notice))), 600)
    text = f"Your {ran.on} hook {ran.outcome} ({one_line(ran.command, 60)})"
    return f"{text}: {said}" if said else text


def _usage(usage: ev.UsageReported) -> str:
    tokens = (f"{n:,}" if n is not None else "?" for n in (usage.input_tokens, usage.output_tokens))
    cost = "" if usage.cost_usd is None else f", ${usage.cost_usd:.4f}"
    return "{} used {} tokens in, {} out{}".format(usage.agent, *tokens, cost)


def _check(check: ev.CheckFinished) -> str:
    failure = _STOPPED[check.overrun] if check.exit_code is None else "failed"
    when = "without the edits to tests" if check.phase == "control" else f"{check.phase} the work"
    return f"Check {'passed' if check.passed else failure} {when}: {one_line(check.command)}"


def _attempt(end: ev.AttemptFinished) -> str:
    if end.outcome == "declined":
        return wording.declined(end)
    text = f"{end.agent} finished" if end.outcome == "done" else f"{end.agent} failed: {end.reason}"
    if end.tests_changed:
        text += f", and changed tests: {', '.join(end.tests_changed)}"
    return text


def _turn(end: ev.TurnFinished) -> str:
    if end.outcome != "done":
        return end.message or end.outcome.capitalize()
    if end.verified is None:
        return "Done"
    if end.verified:
        return "Done and verified: the check failed before, and passes now"
    return end.unverified_reason or "Done, but not verified"


def request_stopped(event: ev.RequestStopped) -> str:
    return (
        f"sayso stopped a request to {event.destination}, as it holds private text from "
        f"{', '.join(event.files) or 'a file'}. Take that text out of the files that are not "
        "private. If it is no secret, put it in one such as .env.example and start a new session."
    )
