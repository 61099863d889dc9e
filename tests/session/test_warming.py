import pytest

from sayso import events as ev
from support.long_session import LLAMA, thinking
from support.model import Held, call
from support.session import live, send, stored, turn
from support.tui import Tui


async def test_the_conversation_is_read_while_the_person_types(user, model):
    (user.project / "a.txt").write_text("attached words")
    user.configure(agents={"local": model.agent()})
    model.routes["/props"] = LLAMA
    model.script = [thinking(call("search", pattern="x")), "Seen.", held := Held("unread")]
    async with live(user) as session:
        await turn(session, "See @a.txt")
    async with live(user, resume="last") as session:
        await send(session, ev.Typing())
        await held.arrival()
        await send(session, ev.Typing())
        held.release()
        await turn(session, "Go on.")
    warm, real = model.chats[2:]
    assert (warm["max_tokens"], warm["tools"]) == (1, real["tools"])
    assert warm["messages"][:-1] == real["messages"][:-1]
    assert "unread" not in str(stored())


@pytest.mark.parametrize(
    ("settings", "routes"),
    [
        ({"egress": "cloud"}, {"/props": LLAMA}),
        ({}, {"/props": LLAMA, "/health/liveliness": "I'm alive!"}),
        ({}, {}),
    ],
)
async def test_only_a_local_llama_cpp_is_warmed(user, model, settings, routes):
    user.configure(agents={"local": model.agent(**settings)})
    model.routes.update(routes)
    async with live(user) as session:
        await send(session, ev.Typing())
        await turn(session, answer=True)
    assert [chat.get("max_tokens") for chat in model.chats] == [None]


async def test_an_agent_that_the_repository_denies_is_not_warmed(user, model, cloud):
    user.configure(agents={"local": model.agent(), "other": cloud.agent()})
    model.routes["/props"] = LLAMA
    async with live(user) as session:
        (user.project / ".sayso.toml").write_text('[privacy]\ndeny_agents = ["local"]\n')
        await send(session, ev.Typing())
        await turn(session, agent="other")
    assert (len(cloud.chats), model.chats) == (1, [])


async def test_the_tui_says_when_a_prompt_is_typed_and_sends_none_of_it(user, model):
    user.configure(agents={"local": model.agent()})
    model.routes["/props"], model.script = LLAMA, [held := Held("x")]
    with Tui(user) as tui:
        tui.wait_for("agent: local")
        tui.type("zebra")
        await held.arrival()
        held.release()
    assert b"zebra" not in model.posts[0].body
