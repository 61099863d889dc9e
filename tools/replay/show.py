"""`sayso replay show`: a session as a timeline, or its state just after one event."""

import json
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Final, cast

import msgspec
from msgspec import Struct
from rich.cells import chop_cells

from ... import events as ev
from ...core.state.conversation import size_of
from ...core.state.session import State
from ...core.text import counted, one_line, printable, size_text
from ...core.words import wording
from ...core.words.narration import narrate
from ...events.codec import EVENT_TYPES, Row, content_fields, tag_of
from ...store.jsonl import to_line
from ...store.reader import record_of
from .logs import Log

_WIDE: Final = 100
"""On a terminal narrower than this, a column of types would leave too little room for text."""
_MAX_APPROVALS: Final = 100
_GUTTER: Final = "      | "


def types_named(names: Iterable[str], log: Log) -> set[str]:
    """The types that `--type` names. A log from a later version may hold some that are new."""
    wanted = {part.strip().lower() for name in names for part in name.split(",")}
    known = {_plain(tag): tag for tag in EVENT_TYPES}
    rows = log.rows()
    for name in sorted(wanted):
        while _plain(name) not in known:
            if (row := next(rows, None)) is None:
                [nearest] = get_close_matches(name, list(known.values()), n=1, cutoff=0)
                raise ev.SaysoError(f"There is no event type {name!r}. Did you mean {nearest}?")
            known[_plain(row.type)] = row.type
    return {known[_plain(name)] for name in wanted}


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def of_turn(rows: Iterable[Row], turn: int, session: str) -> Iterator[Row]:
    last = 0
    for row in rows:
        last = max(last, row.turn)
        if row.turn == turn:
            yield row
    if last < turn:
        raise ev.SaysoError(f"Session {session} has no turn {turn}. It has {last}.")


def json_entry(log: Log, row: Row) -> str:
    record_of(row)  # An event that cannot be read is damage here too.
    # ASCII only, so that no control character gets through.
    return json.dumps(json.loads(to_line(row)) | log.origin_fields)


def timeline(
    records: Iterable[ev.Record], *, full: bool = False, width: int | None = None
) -> Iterator[str]:
    """The lines for each event. With no width nothing is wrapped, so grep finds a whole event."""
    turn = day = None
    for record in records:
        if (record.turn, record.at[:10]) != (turn, day):
            title = f"Turn {record.turn}" if record.turn else "Session"
            gap = "" if turn is None else "\n"
            turn, day = record.turn, record.at[:10]
            yield printable(f"{gap}{title}, {day} UTC")
        text = _headline(record)
        lead = f"{record.seq:>4}  {record.at[11:19]}  "
        if width is None or width >= _WIDE:
            lead += f"{one_line(tag_of(record.event)):<19}  "
        lead = printable(lead)
        if width is None:
            yield lead + text
        else:
            lines = textwrap.wrap(text, max(width - len(lead), 20), break_on_hyphens=False)
            yield lead + f"\n{' ' * len(lead)}".join(lines)
        if full:
            yield from _content(record.event, text, width)


def _headline(record: ev.Record) -> str:
    text = one_line(narrate(record.event), 400)
    if isinstance(record.event, ev.PermissionApproved):
        text += " (history: not in force)"
    if record.erased:
        text += " [content erased]"
    return printable(text)


def _content(event: ev.Event | ev.Unknown, headline: str, width: int | None) -> Iterator[str]:
    """The free text that the headline lacks, behind a gutter so that none passes for an event."""
    names = ("fields",) if isinstance(event, ev.Unknown) else content_fields(type(event))
    for name in (name for name in names if name != "delta"):  # `replay sent` unpacks that.
        text = printable("\n".join(_texts(getattr(event, name)))).rstrip("\n")
        if text in headline or text == "{}":
            continue
        yield f"      {name}:"
        for line in text.split("\n"):
            room = width and max(width - len(_GUTTER), 20)
            pieces = chop_cells(line.expandtabs(4), room) if room and line else [line]
            yield from (_GUTTER + piece for piece in pieces)


def _texts(value: object) -> Iterator[str]:
    match value:
        case str():
            yield value
        case ev.FileChange():
            yield value.path
        case tuple():
            for item in cast("tuple[object, ...]", value):
                yield from _texts(item)
        case _:
            yield msgspec.json.encode(value).decode()


class PastApproval(Struct):
    seq: int
    at: str
    request: str
    kind: ev.RequestKind | None
    agent: str | None
    surface: str
    client: str | None
    in_force: bool = False
    """Always false, since an approval holds only in the process that received it."""


class ConversationSize(Struct):
    """The size of the finished turns that a live session would hold."""

    turns: int
    entries: int
    characters: int


class StateSnapshot(Struct):
    session: str
    seq: int
    at: str
    event: str
    turn: int | None
    """The number of the open turn, or null. `leg` is where that turn stands."""
    leg: ev.Leg | None
    pin: ev.Target | None
    sticky: bool
    task: str | None
    check: str | None
    local_only: bool
    open_requests: list[ev.PermissionRequest]
    """The `permission_request` events that have no answer yet."""
    unfinished_tools: list[ev.ToolStarted]
    """The `tool_started` events that have no result yet."""
    lapsed_grants: list[str]
    """The agents whose standing grants have ended."""
    bytes_sent: int
    conversation: ConversationSize
    past_approvals: list[PastApproval]
    """The latest 100 approvals."""
    earlier_approvals: int
    """How many approvals came before those that are listed."""


def snapshot(log: Log, seq: int) -> StateSnapshot:
    """A session's state just after one event, by the same fold as a live session's."""
    state, last = State(), None
    approvals, approved = deque[PastApproval](maxlen=_MAX_APPROVALS), 0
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
