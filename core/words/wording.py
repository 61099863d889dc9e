"""The words for routes, questions and endings, written once for every surface and for replay.

What these functions return may quote a model or a file. Whoever shows it makes it printable.
"""

from collections.abc import Mapping, Sequence
from typing import Final

from ... import events as ev
from ...events.values import WHOLE_PROJECT
from ..limits import why_no_standing_grant
from ..text import counted, one_line, size_text

DAILY_GIT: Final = "git add, commit, switch and stash"
VIA: Final[dict[ev.Via, str]] = {
    "order": "you ordered it for this turn",
    "pin": "the session is pinned to it",
    "rule": "the rule for this task starts with it",
    "sticky": "an earlier turn escalated, and escalation is sticky",
    "keyword": "the prompt holds one of the router's keywords",
    "size": "the prompt is above the router's size threshold",
    "default": "it is the primary",
    "outage": "the first choice is unavailable",
    "model": "the model asked to escalate",
    "chain": "it is next in the rule's chain",
    "consult": "it is asked for advice, with no tools and no workspace",
    "advice": "it tries with that advice",
}
SKIP: Final[dict[ev.Blocked | ev.Unavailable, str]] = {
    "local_only": "is blocked by local_only",
    "deny_agents": "is blocked by deny_agents",
    "policy": "is blocked by a policy",
    "archive": "is blocked, as the archive that must witness it is away",
    "not_configured": "is not configured",
    "not_installed": "is not installed",
    "outdated": "is too old",
    "no_key": "has no API key",
    "unreachable": "is unavailable",
}
CAUSE: Final[dict[ev.Cause, str]] = {
    "gave_up": "it gave up",
    "check_failed": "the check failed",
    "no_change": "it changed nothing",
    "stuck": "it was stuck",
    "context": "it ran out of context",
    "crashed": "it crashed",
    "timed_out": "it timed out",
    "rate_limited": "it was rate limited",
}
_SEND: Final[dict[ev.Send, str]] = {
    "conversation": "",
    "task": "the task only",
    "files": "only some files",
    "advice": "advice only",
}
DENIAL: Final[dict[ev.Denial, str]] = {
    "answered": "the answer was No",
    "nobody": "there was nobody to ask",
    "timeout": "nobody answered in time",
    "cancelled": "the turn was cancelled",
    "withdrawn": "the question is no longer needed",
    "crashed": "sayso stopped before anyone answered",
    "hook": "a hook of yours denied it",
}
_TITLE: Final[dict[ev.RequestKind, str]] = {
    "egress": "Send this off the machine, to {agent}?",
    "shell": "Let {agent} run a command?",
    "check": "Run the check that this repository suggests?",
    "read": "Let {agent} read outside the workspace?",
    "write": "Let {agent} write to this path?",
    "tool": "Let {agent} use this tool?",
    "git": "Let {agent} write to git?",
    "edit": "Apply this edit of {agent}'s?",
    "port": "Let the sandbox connect to this port?",
    "folder": "Let the sandbox write here?",
}
_SUBJECT: Final[dict[ev.RequestKind, str]] = {
    "shell": "Command",
    "check": "Command",
    "port": "Port",
    "folder": "Path",
    "read": "Path",
    "write": "Path",
    "git": "Command",
    "edit": "Diff",
}
_LASTS_FOR: Final[dict[ev.RequestKind, str]] = {
    "egress": "connections to {}",
    "shell": "commands that start with {}",
    "tool": "calls of {}",
    "git": DAILY_GIT,
    "read": "reads below {}",
    "write": "writes below {}",
    "port": "commands' connections to localhost:{}",
    "folder": "commands' writes to {}",
}
_AUTO_APPROVAL: Final = {
    "avante": "In avante.nvim, set behaviour.auto_approve_tool_permissions = false",
    "codecompanion": "In CodeCompanion, turn YOLO mode off with gty",
    "toad": "Toad has no automatic approval, so a key that was pressed early may have answered",
    "zed": "Update Zed, which no longer approves for an external agent",
    "acpx": "Run acpx without --approve-all",
}
_NO_MODEL: Final = "There is no local model yet."
HUMAN_MS: Final = 300
"""The least time in which a person can read a question and answer it."""


