"""`sayso replay list`: one row for each session."""

from ... import events as ev
from ...core.text import one_line, size_text
from ...core.traffic import SentTally
from .logs import Attributed, Log
from .tables import short_time, table, user_text


class Summary(Attributed, omit_defaults=True):
    session: str
    started: str
    updated: str
    workspace: str
    title: str
    """The start of the first prompt."""
    turns: int
    outcome: str | None
    """How the last finished turn ended."""
    bytes: int
    """The bytes that the session sent off the machine."""
    measured: bool = True
    """Present and false if `bytes` holds what engines reported, so that more may have left."""


def summarise(log: Log) -> Summary:
    summary = Summary(
        log.session, started="", updated="", workspace="", title="", turns=0, outcome=None, bytes=0
    )
    sent = SentTally()
    for record in log.records():
        sent.apply(record)
        summary.updated, summary.turns = record.at, max(summary.turns, record.turn)
        match event := record.event:
            case ev.SessionStarted():
                summary.started, summary.workspace = record.at, event.workspace
            case ev.TurnStarted() if not summary.title:
                summary.title = one_line(event.prompt, 60)
            case ev.TurnFinished():
                summary.outcome = event.outcome
            case _:
                pass
    summary.bytes, summary.measured = sent.bytes, sent.is_measured
    return summary


def listing_text(summaries: list[Summary]) -> str:
    if not summaries:
        return "There are no sessions yet."
    cells = (
        (
            s.session,
            s.machine or "",
            user_text(s.user, s.login),
            short_time(s.updated),
            str(s.turns),
            s.outcome or "",
            size_text(s.bytes) + ("" if s.measured else " or more"),
            s.title,
        )
        for s in summaries
    )
    head = ("Session", "Machine", "User", "Updated (UTC)", "Turns", "Outcome", "Sent")
    return table((*head, "First prompt"), cells, optional=("Machine", "User"))
