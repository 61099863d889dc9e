"""Deciding recorded turns again under another policy, with the functions that decided them then."""

from collections.abc import Iterable, Iterator

from ... import events as ev
from ...core.state import State
from ...core.text import counted, printable
from ...core.walk import next_step
from .simulate import INTERVENTIONS, Comparison, ConfigFor, Shadow

_DECIDING = (
    INTERVENTIONS
    | ev.CandidateSkipped
    | ev.PermissionRequest
    | ev.PermissionApproved
    | ev.PermissionDenied
    | ev.AttemptStarted
    | ev.EgressStarted
    | ev.AttemptFinished
)


def compare(records: Iterable[ev.Record], config_for: ConfigFor) -> Iterator[Comparison]:
    """Compare each finished turn with its course under the config to try."""
    real, shadow = State(), Shadow(config_for)
    pending: list[ev.Record] = []
    for record in records:
        if isinstance(record.event, ev.TurnFinished) and (turn := real.turn):
            last_step = next_step(turn)
            ran_its_course = (
                isinstance(last_step, ev.TurnFinished) and last_step.outcome == record.event.outcome
            )
            yield shadow.decide(turn, [*pending, record], cut_short=not ran_its_course)
            pending = []
        elif record.turn == 0:
            shadow.apply(record)
        elif isinstance(record.event, _DECIDING):
            pending.append(record)
        real.apply(record)


def comparisons_text(comparisons: list[Comparison], total: int) -> str:
    lines: list[str] = []
    for each in comparisons:
        lines += [
            f"{each.session}, turn {each.turn}",
            f"  was:      {', then '.join(map(str, each.was)) or 'nothing'}",
            f"  would be: {', then '.join(map(str, each.would)) or 'nothing'}",
            *(f"  The log cannot know: {note}" for note in each.unknown),
            "",
        ]
    changed = sum(each.changed for each in comparisons)
    summary = (
        f"{changed} of {total} turns would change."
        if changed
        else f"No difference in {counted(total, 'finished turn')}."
    )
    if unsure := sum(bool(each.unknown) for each in comparisons):
        summary += f" The log cannot tell all of {counted(unsure, 'turn')}."
    return printable("\n".join([*lines, summary]))
