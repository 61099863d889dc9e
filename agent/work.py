"""A model's tries at one task: how it is asked, how much code it is shown, and how many it gets.

Under a failing check, a model that makes no tool calls gets many short tries, and one that does
gets a few long ones. Each starts afresh, since a conversation that has gone wrong tends to stay so.
"""

from functools import partial
from typing import Final

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ..core.handoff.brief import Brief
from ..core.routing.endings import Ending
from ..events import EvidenceShown, Used
from .host import LoopHost
from .loop import Model, TryLoop, project_of
from .messages import plain_style
from .repair.evidence import BUDGET, budget_for, gather, with_evidence
from .repair.reproduction import Reproduction
from .repair.tries import Repair, can_repair
from .transcript import ModelTranscript

SHORT_TRIES: Final = 50
LONG_TRIES: Final = 5
TRIES_S: Final = 300
"""Seconds after which no third try starts unless `tries` is set, since a check can be slow."""
_MISSES_TOLD: Final = 2


class ModelWork:
    """One attempt's tries. Whether another is made is for the session to decide."""

    def __init__(self, name: str, host: LoopHost, tokens_per_s: float | None) -> None:
        self._name, self._host, self._tokens_per_s = name, host, tokens_per_s
        self._brief: Brief | None = None
        self._repair: Repair | None = None
        self._reproduction = Reproduction()
        self._deadline = anyio.current_time() + TRIES_S
        self._has_called = False

    @property
    def is_repairing(self) -> bool:
        """Whether the work goes on in short tries, which share one transcript."""
        return self._repair is not None

    @property
    def usual_tries(self) -> int:
        if not (self._reproduction.run or (self._brief and self._brief.is_failing)):
            return 1
        if anyio.current_time() >= self._deadline:
            return 2
        return SHORT_TRIES if self._repair else LONG_TRIES

    async def try_once(self, model: Model, transcript: ModelTranscript) -> Ending:
        host = self._host
        new_try = partial(TryLoop, self._name, model, transcript, host)
        if self._repair:
            return await new_try(repair=self._repair).run()
        if ending := await model.connect():
            return ending
        if not host.off_machine:
            await self._fit(transcript)
        is_repairable = can_repair(transcript.brief) and not host.off_machine
        if transcript.lacks_calls and not is_repairable:
            await _find_evidence(transcript, host)
            transcript.start_over(plain_style(transcript.brief))
        if places := tuple(each.place for each in transcript.brief.evidence):
            await host.record(EvidenceShown(self._name, places))
        if transcript.lacks_calls and is_repairable:
            return await new_try(repair=self._start_repair(transcript)).run()
        may_reproduce = transcript.is_capable and transcript.brief.check is None
        reproduction = self._reproduction if may_reproduce else None
        loop = new_try(reproduction=reproduction, may_switch=is_repairable and not self._has_called)
        ending = await loop.run()
        if loop.switches:
            self._start_repair(transcript)
        elif self._has_called and not loop.has_called:
            self._deadline = 0  # It has run out of ideas.
        self._has_called |= loop.has_called and transcript.is_native
        return ending

    async def _fit(self, transcript: ModelTranscript) -> None:
        """Show a local model as much code as it has room and time for, and its last misses."""
        brief, host = transcript.brief, self._host
        if self._brief is None:
            budget = budget_for(transcript.room, self._tokens_per_s)
            look = partial(with_evidence, project_of(host), brief, budget)
            wants_more = budget > BUDGET and brief.evidence
            self._brief = await run_sync(look, abandon_on_cancel=True) if wants_more else brief
        tried = (*brief.tried, *host.misses[-_MISSES_TOLD:])
        brief = replace(brief, evidence=self._brief.evidence, tried=tried)
        # A private file's text stays out of the log, at the price of reading this turn again.
        is_private = any(host.shell.privacy.is_private(each.path) for each in brief.attached)
        transcript.fit_to_model(brief, host.history_as_sent(), logs_task=not is_private)

    def _start_repair(self, transcript: ModelTranscript) -> Repair:
        self._repair = Repair(transcript.brief)
        self._deadline = anyio.current_time() + TRIES_S
        return self._repair


async def _find_evidence(transcript: ModelTranscript, host: LoopHost) -> None:
    """Search on behalf of a model that would not, if the prompt names nothing."""
    brief = transcript.brief
    if not (brief.evidence or brief.attached):
        recent = [p for e in brief.history[-10:] if isinstance(e, Used) for p in e.files]
        look = partial(gather, project_of(host), brief.request, by_words=True, recent=recent)
        transcript.brief = replace(brief, evidence=await run_sync(look, abandon_on_cancel=True))
