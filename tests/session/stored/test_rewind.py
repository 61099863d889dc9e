from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.core.words.narration import narrate
from sayso.engines.openai.engine import OpenAIEngine
from sayso.session.stored.directory import fork
from sayso.surfaces.slash import interpret
from support.model import call, counted, delta
from support.session import live, of, send, stored, turn


@pytest.fixture(autouse=True)
def agents(user, model, cloud):
    big = cloud.agent(egress="cloud")
    user.configure(escalation_agent="big", agents={"local": model.agent(), "big": big})


async def write(session, model, name):
    model.script += [call("write_file", path=name, content="by the model\n"), "done"]
    await turn(session, f"make {name}")


async def test_a_rewind_takes_back_files_and_words_also_for_a_resume_and_a_fork(user, model):
    async with live(user) as session:
        for name in ("apple", "berry", "cherry"):
            await write(session, model, name)
        before = stored()
        (user.project / "cherry").write_text("by hand\n")
        assert (await send(session, interpret("/rewind 2"))).ok
        assert "turn was rewound" in (await send(session, ev.Query("why", 2))).message
    assert user.files() == {"apple": b"by the model\n", "cherry": b"by hand\n"}
    assert stored()[: len(before)] == before
    notices = " ".join(map(narrate, stored()[len(before) :]))
    assert "stays sent" in notices
    assert "Left alone, so as to lose nothing: cherry" in notices

    forks = [fork(find_home(), session.id, number) for number in (2, 3)]
    for name in (session.id, *forks):
        async with live(user, resume=name) as later:
            await turn(later, "go on")
        told = str(model.chats[-1]["messages"][1:])
        assert [word in told for word in ("apple", "berry", "cherry")] == [True, False, False]


async def test_the_local_model_is_sent_the_same_bytes_as_before_the_rewound_turn(user, model):
    async with live(user) as session:
        await write(session, model, "apple")
        await turn(session, "again")
        await send(session, ev.Rewind())
        await turn(session, "again")
    assert model.chats[-1] == model.chats[-2]


async def test_a_change_of_unknown_author_stays_though_an_undo_would_take_it(user, model):
    user.configure(agents={"local": model.agent()}, sandbox={"watch": False})
    model.script.append(call("shell", command="touch unsure"))
    async with live(user) as session:
        await turn(session, answer=True)
        await send(session, ev.Rewind())
        assert (*user.files(),) == of(stored(), ev.Undone)[0].unattributed == ("unsure",)
        await send(session, ev.Undo())
    assert user.files() == {}


async def test_what_the_person_did_between_turns(user, model):
    async with live(user) as session:
        await write(session, model, "apple")
        for command in ("!touch early", None, "!touch late"):
            await (send(session, interpret(command)) if command else turn(session, "talk"))
            await session.finished()
        for command in ("/undo", "/compact", "/rewind"):
            assert (await send(session, interpret(command))).ok
        told = str([*session.state.conversation])
    assert [word in told for word in ("early", "Undid", "talk", "late")] == [1, 1, 0, 0]
    assert user.files().keys() == {"early", "late"}


async def test_restore_brings_back_the_files_and_says_so(user, model):
    async with live(user) as session:
        await write(session, model, "apple")
        await send(session, ev.Rewind())
        assert (user.files(), [*session.state.conversation]) == ({}, [])
        await send(session, ev.Restore())
        [note] = session.state.conversation
    assert ("Restored" in note.text, [*user.files()]) == (True, ["apple"])


async def test_edits_that_an_undo_has_split_are_all_taken_back(user, model):
    model.script.append(tuple(call("write_file", path=name, content="x") for name in "ab"))
    async with live(user) as session:
        await turn(session)
        (user.project / "b").write_text("mine")
        await send(session, ev.Undo())
        await send(session, ev.Restore())
        (user.project / "b").write_text("x")
        await send(session, ev.Rewind())
    assert user.files() == {}


async def test_a_rewind_that_goes_too_far_does_nothing(user):
    async with live(user) as session:
        await turn(session)
        await send(session, ev.StartOver())
        assert "no turn" in (await send(session, ev.Rewind())).message
        await turn(session)
        for order in (ev.Rewind(2), ev.Rewind(0), ev.Rewind(first=1)):
            assert not (await send(session, order)).ok
    assert (of(stored(), ev.Rewound), interpret("/rewind 0").ok) == ([], False)


async def test_stickiness_ends_with_its_turn_but_what_was_read_and_sent_stays(user, model):
    (user.project / ".env").write_text("A=1\n")
    model.script += [call("read_file", path=".env"), call("escalate", reason="hard")]
    async with live(user) as session:
        state = session.state
        await turn(session, answer=True)
        await turn(session, answer=True)
        sent = state.sent.bytes
        await send(session, ev.Rewind())
        assert state.sticky
        await send(session, ev.Rewind())
        assert (state.sticky, state.private_read, state.sent.bytes) == (False, {".env"}, sent)
        assert "big" in state.lapsed


async def test_a_thread_is_resumed_only_if_it_holds_no_rewound_turn(user, monkeypatch):
    threads, working = [], OpenAIEngine.working

    @asynccontextmanager
    async def with_a_thread(self, grant, host):
        threads.append(grant.handoff.brief.thread)
        await host.record(ev.ThreadOpened(host.agent, f"of {host.agent}"))
        async with working(self, grant, host) as worker:
            yield worker

    monkeypatch.setattr(OpenAIEngine, "working", with_a_thread)
    monkeypatch.setattr(OpenAIEngine, "remembers", AsyncMock(return_value=True))
    async with live(user) as session:
        await turn(session)
        await turn(session, order="escalation")
        await turn(session, order="escalation")
        await send(session, ev.Rewind())
        await turn(session, order="escalation")
        await turn(session)
    assert threads == [None, None, "of big", None, "of local"]


async def test_cost_counts_rewound_turns_and_never_gives_unknown_as_zero(user, cloud):
    async def cost():
        return (await send(session, interpret("/cost"))).message

    cloud.script += ["free?", counted("paid", 50, completion_tokens=5, cost=0.25)]
    async with live(user) as session:
        assert "No agent off this machine" in await cost()
        await turn(session, order="escalation")
        assert await cost() == "big: cost unknown; tokens in 100, out 10"
        await turn(session, order="escalation")
        await send(session, ev.Rewind(2))
        assert await cost() == "big: cost $0.2500 or more; tokens in 150, out 15"


async def test_cost_is_not_given_as_whole_if_one_reply_came_without_its_own(user, cloud):
    look = '{"name":"read_file","arguments":{"path":"."}}'
    cloud.script += [counted(look, 100, cost=0.01), [delta("stop", content="ok")]]
    async with live(user) as session:
        await turn(session, order="escalation")
        assert "$0.0100 or more" in (await send(session, interpret("/cost"))).message
