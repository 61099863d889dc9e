"""How turns went and what they cost: flat facts from each log, and sums over them in any order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final, Literal, TypeAlias, assert_never

from msgspec import Struct

from ... import events as ev
from ...core.text import counted, size_text
from ...core.traffic import SentTally
from ...store.schema import LogError
from .logs import Attributed, Log, Scope
from .tables import table, user_text
from .totals import Total, add_usage, largest_first, totals_text

_UNFINISHED: Final = "unfinished"

Way: TypeAlias = Literal["local", "advice", "handover"]
_WAYS: Final[dict[Way, str]] = {
    "local": "locally",
    "advice": "with advice",
    "handover": "handed over",
}


class AttemptFact(Attributed):
    session: str
    turn: int
    at: str
    agent: str
    destination: str | None = None
    """Where the attempt sent data, or None if nothing left the machine."""
    bytes: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    outcome: ev.AttemptOutcome | None = None
    """How the attempt ended, or None if the log does not show its end."""
    cause: ev.Cause | None = None
    is_call: bool = False
    """The fact is of a tool call or a check with a network, which counts for its destination."""
    via: ev.Via | None = None
    """How the turn got to the agent, if something left the machine."""
    measured: bool = False
    cached_tokens: int = 0
    cacheable_tokens: int = 0
    """The input tokens of the requests for which the server said how many were cached."""

    @property
    def unfinished(self) -> bool:
        return self.outcome is None and not self.is_call


class TurnFact(Attributed):
    session: str
    turn: int
    at: str
    agents: Sequence[str] = ()
    """The agents that made an attempt in the turn."""
    left_machine: bool = False
    outcome: ev.TurnOutcome | None = None
    """How the turn ended, or None if the log does not show its end."""
    verified: bool | None = None


Fact: TypeAlias = AttemptFact | TurnFact


def facts(log: Log) -> Iterator[Fact]:
    """A log's turns and attempts, each once it is final. What came before any damage counts."""
    turn = attempt = damage = None
    sent, calls, has_usage = SentTally(), list[AttemptFact](), False
    by_egress: dict[int, AttemptFact] = {}
    try:
        for record in log.records():
            flow = sent.apply(record)
            match event := record.event:
                case ev.RouteDecided():
                    yield from filter(None, (*calls, attempt, turn))
                    turn, attempt = TurnFact(log.session, record.turn, record.at), None
                    by_egress, calls = {}, []
                case ev.AttemptStarted(leg) if turn:
                    if attempt:
                        yield attempt
                    attempt = AttemptFact(log.session, record.turn, record.at, leg.agent)
                    turn.agents, has_usage = (*turn.agents, leg.agent), False
                case ev.EgressStarted(agent, leg=None) if turn:
                    call = AttemptFact(log.session, record.turn, record.at, agent, is_call=True)
                    turn.left_machine, by_egress[record.seq] = True, call
                    calls.append(call)
                case ev.EgressStarted(leg=ev.Leg(via=via)) if turn and attempt:
                    turn.left_machine, attempt.via, by_egress[record.seq] = True, via, attempt
                case ev.UsageReported() if attempt:
                    add_usage(attempt, event, first=not has_usage)
                    has_usage = True
                    if event.cached_tokens is not None:
                        attempt.cached_tokens += event.cached_tokens
                        attempt.cacheable_tokens += event.input_tokens or 0
                case ev.AttemptFinished() if attempt:
                    attempt.outcome, attempt.cause = event.outcome, event.cause
                case ev.TurnFinished() if turn:
                    turn.outcome, turn.verified = event.outcome, event.verified
                case _:
                    pass
            if flow and (own := by_egress.get(flow.seq)):
                own.bytes, own.destination = flow.bytes, flow.destination
                own.measured = flow.measured
    except LogError as error:
        damage = error
    yield from filter(None, (*calls, attempt, turn))
    if damage:
        raise damage


class AgentStats(Struct, omit_defaults=True):
    agent: str
    attempts: int
    outcomes: dict[str, int]
    declines: dict[str, int]
    """The number of the agent's declines, by cause."""
    cached_share: float | None = None
    """The share of its prompts that came from the server's cache, if the server said."""


class OriginStats(Struct):
    machine: str
    user: str
    login: str
    turns: int = 0
    handoffs: int = 0
    bytes: int = 0


class WayStats(Struct):
    """The turns that went one way (`local`, `advice`, `handover`), by the most that left."""

    way: Way
    turns: int = 0
    verified_fixes: int = 0
    bytes: int = 0
    """The bytes sent in all of the turns that went this way."""
    verified_bytes: int = 0
    """The bytes sent in the turns that ended as a verified fix."""
    measured: bool = True
    """Whether all the bytes were measured. If not, more may have left."""


class Stats(Struct, omit_defaults=True):
    turns: int
    outcomes: dict[str, int]
    """The number of turns by outcome. `unfinished` means that the log shows no end."""
    ended: int
    """The turns that have any outcome, including refused and cancelled."""
    finished_locally: int
    """The turns that ended as done, with no egress in any of their attempts."""
    local_share: float | None
    """`finished_locally` over `ended`, or null if no turn ended."""
    verified_fixes: int
    """The turns that ended as a verified fix. `verified_locally` counts those with no egress."""
    verified_locally: int
    destinations: list[Total]
    agents: list[AgentStats]
    ways: list[WayStats]
    origins: list[OriginStats] = []
    """From an archive: the figures of each machine and user."""


