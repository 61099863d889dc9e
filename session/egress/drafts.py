"""The forms that a handoff can take, and the question that offers them.

Each is made once, from briefs that were read once, so what was previewed is what is sent.
"""

from collections.abc import Collection

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from ...core.handoff import trimming
from ...core.handoff.brief import Brief, Excerpt, Handoff, within_budget
from ...core.handoff.consult import question_for
from ...core.limits import why_this_cost
from ...core.routing.route import can_advise, consult_leg
from ...core.state.session import State
from ...core.state.turn import Turn
from ...core.words import wording
from ...engines import Engine
from ...events import (
    Choice,
    Extent,
    Leg,
    Offer,
    Part,
    PermissionRequest,
    Prompt,
    Question,
    SaysoError,
)
from ...privacy import Redactor
from ..context import TurnContext
from ..private_reads import in_brief
from ..recipes import Recipes
from .brief import brief_for, consult_brief, redactor_for, without_barred
from .run_plan import RunPlan, plan_run


class Draft(Struct, frozen=True):
    leg: Leg
    engine: Engine
    run_plan: RunPlan
    handoff: Handoff
    redactor: Redactor | None
    """What withheld the private text, if the handoff leaves the machine."""
    shown: tuple[Excerpt, ...]
    """The code excerpts in the handoff, as they stand in the files."""
    notices: tuple[str, ...]
    parts: tuple[Part, ...] = ()
    editable: str = ""
    unticked: Collection[str] = ()
    edited_out: Collection[str] = ()
    trims: bool = False


class Drafts:
    def __init__(
        self, context: TurnContext, recipes: Recipes, prompt: Prompt, engine: Engine
    ) -> None:
        self._context, self._turn = context, context.turn
        self._prompt, self._engine = prompt, engine
        self._recipes, self._leg = recipes, context.turn.leg
        self._earlier = context.journal.state.unfinished if context.turn.follows_up else None
        self._briefs: dict[tuple[bool, bool], Brief] = {}
        self._drafts: dict[Choice, Draft] = {}
        self._making = anyio.Lock(fast_acquire=True)

    @property
    def choices(self) -> list[Choice]:
        """The narrower handoffs that the question offers, the smallest first."""
        turn = self._turn
        if self._leg.via == "consult":
            return []
        has_consulted = any(attempt.is_consult for attempt in turn.attempts)
        may_advise = can_advise(turn.route.policy, self._leg.agent) and not has_consulted
        advice = [Choice("advice")] if may_advise else []
        return [*advice, Choice("task"), Choice(once=True)]

    def meaning(self, choice: Choice) -> Choice:
        """The choice, narrowed to the task if the prompt asked to send no more than that."""
        is_task = self._prompt.send == "task" and self._turn.leaves_machine and bool(self.choices)
        return replace(choice, send="task") if is_task and choice.send == "conversation" else choice

    async def get(self, choice: Choice) -> Draft:
        """The draft for a choice. Raises if the question does not offer it."""
        if choice.send not in ("conversation", *(each.send for each in self.choices)):
            raise SaysoError(f"This question does not offer to send {choice.send} only.")
        if choice.text is not None and not choice.text.strip():
            raise SaysoError("The text is empty. To send nothing, say No.")
        choice = replace(self.meaning(choice), once=False)
        async with self._making:
            if choice not in self._drafts:
                self._drafts[choice] = await self._make(choice)
        return self._drafts[choice]

    async def view_of(self, draft: Draft) -> Extent | None:
        """The files and bytes that the draft's engine could read, if it is kept to the view."""
        exposure, workspace = draft.run_plan.exposure, self._context.workspace
        if not (exposure.workspace and (exposure.copy or draft.engine.traits.own_loop)):
            return None
        with workspace.keeping_back(draft.unticked):
            return await workspace.copy.measure()

    async def _make(self, choice: Choice) -> Draft:
        context, turn = self._context, self._turn
        leg = consult_leg(self._leg.agent) if choice.send == "advice" else self._leg
        engine = self._engine.as_adviser() if leg.via == "consult" else self._engine
        redactor = await redactor_for(context) if turn.leaves_machine else None
        run_plan = await plan_run(context, engine)
        is_task = choice.send == "task"
        whole = await self._brief(engine, run_plan, afresh=is_task or bool(choice.without))
        brief = replace(whole, history=()) if is_task else whole
        budget = context.config.settings.agents[leg.agent].handoff_bytes
        budget = None if engine.traits.own_loop else budget
        if redactor:
            # The scanner may have to compile its rules first.
            brief = await run_sync(redactor.brief, brief, budget, abandon_on_cancel=True)
        else:
            brief = without_barred(brief, context.workspace.privacy)
            await context.journal.commit(
                *await in_brief(context.workspace, context.journal.state, leg.agent, brief)
            )
            brief = brief if budget is None else within_budget(brief, budget)

        final = _final(engine, brief)
        draft = Draft(
            leg, engine, run_plan, Handoff(final, "", 0), redactor, whole.evidence, whole.notices
        )
        if not redactor and engine.traits.own_loop:  # No preview, which a long history makes slow.
            return draft
        handoff = engine.compose(final)
        brief, final = (replace(each, history=handoff.history) for each in (brief, final))
        parts = trimming.parts_of(final, handoff.files)
        draft = replace(draft, handoff=handoff, parts=parts, trims=is_task and bool(whole.history))
        if choice.without or choice.text is not None:
            return await self._trim(draft, brief, choice)
        return replace(draft, editable=trimming.editable(final))

    async def _trim(self, draft: Draft, brief: Brief, choice: Choice) -> Draft:
        """The draft less what the person took out. No older turn moves into the freed room."""
        known = {part.id for each in (draft, *self._drafts.values()) for part in each.parts}
        if unknown := set(choice.without) - known:
            raise SaysoError(f"This handoff has no part {min(unknown)!r}.")
        context, files = self._context, trimming.files_among(choice.without)
        with context.workspace.keeping_back(files):
            redactor = await redactor_for(context)
            redactor.withheld.update(files)
            brief = redactor.brief(trimming.without(brief, choice.without), None)
            brief, gone = _final(draft.engine, brief), set[str]()
            if choice.text is not None:
                text = redactor.text(choice.text)
                if gone := await run_sync(trimming.edited_out, brief, text):
                    redactor.withheld.add(
                        "what you edited out, also where a file or a result has it"
                    )
                brief = replace(
                    trimming.edited(brief, text), withheld=(*sorted(redactor.withheld),)
                )
        with context.workspace.keeping_back(files, gone):
            redactor = context.workspace.redactor()
        return replace(
            draft,
            handoff=draft.engine.compose(brief),
            redactor=redactor,
            editable=trimming.editable(brief),
            unticked=files,
            edited_out=gone,
            trims=True,
        )

    async def _brief(self, engine: Engine, run_plan: RunPlan, *, afresh: bool) -> Brief:
        context, earlier, turn = self._context, self._earlier, self._turn
        text = "\n\n".join([self._prompt.text, *turn.steers])
        key = engine.is_adviser, afresh and not engine.is_adviser
        if key in self._briefs:
            return self._briefs[key]
        if not engine.is_adviser:
            task, on_copy = earlier.prompt if earlier else text, run_plan.exposure.copy
            read = brief_for(
                context,
                self._recipes,
                task,
                self._prompt.images,
                engine,
                on_copy=on_copy,
                afresh=afresh,
            )
        elif earlier:
            question = f"{earlier.prompt}\n\nThe user asks you: {text}"
            read = consult_brief(context, question, *earlier.tried)
        else:
            read = consult_brief(context, text)
        return self._briefs.setdefault(key, await read)


