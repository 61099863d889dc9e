"""The one place where a person is asked, about egress and tools alike.

A request is a race between all attached surfaces, those that join late too. The first real answer
claims it, with no `await` between the test and the claim. The task that asked then commits the
decision, and only after that does anything act on it. Every other way out of the race is a No.
"""

import math
import secrets
from collections.abc import Awaitable, Callable
from typing import Final, TypeAlias

import anyio
from msgspec import Struct, field
from msgspec.structs import replace

from ..config import Config
from ..core.consent import grants
from ..core.consent.egress import why_ignored
from ..events import (
    Answer,
    AnswerIgnored,
    Choice,
    Denial,
    PermissionApproved,
    PermissionDenied,
    PermissionRequest,
    Presence,
    Question,
    Receipt,
    SaysoError,
    SurfaceInfo,
    Trim,
    Warned,
)
from .journal import Journal

REMOTE_TIMEOUT_S: Final = 600
"""How long a question waits when no surface on this machine can answer it."""

Decision: TypeAlias = PermissionApproved | PermissionDenied
Revise: TypeAlias = Callable[[Choice], Awaitable[Question]]
Keep: TypeAlias = Callable[[PermissionRequest], Awaitable[None]]

_EXPIRED: Final = Receipt(False, "Expired: that question is no longer open.")
_ONLY_WATCHING: Final = Receipt(False, "This surface can only watch.")


def new_request_id() -> str:
    return secrets.token_hex(12)


class Seat(Struct, eq=False):
    """One attached surface's place in every race."""

    info: SurfaceInfo
    online: bool = True


class _Race(Struct):
    question: Question
    revise: Revise | None
    started: float
    abstained: set[Seat] = set()
    decision: Decision | None = None
    chosen: Question | None = None
    """After a yes, the question as it was answered."""
    stirred: anyio.Event = field(default_factory=anyio.Event)
    closed: anyio.Event = field(default_factory=anyio.Event)
    revising: anyio.Lock = field(default_factory=anyio.Lock)

    @property
    def waited_ms(self) -> int:
        return round((anyio.current_time() - self.started) * 1000)

    async def revised(self, choice: Choice) -> Question:
        if self.revise is None:
            raise SaysoError("This question takes a plain yes or no.")
        async with self.revising:
            return self.question if self.decision else await self.revise(choice)

    def abstain(self, seat: Seat) -> None:
        self.abstained.add(seat)
        self.stirred.set()

    def deny(self, reason: Denial) -> Decision:
        """Claim the race for No, unless it is claimed already."""
        request = self.question.request.request
        self.decision = self.decision or PermissionDenied(request, reason, None, self.waited_ms)
        return self.decision


def _approval(
    chosen: Question, info: SurfaceInfo, waited_ms: int, answer: Answer
) -> PermissionApproved:
    request, choice = chosen.request, chosen.choice
    return PermissionApproved(
        request.request,
        info.name,
        waited_ms,
        info.client,
        send="advice" if request.leg and request.leg.via == "consult" else choice.send,
        once=request.once,
        trimmed=chosen.trims,
        edited=choice.text is not None,
        without=choice.without,
        always=answer.always or answer.in_project,
        in_project=answer.in_project,
        only=choice.only,
        budget=request.budget,
        folders=request.folders,
    )


def _why_it_cannot_last(answer: Answer, request: PermissionRequest, info: SurfaceInfo) -> str:
    if answer.in_project and not request.project:
        return "A yes to this question cannot last beyond the session."
    if answer.in_project and not info.local:
        return "A rule for the project can be made only from this machine."
    return "A yes to this question cannot last." if answer.always and not request.scopes else ""