def aggregate(facts: Iterable[Fact], scope: Scope) -> Stats:
    outcomes = Counter[str]()
    local = verified = verified_locally = 0
    totals: dict[str, Total] = {}
    ends: dict[str, Counter[str]] = {}
    causes: dict[str, Counter[str]] = {}
    cached, cacheable = Counter[str](), Counter[str]()
    origins: dict[tuple[str, str, str], OriginStats] = {}

    def origin_of(fact: Fact) -> OriginStats:
        key = fact.machine or "", fact.user or "", fact.login or ""
        return origins.setdefault(key, OriginStats(*key))

    turns: list[TurnFact] = []
    sent: dict[tuple[str, int], list[AttemptFact]] = {}
    for fact in facts:
        match fact:
            case TurnFact():
                if scope.covers(fact.at, fact.agents):
                    turns.append(fact)
                    outcomes[fact.outcome or _UNFINISHED] += 1
                    origin_of(fact).turns += 1
                    local += fact.outcome == "done" and not fact.left_machine
                    verified += bool(fact.verified)
                    verified_locally += bool(fact.verified) and not fact.left_machine
            case AttemptFact():
                if fact.destination is not None:
                    sent.setdefault((fact.session, fact.turn), []).append(fact)
                if scope.covers(fact.at, [fact.agent]):
                    cached[fact.agent] += fact.cached_tokens
                    cacheable[fact.agent] += fact.cacheable_tokens
                    if not fact.is_call:
                        ends.setdefault(fact.agent, Counter())[fact.outcome or _UNFINISHED] += 1
                    if fact.outcome == "declined" and fact.cause:
                        causes.setdefault(fact.agent, Counter())[fact.cause] += 1
                    if fact.destination is not None:
                        totals.setdefault(fact.destination, Total(fact.destination)).add(fact)
                        origin_of(fact).handoffs += 1
                        origin_of(fact).bytes += fact.bytes
            case _:
                assert_never(fact)
    ended = outcomes.total() - outcomes[_UNFINISHED]
    return Stats(
        turns=outcomes.total(),
        outcomes=_ranked(outcomes),
        ended=ended,
        finished_locally=local,
        local_share=local / ended if ended else None,
        verified_fixes=verified,
        verified_locally=verified_locally,
        destinations=largest_first(totals.values()),
        agents=[
            AgentStats(
                agent,
                seen.total(),
                _ranked(seen),
                _ranked(causes.get(agent, {})),
                cached[agent] / cacheable[agent] if cacheable[agent] else None,
            )
            for agent, seen in sorted(ends.items())
        ],
        ways=_ways(turns, sent),
        origins=[origins[key] for key in sorted(origins) if any(key)],
    )


def _ways(
    turns: Iterable[TurnFact], sent: Mapping[tuple[str, int], Sequence[AttemptFact]]
) -> list[WayStats]:
    ways = {way: WayStats(way) for way in _WAYS}
    for turn in turns:
        left = sent.get((turn.session, turn.turn), ())
        routes = {each.via for each in left if not each.is_call}
        stats = ways["handover" if routes - {"consult"} else "advice" if routes else "local"]
        size = sum(each.bytes for each in left)
        stats.turns += 1
        stats.bytes += size
        stats.measured &= all(each.measured for each in left)
        if turn.verified:
            stats.verified_fixes += 1
            stats.verified_bytes += size
    return list(ways.values())


def _ranked(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def stats_text(stats: Stats) -> str:
    if not (stats.turns or stats.agents):
        return "No turn was found."
    share = "" if stats.local_share is None else f" ({stats.local_share:.0%})"
    parts = [
        f"Turns             {stats.turns:,} ({_listed(stats.outcomes) or 'none started'})\n"
        f"Finished locally  {stats.finished_locally:,} of {counted(stats.ended, 'ended turn')}"
        f"{share}: done, with nothing sent\n"
        f"Verified fixes    {stats.verified_fixes:,} ({stats.verified_locally:,} local):"
        " the check failed before, and passed after"
    ]
    if stats.turns:
        parts.append(_ways_text(stats.ways))
    if stats.agents:
        cells = (
            (each.agent, f"{each.attempts:,}", _listed(each.outcomes), _listed(each.declines))
            for each in stats.agents
        )
        parts.append(table(("Agent", "Attempts", "Outcomes", "Decline causes"), cells))
    shares = (f"{a.agent} {a.cached_share:.0%}" for a in stats.agents if a.cached_share is not None)
    if listed := ", ".join(shares):
        parts.append(f"Prompt tokens from the cache: {listed}")
    if stats.origins:
        cells = (
            (
                each.machine,
                user_text(each.user, each.login),
                f"{each.turns:,}",
                f"{each.handoffs:,}",
                size_text(each.bytes),
            )
            for each in stats.origins
        )
        parts.append(table(("Machine", "User", "Turns", "Handoffs", "Sent"), cells))
    parts.append(totals_text(stats.destinations) if stats.destinations else "No handoff was found.")
    return "\n\n".join(parts)


def _ways_text(ways: Iterable[WayStats]) -> str:
    cells = (
        (
            _WAYS[each.way],
            f"{each.turns:,}",
            f"{each.verified_fixes:,}",
            *(
                f"{size_text(size)}{'' if each.measured else ' or more'}"
                for size in (each.verified_bytes, each.bytes)
            ),
        )
        for each in ways
    )
    return table(("Way", "Turns", "Verified fixes", "Sent for those", "Sent in all"), cells)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
