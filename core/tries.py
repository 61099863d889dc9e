"""Whether an attempt starts afresh, when a try has not made the check pass."""

import re
from typing import Final

from ..events import FileChange
from ..patterns import regex
from .endings import Declined, Done, Ending, is_test_file
from .turn import Attempt, Turn

_RUNNER_SETTINGS: Final = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini")
_RUNNER_SCRIPT: Final = regex(r"(.*(test|check|verify).*|ci)\.sh", re.IGNORECASE)
"""Any other script that the check names may be the very one to fix."""
_MAY_GO_BETTER: Final = ("stuck", "check_failed", "no_change")


def allowed(turn: Turn, usual: int) -> int:
    """`usual` is the engine's own choice, if the user made none. Off the machine, a try costs."""
    if turn.check is None or turn.leaves_machine or turn.leg.via == "consult":
        return 1
    rule = turn.route.rule
    return (rule and rule.tries) or turn.route.policy.tries or usual


def may_go_better(ending: Ending) -> bool:
    """An outage, a crash or the model's own call for help is not mended by trying again."""
    return isinstance(ending, Done) or (
        isinstance(ending, Declined) and ending.cause in _MAY_GO_BETTER
    )


def edits_to_keep(turn: Turn) -> Attempt | None:
    """The declined attempt whose edits should stay, if the turn ends here."""
    last = next(reversed(turn.worked), None)
    if not (turn.route.signals.keeps_edits and last and last.tried and last.changes):
        return None
    has_failed = last.tried.cause == "check_failed" or last.has_failed_check
    return None if has_failed or last.is_kept else last


def could_cheat(change: FileChange, command: str) -> bool:
    """A new test cannot make the old ones pass, but a runner's settings can."""
    name = change.path.rpartition("/")[2]
    is_script = name in command and _RUNNER_SCRIPT.fullmatch(name) is not None
    return (
        is_script
        or name in _RUNNER_SETTINGS
        or (is_test_file(change.path) and change.before is not None)
    )
