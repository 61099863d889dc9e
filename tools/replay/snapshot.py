"""The state just after one event, by the same fold as a live session's."""

from collections import deque
from typing import Final

from msgspec import Struct

from ... import events as ev
from ...core.state.conversation import size_of
from ...core.state.session import State
from ...core.text import counted, one_line, printable, size_text
from ...core.words import wording
from ...events.codec import tag_of
from .logs import Log

MAX_APPROVALS: Final = 100


class PastApproval(Struct):
    seq: int
    at: str
    request: str
    kind: ev.RequestKind | None
    agent: str | None
    surface: str
    client: str | None
    in_force: bool = False
    """Always false: an approval holds only in the process that received it."""


class ConversationSize(Struct):
    """Of the finished turns that a live session would hold."""

    turns: int
    entries: int
    characters: int


class StateSnapshot(Struct):
    session: str
    seq: int
    at: str
    event: str
    turn: int | None
    """The turn that is open."""
    leg: ev.Leg | None
    pin: ev.Target | None
    sticky: bool
    task: str | None
    check: str | None
    local_only: bool
    open_requests: list[ev.PermissionRequest]
    unfinished_tools: list[ev.ToolStarted]
    lapsed_grants: list[str]
    bytes_sent: int
    conversation: ConversationSize
    past_approvals: list[PastApproval]
    earlier_approvals: int
    """How many came before those that are listed."""


def snapshot(log: Log, seq: int) -> StateSnapshot:
    state, last = State(), None
    approvals, approved = deque[PastApproval](maxlen=MAX_APPROVALS), 0
    for last in log.records():
        if isinstance(yes := last.event, ev.PermissionApproved):  # The fold keeps no approval.
            asked = state.requests.get(yes.request)
            kind, agent = (asked.kind, asked.agent) if asked else (None, None)
            approvals.append(
                PastApproval(last.seq, last.at, yes.request, kind, agent, yes.surface, yes.client)
            )
            approved += 1
        state.apply(last)
        if last.seq == seq:
            break
    turn = state.turn
    if not last or last.seq != seq:
        raise ev.SaysoError(
            f"Session {log.session} has no event {seq}. Its last is {last.seq if last else 0}."
        )
    attempts = turn.attempts if turn else []
    sizes = list(map(size_of, state.conversation))
    return StateSnapshot(
        session=log.session,
        seq=seq,
        at=last.at,
        event=tag_of(last.event),
        turn=turn.number if turn else None,
        leg=turn.leg if turn else None,
        pin=state.pin,
        sticky=state.sticky,
        task=state.task,
        check=state.check,
        local_only=state.local_only,
        open_requests=list(state.requests.values()),
        unfinished_tools=[tool for attempt in attempts for tool in attempt.open_tools.values()],
        lapsed_grants=sorted(state.lapsed),
        bytes_sent=state.sent.bytes,
        conversation=ConversationSize(len(state.conversation.turns), len(sizes), sum(sizes)),
        past_approvals=list(approvals),
        earlier_approvals=approved - len(approvals),
    )


def snapshot_text(state: StateSnapshot) -> str:
    leg, size = state.leg, state.conversation
    earlier = [f"{state.earlier_approvals:,} earlier, then:"] if state.earlier_approvals else []
    fields: dict[str, list[str]] = {
        "Turn": [f"{state.turn}, at {leg.agent}: {wording.VIA[leg.via]}" if leg else "none open"],
        "Pin": [state.pin] if state.pin else [],
        "Sticky": ["yes" if state.sticky else "no"],
        "Task": [state.task] if state.task else [],
        "Check": [state.check] if state.check else [],
        "Local-only": ["yes" if state.local_only else "no"],
        "Open requests": [f"{wording.question_title(r)} {r.subject}" for r in state.open_requests],
        "Unfinished tools": [f"{t.tool or t.kind} {t.subject}" for t in state.unfinished_tools],
        "Lapsed grants": state.lapsed_grants,
        "Sent": [size_text(state.bytes_sent)],
        "Conversation": [f"{counted(size.turns, 'turn')}, {counted(size.characters, 'character')}"],
        "Past approvals": earlier + list(map(_approval_text, state.past_approvals)),
    }
    lines = [f"Session {state.session} after event {state.seq} ({state.event}), {state.at}", ""]
    for label, values in fields.items():
        for index, value in enumerate(values or ["none"]):
            lines.append(f"{'' if index else label:<18}{one_line(value, 400)}")
    return printable("\n".join(lines))


def _approval_text(yes: PastApproval) -> str:
    what = f"{yes.kind}, {yes.agent}" if yes.kind else f"request {yes.request}"
    return f"#{yes.seq} {what}, on {yes.surface} (history: not in force)"
