"""The questions that are before one client. Each waits in its own task, so none holds up news."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

import anyio.lowlevel
from anyio.abc import TaskGroup

from ... import events as ev
from ...session.surface import Link
from ...wire import acp
from ...wire.errors import RpcError
from ...wire.peer import Call, Peer
from .questions import permission_request, verdict

_LINGER_S: Final = 1
"""A question that is open this long after the editor dismissed it is waiting for someone else."""


class Asker:
    def __init__(
        self, peer: Peer, link: Link, tasks: TaskGroup, tell: Callable[[str], None]
    ) -> None:
        self._peer = peer
        self._link = link
        self._tasks = tasks
        self._tell = tell
        self._open: dict[str, tuple[ev.Question, Call[acp.Permission]]] = {}

    def ask(self, question: ev.Question, *, may_approve_egress: bool) -> None:
        request = question.request.request
        asked = permission_request(
            self._link.session, question, may_approve_egress=may_approve_egress
        )
        try:
            call = self._peer.call(acp.REQUEST_PERMISSION, asked)
        except RpcError as error:
            self._tell(f"This question cannot be asked here. {error}")
            self._tasks.start_soon(self._link.send, ev.Answer(request, None))
        else:
            self._open[request] = question, call
            self._tasks.start_soon(self._relay, request, asked, call)

    def withdraw(self, request: str) -> None:
        if request in self._open:
            self._open.pop(request)[1].withdraw()

    def withdraw_all(self) -> list[ev.Question]:
        questions = [question for question, _ in self._open.values()]
        for question in questions:
            self.withdraw(question.request.request)
        return questions

    async def _relay(
        self, request: str, asked: acp.RequestPermission, call: Call[acp.Permission]
    ) -> None:
        """An answer is passed on even after a withdrawal, so that the log has it."""
        approve = None
        with suppress(RpcError):
            approve = verdict(asked, await call.result())
        # Lets a cancel or a close that came with this response go first, and be the logged cause.
        await anyio.lowlevel.checkpoint()
        is_current = request in self._open and self._open[request][1] is call
        if approve is not None or is_current:
            receipt = await self._link.send(ev.Answer(request, approve))
            if approve is not None and receipt.message:
                self._tell(receipt.message)
        if approve is None and is_current:
            await anyio.sleep(_LINGER_S)
            if request in self._open:
                self._tell(
                    f"Still open on another surface, or with: sayso attach {self._link.session}"
                )
