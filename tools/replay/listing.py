"""One row for each session."""

from msgspec import Struct

from ...core.text import one_line, size_text
from ...events import EgressContinued, EgressStarted, SessionStarted, TurnFinished, TurnStarted
from .logs import Log
from .tables import short_time, table


class Summary(Struct):
    session: str
    started: str = ""
    updated: str = ""
    workspace: str = ""
    title: str = ""
    """The start of the first prompt."""
    turns: int = 0
    outcome: str | None = None
    """How the last finished turn ended."""
    bytes: int = 0
    """Sent off the machine."""


def summarise(log: Log) -> Summary:
    summary = Summary(log.session)
    for record in log.records():
        summary.updated, summary.turns = record.at, max(summary.turns, record.turn)
        match event := record.event:
            case SessionStarted():
                summary.started, summary.workspace = record.at, event.workspace
            case TurnStarted() if not summary.title:
                summary.title = one_line(event.prompt, 60)
            case TurnFinished():
                summary.outcome = event.outcome
            case EgressStarted() | EgressContinued():
                summary.bytes += event.bytes
            case _:
                pass
    return summary


def listing_text(summaries: list[Summary]) -> str:
    if not summaries:
        return "There are no sessions yet."
    cells = (
        (
            s.session,
            short_time(s.updated),
            str(s.turns),
            s.outcome or "",
            size_text(s.bytes),
            s.title,
        )
        for s in summaries
    )
    return table(("Session", "Updated (UTC)", "Turns", "Outcome", "Sent", "First prompt"), cells)