def sentence(text: str) -> str:
    text = text.strip()
    return text if not text or text[-1] in ".!?" else f"{text}."


def table_of(agent: str) -> str:
    """An agent's config table, named for advice. Merely writing Claude's is a standing grant."""
    keep_asking = ' (with `consent = "ask"`, or that table is a standing grant)'
    return f"[agents.{agent}]{keep_asking if agent == 'claude' else ''}"


def egress_reason(policy: ev.Policy, leg: ev.Leg, detail: str) -> str:
    """Why a turn wants a leg's agent. `detail` is what the previous agent or the probe said."""
    why = VIA[leg.via]
    if leg.via == "outage" and leg.role == "escalation":
        why = "the primary is unavailable"
    parts = [why[0].upper() + why[1:], detail]
    if leg.role == "escalation" and policy.implicit:
        parts.append("No escalation agent is configured, and Claude is only the default")
    if line := why_no_standing_grant(policy):
        parts.append(f"No standing grant applies. {line}")
    return " ".join(sentence(part) for part in parts if part)


def question_title(request: ev.PermissionRequest) -> str:
    if request.kind == "egress" and request.leg is None:
        if request.hosts and not request.subject:
            return f"Let {request.agent} connect to {request.destination}?"
        return f"Let {request.agent} reach off the machine, for one call?"
    if request.leg and request.leg.round > 1:
        return f"Send {request.agent}, which is off the machine, what it asks to see?"
    if request.leg and request.leg.via == "consult":
        return f"Send this off the machine, to {request.agent}, for advice only?"
    if request.is_interactive:
        return f"Start {request.agent}, which sends what it reads off the machine?"
    if request.opens:
        verb = "see and change" if request.kind == "write" else "see"
        return f"Let {request.agent}, which is off the machine, {verb} this?"
    return _TITLE[request.kind].format(agent=request.agent)


def question_facts(request: ev.PermissionRequest) -> list[tuple[str, str]]:
    """All that a person needs in order to answer, as labelled values."""
    # `printable` would drop a carriage return before a newline, but a shell does not.
    subject = request.subject.replace("\r", "\\r")
    facts = {
        _SUBJECT.get(request.kind, "Call"): subject,
        "Destination": request.destination,
        "Reason": request.reason,
    }
    if request.leg:
        if view := request.view:
            facts["Can read"] = f"{counted(view.files, 'file')}, {size_text(view.size)}"
        facts["Only"] = ", ".join(request.only)
        facts["Size"] = size_of(request)
        if request.repeated:
            facts["Repeats"] = f"{size_text(request.repeated)} of that went in an earlier round."
        facts["Files"] = ", ".join(request.files)
        facts["Withheld"] = ", ".join(request.withheld)
        facts["Scope"] = _scope(request, request.leg)
        if request.budget:
            facts["Budget"] = budget_terms(request.budget, request.folders)
        if request.early:
            facts["Meanwhile"] = "The local tries go on. A yes ends them, and a fix withdraws this."
        if request.left_out_before:
            facts["Left out"] = "It may hold text that you took out of an earlier handoff."
    elif request.hosts:
        facts["Scope"] = "A yes lasts until the call or the program ends, and covers no other host."
    elif request.kind in ("port", "folder"):
        facts["Scope"] = "A yes lasts for this turn, for local agents' commands and the check."
    elif request.kind == "git" and not request.once:
        facts["Scope"] = f"A yes also covers {DAILY_GIT}, for this turn."
    if request.scopes:
        facts["Always"] = f"Would cover {lasts_for(request.kind, request.scopes)}, this session."
    if request.project:
        facts["In project"] = "Would save that in your config, for local agents in this folder."
    if request.adds:
        facts["It adds"] = ", ".join(request.adds)
    if request.kind == "egress":
        facts["Traffic"] = _traffic(request)
    if request.resumes:
        facts["Resumes"] = "Its own earlier conversation goes again too, beyond this text."
    if request.private_read:
        facts["Private"] = f"This session has read {', '.join(request.private_read)}."
    if request.spent_usd is not None:
        facts["Spent"] = (
            f"${request.spent_usd:g} so far, and max_cost_usd is {request.max_cost_usd:g}."
        )
        if request.spent_usd >= (request.max_cost_usd or 0) and not request.once:
            facts["Scope"] = f"A yes covers {request.agent} until it next reports a cost."
    if request.is_interactive:
        facts |= {"Reason": "", "Size": "", "Scope": "A yes lasts until it exits, or you /revoke."}
    if request.reads_private:
        facts["Warning"] = "sayso cannot keep it from reading private or unticked files."
    if request.view and request.only:
        facts["Note"] = (
            "It can read and send those files and the system's programs. Any other file is a "
            "question, and its lines are taken out of the check's output."
        )
    elif request.view:
        facts["Note"] = (
            "It can read and send those files, their dependencies and the system's programs. "
            "Private and ignored files and git's history are left out."
        )
    elif request.reads_workspace:
        facts["Note"] = "It can then read more of the workspace, and send that too."
    return [(label, value) for label, value in facts.items() if value]


