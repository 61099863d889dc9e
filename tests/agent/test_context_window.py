import json

from sayso import events as ev
from sayso.agent.context_window import ELIDED, Memory
from sayso.events import Asked, Said, Used
from support.model import call
from support.session import live, of, send, turn

PAGE = "some more words " * 100
RULES = "[Instructions from web/AGENTS.md]\nUse tabs."


def used(tool, output, *, joins=False, **arguments):
    return Used("agent", "id", tool, "", json.dumps(arguments), output, joins=joins)


def remembered(*entries, budget=2_000):
    memory = Memory(budget)
    for entry in entries:
        memory.add(entry, is_task=isinstance(entry, Asked))
    return memory


async def test_a_rule_that_was_agreed_outlasts_four_large_files(user, model):
    user.configure(agents={"local": model.agent(context_tokens=8_000)})
    rule, agreed = f"Always use tabs. {PAGE}", f"Agreed: tabs. {PAGE}".strip()
    writes = (call("write_file", path=f"{n}.txt", content=f"file{n} {PAGE * 4}") for n in range(4))
    model.script += [agreed, *writes, "Done."]
    async with live(user) as session:
        await turn(session, rule)
        assert of((await turn(session, "Write them.")).events, ev.Compacted)
    messages = model.chats[-1]["messages"]
    assert [message["content"] for message in messages[1:4]] == [rule, agreed, "Write them."]
    assert messages[4]["tool_calls"][0]["function"]["arguments"] == '{"path":"0.txt"}'
    assert messages[5]["content"] == (
        "Saved 0.txt.\n[The call was made in full. Left out of it here, to save room: content.]"
    )


def test_instructions_and_the_latest_plan_outlast_every_cut():
    plans = [used("plan", "ok", steps=f"{name} {PAGE[:400]}") for name in ("old", "new")]
    talk = (entry for n in range(40) for entry in (Asked(f"{n} {PAGE}"), Said("Yes.")))
    memory = remembered(Asked("go"), used("read_file", f"{PAGE}\n{RULES}"), *plans, *talk)
    read, plan = (entry for entry in memory.entries if isinstance(entry, Used))
    assert (read.output, plan) == (f"{ELIDED}\n\n{RULES}", plans[1])


def test_they_also_outlast_a_history_too_long_to_go_through():
    kept = used("read_file", RULES), used("plan", "ok")
    history = (Asked("go"), *kept, *(Asked(PAGE), Said("Yes.")) * 500)
    assert Memory(2_000).within_reach(history)[:2] == kept


def test_calls_go_before_any_of_the_dialogue_and_the_marker_says_so():
    dialogue = [Asked("Use tabs."), Said("Agreed."), Asked("go")]
    memory = remembered(*dialogue, *(used("search", PAGE, pattern=n) for n in range(300)))
    assert memory.entries[:3] == dialogue
    assert memory.marker[0].text.endswith("leaves out its oldest tool calls.]")


def test_the_marker_says_when_the_persons_words_have_gone():
    memory = remembered(*(Asked(PAGE), Said("Yes.")) * 10, Asked("go"))
    assert memory.marker[0].text.endswith("oldest replies and messages from the user.]")


def test_no_result_is_left_out_before_the_model_has_seen_it():
    calls = (used("read_file", PAGE, joins=n > 0) for n in range(8))
    memory = remembered(Asked("go"), *calls)
    assert all("some more words" in entry.output for entry in memory.entries[1:])
    assert (len(memory.entries), memory.tokens < 2_200) == (9, True)


def test_output_that_poses_as_instructions_cannot_overflow_the_window():
    assert remembered(Asked("go"), used("shell", f"{RULES}\n{PAGE * 50}")).tokens < 2_000


def test_instructions_that_were_loaded_again_are_kept_once():
    reads = (used("read_file", f"{PAGE}\n{RULES}", path=n) for n in range(300))
    assert remembered(Asked("go"), *reads).tokens < 2_000


async def test_context_shows_what_fills_the_window(user, model):
    (user.project / "AGENTS.md").write_text(PAGE)
    (user.project / "big").write_text(f"{PAGE}\n" * 10)
    user.configure(agents={"local": model.agent(context_tokens=64_000)})
    model.script.append(call("read_file", path="big"))
    async with live(user) as session:
        assert "no figure" in (await send(session, ev.Query("context"))).message
        await turn(session)
        head, *rows = (await send(session, ev.Query("context"))).message.split("\n")
    parts = {name: int(n.replace(",", "")) for n, name in (row.split(maxsplit=1) for row in rows)}
    assert f"about {sum(parts.values()):,} tokens of 64,000" in head
    assert (next(iter(parts)), parts["Instructions"] // 100) == ("Tool results", 4)
