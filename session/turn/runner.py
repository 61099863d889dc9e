"""Carrying out a turn. The decisions are in `core.routing.walk`; this is only the doing."""

from typing import Literal, assert_never

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from ...core.consent.egress import blocked
from ...core.consent.tool_policy import Deny
from ...core.hosts import off_machine
from ...core.routing.endings import closing_events, loose_ends
from ...core.routing.walk import Inspect, Try, edits_to_keep, finish, leads_to_consult, next_step
from ...core.state.edits import Edit
from ...core.state.turn import Attempt
from ...engines import Engine, engine_for
from ...events import (
    AgentInspected,
    CandidateSkipped,
    EditsKept,
    Fallback,
    Leg,
    Prompt,
    RolledBack,
    SaysoError,
    TurnFinished,
    TurnOutcome,
    TurnStarted,
    Warned,
)
from ...workspace.files.recipes import FilledRecipe
from ..context import TurnContext
from ..egress.drafts import Drafts
from ..egress.gate import Gate, Offered
from ..egress.rounds import EarlierRounds
from ..egress.run_plan import inspect
from ..egress.witnesses import UnwitnessedError
from .attempt_loop import AttemptLoop
from .check import run_first_check
from .early_consult import EarlyConsult
from .host import AttemptInputs
from .openings import private_read
from .prompt import prepared


class TurnRunner:
    def __init__(
        self, context: TurnContext, gate: Gate, inputs: AttemptInputs, prompt: Prompt
    ) -> None:
        self._context, self._gate, self._inputs = context, gate, inputs
        self._commit = context.journal.commit
        self._turn = context.turn
        self._prompt = prompt
        self._engines: dict[str, Engine] = {}
        self._check_was_considered = False
        self._notices: list[str] = []
        self._rounds = EarlierRounds()
        self._approved_early: Offered | None = None

    async def run(self, recipe: FilledRecipe) -> None:
        hooks = self._inputs.hooks
        text = await prepared(self._context, self._gate, hooks, self._prompt.text, recipe)
        if isinstance(text, Deny):
            return await self._commit(finish(self._turn, "refused", text.reason))
        if text != self._prompt.text:
            self._context.typed = self._context.typed or self._prompt.text
            self._prompt = replace(self._prompt, text=text)
        while True:
            await anyio.lowlevel.checkpoint()
            await self._context.live_config.heed_limits()
            match step := next_step(self._turn):
                case Inspect(agent):
                    await self._commit(await self._inspect(agent))
                case CandidateSkipped() | Fallback():
                    await self._commit(step)
                case Try(leg) if not self._check_was_considered:  # It may bring in a new limit.
                    self._check_was_considered = True
                    await self._run_first_check(leg)
                case Try(leg):
                    await self._attempt(self._engines[leg.agent])
                case TurnFinished():
                    await _keep_edits(self._context)
                    if step.outcome != "done":
                        await _take_back_first_check(self._context)
                    received = self._turn.received
                    if received and received[-1] is not self._context.hooked_end:
                        await hooks.on_end(received[-1].reply)
                    return await self._commit(*closing_events(self._turn, step))
                case _:
                    assert_never(step)

    async def _run_first_check(self, leg: Leg) -> None:
        """Only sayso's own loop and an adviser are shown code, so only for them is it traced."""
        rule, is_own = self._turn.route.rule, self._engines[leg.agent].traits.own_loop
        traces = is_own or leg.via == "consult" or bool(rule and rule.consult)
        await run_first_check(self._context, self._gate, self._prompt.check, traces=traces)

    async def _inspect(self, agent: str) -> AgentInspected:
        context, policy = self._context, self._turn.route.policy
        settings = context.config.settings.agents[agent]
        engine = engine_for(agent, settings, context.workspace.root, context.interface)
        self._engines[agent] = engine
        found = await inspect(engine, settings, policy, context.workspace.shell.is_sandboxed)
        if off_machine(policy, agent, found) and not blocked(policy, agent, found):
            try:  # Nobody is asked about what could not be sent anyway.
                await self._gate.witnesses.require()
            except UnwitnessedError as error:
                return replace(found, unwitnessed=True, detail=str(error))
        return found

    async def _attempt(self, engine: Engine) -> None:
        context, turn = self._context, self._turn
        approved, self._approved_early = self._approved_early, None
        await self._commit(*private_read(context, context.workspace.shared.private_opened()))
        drafts = self._drafts(context, engine)
        said = TurnStarted(self._prompt.text, self._context.typed)
        if not (cleared := await self._gate.clear(turn, said, drafts, approved)):
            return

        (grant, draft), attempt = cleared, turn.attempts[-1]
        if notices := [each for each in draft.notices if each not in self._notices]:
            self._notices += notices
            await self._commit(*map(Warned, notices))
        asking = anyio.create_task_group()
        early = EarlyConsult(context, self._gate, asking, self._inspected, self._drafts)
        async with asking:
            tries = AttemptLoop(context, self._gate, self._inputs, grant, draft, early)
            end = await tries.run(self._rounds.shown)
            await context.workspace.shared.jobs.report()
            await self._commit(end)
            if not (isinstance(next_step(turn), TurnFinished) and edits_to_keep(turn)):
                await _roll_back(context, attempt)
            if not leads_to_consult(turn):
                asking.cancel_scope.cancel()
        self._approved_early = early.approved if leads_to_consult(turn) else None
        if attempt.is_consult:
            self._rounds = draft.after(self._rounds)
        elif draft.run_plan.exposure.copy and (
            engine.traits.is_live or (attempt.end and attempt.end.outcome == "done")
        ):
            from .commits import offer_commits

            await offer_commits(context, self._gate)

    def _drafts(self, context: TurnContext, engine: Engine) -> Drafts:
        earlier = self._rounds if context.turn.leg.round > 1 else EarlierRounds()
        return Drafts(context, self._inputs.recipes, self._prompt, engine, earlier)

    async def _inspected(self, agent: str) -> Engine:
        if agent not in self._turn.found:
            await self._commit(await self._inspect(agent))
        return self._engines[agent]


