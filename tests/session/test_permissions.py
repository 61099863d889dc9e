from contextlib import aclosing, asynccontextmanager

import anyio
import pytest

from sayso import events as ev
from support.session import GIVES_UP, live, next_update, of, stored, turn

ESCALATE = ev.Prompt("help", "escalation")


@pytest.fixture(autouse=True)
def configure(user, cloud):
    def configure(**settings):
        agents = {"local": GIVES_UP, "big": cloud.agent(egress="cloud", consent="ask")}
        user.configure(escalation_agent="big", agents=agents, **settings)

    configure()
    return configure


@asynccontextmanager
async def seat(session, name, **info):
    with session.attach(ev.SurfaceInfo(name, **info), history=True) as link:
        async with aclosing(link.updates()) as updates:
            yield link, updates


async def open_request(updates):
    return (await next_update(updates, ev.Question)).request.request


@pytest.mark.parametrize("first", [True, False])
async def test_the_first_answer_wins_and_a_late_one_changes_nothing(user, cloud, first):
    async with (
        live(user) as session,
        seat(session, "tui") as (tui, updates),
        seat(session, "telegram") as (phone, _),
    ):
        await tui.send(ESCALATE)
        request = await open_request(updates)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(tui.send, ev.Answer(request, first))
            tasks.start_soon(phone.send, ev.Answer(request, not first))
        await session.finished()

    [decision] = of(stored(), ev.PermissionApproved | ev.PermissionDenied)
    assert (decision.surface, len(cloud.chats)) == ("tui", int(first))
    assert of(stored(), ev.AnswerIgnored) == [
        ev.AnswerIgnored(request, "telegram", not first, "late")
    ]


async def test_a_late_joiner_gets_the_open_question(user, cloud):
    async with live(user) as session, seat(session, "tui") as (tui, updates):
        await tui.send(ESCALATE)
        await open_request(updates)
        async with seat(session, "acp") as (editor, late):
            await editor.send(ev.Answer(await open_request(late), True))
        assert (await next_update(updates, ev.PermissionApproved)).surface == "acp"
        await session.finished()
    assert len(cloud.chats) == 1


async def test_an_answer_to_another_request_is_expired(user, cloud):
    async with live(user) as session, seat(session, "tui") as (tui, updates):
        await tui.send(ESCALATE)
        request = await open_request(updates)
        assert "Expired" in (await tui.send(ev.Answer("old", True))).message
        assert request in session.state.requests
    assert cloud.requests == []


class Raises:
    info = ev.SurfaceInfo("broken")

    async def run(self, link):
        await next_update(link.updates(), ev.Question)
        raise RuntimeError("no screen")


class SwitchedOff(Raises):
    async def run(self, link):
        await next_update(link.updates(), ev.Question)


@pytest.mark.parametrize("surface", [Raises(), SwitchedOff()])
async def test_a_surface_that_fails_abstains(user, cloud, surface):
    async with live(user) as session:
        await session.add(surface)
        seen = await turn(session, order="escalation", answer=None)
    [denial] = of(seen.events, ev.PermissionDenied)
    assert (denial.reason, denial.surface, cloud.requests) == ("nobody", None, [])


async def test_silence_is_no(user, cloud, configure):
    configure(ask_timeout_s=0.05)
    async with live(user) as session, seat(session, "tui") as (tui, updates):
        await tui.send(ESCALATE)
        assert (await next_update(updates, ev.PermissionDenied)).reason == "timeout"
        assert (await next_update(updates, ev.TurnFinished)).outcome == "refused"
    assert cloud.requests == []


async def test_a_surface_that_may_not_approve_egress_cannot(user, cloud):
    async with (
        live(user) as session,
        seat(session, "acp", may_approve_egress=False) as (editor, updates),
    ):
        await editor.send(ESCALATE)
        assert not (await editor.send(ev.Answer(await open_request(updates), True))).ok
        assert (await next_update(updates, ev.TurnFinished)).outcome == "refused"
    assert cloud.requests == []


async def test_cancel_closes_the_question_and_the_next_prompt_works(user, cloud):
    async with live(user) as session, seat(session, "tui") as (tui, updates):
        await tui.send(ESCALATE)
        await open_request(updates)
        assert not (await tui.send(ESCALATE)).ok
        await tui.send(ev.Cancel())
        assert (await next_update(updates, ev.PermissionDenied)).reason == "cancelled"
        assert (await next_update(updates, ev.TurnFinished)).outcome == "cancelled"
        assert (await turn(session, order="escalation", answer=True)).end.outcome == "done"
    assert len(cloud.chats) == 1
