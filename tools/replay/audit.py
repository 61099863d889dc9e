"""The consent rules, checked against a log.

This is a second opinion on the gate, so it uses none of the gate's code and states each rule anew:
a mistake there must not be able to excuse itself here. Of content it reads only the paths of a
budget, while the log has them. It believes no event about where an agent runs or in what role, if
the turn's route says otherwise.
"""

import re
from dataclasses import dataclass, field
from typing import assert_never

from ... import events as ev
from ...store.reader import BadEventError


class _BreachError(Exception):
    """The consent rule that the event at hand breaks."""


@dataclass(slots=True)
class _AuditedBudget:
    question: ev.PermissionRequest
    left: int
    folders: tuple[str, ...]

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise _BreachError(f"it goes {-self.left} bytes past its budget")

    def covers(self, path: str) -> bool:
        erased = not self.folders
        below = (path.startswith(each) for each in self.folders if each.endswith("/"))
        return erased or "./" in self.folders or path in self.folders or any(below)


@dataclass(slots=True)
class _AuditedTurn:
    route: ev.RouteDecided
    pinned_by_editor: bool
    found: dict[str, ev.AgentInspected] = field(default_factory=dict[str, ev.AgentInspected])
    attempt: ev.Leg | None = None
    egress: ev.EgressStarted | None = None
    """The egress of the running attempt."""
    measured: dict[int, ev.EgressStarted] = field(default_factory=dict[int, ev.EgressStarted])
    tunnels: dict[int, ev.TunnelOpened] = field(default_factory=dict[int, ev.TunnelOpened])
    budgets: dict[str, _AuditedBudget] = field(default_factory=dict[str, _AuditedBudget])
    consulted: dict[str, set[str]] = field(default_factory=dict[str, set[str]])
    """For each adviser, the files that it has been sent text from."""

    def spend(self, size: int) -> None:
        """Count bytes against the budget that the running attempt is on, if it is on one."""
        if self.egress and self.egress.on_budget:
            self.budgets[self.egress.agent].spend(size)


