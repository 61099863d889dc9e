"""Which events a live surface tells of, and when."""

from ... import events as ev
from .narration import is_notice


class Notices:
    """Holds a skip back until another agent is tried. If none is, the turn's last word tells it."""

    def __init__(self) -> None:
        self._skips: list[ev.CandidateSkipped] = []

    def due(self, event: ev.Event | ev.Unknown) -> list[ev.Event | ev.Unknown]:
        if isinstance(event, ev.CandidateSkipped):
            self._skips.append(event)
            return []
        if isinstance(event, ev.TurnFinished):
            self._skips.clear()
        if not is_notice(event):
            return []
        skips, self._skips = self._skips, []
        return [*skips, event]
