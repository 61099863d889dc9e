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
    Send,
)
from ...privacy import Redactor
from ..context import TurnContext
from ..private_reads import in_brief
from ..recipes import Recipes
from .brief import brief_for, consult_brief, redactor_for, without_barred
from .narrowing import paths_in_view, proposed_files, sizes_of
from .rounds import EarlierRounds, RoundTerms, round_brief, without_quotes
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
    only: tuple[str, ...] = ()
    """The files and folders that the view is narrowed to, if it is."""
    cut_lines: Collection[str] = ()
    new_files: tuple[str, ...] = ()
    """In a later round of advice, the files from which the text has something new."""

    def after(self, earlier: EarlierRounds) -> EarlierRounds:
        """A consult's rounds, once this one has been sent."""
        shown, cut = (*earlier.shown, *self.shown), {*earlier.cut_lines, *self.cut_lines}
        return EarlierRounds(self.handoff.brief, shown, self.unticked, self.edited_out, cut)

    @property
    def is_kept_to_view(self) -> bool:
        exposure = self.run_plan.exposure
        return exposure.workspace and (exposure.copy or self.engine.traits.own_loop)

    @property
    def can_be_narrowed(self) -> bool:
        return self.is_kept_to_view and not self.run_plan.exposure.private


class Drafts:
    def __init__(
        self,
        context: TurnContext,
        recipes: Recipes,
        prompt: Prompt,
        engine: Engine,
        rounds: EarlierRounds,
    ) -> None:
        self._rounds = rounds
        self._context, self._turn = context, context.turn
        self._prompt, self._engine = prompt, engine
        self._recipes, self._leg = recipes, context.turn.leg
        self._earlier = context.journal.state.unfinished if context.turn.follows_up else None
        self._briefs: dict[object, Brief] = {}
        self._proposal: tuple[str, ...] | None = None
        self._drafts: dict[Choice, Draft] = {}
        self._making = anyio.Lock(fast_acquire=True)

    async def choices(self) -> list[Choice]:
        """The narrower handoffs that the question offers. Scripts count on the order."""
        turn = self._turn
        if self._leg.via == "consult" or self._context.interface:
            return []
        has_consulted = any(attempt.is_consult for attempt in turn.attempts)
        may_advise = can_advise(turn.route.policy, self._leg.agent) and not has_consulted
        advice = [Choice("advice")] if may_advise else []
        if self._prompt.only:  # The plain yes is for those files, and for this turn.
            return advice
        files = [Choice("files")] if await self._proposed() else []
        return [*advice, Choice("task"), Choice(once=True), *files]

    async def sizes(self, paths: Collection[str]) -> dict[str, int]:
        async with self._making:
            return await run_sync(sizes_of, self._context.workspace, paths)

    def terms_of(self, draft: Draft) -> RoundTerms:
        about = draft.leg, draft.handoff, draft.new_files, draft.only
        return RoundTerms(self._context, self._rounds, *about)

    async def meaning(self, choice: Choice) -> Choice:
        """The choice with its files spelled out. If it names none, the prompt's bounds hold."""
        if not self._turn.leaves_machine:
            return choice
        is_consult = self._leg.via == "consult" or choice.send == "advice"
        if is_consult and choice.only not in ((), self._prompt.only):
            raise SaysoError("Advice cannot be kept to some files here. Untick the others instead.")
        if typed := choice.only or self._prompt.only:
            only = await run_sync(paths_in_view, self._context.workspace, typed)
            return replace(choice, send=choice.send if is_consult else "files", only=only)
        if choice.send == "files" and not is_consult:
            if not (only := await self._proposed()):
                raise SaysoError("sayso has no files to propose. Name at least one.")
            return replace(choice, only=only)
        is_task = self._prompt.send == "task" and choice.send == "conversation" and not is_consult
        return replace(choice, send="task" if is_task else choice.send, only=())

    async def get(self, choice: Choice) -> Draft:
        """The draft for a choice. Raises if the question does not offer it."""
        if choice.send != "conversation" and not await self._offers(choice.send):
            raise SaysoError(f"This question does not offer to send {choice.send} only.")
        if choice.text is not None and not choice.text.strip():
            raise SaysoError("The text is empty. To send nothing, say No.")
        choice = replace(await self.meaning(choice), once=False, budget=0, folders=())
        workspace, rounds = self._context.workspace, self._rounds
        async with self._making:
            if choice not in self._drafts:
                with (
                    workspace.narrowed(self._leg.agent, choice.only),
                    workspace.keeping_back(rounds.unticked, rounds.edited_out),
                ):
                    self._drafts[choice] = await self._make(choice)
        return self._drafts[choice]

    async def view_of(self, draft: Draft) -> Extent | None:
        """The files and bytes that the draft's engine could read, if it is kept to the view."""
        if not draft.is_kept_to_view:
            return None
        workspace = self._context.workspace
        async with self._making:
            with (
                workspace.narrowed(self._leg.agent, draft.only),
                workspace.keeping_back(draft.unticked),
            ):
                return await workspace.copy.measure()

    async def _offers(self, send: Send) -> bool:
        if self._leg.via == "consult":
            return send == "advice"
        return send != "advice" or Choice("advice") in await self.choices()

    async def _proposed(self) -> tuple[str, ...]:
        if self._proposal is None:
            can_narrow = (await self.get(Choice())).can_be_narrowed
            async with self._making:
                consult = await self._consult_brief() if can_narrow else None
                self._proposal = await proposed_files(self._context, consult) if consult else ()
        return self._proposal

    async def _make(self, choice: Choice) -> Draft:
        context, turn = self._context, self._turn
        becomes_consult = choice.send == "advice" and self._leg.via != "consult"
        leg = consult_leg(self._leg.agent) if becomes_consult else self._leg
        engine = self._engine.as_adviser() if leg.via == "consult" else self._engine
        redactor = await redactor_for(context) if turn.leaves_machine else None
        run_plan = await plan_run(context, engine)
        is_task = choice.send == "task" or (bool(choice.only) and self._prompt.send == "task")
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
        kept_back = {"unticked": self._rounds.unticked, "edited_out": self._rounds.edited_out}
        draft = replace(draft, only=choice.only, new_files=brief.new_files, **kept_back)
        if choice.only and run_plan.exposure.workspace and not draft.can_be_narrowed:
            why = run_plan.exposure.unmeasured or "it works in your own folder"
            raise SaysoError(f"sayso cannot keep {leg.agent} to only some files, as {why}.")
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
        context, files = self._context, (*draft.unticked, *trimming.files_among(choice.without))
        gone, cut = set(draft.edited_out), set[str]()
        with context.workspace.keeping_back(files, draft.edited_out):
            redactor = await redactor_for(context)
            redactor.withheld.update(files)
            brief = without_quotes(trimming.without(brief, choice.without), files)
            brief = redactor.brief(brief, None)
            new_files, brief = brief.new_files, _final(draft.engine, brief)
            if choice.text is not None:
                text = redactor.text(choice.text)
                cut = trimming.cut_lines(brief, text)
                if newly := await run_sync(trimming.edited_out, brief, text):
                    gone |= newly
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
            cut_lines=cut,
            new_files=new_files,
            trims=True,
        )

    async def _brief(self, engine: Engine, run_plan: RunPlan, *, afresh: bool) -> Brief:
        if engine.is_adviser:
            return await self._consult_brief()
        if (key := (afresh, self._context.workspace.view.only)) not in self._briefs:
            self._briefs[key] = await brief_for(
                self._context,
                self._recipes,
                self._earlier.prompt if self._earlier else self._text,
                self._prompt.images,
                engine,
                on_copy=run_plan.exposure.copy,
                afresh=afresh,
            )
        return self._briefs[key]

    async def _consult_brief(self) -> Brief:
        context, earlier = self._context, self._earlier
        if (key := ("consult", context.workspace.view.only)) not in self._briefs:
            text = f"{earlier.prompt}\n\nThe user asks you: {self._text}" if earlier else self._text
            self._briefs[key] = await (
                round_brief(context, self._rounds)
                if self._leg.round > 1
                else consult_brief(context, text, *(earlier.tried if earlier else ()))
            )
        return self._briefs[key]

    @property
    def _text(self) -> str:
        return "\n\n".join([self._prompt.text, *self._turn.steers])


def _final(engine: Engine, brief: Brief) -> Brief:
    return question_for(brief) if engine.is_adviser else brief


async def question_about(
    state: State, turn: Turn, drafts: Drafts, request: str, choice: Choice, *, early: bool
) -> Question:
    choice = await drafts.meaning(choice)
    draft, offers = await drafts.get(choice), list[Offer]()
    for each in await drafts.choices():
        offered = await drafts.get(each)
        view = await drafts.view_of(offered) if each.send == "files" else None
        size, only = offered.handoff.size + (view.size if view else 0), offered.only if view else ()
        offers.append(Offer(each, size, "" if each.once else offered.handoff.text, only))
    terms = drafts.terms_of(draft)
    choice = await terms.with_folders(choice)
    once = choice.is_narrow or draft.leg.via == "consult"
    asked = terms.stated(request_for(state, turn, draft, request, once=once, early=early), choice)
    return Question(
        replace(asked, view=await drafts.view_of(draft)),
        draft.handoff.text,
        choice,
        draft.trims,
        (*offers, *terms.offers),
        draft.parts,
        draft.editable,
        await drafts.sizes({*draft.only, *(path for each in offers for path in each.only)}),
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
        only=draft.only,
        is_interactive=draft.engine.traits.is_interactive,
    )
