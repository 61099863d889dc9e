"""The plan that a model keeps. It is the arguments of its latest `plan` call, and no event."""

from collections.abc import Sequence
from typing import Final, Literal

import msgspec

from ..events import ToolStarted, Value
from .text import one_line

_MARKS: Final = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class PlanStep(Value, frozen=True, forbid_unknown_fields=True):
    step: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Plan(Value, frozen=True, forbid_unknown_fields=True):
    steps: tuple[PlanStep, ...]


def plan_in(call: ToolStarted) -> Plan | None:
    """The plan that a call sets, if it is a valid call of the plan tool."""
    try:
        return msgspec.json.decode(call.arguments, type=Plan) if call.tool == "plan" else None
    except msgspec.DecodeError:
        return None


def progress(steps: Sequence[PlanStep]) -> str:
    return f"{sum(each.status == 'completed' for each in steps)} of {len(steps)} done"


def plan_lines(plan: Plan) -> list[str]:
    """A plan as a person sees it: a heading, and a line for each step."""
    steps = (f"  {_MARKS[each.status]} {one_line(each.step, 200)}" for each in plan.steps)
    return [f"Plan, {progress(plan.steps)}", *steps]
