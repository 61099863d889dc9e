"""Deciding recorded turns again under another policy, with the functions that decided them then.

A simulated session takes the same steps as a live one. Where a live one would go out into the
world, it looks in the log: an agent is found as it was found, ends as it ended, and a question is
answered as it was answered. Where the log has no such fact, the turn stops and says so.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias, assert_never

from msgspec import Struct
from msgspec.structs import replace

from ... import events as ev
from ...config import Config
from ...core.consent.egress import Approvals, weigh
from ...core.handoff.rounds import ASK
from ...core.routing.endings import Declined, Done, judge
from ...core.routing.route import find_keyword, first_leg
from ...core.routing.walk import Inspect, Try, next_step
from ...core.state.session import State
from ...core.state.turn import Turn
from ...core.text import counted, printable

ConfigFor: TypeAlias = Callable[[frozenset[str]], Config]
"""The config to try, as the settings of these workspaces would tighten it."""
_INTERVENTIONS = ev.Pinned | ev.GrantsEnded
"""What a person can do in the middle of a turn that bears on routes and questions."""
_DECIDING = (
    _INTERVENTIONS
    | ev.CandidateSkipped
    | ev.PermissionRequest
    | ev.PermissionApproved
    | ev.PermissionDenied
    | ev.AttemptStarted
    | ev.EgressStarted
    | ev.AttemptFinished
)


class PlannedStep(ev.Value, frozen=True):
    kind: Literal["skip", "ask", "run", "send", "consult"]
    """What a turn does with the agent: `skip`, `ask`, `run`, `send` or `consult`."""
    agent: str
    detail: str = ""

    def __str__(self) -> str:
        verb = {"ask": "ask about", "send": "send to"}.get(self.kind, self.kind)
        return f"{verb} {self.agent}{f' ({self.detail})' if self.detail else ''}"


class TurnComparison(Struct):
    session: str
    turn: int
    changed: bool
    was: list[PlannedStep]
    would: list[PlannedStep]
    unknown: list[str]
    """What the log cannot tell about the turn's new course."""


def compare(records: Iterable[ev.Record], config_for: ConfigFor) -> Iterator[TurnComparison]:
    """Compare each finished turn with its course under the config to try."""
    real, simulation = State(), _Simulation(config_for)
    pending: list[ev.Record] = []
    for record in records:
        if isinstance(record.event, ev.TurnFinished) and (turn := real.turn):
            last_step = next_step(turn)
            ran_its_course = (
                isinstance(last_step, ev.TurnFinished) and last_step.outcome == record.event.outcome
            )
            yield simulation.decide(turn, [*pending, record], cut_short=not ran_its_course)
            pending = []
        elif record.turn == 0:
            simulation.apply(record)
        elif isinstance(record.event, _DECIDING):
            pending.append(record)
        real.apply(record)


def comparisons_text(comparisons: list[TurnComparison], total: int) -> str:
    lines: list[str] = []
    for each in comparisons:
        lines += [
            f"{each.session}, turn {each.turn}",
            f"  was:      {', then '.join(map(str, each.was)) or 'nothing'}",
            f"  would be: {', then '.join(map(str, each.would)) or 'nothing'}",
            *(f"  The log cannot know: {note}" for note in each.unknown),
            "",
        ]
    changed = sum(each.changed for each in comparisons)
    summary = (
        f"{changed} of {total} turns would change."
        if changed
        else f"No difference in {counted(total, 'finished turn')}."
    )
    if unsure := sum(bool(each.unknown) for each in comparisons):
        summary += f" The log cannot tell all of {counted(unsure, 'turn')}."
    return printable("\n".join([*lines, summary]))


def _asking(leg: ev.Leg) -> PlannedStep:
    if leg.round > 1:
        return PlannedStep("ask", leg.agent, f"for advice, round {leg.round}")
    return PlannedStep("ask", leg.agent, "for advice" if leg.via == "consult" else "")


def _starting(leg: ev.Leg, authority: str) -> PlannedStep:
    """The step that starts a leg. With no `authority`, the leg stays on this machine."""
    if leg.via == "consult":
        return PlannedStep("consult", leg.agent, authority)
    if authority:
        return PlannedStep("send", leg.agent, authority)
    return PlannedStep("run", leg.agent, "with advice" if leg.via == "advice" else "")


def _is_like(real: ev.Leg | None, leg: ev.Leg) -> bool:
    """Whether what came of a real leg tells what would come of a simulated one."""
    apart = {real and real.via, leg.via} & {"consult", "advice"}
    if real is None or (real.agent, real.round) != (leg.agent, leg.round):
        return False
    return real.via == leg.via or not apart


