"""A session as a timeline, one line for each event."""

from collections.abc import Iterable, Iterator

from ...core.narration import narrate
from ...core.text import one_line, printable
from ...events import PermissionApproved, Record, RouteDecided
from ...events.codec import tag_of


def timeline(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        if isinstance(record.event, RouteDecided):
            yield f"\nTurn {record.turn}"
        text = one_line(narrate(record.event), 400)
        if isinstance(record.event, PermissionApproved):
            text += " (history: not in force)"
        if record.erased:
            text += " [content erased]"
        yield printable(f"{record.seq:>4}  {record.at[11:19]}  {tag_of(record.event):<19}  {text}")
