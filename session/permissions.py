"""The one place where a person is asked, about egress and tools alike.

A request is a race between all attached surfaces, those that join late too. The first real answer
claims it, with no `await` between the test and the claim. The task that asked then commits the
decision, and only after that does anything act on it. Every other way out of the race is a No.
"""

import math
import secrets
from typing import Final, TypeAlias

import anyio
from msgspec import Struct, field
from msgspec.structs import replace

from ..core.consent import may_approve
from ..events import (
    Answer,
    AnswerIgnored,
    Denial,
    PermissionApproved,
    PermissionDenied,
    PermissionRequest,
    Question,
    Receipt,
    SurfaceInfo,
)
from .journal import Journal

REMOTE_TIMEOUT_S: Final = 600
"""How long a question waits when no surface on this machine can answer it."""

Decision: TypeAlias = PermissionApproved | PermissionDenied


def new_request_id() -> str:
    return secrets.token_hex(12)


class Seat(Struct, eq=False):
    """One attached surface's place in every race."""

    info: SurfaceInfo
    online: bool = True


class _Race(Struct):
    question: Question
    started: float
    abstained: set[Seat] = set()
    decision: Decision | None = None
    stirred: anyio.Event = field(default_factory=anyio.Event)
    closed: anyio.Event = field(default_factory=anyio.Event)

    @property
    def waited_ms(self) -> int:
        return round((anyio.current_time() - self.started) * 1000)

    def abstain(self, seat: Seat) -> None:
        self.abstained.add(seat)
        self.stirred.set()

    def deny(self, reason: Denial) -> Decision:
        """Claim the race for No, unless it is claimed already."""
        request = self.question.request.request
        self.decision = self.decision or PermissionDenied(request, reason, None, self.waited_ms)
        return self.decision


class Coordinator:
    def __init__(self, journal: Journal, timeout_s: float | None) -> None:
        self.timeout_s = timeout_s
        self._journal = journal
        self._seats: set[Seat] = set()
        self._races: dict[str, _Race] = {}
        self._closed: set[str] = set()

    def join(self, seat: Seat) -> None:
        self._seats.add(seat)
        self._stir()

    def leave(self, seat: Seat) -> None:
        self._seats.discard(seat)
        self._stir()

    def set_online(self, seat: Seat, online: bool) -> None:
        seat.online = online
        self._stir()

    @property
    def offline(self) -> tuple[str, ...]:
        return tuple(sorted({seat.info.name for seat in self._seats if not seat.online}))

    def question(self, request: str) -> Question | None:
        """The question for a request, if it is still open."""
        race = self._races.get(request)
        return race.question if race and race.decision is None else None

    async def ask_permission(self, request: PermissionRequest, preview: str = "") -> bool:
        offered_to = sorted({seat.info.name for seat in self._seats if seat.online})
        request = replace(request, offered_to=tuple(offered_to))
        race = self._races[request.request] = _Race(
            Question(request, preview), anyio.current_time()
        )
        try:
            await self._journal.commit(request)
            try:
                await self._wait(race)
            finally:
                await self._journal.commit(race.deny("cancelled"))
        finally:
            del self._races[request.request]
            self._closed.add(request.request)
            race.closed.set()
        return isinstance(race.decision, PermissionApproved)

    async def answer(self, seat: Seat, answer: Answer) -> Receipt:
        race, info = self._races.get(answer.request), seat.info
        if seat not in self._seats:
            return Receipt(False, "This surface can only watch.")
        if race is None or race.decision:
            return await self._too_late(race, info, answer)

        if answer.approve is None:
            race.abstain(seat)
            return Receipt()
        if answer.approve and not may_approve(info, race.question.request):
            await self._journal.commit(
                AnswerIgnored(answer.request, info.name, True, "not_allowed")
            )
            race.abstain(seat)
            return Receipt(False, f"{info.name} may not approve egress.")

        race.decision = (
            PermissionApproved(answer.request, info.name, race.waited_ms, info.client)
            if answer.approve
            else PermissionDenied(
                answer.request, "answered", info.name, race.waited_ms, info.client
            )
        )
        race.stirred.set()
        await race.closed.wait()
        halted = self._journal.halted
        return Receipt(False, halted.message) if halted else Receipt()

    async def _wait(self, race: _Race) -> None:
        deadline = race.started + self.timeout_s if self.timeout_s else math.inf
        while race.decision is None:
            waiting = {seat for seat in self._seats - race.abstained if seat.online}
            if not waiting:
                race.deny("nobody")
                return
            if self.timeout_s is None:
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
        return Receipt(False, "Expired: that question is no longer open.")

    def _stir(self) -> None:
        for race in self._races.values():
            race.stirred.set()
