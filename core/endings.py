"""How an engine says that it ended, and what sayso makes of that."""

from collections.abc import Sequence
from typing import Final, TypeAlias, assert_never

from msgspec.structs import replace

from ..events import AttemptFinished, Cause, OnCrash, RouteDecided, Value
from ..patterns import regex
from .verdict import Verdict

_TEST_FILE: Final = regex(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$"
    r"|([._](test|spec)|[a-z]Tests?)\.\w+$"
)


class Done(Value, frozen=True):
    """The engine believes that it finished. The check has the last word."""


class Declined(Value, frozen=True):
    cause: Cause
    reason: str = ""
    escalate: bool = False
    """The model called escalate()."""


class Failed(Value, frozen=True):
    message: str
    unreachable: bool = False
    """After retries, and before any output, there was no connection or only a server error."""


Ending: TypeAlias = Done | Declined | Failed


def is_test_file(path: str) -> bool:
    return _TEST_FILE.search(path) is not None


def judge(
    route: RouteDecided,
    agent: str,
    ending: Ending,
    verdict: Verdict | None,
    files: Sequence[str],
    diff: str,
) -> AttemptFinished:
    """Settle an attempt from the engine's own account, the verdict, and what changed."""
    rule = route.rule
    if isinstance(ending, Done):
        if verdict and not verdict.passed:
            ending = Declined("check_failed")
        elif rule and rule.require_change and not files and route.signals.mode != "plan":
            ending = Declined("no_change")

    done = AttemptFinished(
        agent=agent,
        outcome="done",
        diff=diff,
        files=tuple(files),
        tests_changed=tuple(filter(is_test_file, files)),
    )
    if verdict and isinstance(ending, Done):
        done = replace(done, verified=verdict.verified, unverified_reason=verdict.unverified_reason)
    return _settled(done, ending, (rule or route.policy).on_crash)


def judge_advice(agent: str, ending: Ending, reply: str) -> AttemptFinished:
    if isinstance(ending, Done) and not reply:
        ending = Declined("gave_up", "It gave no advice.")
    return _settled(AttemptFinished(agent=agent, outcome="done"), ending, "next")


def _settled(done: AttemptFinished, ending: Ending, on_crash: OnCrash) -> AttemptFinished:
    match ending:
        case Done():
            return done
        case Declined(cause, reason, escalate):
            outcome = "error" if (cause, on_crash) == ("crashed", "stop") else "declined"
            return replace(done, outcome=outcome, cause=cause, reason=reason, escalate=escalate)
        case Failed(message, unreachable):
            return replace(done, outcome="error", reason=message, unreachable=unreachable)
        case _:
            assert_never(ending)
