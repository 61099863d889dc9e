"""One agent's go at one past bug, in a session of its own, so under the gate and in the ledger."""

from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Final, Literal, TypeAlias

import anyio

from ... import events as ev
from ...config import Home
from ...core.summaries import Result
from ...session.surface import Link
from ...store.reader import find_log
from ...surfaces import python
from ...surfaces.terminal.question import ask
from ..replay.ledger import ledger_rows
from ..replay.logs import open_log
from ..replay.totals import total_of
from .mining import PastBug
from .progress import TrialProgress

PROMPT: Final = "The tests fail. Fix the bug."
"""It names no file, and holds nothing of the commit's message."""

RunOutcome: TypeAlias = Literal[
    "fixed", "unverified", "not_fixed", "timed_out", "refused", "error", "interrupted"
]

_TICK_S: Final = 0.1


class TrialRun(ev.Value, frozen=True, kw_only=True):
    commit: str
    agent: str
    outcome: RunOutcome
    verified: bool
    message: str
    seconds: float
    """Without the time for which a question was open."""
    input_tokens: int | None
    output_tokens: int | None
    bytes_sent: int
    measured: bool
    """False if more than `bytes_sent` may have left."""
    session: str


class AgentRunner:
    def __init__(self, home: Home, progress: TrialProgress, limit_s: float, *, asks: bool) -> None:
        self._home, self._progress, self._limit_s, self._asks = home, progress, limit_s, asks
        self._session: python.PythonSession | None = None
        self._is_stopped = False

    def stop(self) -> None:
        """End the run under way, which still gives its result."""
        self._is_stopped = True
        if self._session:
            self._session.cancel()

    async def run(self, bug: PastBug, agent: str, copy: Path) -> TrialRun | None:
        """None if the trial was stopped before the agent could start."""
        async with python.open(copy) as session:
            if self._is_stopped:
                return None
            self._session = session
            surface = _TrialSurface(self._progress, self._limit_s, session.cancel, self._asks)
            try:
                prompt = ev.Prompt(PROMPT, check=bug.check, agent=agent)
                result = await session.run_on(surface, prompt)
            finally:
                self._session = None
        rows = [*ledger_rows(open_log(find_log(self._home.sessions, session.id)))]
        sent = total_of(row for row in rows if row.is_handoff)
        outcome, has_worked = _outcome(result, surface), surface.has_started
        return TrialRun(
            commit=bug.commit,
            agent=agent,
            outcome=outcome,
            verified=outcome == "fixed",
            message=self._message(outcome, result),
            seconds=round(surface.seconds, 1),
            input_tokens=result.input_tokens if has_worked else 0,
            output_tokens=result.output_tokens if has_worked else 0,
            bytes_sent=sent.bytes,
            measured=not (sent.unmeasured or sent.unfinished),
            session=session.id,
        )

    def _message(self, outcome: RunOutcome, result: Result) -> str:
        if outcome == "timed_out":
            return f"Stopped at the limit of {self._limit_s:g} s."
        return result.message


class _TrialSurface:
    """Puts one turn's questions to the terminal, and cancels the turn when its time is up."""

    info = ev.SurfaceInfo("terminal")

    def __init__(
        self, progress: TrialProgress, limit_s: float, cancel: Callable[[], None], asks: bool
    ) -> None:
        self._progress, self._limit_s, self._cancel, self._asks = progress, limit_s, cancel, asks
        self._questions: dict[str, anyio.CancelScope] = {}
        self.seconds = 0.0
        self.is_late = self.has_started = False

    async def follow(self, link: Link, updates: AsyncIterator[ev.Update]) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_time)
            async for update in updates:
                match update:
                    case ev.Question(request) if self._asks:
                        scope = self._questions[request.request] = anyio.CancelScope()
                        tasks.start_soon(self._ask, update, link, scope)
                    case ev.Question(request):
                        await link.send(ev.Answer(request.request, None))
                    case ev.Record(event=ev.PermissionApproved() | ev.PermissionDenied() as end):
                        self._questions.pop(end.request, anyio.CancelScope()).cancel()
                    case ev.Record(event=ev.AttemptStarted()):
                        self.has_started = True
                    case _:
                        pass
            tasks.cancel_scope.cancel()

    async def _ask(self, question: ev.Question, link: Link, scope: anyio.CancelScope) -> None:
        answer = None
        with scope:
            async with self._progress.keyboard:
                await self._progress.clear()
                answer = await ask(question, link)
        if answer:
            await link.send(answer)

    async def _keep_time(self) -> None:
        while self.seconds < self._limit_s:
            began = anyio.current_time()
            await anyio.sleep(_TICK_S)
            if not self._questions:
                self.seconds += anyio.current_time() - began
        self.is_late = True
        self._cancel()


def _outcome(result: Result, surface: _TrialSurface) -> RunOutcome:
    if result.verified:
        return "fixed"
    if result.interrupted:
        return "timed_out" if surface.is_late else "interrupted"
    match result.outcome:
        case "done":
            return "unverified"
        case "declined" | "refused":
            return "not_fixed" if surface.has_started else "refused"
        case "error":
            return "error"