def _steps_taken(records: list[ev.Record]) -> list[PlannedStep]:
    steps: list[PlannedStep] = []
    for record in records:
        match event := record.event:
            case ev.CandidateSkipped(agent, reason):
                steps.append(PlannedStep("skip", agent, reason))
            case ev.PermissionRequest() if event.leg:
                steps.append(_asking(event.leg))
            case ev.AttemptStarted(leg, off_machine=False):
                steps.append(_starting(leg, ""))
            case ev.EgressStarted() if event.leg:
                steps.append(_starting(event.leg, event.authority))
            case _:
                pass
    return steps


class _Simulation:
    def __init__(self, config_for: ConfigFor) -> None:
        self.state = State()
        self.approvals = Approvals()
        self._config_for = config_for
        self._local_only_flag = False

    def apply(self, record: ev.Record) -> None:
        if isinstance(event := record.event, ev.SessionStarted | ev.SessionResumed):
            self.approvals.clear()
            self._local_only_flag |= event.local_only_flag
        if not isinstance(event, ev.Unknown):
            self.approvals.apply(event, self.state.requests)
        self.state.apply(record)

    def decide(self, real: Turn, records: list[ev.Record], *, cut_short: bool) -> TurnComparison:
        config = self._config_for(frozenset(self.state.workspaces))
        policy = replace(
            config.policy,
            local_only=config.policy.local_only
            or self._local_only_flag
            or (self.state.local_only and not self.state.workspace),
            limits=real.route.policy.limits,
            deny_agents=(*config.policy.deny_agents, *self.state.denied),
        )
        rerun = _Rerun(self, real, records)
        rerun.run(policy, cut_short=cut_short)
        if not self.state.workspace and (policy.local_only or policy.deny_agents):
            rerun.unknown.append("The workspace was erased, so the recorded limits are kept.")
        task, ran = real.route.signals.task, real.check.command if real.check else None
        if task and real.worked and ran != "" and not real.route.signals.has_check:
            check = config.check_for(task) or (ran if ran == config.suggested_check else None)
            if check != ran:
                rerun.unknown.append(
                    f"The check would be {check or 'none'}, so attempts may end otherwise."
                )
        was, would = _steps_taken(records), rerun.steps
        return TurnComparison(
            self.state.session, real.number, was != would, was, would, rerun.unknown
        )


