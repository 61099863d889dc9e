"""The two pictures of a turn, as data: its walk along the chain, and the race for each answer."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from ... import events as ev
from ...core.text import size_text
from ...core.words import wording
from ...core.words.wording import HUMAN_MS

Tone: TypeAlias = Literal["plain", "good", "warn", "bad", "egress"]


class Mark(NamedTuple):
    seq: int
    text: str
    tone: Tone = "plain"


class WalkStop(Struct):
    """One agent on a walk. It has no marks if the turn never reached it."""

    agent: str
    place: ev.Egress | None
    marks: list[Mark] = []


class Lane(Struct):
    """One surface in the race to answer a question, with no mark if it logged no answer."""

    surface: str
    mark: Mark | None = None
    ms: int = 0


class RaceDiagram(Struct):
    opened: ev.Record
    request: ev.PermissionRequest
    lanes: list[Lane]
    decision: Mark | None = None
    ms: int = 0
    approved: bool = False
    too_quick: bool = False

    @property
    def ranking(self) -> list[Lane]:
        return sorted(self.lanes, key=lambda lane: (not lane.mark, lane.ms))

    def percent(self, ms: int) -> int:
        longest = max(1, self.ms, *(lane.ms for lane in self.lanes))
        return max(2, 100 * ms // longest)

    def answer(self, surface: str, mark: Mark, ms: int) -> None:
        """Mark a surface's answer. Surfaces may share a name, answer twice, or join late."""
        for lane in self.lanes:
            if lane.surface == surface and not lane.mark:
                lane.mark, lane.ms = mark, ms
                return
        self.lanes.append(Lane(surface, mark, ms))


def walk(route: ev.RouteDecided, records: Iterable[ev.Record]) -> list[WalkStop]:
    stops: dict[str, WalkStop] = {}
    asked: dict[str, WalkStop] = {}

    def stop(agent: str) -> WalkStop:
        known = route.policy.agents.get(agent)
        return stops.setdefault(agent, WalkStop(agent, known.egress if known else None))

    stop(route.leg.agent)
    for record in records:
        seq = record.seq
        match event := record.event:
            case ev.AgentInspected(forwards=True):
                stop(event.agent).place = "cloud"
            case ev.CandidateSkipped():
                stop(event.agent).marks.append(Mark(seq, f"skipped: {_words(event.reason)}"))
            case ev.PermissionRequest(leg=ev.Leg()):
                asked[event.request] = stop(event.agent)
            case ev.PermissionApproved() if event.request in asked:
                asked[event.request].marks.append(Mark(seq, f"asked: yes on {event.surface}"))
            case ev.PermissionDenied() if event.request in asked:
                why = wording.DENIAL[event.reason]
                asked[event.request].marks.append(Mark(seq, f"asked: {why}", "bad"))
            case ev.EgressStarted(leg=ev.Leg()):
                text = f"sent a {size_text(event.bytes)} handoff, by {event.authority}"
                stop(event.agent).marks.append(Mark(seq, text, "egress"))
            case ev.AttemptStarted(leg, off_machine):
                stop(leg.agent).place = "cloud" if off_machine else "local"
                stop(leg.agent).marks.append(Mark(seq, "tried"))
            case ev.AttemptFinished(unreachable=False):
                text = f"{event.outcome}: {_words(event.cause)}" if event.cause else event.outcome
                stop(event.agent).marks.append(Mark(seq, text, tone_of(event)))
            case ev.EditsHeld(merging=False):
                stop(event.agent).marks.append(Mark(seq, "edits left in its copy"))
            case ev.RolledBack():
                stop(event.agent).marks.append(Mark(seq, "rolled back"))
            case _:
                pass
    for agent in route.rule.chain if route.rule else ():
        stop(agent)
    return list(stops.values())


def races(records: Iterable[ev.Record]) -> list[RaceDiagram]:
    """How the surfaces answered each question. It needs the whole log, as answers may come late."""
    found: dict[str, RaceDiagram] = {}
    for record in records:
        match event := record.event:
            case ev.PermissionRequest():
                found[event.request] = RaceDiagram(record, event, list(map(Lane, event.offered_to)))
            case ev.PermissionApproved() | ev.PermissionDenied() if event.request in found:
                race = found[event.request]
                race.decision = Mark(record.seq, wording.decided(event), tone_of(event))
                race.ms, race.approved = event.waited_ms, isinstance(event, ev.PermissionApproved)
                if event.surface:
                    race.too_quick = race.ms < HUMAN_MS
                    text = f"won: {_answer(race.approved)} after {_duration(race.ms)}"
                    race.answer(event.surface, race.decision._replace(text=text), race.ms)
            case ev.AnswerIgnored() if race := found.get(event.request):
                ms = _elapsed_ms(race.opened, record)
                text = f"{_words(event.reason)}: {_answer(event.approve)}, ignored"
                race.answer(event.surface, Mark(record.seq, text, "warn"), ms)
            case _:
                pass
    return list(found.values())


def tone_of(event: ev.Event | ev.Unknown) -> Tone:
    match event:
        case ev.EgressStarted() | ev.EgressContinued():
            return "egress"
        case ev.HostChosen() | ev.RequestSent() | ev.TunnelOpened():
            return "egress"
        case ev.AttemptFinished(outcome=outcome) | ev.TurnFinished(outcome=outcome):
            return "good" if outcome == "done" else "warn" if outcome == "declined" else "bad"
        case ev.PermissionApproved() | ev.CheckFinished(passed=True):
            return "good"
        case ev.PermissionDenied() | ev.CheckFinished():
            return "bad"
        case ev.PermissionRequest() | ev.AnswerIgnored() | ev.Warned():
            return "warn"
        case _:
            return "plain"


def _words(literal: str) -> str:
    return literal.replace("_", " ")


def _answer(approve: bool) -> str:
    return "Yes" if approve else "No"


def _duration(ms: int) -> str:
    return f"{ms} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def _elapsed_ms(first: ev.Record, last: ev.Record) -> int:
    try:
        elapsed = datetime.fromisoformat(last.at) - datetime.fromisoformat(first.at)
    except (ValueError, TypeError):  # A log from elsewhere can hold any text as a time.
        return 0
    return round(elapsed.total_seconds() * 1000)
