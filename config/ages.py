"""A length of time as people write it, such as 90d."""

import re
from datetime import UTC, datetime, timedelta
from typing import Final

from ..events import SaysoError

_UNITS: Final = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def parse_age(text: str) -> timedelta:
    if re.fullmatch(r"\d+ ?M", text.strip()):
        raise ValueError("M could mean months or minutes")
    if not (age := re.fullmatch(r"(\d{1,8}) ?([wdhms])", text.strip().lower())):
        raise ValueError("an age is a number and one of the units w, d, h, m and s, such as 90d")
    return timedelta(**{_UNITS[age[2]]: int(age[1])})


def log_time(moment: datetime) -> str:
    """A moment in the form of a log's own times, which sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def time_before(age: str) -> str:
    """The log time that lies this age, such as 90d, before now."""
    try:
        return log_time(datetime.now(UTC) - parse_age(age))
    except (ValueError, OverflowError) as error:
        raise SaysoError(f"Cannot use the age {age!r}: {error}.") from error
