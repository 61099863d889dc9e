"""How long to pause before a failed request goes again, and when to give up. No I/O."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

from .server import Timeouts


class Pauses:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._taken = 0

    def next(self, *, asked: float, patient: bool) -> float | None:
        """A server that asks for too long a pause would only refuse an earlier retry."""
        schedule = self._timeouts.overload if patient else self._timeouts.backoff
        if self._taken >= len(schedule) or asked > self._timeouts.retry_after:
            return None
        self._taken += 1
        return max(asked, schedule[self._taken - 1])


def pause_asked(headers: httpx2.Headers) -> float:
    """Retry-After is seconds or a date. A date is held against the server's own clock."""
    given = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", given):
        return float(given)
    now = _date(headers.get("date", "")) or datetime.now(UTC)
    return max(0, ((_date(given) or now) - now).total_seconds())


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC)
