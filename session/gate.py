"""The egress gate: the only maker of grants, and so the only way to an engine."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from ..core import check_policy, wording
from ..core.consent import Grant, Verdict, blocked, weigh
from ..core.handoff import Handoff
from ..core.state import Turn
from ..core.tool_policy import Ask, AskEgress
from ..events import (
    AttemptStarted,
    EgressContinued,
    EgressStarted,
    Event,
    PermissionRequest,
    SaysoError,
    TurnStarted,
    Warned,
)
from ..privacy import Redactor
from .journal import Journal
from .permissions import Coordinator, new_request_id


class Reach(NamedTuple):
    """What an engine can read for itself, beyond its handoff."""

    workspace: bool
    private: bool


class Gate:
    def __init__(
        self, journal: Journal, coordinator: Coordinator, tighten: Callable[[], Awaitable[None]]
    ) -> None:
        self._tighten = tighten
        self._journal = journal
        self._coordinator = coordinator

    async def clear(
        self,
        turn: Turn,
        prompt: str,
        handoff: Handoff,
        redactor: Redactor | None,
        reach: Reach,
    ) -> Grant | None:
        """Start an attempt on the turn's current leg, asking if need be.

        None means No, or that the repository has set a limit since the handoff was made.
        """
        while True:
            if redactor:
                await self._tighten()
                agent = turn.leg.agent
                if redactor.is_stale or blocked(turn.route.policy, agent, turn.found[agent]):
                    return None
            async with self._journal.deciding() as commit:
                verdict = self._weigh(turn)
                assert verdict == "local" or redactor, "nothing leaves without a redactor"
                if verdict != "ask":
                    await commit(*self._opening(turn, prompt, handoff, verdict))
                    return Grant(turn.leg.agent, handoff, off_machine=verdict != "local")
            # A yes is weighed again rather than trusted: a revoke may have followed it.
            assert redactor
            request = self._request(turn, handoff, reach, redactor)
            if not await self._coordinator.ask_permission(request, handoff.text):
                return None

    async def clear_more(
        self, turn: Turn, size: int, files: Sequence[str], redactor: Redactor | None
    ) -> None:
        """Let the running attempt send more, if its authority still holds."""
        if redactor:
            await self._tighten()
            if redactor.is_stale:
                raise SaysoError("More files have been made private, so nothing more was sent.")
        async with self._journal.deciding() as commit:
            verdict = self._weigh(turn)
            if verdict == "ask":
                raise SaysoError("Its grant has ended, so nothing more was sent.")
            if verdict != "local":
                await commit(EgressContinued(turn.leg.agent, size, tuple(files)))

    async def clear_call(self, turn: Turn, question: Ask | AskEgress) -> bool:
        """Ask about one tool call. No grant covers that, and a yes is used up."""
        agent, subject = turn.leg.agent, question.subject
        about = partial(
            PermissionRequest,
            request=new_request_id(),
            agent=agent,
            subject=subject,
            private_read=self._private_read,
        )
        if isinstance(question, Ask):
            request = about(kind=question.kind, reason=question.reason)
            return await self._coordinator.ask_permission(request)
        destination, size = question.destination, len(subject.encode())
        request = about(kind="egress", destination=destination, size=size)
        if not await self._coordinator.ask_permission(request):
            return False
        await self._tighten()
        async with self._journal.deciding() as commit:
            if turn.route.policy.local_only:
                await commit(Warned(f"local_only blocked a call to {destination}."))
                return False
            await commit(EgressStarted(agent, None, destination, "approval", request.request, size))
        return True

    async def clear_check(self, turn: Turn) -> bool:
        """Whether the check has a network, which only the user's config can give it."""
        if turn.route.policy.check_network:
            await self._tighten()
        if event := check_policy.network(turn.route.policy, turn.leg.agent, self._private_read):
            await self._journal.commit(event)
        return isinstance(event, EgressStarted)

    @property
    def _private_read(self) -> tuple[str, ...]:
        return tuple(sorted(self._journal.state.private_read))

    def _weigh(self, turn: Turn) -> Verdict:
        leg, journal = turn.leg, self._journal
        found = turn.found[leg.agent]
        verdict = weigh(turn.route.policy, leg, found, journal.approvals, journal.state.lapsed)
        if verdict == "blocked":
            raise SaysoError(f"{leg.agent} is blocked by your privacy settings.")
        return verdict

    def _opening(self, turn: Turn, prompt: str, handoff: Handoff, verdict: Verdict) -> list[Event]:
        leg = turn.leg
        events: list[Event] = [] if turn.prompt_seq else [TurnStarted(prompt)]
        events.append(AttemptStarted(leg, off_machine=verdict != "local"))
        if verdict in ("approval", "config"):
            approval = self._journal.approvals[leg.agent] if verdict == "approval" else None
            egress = EgressStarted(
                agent=leg.agent,
                leg=leg,
                destination=turn.found[leg.agent].destination,
                authority=verdict,
                request=approval.request if approval else None,
                bytes=handoff.size,
                files=handoff.brief.files,
                handoff_sha256=sha256(handoff.text.encode()).hexdigest(),
            )
            events.append(egress)
        return events

    def _request(
        self, turn: Turn, handoff: Handoff, reach: Reach, redactor: Redactor
    ) -> PermissionRequest:
        leg, found, policy = turn.leg, turn.found[turn.leg.agent], turn.route.policy
        # Secrets are withheld first, since shortening could cut one past recognition.
        ends = (
            replace(a.end, reason=redactor.text(a.end.reason)) for a in turn.worked[-1:] if a.end
        )
        details = [*map(wording.declined, ends), found.detail if found.forwards else ""]
        detail = " ".join(map(wording.sentence, filter(None, details)))
        state = self._journal.state
        is_over = state.hit_cost_limit and policy.max_cost_usd is not None
        return PermissionRequest(
            request=new_request_id(),
            kind="egress",
            agent=leg.agent,
            leg=leg,
            destination=found.destination,
            size=handoff.size,
            file_count=len(handoff.brief.files),
            reads_workspace=reach.workspace,
            resumes=handoff.brief.thread is not None,
            reads_private=reach.private,
            spent_usd=state.spent_usd if is_over else None,
            max_cost_usd=policy.max_cost_usd if is_over else None,
            reason=wording.egress_reason(policy, leg, detail),
            files=handoff.brief.files,
            withheld=handoff.brief.withheld,
            private_read=self._private_read,
        )