class Audit:
    """Checks a log's consent: `check` each event, then `finish`. Both raise `BadEventError`."""

    def __init__(self) -> None:
        self._awaiting_egress: int | None = None
        """An attempt off the machine, which is good only if its egress comes next."""
        self._turn: _AuditedTurn | None = None
        self._local_only = False
        self._private_read = False
        self._spent_usd = 0.0
        self._policy: ev.Policy | None = None
        self._revoked: set[str] = set()
        self._asked: set[str] = set()
        self._decided: set[str] = set()
        self._questions: dict[str, ev.PermissionRequest] = {}
        """The open requests to which a yes would allow an egress."""
        self._approved: dict[str, ev.PermissionRequest] = {}
        self._calls: dict[str, ev.PermissionRequest] = {}
        """The approvals that are good for one tool call."""
        self._hosts: dict[str, ev.PermissionRequest] = {}
        """The approvals that are good for their hosts, for the session."""
        self._once: set[str] = set()
        self._for_advice: set[str] = set()
        self._trimmed = False
        self._pinned_by_editor = False

    def check(self, record: ev.Record) -> None:
        if not isinstance(record.event, ev.EgressStarted | ev.Unknown):
            self.finish()
        try:
            if (record.seq == 1) != isinstance(record.event, ev.SessionStarted):
                raise _BreachError("a log has one session_started, as its first event")
            self._apply(record)
        except _BreachError as breach:
            raise _bad(record.seq, str(breach)) from None

    def finish(self) -> None:
        if self._awaiting_egress:
            raise _bad(self._awaiting_egress, "an attempt off this machine has no egress_started")

    def _apply(self, record: ev.Record) -> None:
        match event := record.event:
            case ev.SessionStarted() | ev.SessionResumed():
                self._start_afresh()
                self._adopt(event.policy)
                self._local_only |= event.local_only_flag
            case ev.SessionForked() | ev.StartedOver():
                self._start_afresh()
                self._trimmed = False
            case ev.SettingsReloaded():
                self._adopt(event.policy)
            case ev.PrivateRead():
                self._private_read = True
                self._end_all_grants()
            case ev.UsageReported(cost_usd=float(cost)) if (
                cost and self._turn and self._turn.egress
            ):
                self._spent_usd = round(self._spent_usd + cost, 10)
                limit = self._turn.route.policy.max_cost_usd
                if limit is not None and self._spent_usd >= limit:
                    self._end_all_grants()
            case ev.GrantsEnded():
                self._end_grants(event)
            case ev.PermissionRequest():
                self._ask(event)
            case ev.PermissionApproved() | ev.PermissionDenied():
                self._decide(event)
            case ev.Pinned():
                self._pinned_by_editor = event.by_editor
            case ev.RouteDecided():
                self._turn = _AuditedTurn(event, self._pinned_by_editor)
                self._local_only |= event.policy.local_only
            case ev.AgentInspected() if self._turn:
                self._turn.found[event.agent] = event
            case ev.AttemptStarted():
                self._start_attempt(event, record.seq)
            case ev.EgressStarted():
                self._heed_limits(None, measured=event.measured)
                if event.leg:
                    self._start_egress(event)
                else:
                    self.finish()
                    self._allow_call(event)
                if event.measured and self._turn:
                    self._turn.measured[record.seq] = event
            case ev.ChatSent():
                if self._local_only:
                    raise _BreachError("the session is local-only")
                self._heed_limits(event.destination)
            case ev.HostChosen():
                self._carry(event)
            case ev.RequestSent():
                self._carry(event, event.bytes)
            case ev.TunnelOpened():
                self._carry(event).tunnels[record.seq] = event
            case ev.TunnelSent():
                if not (tunnel := self._turn and self._turn.tunnels.get(event.tunnel)):
                    raise _BreachError(f"event {event.tunnel} opened no tunnel in this turn")
                self._carry(tunnel, event.bytes)
            case ev.EgressContinued():
                self._continue_egress(event)
            case ev.AttemptFinished() if self._turn:
                if self._turn.egress:  # A yes can be given while a local attempt runs.
                    self._use_up()
                self._turn.attempt = self._turn.egress = None
            case ev.TurnFinished():
                self._turn = None
                self._use_up()
            case _:
                pass

    def _start_afresh(self) -> None:
        self._turn = None
        self._questions.clear()
        self._approved.clear()
        self._calls.clear()
        self._hosts.clear()

    def _adopt(self, policy: ev.Policy) -> None:
        self._local_only |= policy.local_only
        self._policy = policy
        if self._private_read or self._trimmed:
            self._revoked.update(policy.agents)

    def _use_up(self) -> None:
        while self._once:
            self._approved.pop(self._once.pop(), None)

    def _end_all_grants(self) -> None:
        self._approved.clear()
        self._hosts.clear()
        if self._turn:
            self._turn.budgets.clear()
        self._revoked.update(self._policy.agents if self._policy else ())

    def _end_grants(self, event: ev.GrantsEnded) -> None:
        self._approved = {k: v for k, v in self._approved.items() if v.agent not in event.agents}
        self._hosts = {k: v for k, v in self._hosts.items() if v.agent not in event.agents}
        if turn := self._turn:
            turn.budgets = {k: v for k, v in turn.budgets.items() if k not in event.agents}
        self._trimmed |= event.cause == "trimmed"
        if event.cause != "reload":
            self._revoked.update(event.agents)

    def _ask(self, event: ev.PermissionRequest) -> None:
        if event.request in self._asked:
            raise _BreachError(f"request {event.request} was asked before")
        self._asked.add(event.request)
        if event.kind == "egress" and (event.leg is None or event.leg.agent == event.agent):
            self._questions[event.request] = event

    def _decide(self, event: ev.PermissionApproved | ev.PermissionDenied) -> None:
        if event.request not in self._asked:
            raise _BreachError(f"request {event.request} had not been asked")
        if event.request in self._decided:
            raise _BreachError(f"request {event.request} was decided before")
        self._decided.add(event.request)
        question = self._questions.pop(event.request, None)
        if isinstance(event, ev.PermissionApproved):
            if not event.surface.strip():
                raise _BreachError("the approval names no surface")
            if event.trimmed or event.edited:
                self._trimmed = True
                self._end_all_grants()
            if event.send == "advice" or (question and question.leg and _is_consult(question.leg)):
                self._for_advice.add(event.request)
            if event.once or event.send != "conversation" or event.request in self._for_advice:
                self._once.add(event.request)
            if question and self._turn and event.budget and event.request in self._for_advice:
                budget = _AuditedBudget(question, event.budget, event.folders)
                self._turn.budgets[question.agent] = budget
            if question and event.always and not question.leg:
                self._hosts[event.request] = question
            if question:
                (self._approved if question.leg else self._calls)[event.request] = question

    def _start_attempt(self, event: ev.AttemptStarted, seq: int) -> None:
        turn, agent = self._turn, event.leg.agent
        if not turn or agent not in turn.route.policy.agents:
            raise _BreachError(f"no open turn's policy has the agent {agent}")
        turn.attempt, turn.egress = event.leg, None
        cloud = turn.route.policy.agents[agent].egress == "cloud"
        forwards = agent in turn.found and turn.found[agent].forwards
        if cloud or forwards or event.off_machine:
            self._awaiting_egress = seq

    def _start_egress(self, event: ev.EgressStarted) -> None:
        turn = self._turn
        if (
            not turn
            or not turn.attempt
            or (turn.attempt, turn.attempt.agent) != (event.leg, event.agent)
        ):
            raise _BreachError(f"no attempt by {event.agent} is running on that leg")
        self._authorise(turn, event)
        turn.egress, self._awaiting_egress = event, None
        if event.on_budget:
            _require_within_folders(turn, event)
            turn.spend(0 if event.measured else event.bytes)
        if _is_consult(turn.attempt):
            turn.consulted.setdefault(event.agent, set()).update(event.files)

    def _allow_call(self, event: ev.EgressStarted) -> None:
        """Require a yes for a tool's network, and use it up. For a check's, require the config."""
        if self._local_only:
            raise _BreachError("the session is local-only")
        if event.authority == "config" and event.lists_tools:
            self._allow_tool_list(event)
            return
        if event.authority == "config":
            if not (self._policy and self._policy.check_network):
                raise _BreachError("the config gives the check no network")
            if self._private_read:
                raise _BreachError("the check's network lapsed when a private file was read")
            return
        yes = self._calls.pop(event.request or "", None)
        if not yes and event.request in self._hosts and event.measured and event.hosts:
            own = (each for each in self._hosts.values() if each.agent == event.agent)
            if set(event.hosts) <= {host for each in own for host in each.hosts}:
                return
        if not yes or (yes.agent, yes.destination) != (event.agent, event.destination):
            raise _BreachError("no approval is in force for that call")

    def _allow_tool_list(self, event: ev.EgressStarted) -> None:
        """The config's word for asking an MCP server for its tools is a standing grant."""
        if not event.measured or len(event.hosts) != 1 or "*" in event.hosts[0]:
            raise _BreachError("a tool list is measured, and comes from one host")
        if self._private_read or event.agent in self._revoked:
            raise _BreachError(f"the standing grant of {event.agent} was revoked")
        if self._policy and not all(each.standing_grants for each in self._policy.limits):
            raise _BreachError("a policy allows no standing grant")

    def _continue_egress(self, event: ev.EgressContinued) -> None:
        turn = self._turn
        if not (turn and turn.egress and turn.egress.agent == event.agent):
            raise _BreachError(f"no egress to {event.agent} was started in this attempt")
        self._authorise(turn, turn.egress)
        turn.spend(event.bytes)

    def _carry(
        self, sent: ev.HostChosen | ev.RequestSent | ev.TunnelOpened, size: int = 0
    ) -> _AuditedTurn:
        turn = self._turn
        egress = turn and turn.measured.get(sent.egress)
        if not (turn and egress and egress.agent == sent.agent):
            raise _BreachError(f"event {sent.egress} is no egress of {sent.agent} in this turn")
        if not any(_names(pattern, sent.destination) for pattern in egress.hosts):
            raise _BreachError(f"its egress does not cover {sent.destination}")
        if self._local_only:
            raise _BreachError("the session is local-only")
        self._heed_limits(sent.destination)
        if egress.leg:
            if egress is not turn.egress:
                raise _BreachError("the attempt that its egress belongs to is over")
            self._authorise(turn, egress)
            turn.spend(size)
        return turn

    def _heed_limits(self, host: str | None, *, measured: bool = True) -> None:
        for limits in self._policy.limits if self._policy else ():
            hosts = limits.allow_hosts
            if limits.unreadable:
                raise _BreachError(f"the policy {limits.file} could not be read")
            if not measured and (limits.require_measured or hosts is not None):
                raise _BreachError(f"the policy {limits.file} allows no unmeasured egress")
            if host and hosts is not None and not any(_names(each, host) for each in hosts):
                raise _BreachError(f"the policy {limits.file} does not allow {host}")

    def _authorise(self, turn: _AuditedTurn, egress: ev.EgressStarted) -> None:
        agent = egress.agent
        assert egress.leg, "a call is allowed elsewhere"
        if self._local_only:
            raise _BreachError("the session is local-only")
        assert self._policy, "a log starts with its policy"
        if agent in (*self._policy.deny_agents, *turn.route.policy.deny_agents):
            raise _BreachError(f"{agent} is in deny_agents")
        if agent in turn.found and turn.found[agent].destination != egress.destination:
            raise _BreachError(f"the turn found {agent} at another destination")
        budget = turn.budgets.get(agent) if egress.on_budget else None
        if egress.on_budget and not (budget and budget.question.request == egress.request):
            raise _BreachError(f"no budget is in force for {agent}")
        match egress.authority:
            case "approval":
                yes = budget.question if budget else self._approved.get(egress.request or "")
                if not yes or (yes.agent, yes.destination) != (agent, egress.destination):
                    raise _BreachError(f"no approval is in force for {agent} at that destination")
                if yes.request in self._for_advice and not _is_consult(egress.leg):
                    raise _BreachError("a yes to advice allows no handover")
            case "config":
                if agent in self._revoked:
                    raise _BreachError(f"the standing grant of {agent} was revoked")
                if turn.pinned_by_editor and egress.leg.via == "pin":
                    raise _BreachError("the config grants nothing to an editor's choice")
                for policy in (turn.route.policy, self._policy):
                    _require_standing_grant(policy, turn.route, egress.leg)
            case _:
                assert_never(egress.authority)


