"""The egress gate: the only maker of grants, and so the only way to an engine."""

import re
from collections.abc import Awaitable, Callable, Generator
from contextlib import contextmanager
from functools import cached_property, partial
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...core.consent import grants, network_policy
from ...core.consent.budget import OpenBudget
from ...core.consent.egress import Authority, Grant, NetworkGrant, blocked, weigh, why_blocked
from ...core.consent.hooks import HookAnswer, denied_by_hook
from ...core.consent.remembered_answers import rules_for
from ...core.consent.tool_policy import SAID_NO, Ask, AskEgress, Deny, said_no
from ...core.limits import forbidden, why_local_only
from ...core.state.turn import Turn
from ...events import (
    AnswerReused,
    AttemptStarted,
    Choice,
    EgressStarted,
    Event,
    Fallback,
    Leg,
    PermissionDenied,
    PermissionRequest,
    ProjectRuleUsed,
    Question,
    RequestSent,
    SaysoError,
    TurnStarted,
    Warned,
)
from ...privacy import Redactor
from ...privacy.redactor import from_a_program
from ...relay.policy import Outgoing
from ..hooks import Hooks
from ..journal import Journal
from ..permissions import Coordinator, Revise, new_request_id
from ..project_rules import ProjectRules
from .drafts import Draft, Drafts, question_about, request_for
from .witnesses import UnwitnessedError, Witnesses

if TYPE_CHECKING:
    from ...core.request_bodies import Bodies


class ForbiddenHostError(SaysoError):
    pass


class Offered(NamedTuple):
    """A question about a handoff, with the drafts that it shows and the person's choice of them."""

    drafts: Drafts
    question: Question
    revise: Revise
    choice: Choice = Choice()


