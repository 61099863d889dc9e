"""Advice in rounds: reading here what an adviser asks to see, and the terms on which it goes."""

from collections.abc import Collection, Sequence
from typing import Final

from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from ...agent.repair.lookup import look_up
from ...agent.repair.project import Project
from ...core.consent.budget import USUAL_BYTES, usual_folders
from ...core.handoff.brief import Brief, Excerpt, Handoff, Wanted
from ...core.handoff.rounds import MAX_ROUNDS, so_far
from ...events import Choice, Leg, Offer, PermissionRequest, SaysoError
from ...privacy import MARK, Redactor
from ..context import TurnContext
from .narrowing import folders_in_view

_ROUND_BYTES: Final = 6_000
_WITHHELD: Final = f"{MARK}]"


class EarlierRounds(Struct, frozen=True):
    """What an adviser has been sent in this turn, and what the person kept from it."""

    question: Brief = Brief("")
    shown: tuple[Excerpt, ...] = ()
    unticked: Collection[str] = ()
    edited_out: Collection[str] = ()
    cut_lines: Collection[str] = ()
    """Every line that was edited out, even one too short to be looked for in other text."""


class RoundTerms(Struct, frozen=True):
    """What the question about a handoff has to say of rounds and budgets, if it is a consult."""

    context: TurnContext
    earlier: EarlierRounds
    leg: Leg
    handoff: Handoff
    new_files: tuple[str, ...]
    only: tuple[str, ...]

    @property
    def offers(self) -> list[Offer]:
        if self.leg.via != "consult" or self.leg.round == MAX_ROUNDS:
            return []
        folders = self.only or usual_folders(self.handoff.files)
        return [Offer(Choice(budget=USUAL_BYTES), self.handoff.size, folders=folders)]

    async def with_folders(self, choice: Choice) -> Choice:
        """The choice, with the folders of its budget spelled out. Raises if it can have none."""
        if not (choice.budget or choice.folders):
            return choice
        if not self.offers:
            raise SaysoError("A budget is for an adviser that can still ask to see more.")
        if choice.budget <= 0:
            raise SaysoError("A budget is a number of bytes above 0.")
        typed = await run_sync(folders_in_view, self.context.workspace, choice.folders)
        return replace(choice, folders=typed or self.offers[0].folders)

    def stated(self, request: PermissionRequest, choice: Choice) -> PermissionRequest:
        request = replace(request, budget=choice.budget, folders=choice.folders)
        if self.leg.round == 1:
            return request
        budget = self.context.journal.approvals.budgets.get(self.leg.agent)
        why = budget.objection(self.handoff, self.new_files) if budget else ""
        reason = f"It asks to see: {'; '.join(self.context.turn.attempts[-1].asks)}. {why}"
        before = self.earlier.question.prompt
        repeated = len(before.encode()) if before in self.handoff.brief.prompt else 0
        return replace(request, reason=reason.strip(), repeated=repeated)


async def round_brief(context: TurnContext, earlier: EarlierRounds) -> Brief:
    """The brief of a later round. The view must be open, with the unticked files kept back."""
    workspace, turn = context.workspace, context.turn
    asking, redactor = turn.attempts[-1], workspace.redactor() if turn.leaves_machine else None
    project = Project(workspace.root, workspace.privacy, workspace.view if redactor else None)

    def read() -> tuple[list[Excerpt], list[Wanted]]:
        shown, wanted, room = list[Excerpt](), list[Wanted](), _ROUND_BYTES
        for done, ask in enumerate(asking.asks):
            found = [*look_up(project, ask, max(room // (len(asking.asks) - done), room // 2))]
            wanted.append(Wanted(ask, tuple(each.path for each in found)))
            for each in found:
                if redactor:
                    each = _guarded(each, project.text(each.path), redactor, earlier.cut_lines)
                if each not in shown:
                    shown.append(each)
                    room -= len(each.text.encode())
        return shown, wanted

    shown, wanted = await run_sync(read, abandon_on_cancel=True)
    brief = Brief(
        so_far(earlier.question, asking.reply),
        evidence=tuple(shown),
        quoted=earlier.question.quoted,
        withheld=earlier.question.withheld,
        wanted=tuple(wanted),
        round=turn.leg.round,
    )
    quoted = (each.path for each in brief.quoted)
    return without_quotes(brief, [*filter(workspace.privacy.is_private, quoted)])


def without_quotes(brief: Brief, files: Sequence[str]) -> Brief:
    """A later round's brief, less what the earlier rounds quoted of these files."""
    text = brief.prompt
    for each in brief.quoted:
        if each.path in files and each.text.strip():
            text = text.replace(each.text.rstrip(), _WITHHELD)
    return replace(brief, prompt=text, quoted=tuple(q for q in brief.quoted if q.path not in files))


def _guarded(excerpt: Excerpt, file: str, redactor: Redactor, cut: Collection[str]) -> Excerpt:
    """An excerpt less the lines that were edited out, or that only the whole file shows as secret.

    An adviser picks the lines, and could pick the middle of a key.
    """
    clean = set(redactor.text(file, excerpt.path).split("\n"))
    is_recognised = clean.issuperset(redactor.text(excerpt.text, excerpt.path).split("\n"))
    lines = (
        line if (is_recognised or line in clean) and line.strip() not in cut else _WITHHELD
        for line in excerpt.text.split("\n")
    )
    return replace(excerpt, text="\n".join(lines))
