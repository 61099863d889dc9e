from functools import partial
from itertools import pairwise

import pytest
from msgspec.structs import replace

from sayso.core.handoff.brief import Attachment, Brief, task_text
from sayso.events import (
    Asked,
    Compacted,
    Prompt,
    Said,
    Say,
    ToolFinished,
    ToolStarted,
    Tried,
    TurnFinished,
    Used,
)
from support.model import Held, call
from support.session import live, next_update, of, seated, stored


async def test_the_preview_is_what_is_sent(engine, play, model):
    history = (
        Asked("first"),
        Used("agent", "a1", "read_file", "a", '{"path":"a"}', "text of a", ("a",)),
        Asked("second"),
        Tried("fixer", "gave_up", "Too hard."),
        Used("claude", "b1", "Read", "b", "{}", "text of b", ("b",)),
        Said("Fixed."),
        Asked("unanswered"),
    )
    brief = Brief('now "é"\nthis', history, tried=(Tried("small", "stuck", "Looped."),))
    handoff = engine().compose(brief)
    await play(brief=brief)
    messages = model.chats[0]["messages"]
    roles = "system user assistant tool assistant user assistant user"
    assert [message["role"] for message in messages] == roles.split()
    assert messages[2]["tool_calls"][0]["id"] == messages[3]["tool_call_id"] == "a1"
    assert messages[-1]["content"] == f"unanswered\n\n{task_text(brief)}"
    assert all(f"# {m['role']}\n{m['content']}" in handoff.text for m in messages)
    assert '{"path":"a"}' in handoff.text
    assert b"text of b" not in model.posts[0].body
    assert handoff.size == len(model.posts[0].body)


async def test_the_first_request_is_small_and_offers_seven_tools(play, model):
    await play()
    assert len(model.posts[0].body) < 2_500
    tools = [tool["function"] for tool in model.chats[0]["tools"]]
    assert {tool["name"]: tool["parameters"]["required"] for tool in tools} == {
        "read_file": ["path"],
        "search": ["pattern"],
        "edit_file": ["path", "old", "new"],
        "write_file": ["path", "content"],
        "shell": ["command"],
        "job": ["id"],
        "escalate": ["reason"],
    }
    assert tools[0]["parameters"]["properties"]["offset"] == {"type": "integer"}


@pytest.mark.parametrize("mode", ["native", "text"])
async def test_the_first_request_has_room_for_instructions(play, model, mode):
    instructions = (Attachment("AGENTS.md", "Use tabs. " * 100),)
    await play(brief=Brief("Fix the bug in a.py", instructions=instructions), tool_calls=mode)
    assert len(model.posts[0].body) <= 3_500
    system, task = model.chats[0]["messages"]
    assert "# AGENTS.md\n\nUse tabs." in system["content"]
    assert task["content"] == "Fix the bug in a.py"


@pytest.mark.parametrize("mode", ["native", "text"])
async def test_each_request_only_adds_to_the_last_even_in_the_next_turn(play, model, host, mode):
    play = partial(play, tool_calls=mode)
    (host.root / "big").write_text("line\n" * 20_000)
    host.allow = True
    await play(("Look.", call("shell", command="cat big"), call("search", pattern="x")), "Done.")
    used = [
        Used("agent", start.call, start.tool, start.subject, start.arguments, end.output)
        for start, end in zip(host.recorded(ToolStarted), host.recorded(ToolFinished), strict=True)
    ]
    used[1] = replace(used[1], joins=True)
    history = (Asked("go"), Said("Look."), *used, Said("Done."))
    await play("", "ok", brief=Brief("more", history))

    bodies = [request.body for request in model.posts]
    assert len(bodies) == 4
    assert all(b.startswith(a.removesuffix(b"]}")) for a, b in pairwise(bodies))
    assert len(used[0].output) == 100_000
    assert len(bodies[-1]) < 15_000


async def test_what_the_person_adds_to_a_task_outlasts_a_cut(user, model):
    user.configure(agents={"local": model.agent(context_tokens=3_000)})
    steps = [(f"Step {n}. {'word ' * 300}", call("search", pattern=f"x{n}")) for n in range(8)]
    model.script = [held := Held(call("read_file", path=".")), *steps, "Done."]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(Say(Prompt("go")))
        await held.arrival()
        await link.send(Say(Prompt("leave the tests alone")))
        held.release()
        await next_update(updates, TurnFinished)
    last = str(model.chats[-1])
    assert of(stored(), Compacted)
    assert ("leave the tests alone" in last, "Step 0." in last) == (True, False)


async def test_a_window_with_no_room_at_all_is_a_decline_however_long_the_history(play):
    history = (Asked("hello"), Said("Hello.")) * 128
    assert (await play(brief=Brief("go", history), context_tokens=100)).cause == "context"
