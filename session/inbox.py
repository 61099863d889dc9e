"""The messages that came while the session was busy.

Their text stays in memory until an engine gets it. One that is taken back leaves none in the log.
"""

import secrets
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from .. import events as ev
from ..core.state.turn import Attempt
from .journal import Journal
from .permissions import Seat


class WaitingMessage(Struct, frozen=True, eq=False):
    id: str
    prompt: ev.Prompt
    seat: Seat
    can_steer: bool
    during: Attempt | None
    """The attempt that was running when the message came."""


class Inbox:
    def __init__(self, journal: Journal) -> None:
        self.messages: list[WaitingMessage] = []
        self._journal = journal

    async def add(self, prompt: ev.Prompt, seat: Seat, *, can_steer: bool) -> str:
        turn = self._journal.state.turn
        message = WaitingMessage(
            secrets.token_hex(6), prompt, seat, can_steer, turn and turn.running
        )
        self.messages.append(message)
        await self._journal.commit(ev.MessageQueued(message.id, seat.info.name))
        return message.id

    async def steer(self, attempt: Attempt) -> None:
        """Give an attempt the waiting messages. One for another engine stays on the machine."""
        taken = self._take(
            lambda m: m.can_steer and (m.during is attempt or not attempt.off_machine)
        )
        if taken:
            agent = attempt.leg.agent
            await self._journal.commit(*(ev.Steered(m.id, agent, m.prompt.text) for m in taken))

    async def take_back(self, queued: str | None) -> None:
        wanted = queued or next((message.id for message in reversed(self.messages)), None)
        if not (taken := self._take(lambda message: message.id == wanted)):
            raise ev.SaysoError("No such message is waiting. An engine may have it already.")
        await self._journal.commit(ev.MessageWithdrawn(taken[0].id, "taken_back"))

    async def clear(self, cause: Literal["cancelled", "ended"]) -> None:
        if taken := self._take(lambda _: True):
            await self._journal.commit(*(ev.MessageWithdrawn(m.id, cause) for m in taken))

    def _take(self, wanted: Callable[[WaitingMessage], bool]) -> list[WaitingMessage]:
        taken = list(filter(wanted, self.messages))
        self.messages = [message for message in self.messages if message not in taken]
        return taken