def lasts_for(kind: ev.RequestKind, scopes: Sequence[str]) -> str:
    named = " or ".join(f"`{scope}`" if kind == "shell" else scope for scope in scopes)
    return _LASTS_FOR.get(kind, "{}").format(named)


def rule_text(rule: ev.ProjectRule) -> str:
    return lasts_for(rule.kind, [rule.scope])


def _auto_approval(client: str | None) -> str:
    """How to turn off an editor's automatic approval. avante.nvim gives no name."""
    name = (client or "avante").lower()
    known = (advice for each, advice in _AUTO_APPROVAL.items() if each in name)
    return sentence(next(known, f"Turn off {client}'s automatic approval"))


def too_fast(ignored: ev.AnswerIgnored) -> str:
    return (
        "The editor's Yes came too fast for a person, so it does not count. "
        f"{_auto_approval(ignored.client)} Only a script should set may_approve_egress = true."
    )


def size_of(request: ev.PermissionRequest) -> str:
    return f"{size_text(request.size)}, {counted(request.file_count, 'file')}"


def _scope(request: ev.PermissionRequest, leg: ev.Leg) -> str:
    if leg.via == "consult":
        covered = "this text and the budget" if request.budget else "this one text"
        return f"A yes covers {covered}. {request.agent} gets no tools and no workspace."
    if request.once:
        return f"A yes covers {request.agent} for this turn only."
    scope = f"A yes covers {request.agent} until this session ends or you /revoke."
    return f"{scope} Later prompts go there too, until /auto." if request.sticks else scope


def budget_text(size: int, folders: Sequence[str]) -> str:
    where = "the whole project" if WHOLE_PROJECT in folders else ", ".join(folders)
    return f"{size_text(size)} more from {where}" if where else f"{size_text(size)} more"


def budget_terms(size: int, folders: Sequence[str]) -> str:
    return (
        f"If it asks, up to {budget_text(size, folders)} goes with no question, in this turn. "
        "Each round repeats the earlier ones, and that counts."
    )


def offered(offer: ev.Offer) -> str:
    """The label of the button for another yes. It names no path."""
    if size := offer.choice.budget:
        is_whole = WHOLE_PROJECT in offer.folders
        where = offer.folders if is_whole else [counted(len(offer.folders), "path")]
        return f"With a budget ({budget_text(size, where)})"
    name = _SEND[offer.choice.send] or "this turn only"
    name = f"only {counted(len(offer.only), 'file')}" if offer.only else name
    return f"{name.capitalize()} ({size_text(offer.size)})"


def offer_facts(offers: Sequence[ev.Offer]) -> list[tuple[str, str]]:
    """The paths behind the buttons, for a surface on which a button answers at once."""
    return [
        (
            offered(each),
            budget_terms(each.choice.budget, each.folders)
            if each.folders
            else f"It can read {', '.join(each.only)}, in this turn. Any other file is a question.",
        )
        for each in offers
        if each.only or each.folders
    ]


def _traffic(request: ev.PermissionRequest) -> str:
    if not request.measured:
        return sentence(
            "Not measured" + (f", as {request.unmeasured}" if request.unmeasured else "")
        )
    if not request.hosts:
        return "Measured and logged. Each host is a question of its own."
    return f"Measured and logged, to {', '.join(request.hosts)}."


