"""Which rows `ledger` and `stats` count."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Final

from ...events import SaysoError

_UNITS: Final = {"d": "days", "h": "hours", "m": "minutes"}


@dataclass(frozen=True, slots=True)
class Scope:
    since: str | None = None
    """In the form of a log's own times, which sort as text."""
    agent: str | None = None

    def covers(self, at: str, agents: Iterable[str]) -> bool:
        if self.since is not None and at < self.since:
            return False
        return self.agent is None or self.agent.casefold() in map(str.casefold, agents)


def scope_of(since: str | None, agent: str | None) -> Scope:
    return Scope(None if since is None else parse_since(since, datetime.now(UTC)), agent)


def parse_since(text: str, now: datetime) -> str:
    try:
        moment = _moment(text.strip(), now).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise SaysoError(
            f"Cannot use --since {text!r}: {error}. Give a date (2026-03-01), a date and time"
            " (2026-03-01T14:30, in UTC unless it has an offset) or an age (7d, 12h, 30m)."
        ) from error
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _moment(text: str, now: datetime) -> datetime:
    if re.fullmatch(r"\d+M", text):
        raise ValueError("M could mean months or minutes")
    if age := re.fullmatch(r"(\d+)([dhm])", text.lower()):
        return now - timedelta(**{_UNITS[age[2]]: int(age[1])})
    # Left to itself, fromisoformat reads the offset in 2026-03-01+02:00 as a time of day.
    if not re.fullmatch(r"\d{4}-\d\d-\d\d([T ].+)?", text.upper()):
        raise ValueError("it is neither an ISO date nor an age with a unit")
    moment = datetime.fromisoformat(text.upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
