"""The causal story of a turn, in plain sentences, each tied to the event that it rests on."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Final

from ... import events as ev
from ..limits import why_no_standing_grant
from ..text import counted, one_line, printable, size_text
from ..traffic import SentTally
from . import wording
from .narration import is_notice, narrate

_CHECK_LINES: Final = 8
_SELF_EXPLAINING: Final = (
    ev.StickyStarted,
    ev.Steered,
    ev.AnswerReused,
    ev.ProjectRuleUsed,
    ev.EditsKept,
    ev.CandidateSkipped,
    ev.Fallback,
    ev.AnswerIgnored,
    ev.GrantsEnded,
    ev.RequestStopped,
    ev.PatchTried,
    ev.TryRolledBack,
    ev.RolledBack,
    ev.PrivateRead,
    ev.Compacted,
    ev.ContentErased,
    ev.Warned,
)


class Sentence(ev.Value, frozen=True):
    seq: int
    turn: int
    text: str
    quote: str = ""
    """Output that the sentence refers to."""
    flag: bool = False
    """Whether an auditor should look twice at the event."""


def explain(records: Iterable[ev.Record], turn: int | None = None) -> Iterator[Sentence]:
    """The story of one turn, or of all. Give the whole log: a yes may be from an earlier turn."""
    teller = _Teller()
    for record in records:
        yield from (each for each in teller.tell(record) if each.turn and turn in (None, each.turn))


def story_text(story: Iterable[Sentence]) -> str:
    turns: list[str] = []
    for number, sentences in groupby(story, lambda sentence: sentence.turn):
        lines = [f"Turn {number}"]
        for each in sentences:
            lines.append(f"{f'#{each.seq}':>6}  {'! ' if each.flag else ''}{each.text}")
            lines += (f"        | {line}" for line in each.quote.splitlines())
        turns.append("\n".join(lines))
    return printable("\n\n".join(turns)) or "There is no turn to explain."


class _Teller:
    def __init__(self) -> None:
        self._approvals: dict[str | None, tuple[ev.Record, ev.PermissionApproved]] = {}
        self._route: ev.RouteDecided | None = None
        self._sent = SentTally()
        """What has left since the turn began, or since its last attempt ended."""
        self._is_consult = False

    def tell(self, record: ev.Record) -> Iterator[Sentence]:
        def say(text: str, quote: str = "", *, flag: bool = False) -> Sentence:
            return Sentence(
                record.seq, record.turn, wording.sentence(one_line(text, 700)), quote, flag
            )

        self._sent.apply(record)
        match event := record.event:
            case ev.RouteDecided():
                self._route, self._sent = event, SentTally()
                yield say(_route(event))
                for each in event.policy.limits:
                    state = (
                        "could not be read" if each.unreadable else f"had the SHA-256 {each.sha256}"
                    )
                    yield say(f"The policy {each.file} applied, and {state}")
            case ev.AgentInspected(unavailable=None):
                doubt = f" It is not shown to be local. {event.detail}" if event.forwards else ""
                yield say(f"{event.agent} looked available, as {event.destination}.{doubt}")
            case ev.AttemptStarted(leg, off_machine):
                self._is_consult = leg.via == "consult"
                if not off_machine:
                    yield say(f"{leg.agent} ran on this machine, which needs no consent")
            case ev.CheckFinished():
                tail = "\n".join(list(filter(str.strip, event.output.splitlines()))[-_CHECK_LINES:])
                yield say(narrate(event), "" if event.passed else tail)
            case ev.PermissionRequest():
                yield say(self._request(event))
            case ev.PermissionApproved() | ev.PermissionDenied():
                if isinstance(event, ev.PermissionApproved):
                    self._approvals[event.request] = record, event
                yield say(_decision(event), flag=_is_too_quick(event))
            case ev.EgressStarted():
                yield say(self._egress(event))
            case ev.EditsHeld() | ev.MergedBack() | ev.FilesChanged() if is_notice(event):
                yield say(narrate(event))
            case ev.AttemptFinished():
                has_advised = self._is_consult and event.outcome == "done"
                text = wording.sentence(f"{event.agent} advised" if has_advised else _ending(event))
                sent, self._sent = self._sent, SentTally()
                if sent.requests:
                    size = size_text(sent.bytes - sent.reported)
                    requests = counted(sent.requests, "request")
                    text += f" In all, {size} left in {requests}, as measured."
                if later := sent.handoff and sent.handoff.reported_later:
                    text += f" It was sent {size_text(later)} more as it worked."
                if not event.unreachable:  # The skip that follows says it.
                    yield say(text, flag=bool(event.tests_changed))
            case ev.TurnFinished():
                message = narrate(event) if is_notice(event) else ""
                end = f"The turn ended as {event.outcome}."
                yield say(f"{message}. {end}" if event.unverified_reason else f"{end} {message}")
            case ev.Rewound(turns, surface):
                text = f"The turn was rewound on {surface}. What had left this machine stays sent."
                yield from (Sentence(record.seq, turn, text) for turn in turns)
            case _ if isinstance(event, _SELF_EXPLAINING):
                yield say(narrate(event))
            case _:
                pass

    def _request(self, request: ev.PermissionRequest) -> str:
        whom = ", ".join(request.offered_to) or "no surface yet"
        text = f"sayso asked ({whom}): {wording.question_title(request)} {request.subject}"
        if not (request.leg and self._route):
            return text
        if line := why_no_standing_grant(self._route.policy):
            return f"{text} It had to ask, because no standing grant is allowed. {line}"
        if request.leg.round > 1:
            return f"{text} It had to ask, because no budget covered the new text"
        if request.leg.via == "consult":
            return f"{text} It had to ask, because no config allows advice in advance"
        if request.leg.role == "rule":
            return f"{text} It had to ask, because a rule routes but does not consent"
        if request.leg.role == "escalation" and self._route.policy.implicit:
            return f"{text} It had to ask, because Claude is only the default and was never chosen"
        return f"{text} It had to ask, because no standing grant was in force for it"

    def _egress(self, egress: ev.EgressStarted) -> str:
        if egress.leg is None:
            return narrate(egress)
        files = f" with {', '.join(egress.files)}" if egress.files else ""
        if self._route and self._route.signals.task_only:
            files += ", and with no earlier turn,"
        text = (
            f"{size_text(egress.bytes)}{files} left for {egress.destination}, on the authority of"
        )
        if egress.authority == "config":
            return f"{text} the config, which chooses {egress.agent} as its {egress.leg.role} agent"
        if egress.request not in self._approvals:
            return f"{text} an approval that this log does not hold"
        record, approval = self._approvals[egress.request]
        given = "budget" if egress.on_budget else "yes"
        return (
            f"{text} the {given} given on {approval.surface} in turn {record.turn} (#{record.seq})"
        )


def _route(route: ev.RouteDecided) -> str:
    leg, rule, policy = route.leg, route.rule, route.policy
    text = f"A prompt from {route.surface} went first to {leg.agent}, because"
    if leg.via == "consult":
        return f"{text} it was a question for the adviser"
    if rule:
        which = (
            f"the rule for {rule.task}"
            if rule in policy.rules
            else f"{rule.task} has no rule, and the default rule"
        )
        text = f"{text} {which} starts there. Its chain is {', '.join(rule.chain) or 'empty'}"
        return f"{text}, and {rule.consult} can be asked for advice first" if rule.consult else text
    if leg.via == "keyword" and route.keyword:
        return f"{text} the prompt holds the router's keyword {route.keyword!r}"
    if leg.via == "size":
        size = counted(route.signals.tokens, "token")
        return f"{text} the prompt's {size} are above the router's limit of {policy.above_tokens}"
    if leg.via == "default":
        return f"{text} it is the primary, and no order, pin, task or router signal applied"
    return f"{text} {wording.VIA[leg.via]}"


def _is_too_quick(decision: ev.PermissionApproved | ev.PermissionDenied) -> bool:
    return decision.surface is not None and decision.waited_ms < wording.HUMAN_MS


def _decision(decision: ev.PermissionApproved | ev.PermissionDenied) -> str:
    if decision.surface is None:
        return wording.decided(decision)
    if _is_too_quick(decision):
        advice = "That is too quick for a person: a program may have answered"
        return f"{wording.decided(decision)} after {decision.waited_ms} ms. {advice}"
    return f"{wording.decided(decision)} after {decision.waited_ms / 1000:.1f} s"


def _ending(end: ev.AttemptFinished) -> str:
    if end.outcome == "declined" and end.cause:
        return (
            f"{end.agent} declined, because {wording.CAUSE[end.cause]} ({end.cause}). {end.reason}"
        )
    return narrate(end)