def _is_consult(leg: ev.Leg) -> bool:
    return leg.via == "consult"


def _require_within_folders(turn: _AuditedTurn, egress: ev.EgressStarted) -> None:
    if egress.agent not in turn.consulted:
        raise _BreachError("a budget does not cover a consult's first text")
    new = {*egress.new_files} | ({*egress.files} - turn.consulted[egress.agent])
    if not all(map(turn.budgets[egress.agent].covers, new)):
        raise _BreachError("it holds a file from outside the folders of its budget")


def _names(pattern: str, destination: str) -> bool:
    """Whether a host pattern covers a destination. No port, or 80 or 443, stands for any."""
    host = re.escape(re.sub(r":(80|443)$", "", pattern.lower())).replace(r"\*", ".*")
    return re.fullmatch(rf"{host}(:\d+)?", destination) is not None


def _require_standing_grant(policy: ev.Policy, route: ev.RouteDecided, leg: ev.Leg) -> None:
    declared = policy.agents.get(leg.agent)
    chosen = {"primary": policy.primary, "escalation": not policy.implicit and policy.escalation}
    if route.rule or "rule" in (route.leg.role, leg.role):
        raise _BreachError("the config grants nothing under a rule")
    if _is_consult(leg):
        raise _BreachError("the config grants no consult")
    if not declared or declared.egress != "cloud":
        raise _BreachError(f"the config does not declare {leg.agent} as cloud")
    if declared.consent == "ask":
        raise _BreachError(f"the config says to ask before using {leg.agent}")
    if chosen.get(leg.role) != leg.agent:
        raise _BreachError(f"the config did not choose {leg.agent} as its {leg.role} agent")


def _bad(seq: int, why: str) -> BadEventError:
    return BadEventError(seq, f"breaks a consent rule: {why}")
