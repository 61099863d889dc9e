"""Which rows `ledger`, `stats` and `report` count."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from ...config.ages import log_time, parse_age
from ...events import SaysoError


@dataclass(frozen=True, slots=True)
class Scope:
    """The period and the agent that a report is about. Times are as in a log, and sort as text."""

    since: str | None = None
    agent: str | None = None
    until: str | None = None
    """The first moment that is left out."""

    def covers(self, at: str, agents: Iterable[str]) -> bool:
        if (self.since and at < self.since) or (self.until and at >= self.until):
            return False
        return self.agent is None or self.agent.casefold() in map(str.casefold, agents)


def scope_of(since: str | None, agent: str | None, until: str | None = None) -> Scope:
    now = datetime.now(UTC)
    start = None if since is None else parse_since(since, now)
    end = None if until is None else parse_since(until, now, "--until")
    if start and end and end <= start:
        raise SaysoError(
            "--until must come after --since. It is the first moment that is left out."
        )
    return Scope(start, agent, end)


def parse_since(text: str, now: datetime, option: str = "--since") -> str:
    try:
        return log_time(_moment(text.strip(), now))
    except (ValueError, OverflowError) as error:
        raise SaysoError(
            f"Cannot use {option} {text!r}: {error}. Give a date (2026-03-01), a date and time"
            " (2026-03-01T14:30, in UTC unless it has an offset) or an age (7d, 12h, 30m)."
        ) from error


def _moment(text: str, now: datetime) -> datetime:
    if re.fullmatch(r"\d+[a-zA-Z]", text):
        return now - parse_age(text)
    # Left to itself, fromisoformat reads the offset in 2026-03-01+02:00 as a time of day.
    if not re.fullmatch(r"\d{4}-\d\d-\d\d([T ].+)?", text.upper()):
        raise ValueError("it is neither an ISO date nor an age with a unit")
    moment = datetime.fromisoformat(text.upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
