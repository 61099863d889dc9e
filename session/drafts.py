"""The forms that one attempt's handoff can take: whole, trimmed, or a question for advice.

Each is made once, from briefs that were read once, so what was previewed is what is sent.
"""

from collections.abc import Collection

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from ..core import trimming
from ..core.consult import question_for
from ..core.handoff import Brief, Excerpt, Handoff, within_budget
from ..core.routing import can_advise, consult_leg
from ..core.turn import Turn
from ..engines import Engine
from ..events import Choice, Extent, Leg, Part, Prompt, SaysoError
from ..privacy import Redactor
from .handoff import brief_for, consult_brief, redactor_for
from .private_reads import in_brief
from .services import Services
from .subfolders import without_barred
from .terms import Terms, terms_for


class Draft(Struct, frozen=True):
    leg: Leg
    engine: Engine
    terms: Terms
    handoff: Handoff
    redactor: Redactor | None
    """Set if it leaves the machine."""
    shown: tuple[Excerpt, ...]
    """The code in it, as it stands in the files."""
    notices: tuple[str, ...]
    parts: tuple[Part, ...] = ()
    editable: str = ""
    unticked: Collection[str] = ()
    edited_out: Collection[str] = ()
    trims: bool = False


class Drafts:
    def __init__(self, services: Services, turn: Turn, prompt: Prompt, engine: Engine) -> None:
        self._services, self._turn, self._prompt, self._engine = services, turn, prompt, engine
        self._leg = turn.leg
        self._earlier = services.journal.state.unfinished if turn.follows_up else None
        self._briefs: dict[tuple[bool, bool], Brief] = {}
        self._drafts: dict[Choice, Draft] = {}
        self._making = anyio.Lock(fast_acquire=True)

    @property
    def choices(self) -> list[Choice]:
        """The smaller ones that are on offer, the smallest first."""
        turn = self._turn
        if self._leg.via == "consult":
            return []
        has_consulted = any(attempt.is_consult for attempt in turn.attempts)
        may_advise = can_advise(turn.route.policy, self._leg.agent) and not has_consulted
        return [*[Choice("advice")] * may_advise, Choice("task"), Choice(once=True)]

    def meaning(self, choice: Choice) -> Choice:
        """Where the prompt asks to send the task only, that is the most that a choice can send."""
        is_task = self._prompt.send == "task" and self._turn.leaves_machine and bool(self.choices)
        return replace(choice, send="task") if is_task and choice.send == "conversation" else choice

    async def get(self, choice: Choice) -> Draft:
        """Raises if there is no such choice."""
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
        """What its engine could read, if it is kept to the view."""
        reach, workspace = draft.terms.reach, self._services.workspace
        if not (reach.workspace and (reach.copy or draft.engine.wants.own_loop)):
            return None
        with workspace.keeping_back(draft.unticked):
            return await workspace.copy.measure()

    async def _make(self, choice: Choice) -> Draft:
        services, turn = self._services, self._turn
        leg = consult_leg(self._leg.agent) if choice.send == "advice" else self._leg
        engine = self._engine.as_adviser() if leg.via == "consult" else self._engine
        redactor = await redactor_for(services, turn) if turn.leaves_machine else None
        terms = await terms_for(services, turn, engine)
        is_task = choice.send == "task"
        whole = await self._brief(engine, terms, afresh=is_task or bool(choice.without))
        brief = replace(whole, history=()) if is_task else whole
        budget = services.config.settings.agents[leg.agent].handoff_bytes
        budget = None if engine.wants.own_loop else budget
        if redactor:
            # The scanner may have to compile its rules first.
            brief = await run_sync(redactor.brief, brief, budget, abandon_on_cancel=True)
        else:
            brief = without_barred(brief, services.workspace.privacy)
            await services.journal.commit(*await in_brief(services, leg.agent, brief))
            brief = brief if budget is None else within_budget(brief, budget)

        final = _final(engine, brief)
        draft = Draft(
            leg, engine, terms, Handoff(final, "", 0), redactor, whole.evidence, whole.notices
        )
        if not redactor and engine.wants.own_loop:  # No preview, which a long history makes slow.
            return draft
        handoff = engine.compose(final)
        brief, final = (replace(each, history=handoff.history) for each in (brief, final))
        parts = trimming.parts_of(final, handoff.files)
        draft = replace(draft, handoff=handoff, parts=parts, trims=is_task and bool(whole.history))
        if choice.without or choice.text is not None:
            return await self._trim(draft, brief, choice)
        return replace(draft, editable=trimming.editable(final))

    async def _trim(self, draft: Draft, brief: Brief, choice: Choice) -> Draft:
        """This only takes out: an older turn does not move up into the room that comes free."""
        known = {part.id for each in (draft, *self._drafts.values()) for part in each.parts}
        if unknown := set(choice.without) - known:
            raise SaysoError(f"This handoff has no part {min(unknown)!r}.")
        services, files = self._services, trimming.files_among(choice.without)
        with services.workspace.keeping_back(files):
            redactor = await redactor_for(services, self._turn)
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
        with services.workspace.keeping_back(files, gone):
            redactor = services.workspace.redactor()
        return replace(
            draft,
            handoff=draft.engine.compose(brief),
            redactor=redactor,
            editable=trimming.editable(brief),
            unticked=files,
            edited_out=gone,
            trims=True,
        )

    async def _brief(self, engine: Engine, terms: Terms, *, afresh: bool) -> Brief:
        services, earlier, turn = self._services, self._earlier, self._turn
        text = "\n\n".join([self._prompt.text, *turn.steers])
        key = engine.is_adviser, afresh and not engine.is_adviser
        if key in self._briefs:
            return self._briefs[key]
        if not engine.is_adviser:
            task, on_copy = earlier.prompt if earlier else text, terms.reach.copy
            read = brief_for(
                services, turn, task, self._prompt.images, engine, on_copy=on_copy, afresh=afresh
            )
        elif earlier:
            question = f"{earlier.prompt}\n\nThe user asks you: {text}"
            read = consult_brief(services.workspace, self._turn, question, *earlier.tried)
        else:
            read = consult_brief(services.workspace, self._turn, text)
        return self._briefs.setdefault(key, await read)


def _final(engine: Engine, brief: Brief) -> Brief:
    return question_for(brief) if engine.is_adviser else brief