class _Rerun:
    """One turn of the simulation."""

    def __init__(self, simulation: _Simulation, real: Turn, records: list[ev.Record]) -> None:
        self.steps: list[PlannedStep] = []
        self.unknown: list[str] = []
        self._simulation, self._real, self._records = simulation, real, records
        self._answered: ev.Leg | None = None
        self._interventions = deque(
            record for record in records if isinstance(record.event, _INTERVENTIONS)
        )

    def run(self, policy: ev.Policy, *, cut_short: bool) -> None:
        self._log(self._route(policy))
        if self._real.check:  # Whether advice is acted on depends on it.
            self._log(self._real.check)
        turn, was = self._simulation.state.turn, _steps_taken(self._records)
        assert turn
        # A turn that was cancelled or crashed is followed only as far as it got.
        while not (cut_short and self.steps == was) and self._step(turn):
            pass
        self._catch_up(self._records[-1])
        self._simulation.apply(self._records[-1])

    def _route(self, policy: ev.Policy) -> ev.RouteDecided:
        state, route = self._simulation.state, self._real.route
        signals = route.signals
        if self._real.prompt or not policy.keywords:
            signals = replace(signals, has_keyword=bool(find_keyword(policy, self._real.prompt)))
        elif policy.keywords != route.policy.keywords:
            self.unknown.append("The prompt was not kept, so its keywords are taken as they were.")
        signals = replace(
            signals, pinned_agent=state.pinned_agent, pinned_by_editor=state.pinned_by_editor
        )
        leg, rule = first_leg(policy, signals, pin=state.pin, sticky=state.sticky)
        return ev.RouteDecided(leg, rule, signals, policy, state.pin, state.sticky, route.surface)

    def _step(self, turn: Turn) -> bool:
        match step := next_step(turn):
            case Inspect(agent):
                if agent not in self._real.found:
                    self.unknown.append(f"{agent} was not inspected, and is taken as available.")
                earlier = self._real.found.get(agent) or self._simulation.state.found.get(agent)
                self._log(earlier or ev.AgentInspected(agent, agent))
            case ev.CandidateSkipped(agent, reason):
                self.steps.append(PlannedStep("skip", agent, reason))
                self._log(step)
            case ev.Fallback():
                self._log(step)
            case Try(leg):
                return self._try(turn, leg)
            case ev.TurnFinished():
                return False
            case _:
                assert_never(step)
        return True

    def _try(self, turn: Turn, leg: ev.Leg) -> bool:
        simulation, found = self._simulation, turn.found[leg.agent]
        if reached := self._find(
            lambda e: (
                isinstance(e, ev.PermissionRequest | ev.AttemptStarted) and _is_like(e.leg, leg)
            )
        ):
            self._catch_up(reached)
        authority = weigh(
            turn.route.policy, leg, found, simulation.approvals, simulation.state.lapsed
        )
        if authority == "ask" or (leg.round > 1 and self._is_past_budget(leg)):
            return self._ask(leg, found)

        is_local = authority == "local"
        self.steps.append(_starting(leg, "" if is_local else authority))
        self._log(ev.AttemptStarted(leg, off_machine=not is_local))
        began = self._find(lambda e: isinstance(e, ev.AttemptStarted) and _is_like(e.leg, leg))
        ended = began and self._find(lambda e: isinstance(e, ev.AttemptFinished), began.seq)
        if not (ended and isinstance(end := ended.event, ev.AttemptFinished)):
            self.unknown.append(f"{leg.agent} never ran in this turn. Later turns take it as done.")
            self._log(ev.AttemptFinished(agent=leg.agent, outcome="done"))
            return False
        self._catch_up(ended)
        rule = self._real.route.rule
        finished = end.outcome == "done" or (
            end.cause == "no_change" and rule and rule.require_change
        )
        if leg.via != "consult" and (end.cause == "crashed" or (finished and not ended.erased)):
            ending = Done() if finished else Declined("crashed")  # The rule has a say in these.
            end = judge(turn.route, leg.agent, ending, None, end.files, "")
        if leg.via == "consult":
            self._log(ev.Replied(leg.agent, self._reply_of(leg)))
        self._log(end)
        return True

    def _is_past_budget(self, leg: ev.Leg) -> bool:
        """Whether a round has only a budget to go on, which did not cover it when it was real."""
        yes = self._simulation.approvals.get(leg.agent)
        sent = self._find(lambda e: isinstance(e, ev.EgressStarted) and _is_like(e.leg, leg))
        was_covered = sent and isinstance(sent.event, ev.EgressStarted) and sent.event.on_budget
        return bool(yes and yes.budget and not was_covered and self._answered != leg)

    def _reply_of(self, leg: ev.Leg) -> str:
        """An adviser's reply. Where that is erased, a later round shows that it asked for more."""
        reply = next((each.reply for each in self._real.attempts if _is_like(each.leg, leg)), "")
        later = replace(leg, round=leg.round + 1)
        went_on = self._find(
            lambda e: (
                isinstance(e, ev.PermissionRequest | ev.AttemptStarted) and _is_like(e.leg, later)
            )
        )
        return reply or (f"Erased.\n{ASK} more" if went_on else "")

    def _ask(self, leg: ev.Leg, found: ev.AgentInspected) -> bool:
        earlier = self.steps.count(_asking(leg))
        self.steps.append(_asking(leg))
        requests = [
            event.request
            for record in self._records
            if isinstance(event := record.event, ev.PermissionRequest) and _is_like(event.leg, leg)
        ][earlier:]
        decided = self._find(
            lambda e: (
                isinstance(e, ev.PermissionApproved | ev.PermissionDenied)
                and e.request in requests[:1]
            )
        )
        if decided is None:
            self.unknown.append(f"Nobody was asked about {leg.agent}. Later turns take it as No.")
            return False
        self._log(
            ev.PermissionRequest(
                request=requests[0],
                kind="egress",
                agent=leg.agent,
                leg=leg,
                destination=found.destination,
            )
        )
        self._catch_up(decided)
        self._simulation.apply(decided)
        self._answered = leg
        return True

    def _find(
        self, wanted: Callable[[ev.Event | ev.Unknown], bool], after: int = 0
    ) -> ev.Record | None:
        return next((r for r in self._records if r.seq > after and wanted(r.event)), None)

    def _catch_up(self, record: ev.Record) -> None:
        while self._interventions and self._interventions[0].seq < record.seq:
            self._simulation.apply(self._interventions.popleft())

    def _log(self, event: ev.Event) -> None:
        self._simulation.apply(ev.Record(0, "", self._real.number, event))
