"""The question about a handoff, as it stands for each choice that a person can make."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..core import wording
from ..core.limits import why_this_cost
from ..core.state import State
from ..core.turn import Turn
from ..events import Choice, Offer, PermissionRequest, Question

if TYPE_CHECKING:
    from .drafts import Draft, Drafts


async def question_about(
    state: State, turn: Turn, drafts: "Drafts", request: str, choice: Choice
) -> Question:
    choice = drafts.meaning(choice)
    draft, offers = await drafts.get(choice), list[Offer]()
    for each in drafts.choices:
        handoff = (await drafts.get(each)).handoff
        offers.append(Offer(each, handoff.size, "" if each.once else handoff.text))
    once = choice.is_narrow or draft.leg.via == "consult"
    return Question(
        replace(_request(state, turn, draft, request, once=once), view=await drafts.view_of(draft)),
        draft.handoff.text,
        choice,
        draft.trims,
        tuple(offers),
        draft.parts,
        draft.editable,
    )


def _request(
    state: State, turn: Turn, draft: "Draft", request: str, *, once: bool
) -> PermissionRequest:
    leg, handoff, reach, redactor = draft.leg, draft.handoff, draft.terms.reach, draft.redactor
    assert redactor, "only what leaves is asked about"
    found, policy = turn.found[leg.agent], turn.route.policy
    # Secrets are withheld first, since shortening could cut one past recognition.
    ends = (replace(a.end, reason=redactor.text(a.end.reason)) for a in turn.worked[-1:] if a.end)
    details = [*map(wording.declined, ends), found.detail if found.forwards else ""]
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
        reads_workspace=reach.workspace,
        resumes=handoff.brief.thread is not None,
        reads_private=reach.private,
        spent_usd=state.spent_usd if is_over else None,
        max_cost_usd=policy.max_cost_usd if is_over else None,
        reason=wording.egress_reason(policy, leg, detail),
        files=handoff.files,
        withheld=handoff.brief.withheld,
        measured=not reach.unmeasured,
        hosts=reach.all_hosts,
        on_copy=reach.copy,
        unmeasured=reach.unmeasured,
        adds=reach.adds,
        private_read=tuple(sorted(state.private_read)),
        once=once,
        sticks=not once and state.would_stick(turn),
        left_out_before=state.has_trimmed,
    )
