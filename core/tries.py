"""Whether an attempt starts afresh after a try, and how long a try's check may make no progress."""

from typing import Final

from ..events import CheckFinished
from .endings import Declined, Done, Ending
from .turn import Attempt, Turn

_MAY_GO_BETTER: Final = ("stuck", "check_failed", "no_change")
_TIMES_THE_FIRST: Final = 3
_HASTE: Final = 6


def is_last(turn: Turn, usual: int, ending: Ending | None = None) -> bool:
    """`usual` is the engine's own number of tries, for a user who has set none.

    Off the machine a try costs. An outage, a crash or a call for help is not mended by another.
    """
    attempt, rule = turn.attempts[-1], turn.route.rule
    if turn.check is None or turn.leaves_machine or attempt.is_consult or attempt.has_opened_git:
        return True
    is_miss = isinstance(ending, Declined) and ending.cause in _MAY_GO_BETTER
    if not (ending is None or isinstance(ending, Done) or is_miss):
        return True
    return attempt.misses + 1 >= ((rule and rule.tries) or turn.route.policy.tries or usual)


def stall_limits(first: CheckFinished, stall_s: float, *, is_hasty: bool) -> tuple[float, float]:
    """How long a check may compute, and how long it may sleep, with no sign of progress.

    It is hasty while other tries are left, since one that is cut short can be taken up again.
    """
    known_s = _TIMES_THE_FIRST * first.took_ms / 1000 if first.exit_code is not None else 0
    return max(stall_s / _HASTE if is_hasty else stall_s, known_s), max(2 * stall_s, known_s)


def edits_to_keep(turn: Turn) -> Attempt | None:
    """The declined attempt whose edits should stay, if the turn ends here."""
    last = next(reversed(turn.worked), None)
    if not (turn.route.signals.keeps_edits and last and last.tried and last.changes):
        return None
    has_failed = last.tried.cause == "check_failed" or last.has_failed_check
    return None if has_failed or last.is_kept else last
