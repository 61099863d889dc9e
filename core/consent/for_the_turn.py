"""What an agent has for this turn alone, a narrowed view or a budget, as the status tells it."""

from collections.abc import Iterator
from typing import NamedTuple

from ..state.session import State
from ..text import counted, size_text
from ..words.wording import budget_text
from .egress import Approvals
from .remembered_answers import RememberedAnswers


class TurnTerms(NamedTuple):
    agent: str
    brief: str
    whole: str


def for_the_turn(
    state: State, approvals: Approvals, answers: RememberedAnswers
) -> Iterator[TurnTerms]:
    attempt = state.turn and state.turn.running
    if attempt and attempt.only and not attempt.is_consult:
        agent = attempt.leg.agent
        given = (a.scope for a in answers.given if (a.agent, a.kind) == (agent, "read"))
        added = [path.removeprefix(f"{state.workspace}/") for path in given]
        later = f", and added later {', '.join(added)}" if added else ""
        brief = f"only {counted(len({*attempt.only, *added}), 'path')}"
        yield TurnTerms(agent, brief, f"{agent}: only {', '.join(attempt.only)}{later}, this turn")
    for agent, budget in approvals.budgets.items():
        whole = f"{agent}: advice, with up to {budget_text(budget.left, budget.folders)}, this turn"
        yield TurnTerms(agent, f"{size_text(budget.left)} left", whole)