def decided(decision: ev.PermissionApproved | ev.PermissionDenied) -> str:
    who = f"{decision.surface} ({decision.client})" if decision.client else decision.surface
    if isinstance(decision, ev.PermissionApproved):
        lasts = "in this project" if decision.in_project else "this session"
        chosen = [
            _SEND[decision.send] or ("this turn only" if decision.once else ""),
            one_line(", ".join(decision.only), 300),
            f"without {one_line(', '.join(decision.without), 300)}" if decision.without else "",
            "edited" if decision.edited else "",
            f"and {budget_text(decision.budget, decision.folders)}" if decision.budget else "",
            f"always, {lasts}" if decision.always else "",
        ]
        return ", ".join([f"Approved on {who}", *filter(None, chosen)])
    if decision.reason == "withdrawn":
        return f"Withdrawn: {DENIAL[decision.reason]}"
    note = f": {one_line(decision.note, 300)}" if decision.note else ""
    return f"Denied on {who}{note}" if decision.surface else f"Denied: {DENIAL[decision.reason]}"


def denied(policy: ev.Policy, leg: ev.Leg, denial: ev.PermissionDenied) -> str:
    if leg.round > 1:
        return f"{leg.agent} gave no advice, and nothing more was sent: {DENIAL[denial.reason]}."
    if denial.reason in ("answered", "hook"):
        return f"Nothing was sent to {leg.agent}: {DENIAL[denial.reason]}."
    text = f"Refused to send to {leg.agent}: it needs a yes, and {DENIAL[denial.reason]}."
    if leg.via == "consult":
        return f"{text} No config allows advice in advance. Run on a terminal to be asked."
    if leg.role == "rule":
        return f"{text} A rule routes, but does not consent. Run on a terminal to be asked."
    if leg.role == "chosen":
        return f"{text} Naming an agent does not consent. Run on a terminal to be asked."
    if leg.role == "escalation" and policy.implicit:
        fix = "or set escalation_agent in your config to allow it in advance"
        return f"{text} Run on a terminal to be asked, {fix}."
    key = "escalation_agent" if leg.role == "escalation" else "primary"
    return f"{text} As your {key} it has no standing grant now. Run on a terminal to be asked."


def unavailable(policy: ev.Policy, found: ev.AgentInspected) -> str:
    """The detail of a skip. A primary with no model file is what a first run meets."""
    if found.agent != policy.primary or policy.agents[found.agent].kind != "embedded":
        return found.detail
    return (
        f"{_NO_MODEL} {found.detail} Or start Ollama, llama.cpp or LM Studio with a model that"
        " supports tools: sayso finds it if no primary is configured."
    )


def lacks_model(skip: ev.CandidateSkipped | None) -> bool:
    return skip is not None and skip.detail.startswith(_NO_MODEL)


def skipped(skip: ev.CandidateSkipped) -> str:
    if lacks_model(skip):
        return skip.detail
    return f"{skip.agent} {SKIP[skip.reason]}{f': {skip.detail}' if skip.detail else ''}"


def declined(end: ev.AttemptFinished) -> str:
    reason = f": {one_line(end.reason, 300)}" if end.reason else ""
    how = "failed" if end.outcome == "error" else f"declined ({end.cause})"
    return f"{end.agent} {how}{reason}"


def exhausted(
    policy: ev.Policy,
    legs: Sequence[ev.Leg],
    ends: Mapping[ev.Leg, ev.AttemptFinished],
    skips: Mapping[str, ev.CandidateSkipped],
) -> str:
    """What became of each agent that a turn could have used."""
    parts = [
        skipped(skips[leg.agent]) if leg.agent in skips else declined(ends[leg]) for leg in legs
    ]
    skip = skips.get(policy.escalation)
    is_missing = skip is not None and skip.reason == "not_installed"
    if legs[-1].role == "escalation" and policy.implicit and is_missing:
        if legs[-1].via == "outage" and lacks_model(skips.get(policy.primary)):
            return f"{parts[0]} Claude Code, which could stand in, is not installed."
        parts.append(
            "To escalate to another agent, set escalation_agent in your config, and "
            '`consent = "ask"` on that agent, or it gets a standing grant'
        )
    return " ".join(map(sentence, dict.fromkeys(parts)))