class Coordinator:
    def __init__(self, journal: Journal) -> None:
        self._timeout_s: float | None = None
        self._journal = journal
        self._seats: set[Seat] = set()
        self._races: dict[str, _Race] = {}
        self._closed: set[str] = set()

    def adopt(self, config: Config) -> None:
        self._timeout_s = config.settings.ask_timeout_s

    def join(self, seat: Seat) -> None:
        self._seats.add(seat)
        self._stir()

    def leave(self, seat: Seat) -> None:
        self._seats.discard(seat)
        self._stir()

    async def set_presence(self, seat: Seat, presence: Presence) -> Receipt:
        if presence.online != seat.online:
            seat.online = presence.online
            self._stir()
            state = "online" if presence.online else "offline"
            text = f"{seat.info.name.capitalize()} {state}. {presence.detail}"
            await self._journal.commit(Warned(text.strip()))
        return Receipt()

    @property
    def is_attended(self) -> bool:
        return any(seat.online and seat.info.is_attended for seat in self._seats)

    @property
    def offline(self) -> tuple[str, ...]:
        return tuple(sorted({seat.info.name for seat in self._seats if not seat.online}))

    def question(self, request: str) -> Question | None:
        """The question for a request, if it is still open."""
        race = self._races.get(request)
        return race.question if race and race.decision is None else None

    async def ask_permission(
        self, question: Question, revise: Revise | None = None, keep: Keep | None = None
    ) -> Choice | PermissionDenied:
        """The choice that a person said yes to, or the No. Only with `revise` are there choices.

        `keep` gets the request after a yes for the project, once that is in the log.
        """
        offered_to = sorted({seat.info.name for seat in self._seats if seat.online})
        request = replace(question.request, offered_to=tuple(offered_to))
        race = self._races[request.request] = _Race(
            replace(question, request=request), revise, anyio.current_time()
        )
        try:
            await self._journal.commit(request)
            try:
                await self._wait(race)
            finally:
                policy, trims = self._journal.state.policy, race.chosen and race.chosen.trims
                ended = [grants.on_trim(policy)] if policy and trims else []
                await self._journal.commit(
                    *ended, race.deny("withdrawn" if request.early else "cancelled")
                )
                decision = race.decision
                if keep and isinstance(decision, PermissionApproved) and decision.in_project:
                    await keep(request)
        finally:
            del self._races[request.request]
            self._closed.add(request.request)
            race.closed.set()
        # A revision changes the view for a while, so none may run on beside the engine.
        async with race.revising:
            pass
        if race.chosen:
            return race.chosen.choice
        assert isinstance(race.decision, PermissionDenied)
        return race.decision

    async def trim(self, seat: Seat, trim: Trim) -> Receipt:
        if seat not in self._seats:
            return _ONLY_WATCHING
        race = self._races.get(trim.request)
        if race is None or race.decision:
            return _EXPIRED
        question = await race.revised(trim.choice)
        return _EXPIRED if race.decision else Receipt(question=question)

    async def answer(self, seat: Seat, answer: Answer) -> Receipt:
        race, info = self._races.get(answer.request), seat.info
        if seat not in self._seats:
            return _ONLY_WATCHING
        if race is None or race.decision:
            return await self._too_late(race, info, answer)

        if answer.approve is None:
            race.abstain(seat)
            return Receipt()
        request = race.question.request
        waited_ms = (
            race.waited_ms if answer.after_ms is None else min(race.waited_ms, answer.after_ms)
        )
        if answer.approve and (why := why_ignored(info, request, waited_ms, answer.in_project)):
            await self._journal.commit(
                AnswerIgnored(answer.request, info.name, True, why, info.client)
            )
            race.abstain(seat)
            what = "make a rule" if answer.in_project else "approve egress"
            message = f"{info.name} may not {what}." if why == "not_allowed" else ""
            return Receipt(False, message)
        if answer.approve and (problem := _why_it_cannot_last(answer, request, info)):
            return Receipt(False, problem)

        if answer.approve:
            chosen = await race.revised(answer.choice) if answer.choice.is_narrow else race.question
            if race.decision:
                return await self._too_late(race, info, answer)
            race.chosen, race.decision = chosen, _approval(chosen, info, waited_ms, answer)
        else:
            race.decision = PermissionDenied(
                answer.request, "answered", info.name, waited_ms, info.client, answer.note.strip()
            )
        race.stirred.set()
        await race.closed.wait()
        halted = self._journal.halted
        return Receipt(False, halted.message) if halted else Receipt()

    async def _wait(self, race: _Race) -> None:
        deadline = race.started + self._timeout_s if self._timeout_s else math.inf
        while race.decision is None:
            waiting = {seat for seat in self._seats - race.abstained if seat.online}
            if not waiting:
                race.deny("nobody")
                return
            if self._timeout_s is None:
                remote_deadline = min(deadline, anyio.current_time() + REMOTE_TIMEOUT_S)
                deadline = math.inf if any(s.info.local for s in waiting) else remote_deadline
            race.stirred = anyio.Event()
            with anyio.CancelScope(deadline=deadline) as scope:
                await race.stirred.wait()
            if scope.cancelled_caught:
                race.deny("timeout")

    async def _too_late(self, race: _Race | None, info: SurfaceInfo, answer: Answer) -> Receipt:
        if race:
            await race.closed.wait()  # In the log, a late answer follows the decision.
        if answer.approve is not None and answer.request in self._closed:
            await self._journal.commit(
                AnswerIgnored(answer.request, info.name, answer.approve, "late")
            )
        return _EXPIRED

    def _stir(self) -> None:
        for race in self._races.values():
            race.stirred.set()
