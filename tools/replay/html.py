"""Pages that load nothing, and the one of a session with its diagrams.

Every value passes through `_shown` and is then escaped. Should that ever fail, the page's content
security policy still lets only its own style and script run, by their hashes.
"""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Final, Literal, NamedTuple, TypeAlias

import msgspec
from jinja2 import Environment, StrictUndefined
from msgspec import Struct

from ... import events as ev
from ...core.text import clip, counted, one_line, printable, size_text
from ...core.words import wording
from ...core.words.narration import narrate
from ...core.words.wording import HUMAN_MS
from ...events.codec import tag_of
from . import sent
from .document import MAX_TEXT_BYTES, ExportedSession
from .ledger import allowed_by, files_text, sent_text, total_text

_DIFF_LINES: Final = {"+++ ": "file", "--- ": "file", "@@": "hunk", "+": "added", "-": "removed"}

Tone: TypeAlias = Literal["plain", "good", "warn", "bad", "egress"]


def render(template: str, **values: object) -> str:
    environment = Environment(
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["tag"] = tag_of
    style = _asset("page.css")
    usual = {"style": style, "style_hash": _hash(style), "counted": counted, "size_text": size_text}
    return environment.from_string(_asset(template)).render(usual | values)


def html_page(document: ExportedSession) -> str:
    races_in: defaultdict[int, list[RaceDiagram]] = defaultdict(list)
    for race in races(document.records):
        races_in[race.opened.turn].append(race)
    script = _asset("page.js")
    return render(
        "page.html",
        document=document,
        races_in=races_in,
        types=sorted({tag_of(record.event) for record in document.records}),
        script=script,
        script_hash=_hash(script),
        allowed_by=allowed_by,
        files_text=files_text,
        diff_lines=_diff_lines,
        fields=_fields,
        narrate=narrate,
        one_line=one_line,
        question_title=wording.question_title,
        pieces=_pieces,
        search=sent,
        sent_text=sent_text,
        total_text=total_text,
        tag_of=tag_of,
        tone_of=tone_of,
        walk=walk,
    )


def _shown(value: object) -> object:
    # Markup, a subclass of str, is what the template has already rendered.
    return printable(clip(value, MAX_TEXT_BYTES)) if type(value) is str else value


def _fields(event: ev.Event | ev.Unknown) -> Iterator[tuple[str, str]]:
    unknown = isinstance(event, ev.Unknown)
    for name, value in (event.fields if unknown else msgspec.structs.asdict(event)).items():
        if unknown or (value not in (None, "", ()) and not isinstance(value, bytes)):
            if not isinstance(value, str):
                value = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
            yield name, value


def _pieces(text: str) -> Iterator[str]:
    """Split a text into pieces too short to be clipped, as a search must see all of it."""
    step = MAX_TEXT_BYTES // 4
    return (text[at : at + step] for at in range(0, len(text), step))


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    for line in clip(diff, MAX_TEXT_BYTES).replace("\r\n", "\n").removesuffix("\n").split("\n"):
        kinds = (kind for start, kind in _DIFF_LINES.items() if line.startswith(start))
        yield next(kinds, "context"), line


def _asset(name: str) -> str:
    return (Path(__file__).parent / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"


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