class Gate:
    def __init__(
        self,
        journal: Journal,
        coordinator: Coordinator,
        tighten: Callable[[], Awaitable[None]],
        witnesses: Witnesses,
        rules: ProjectRules,
        hooks: Hooks,
    ) -> None:
        self._rules, self._hooks = rules, hooks
        self.witnesses = witnesses
        self._tighten = tighten
        self._journal = journal
        self._coordinator = coordinator
        self._redactor: Redactor | None = None
        """The running attempt's redactor, which goes stale if more files become private."""
        self._recording = anyio.Lock()
        self.relayed: list[str] = []
        """The agents for which a program has the relay open."""

    @property
    def is_attended(self) -> bool:
        return self._coordinator.is_attended

    def would_ask(self, turn: Turn, leg: Leg) -> bool:
        return self._weigh(turn, leg) == "ask"

    async def offer(self, turn: Turn, drafts: Drafts, *, early: bool = False) -> Offered:
        """Make the question about the turn's current leg. It is not open yet."""
        state, request = self._journal.state, new_request_id()
        revise = partial(question_about, state, turn, drafts, request, early=early)
        return Offered(drafts, replace(await revise(Choice()), editable=""), revise)

    async def ask(self, offered: Offered) -> Offered | None:
        """The offer with the choice that a person said yes to, or None. A yes is not a grant."""
        choice = await self._coordinator.ask_permission(offered.question, offered.revise)
        return None if isinstance(choice, PermissionDenied) else offered._replace(choice=choice)

    async def clear(
        self, turn: Turn, prompt: TurnStarted, drafts: Drafts, approved: Offered | None = None
    ) -> tuple[Grant, Draft] | None:
        """Start an attempt on the turn's current leg, asking unless it was `approved` already.

        None means No, or that a new limit has come since the handoff was made.
        """
        if approved and approved.question.request.private_read != self._private_read:
            approved = None  # The person has to be told of that file first.
        hooked, must_ask = None, False
        while True:
            draft = await (
                approved.drafts.get(approved.choice) if approved else drafts.get(Choice())
            )
            request = approved and approved.question.request.request
            agent, redactor = draft.leg.agent, draft.redactor
            if redactor:
                await self._tighten()
                if redactor.is_stale or blocked(turn.route.policy, agent, turn.found[agent]):
                    return None
                if draft is not hooked and self._hooks.at("before_egress"):
                    hooked, answer = draft, await self._put_to_hooks(turn, draft)
                    if answer.outcome == "denied":
                        return None
                    must_ask = answer.outcome == "asked"
            async with self._journal.deciding() as commit:
                verdict, yes = self._weigh(turn, draft.leg), self._journal.approvals.get(agent)
                assert verdict == "local" or redactor, "nothing leaves without a redactor"
                # A yes for one attempt was to one text, and this may be another.
                is_spent = yes and yes.once and yes.request != request
                budget = yes.budget if yes and is_spent and draft.leg.round > 1 else None
                if budget and not budget.objection(draft.handoff, draft.new_files):
                    is_spent = False
                if verdict != "ask" and not is_spent and (approved or not must_ask):
                    seq = await commit(*self._opening(turn, prompt, draft, verdict, budget))
                    self._redactor = redactor
                    break
            # A yes is weighed again rather than trusted: a revoke may have followed it.
            if not (approved := await self.ask(await self.offer(turn, drafts))):
                return None
        if leaves := verdict != "local":
            await self.witnesses.require(seq)
        network = network_policy.network_grant_for(draft.run_plan.exposure, seq if leaves else None)
        return Grant(agent, draft.handoff, leaves, network), draft

    async def _put_to_hooks(self, turn: Turn, draft: Draft) -> HookAnswer:
        """Show a handoff to the user's hooks. Their denial is logged as the answer to a request."""
        about = request_for(self._journal.state, turn, draft, new_request_id())
        answer = await self._hooks.on_egress(about, draft.handoff.text)
        if answer.outcome == "denied":
            denial = PermissionDenied(about.request, "hook", note=answer.said)
            await self._journal.commit(about, denial)
        return answer

    async def confirm(
        self, turn: Turn, network: NetworkGrant | None, *events: Event, to: str = ""
    ) -> int:
        """Commit the events if the network grant still holds, or without one the attempt's grant.

        `to` is the host that is about to be reached, for the policies to judge.
        """
        if network and network.egress is None:
            return 0
        await self._tighten()
        if network:  # A policy may have come to require an archive since.
            await self.witnesses.require(network.egress)
        async with self._journal.deciding() as commit:
            if to and (why := forbidden(turn.route.policy, to)):
                raise ForbiddenHostError(why)
            if network and grants.has_ended(network, turn.leg.agent, self._journal.state):
                raise ForbiddenHostError(f"The yes to {to} has ended.")
            if network and not network.is_handoff:
                if turn.route.policy.local_only:
                    raise SaysoError("This session is now local-only, so nothing more was sent.")
            elif self._redactor and self._redactor.is_stale:
                raise SaysoError("More files have been made private, so nothing more was sent.")
            elif self._weigh(turn) == "ask":
                raise SaysoError("Its grant has ended, so nothing more was sent.")
            if not all(each.affords(events) for each in self._journal.approvals.budgets.values()):
                raise SaysoError("Its budget is used up, so nothing more was sent.")
            return await commit(*events)

    async def clear_request(self, turn: Turn, network: NetworkGrant, request: Outgoing) -> None:
        assert network.egress
        body, line = request.body, f"{request.method} {re.sub('[?#].*', '?', request.target)}"
        async with self._recording:
            base, delta = await run_sync(self._bodies.pack, body)
            about = turn.leg.agent, network.egress, request.destination, len(body)
            sent = RequestSent(*about, base, line, request.encoding, delta)
            self._bodies.add(await self.confirm(turn, network, sent, to=request.destination), body)

    async def clear_call(self, turn: Turn, question: Ask) -> Deny | None:
        """Ask about one tool call, unless a rule or an earlier answer covers it. None means yes."""
        agent, kind, scopes = turn.leg.agent, question.kind, question.scopes
        answers, has_read = self._journal.remembered_answers, bool(self._private_read)
        takes_rules = rules_for(kind, scopes) and not (turn.leaves_machine or question.opens)
        if takes_rules and answers.rules_cover(kind, scopes, has_read_private=has_read):
            return await self._journal.commit(ProjectRuleUsed(agent, kind, scopes))
        if earlier := answers.covering(agent, kind, scopes):
            return await self._journal.commit(AnswerReused(earlier, agent))
        request = replace(
            self._about(turn, question),
            once=kind == "git" and turn.leaves_machine,
            project=str(self._rules.root) if takes_rules else "",
        )
        return await self._ask(
            replace(request, reason=question.reason, scopes=scopes, opens=question.opens)
        )

    async def clear_network(self, turn: Turn, question: AskEgress) -> NetworkGrant | Deny:
        """Ask about a call that reaches off the machine, or about one more host for a program."""
        await self._tighten()
        if denial := await self._refusal(turn, question):
            return denial
        allowed = tuple(host for host in question.hosts if not forbidden(turn.route.policy, host))
        if allowed != question.hosts:
            question = replace(
                question, hosts=allowed, destination=", ".join(allowed) or "the network"
            )
        destination, size = question.destination, len(question.subject.encode())
        terms = {"hosts": question.hosts, "measured": question.is_measured}
        request = replace(self._about(turn, question), destination=destination, size=size, **terms)
        scopes = question.hosts if question.may_last else ()
        request = replace(request, reason=question.reason)
        covering = partial(
            self._journal.remembered_answers.covering, request.agent, "egress", scopes
        )
        hooked = await self._hooks.on_egress(request, question.subject)
        if hooked.outcome == "denied":
            return denied_by_hook(from_a_program(hooked.said))
        is_asked = not (covering() or self._stands(turn, question)) or hooked.outcome == "asked"
        if is_asked and (denial := await self._ask(replace(request, scopes=scopes))):
            return denial
        answered_at = self._journal.bus.head
        await self._tighten()
        if denial := await self._refusal(turn, question):
            return denial
        async with self._journal.deciding() as commit:
            yes = request.request if is_asked else covering()
            has_ended = self._journal.state.grants_ended_at.get(request.agent, 0) > answered_at
            if (
                turn.route.policy.local_only
                or has_ended
                or not (yes or self._stands(turn, question))
            ):
                return SAID_NO  # That has changed just now.
            authority = "approval" if yes else "config"
            egress = EgressStarted(request.agent, None, destination, authority, yes, size)
            seq = await commit(replace(egress, **terms, lists_tools=question.lists_tools))
        return await self._unwitnessed(seq) or NetworkGrant(seq, question.hosts)

    def _stands(self, turn: Turn, question: AskEgress) -> bool:
        """Whether the user's config answers the question."""
        facts = turn.route.policy, turn.leg.agent, self._journal.state
        return question.lists_tools and network_policy.may_list_tools(*facts)

    async def _refusal(self, turn: Turn, question: AskEgress) -> Deny | None:
        """Why a limit blocks the call. A host that sayso only guessed at is no reason."""
        policy, subject = turn.route.policy, question.subject.lower()
        named = (
            host for host in question.hosts if question.is_own or not subject or host in subject
        )
        reasons = (forbidden(policy, host, measured=question.is_measured) for host in (*named, ""))
        what = f"{'call' if subject else 'connection'} to {question.destination}"
        if policy.local_only:
            why = f"local_only blocked a {what}. {why_local_only(policy)}".strip()
        elif line := next(filter(None, reasons), ""):
            why = f"A {what} was blocked. {line}"
        else:
            return await self._unwitnessed()
        await self._journal.commit(Warned(why))
        return Deny(f"{why} Work without it.", why)

    async def _unwitnessed(self, seq: int | None = None) -> Deny | None:
        try:
            await self.witnesses.require(seq)
        except UnwitnessedError as error:
            await self._journal.commit(Warned(str(error)))
            return Deny("Nothing can leave this machine just now. Work without it.")
        return None

    async def clear_suggested_check(self, turn: Turn, command: str) -> bool:
        """Whether the person lets a repository's check run with no sandbox."""
        request = PermissionRequest(
            request=new_request_id(),
            kind="check",
            agent=turn.leg.agent,
            subject=command,
            private_read=self._private_read,
        )
        return await self._ask(request) is None

    async def clear_check(self, turn: Turn, *, is_measured: bool) -> NetworkGrant | None:
        """The check's grant of a network, which only the user's config can give."""
        if turn.route.policy.check_network:
            await self._tighten()
            if not turn.route.policy.local_only and await self._unwitnessed():
                return None
        async with self._journal.deciding() as commit:
            event = network_policy.network(
                turn.route.policy, turn.leg.agent, self._journal.state, is_measured=is_measured
            )
            seq = await commit(event) if event else 0
        if not isinstance(event, EgressStarted) or await self._unwitnessed(seq):
            return None
        return NetworkGrant(seq, event.hosts)

    def require_allowed(self, turn: Turn) -> None:
        """Raises if a repository has denied the local agent since its attempt began."""
        self._weigh(turn)

    @contextmanager
    def relaying(self, turn: Turn) -> Generator[None]:
        self.relayed.append(agent := turn.leg.agent)
        try:
            yield
        finally:
            self.relayed.remove(agent)

    @cached_property
    def _bodies(self) -> "Bodies":
        from ...core.request_bodies import Bodies

        return Bodies()

    async def _ask(self, request: PermissionRequest) -> Deny | None:
        answer = await self._coordinator.ask_permission(Question(request), keep=self._rules.keep)
        return said_no(answer.note) if isinstance(answer, PermissionDenied) else None

    def _about(self, turn: Turn, question: Ask | AskEgress) -> PermissionRequest:
        return PermissionRequest(
            request=new_request_id(),
            kind=question.kind if isinstance(question, Ask) else "egress",
            agent=turn.leg.agent,
            subject=question.subject,
            private_read=self._private_read,
        )

    @property
    def _private_read(self) -> tuple[str, ...]:
        return tuple(sorted(self._journal.state.private_read))

    def _weigh(self, turn: Turn, leg: Leg | None = None) -> Authority:
        leg, journal = leg or turn.leg, self._journal
        found = turn.found[leg.agent]
        verdict = weigh(turn.route.policy, leg, found, journal.approvals, journal.state.lapsed)
        if reason := blocked(turn.route.policy, leg.agent, found):
            why = why_blocked(turn.route.policy, reason, found)
            raise SaysoError(f"{leg.agent} is blocked by your privacy settings. {why}".strip())
        return verdict

    def _opening(
        self,
        turn: Turn,
        prompt: TurnStarted,
        draft: Draft,
        verdict: Authority,
        budget: OpenBudget | None,
    ) -> list[Event]:
        leg, handoff, exposure = draft.leg, draft.handoff, draft.run_plan.exposure
        events: list[Event] = [] if turn.said_at else [prompt]
        events += [Fallback(turn.leg.agent, leg)] if leg != turn.leg else []
        events.append(AttemptStarted(leg, off_machine=verdict != "local"))
        if verdict in ("approval", "config"):
            approval = (
                (budget or self._journal.approvals[leg.agent]) if verdict == "approval" else None
            )
            egress = EgressStarted(
                agent=leg.agent,
                leg=leg,
                destination=turn.found[leg.agent].destination,
                authority=verdict,
                request=approval.request if approval else None,
                bytes=handoff.size,
                files=handoff.files,
                handoff_sha256=sha256(handoff.text.encode()).hexdigest(),
                measured=not exposure.unmeasured,
                hosts=exposure.all_hosts,
                file_count=len(handoff.files),
                only=draft.only,
                on_budget=budget is not None,
                new_files=draft.new_files,
            )
            events.append(egress)
        return events
