"""A log as flat rows, one for each attempt and each turn: all that `stats` needs to know."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from ... import events as ev
from ...store.schema import LogError
from .logs import Log
from .totals import add_usage


class AttemptFact(Struct):
    session: str
    turn: int
    at: str
    agent: str
    destination: str | None = None
    """None if nothing left the machine."""
    bytes: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    outcome: ev.AttemptOutcome | None = None
    """None if the log does not show its end."""
    cause: ev.Cause | None = None
    is_call: bool = False
    """No attempt, but a tool call or a check with a network. It counts for its destination."""
    machine: str | None = None
    user: str | None = None
    login: str | None = None


class TurnFact(Struct):
    session: str
    turn: int
    at: str
    agents: Sequence[str] = ()
    """Those that made an attempt."""
    left_machine: bool = False
    outcome: ev.TurnOutcome | None = None
    """None if the log does not show its end."""
    verified: bool | None = None
    machine: str | None = None
    user: str | None = None
    login: str | None = None


Fact: TypeAlias = AttemptFact | TurnFact


def facts(log: Log) -> Iterator[Fact]:
    """Each fact comes once it is final. What was sent before any damage still counts."""
    turn = attempt = damage = None
    reported = False
    try:
        for record in log.records():
            match event := record.event:
                case ev.RouteDecided():
                    yield from filter(None, (attempt, turn))
                    turn, attempt = TurnFact(log.session, record.turn, record.at), None
                case ev.AttemptStarted(leg) if turn:
                    if attempt:
                        yield attempt
                    attempt = AttemptFact(log.session, record.turn, record.at, leg.agent)
                    reported = False
                    turn.agents = (*turn.agents, leg.agent)
                case ev.EgressStarted(leg=None) if turn:
                    turn.left_machine = True
                    where = log.session, record.turn, record.at, event.agent, event.destination
                    yield AttemptFact(*where, event.bytes, is_call=True)
                case ev.EgressStarted() if turn and attempt:
                    turn.left_machine, attempt.destination = True, event.destination
                    attempt.bytes += event.bytes
                case ev.EgressContinued() if attempt:
                    attempt.bytes += event.bytes
                case ev.UsageReported() if attempt:
                    add_usage(attempt, event, first=not reported)
                    reported = True
                case ev.AttemptFinished() if attempt:
                    attempt.outcome, attempt.cause = event.outcome, event.cause
                case ev.TurnFinished() if turn:
                    turn.outcome, turn.verified = event.outcome, event.verified
                case _:
                    pass
    except LogError as error:
        damage = error
    yield from filter(None, (attempt, turn))
    if damage:
        raise damage