def _final(engine: Engine, brief: Brief) -> Brief:
    return question_for(brief) if engine.is_adviser else brief


async def question_about(
    state: State, turn: Turn, drafts: Drafts, request: str, choice: Choice, *, early: bool
) -> Question:
    choice = drafts.meaning(choice)
    draft, offers = await drafts.get(choice), list[Offer]()
    for each in drafts.choices:
        handoff = (await drafts.get(each)).handoff
        offers.append(Offer(each, handoff.size, "" if each.once else handoff.text))
    once = choice.is_narrow or draft.leg.via == "consult"
    asked = request_for(state, turn, draft, request, once=once, early=early)
    return Question(
        replace(asked, view=await drafts.view_of(draft)),
        draft.handoff.text,
        choice,
        draft.trims,
        tuple(offers),
        draft.parts,
        draft.editable,
    )


def request_for(
    state: State, turn: Turn, draft: Draft, request: str, *, once: bool = False, early: bool = False
) -> PermissionRequest:
    leg, handoff, exposure, redactor = (
        draft.leg,
        draft.handoff,
        draft.run_plan.exposure,
        draft.redactor,
    )
    assert redactor, "only what leaves is asked about"
    found, policy = turn.found[leg.agent], turn.route.policy
    # Secrets are withheld first, since shortening could cut one past recognition.
    ends = (replace(a.end, reason=redactor.text(a.end.reason)) for a in turn.worked[-1:] if a.end)
    said = (end.reason if early else wording.declined(end) for end in ends)
    details = [*said, found.detail if found.forwards else ""]
    detail = " ".join(map(wording.sentence, filter(None, details)))
    is_over = state.hit_cost_limit and policy.max_cost_usd is not None
    if is_over and (line := why_this_cost(policy)):
        detail = f"{detail} The limit on cost is reached. {line}".strip()
    return PermissionRequest(
        request=request,
        kind="egress",
        agent=leg.agent,
        leg=leg,
        destination=found.destination,
        size=handoff.size,
        file_count=len(handoff.files),
        reads_workspace=exposure.workspace,
        resumes=handoff.brief.thread is not None,
        reads_private=exposure.private,
        spent_usd=state.spent_usd if is_over else None,
        max_cost_usd=policy.max_cost_usd if is_over else None,
        reason=wording.egress_reason(policy, leg, detail),
        files=handoff.files,
        withheld=handoff.brief.withheld,
        measured=not exposure.unmeasured,
        hosts=exposure.all_hosts,
        on_copy=exposure.copy,
        unmeasured=exposure.unmeasured,
        adds=exposure.adds,
        private_read=tuple(sorted(state.private_read)),
        once=once,
        early=early,
        sticks=not once and state.would_stick(turn),
        left_out_before=state.has_trimmed,
    )