async def close_interrupted(
    context: TurnContext, why: Literal["cancelled", "crashed"], outcome: TurnOutcome, message: str
) -> None:
    """Close the turn, if it is still open, without taking up any of its work again."""
    journal, turn = context.journal, context.turn
    if turn.end:
        return
    with anyio.CancelScope(shield=True):
        await journal.commit(*loose_ends(journal.state, why, message))
        if turn.attempts and journal.state.workspace == str(context.workspace.root):
            try:
                await _keep_edits(context)
                await _roll_back(context, turn.attempts[-1])
            except SaysoError as error:  # As on a full disk. `undo` or `restore` can try again.
                outcome, message = "error", str(error)
                if not (last := turn.worked[-1]).rolled_back:
                    await journal.commit(EditsKept(last.leg.agent))
        await journal.commit(*closing_events(turn, finish(turn, outcome, message)))


async def _roll_back(context: TurnContext, attempt: Attempt) -> None:
    turn = context.turn
    if not attempt.tried or attempt.rolled_back or attempt.is_kept:
        return
    if attempt.has_opened_git and attempt.changes:
        # The old files would no longer fit the branch or its commits.
        await context.journal.commit(EditsKept(attempt.leg.agent))
    elif edit := context.journal.state.edits.find(turn.number, attempt.leg.agent, applied=True):
        await _take_back(context, edit)


async def _take_back(context: TurnContext, edit: Edit) -> None:
    moved = await context.workspace.mover.move(edit, "rollback")
    await context.journal.commit(
        RolledBack(edit.agent, moved.files, moved.kept, moved.unattributed)
    )


async def _take_back_first_check(context: TurnContext) -> None:
    """Take back what the first check wrote, if no attempt came whose rollback would do so."""
    turn = context.turn
    edits = [edit for edit in context.journal.state.edits.applied if edit.turn == turn.number]
    for edit in () if turn.worked else edits:
        await _take_back(context, edit)


async def _keep_edits(context: TurnContext) -> None:
    """Keep a declined attempt's edits, bringing them back if they were rolled back to ask."""
    if attempt := edits_to_keep(turn := context.turn):
        kept = EditsKept(agent := attempt.leg.agent)
        edit = context.journal.state.edits.find(turn.number, agent, applied=False)
        if edit and attempt.rolled_back and attempt.rolled_back.restored:
            moved = await context.workspace.mover.move(edit, "restore")
            kept = EditsKept(agent, moved.files, moved.kept)
        await context.journal.commit(kept)
