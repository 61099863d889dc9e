import json
from contextlib import asynccontextmanager

import pytest

from sayso.agent.loop import MAX_STEPS
from sayso.core.routing.endings import Declined, Done
from sayso.events import ToolFinished, ToolStarted
from support.model import DONE, Call, call, delta


def results(model):
    return [m["content"] for m in model.chats[-1]["messages"] if m["role"] == "tool"]


def statuses(host):
    return [event.status for event in host.recorded(ToolFinished)]


async def test_a_bug_is_found_and_fixed_with_no_question(play, model, host):
    (host.root / "a.py").write_text("x = 1\n")
    ending = await play(
        call("search", pattern=r"x = \d"),
        call("read_file", path="./a.py", offset="1", limit=None),
        call("edit_file", path="a.py", old="1", new="2"),
        call("write_file", path="new/b.py", content="y\n"),
    )
    assert ending == Done()
    assert results(model)[:2] == ["a.py:1:x = 1", "x = 1\n"]
    assert [(host.root / name).read_text() for name in ("a.py", "new/b.py")] == ["x = 2\n", "y\n"]
    assert [e.files for e in host.recorded(ToolFinished)] == [("a.py",)] * 3 + [("new/b.py",)]
    assert [e.kind for e in host.recorded(ToolStarted)] == ["search", "read", "edit", "edit"]
    assert host.asked == []


@pytest.mark.parametrize(
    "made", [call("write_file", path="a", content=""), call("shell", command="touch a")]
)
async def test_a_change_happens_after_its_start_is_logged_and_while_editing(play, host, made):
    seen = []

    @asynccontextmanager
    async def editing(call_id, paths=None, command=None):
        assert [event.call for event in host.recorded(ToolStarted)] == [call_id]
        assert paths == (None if made.name == "shell" else [host.root / "a"])
        seen.append((host.root / "a").exists())
        yield
        seen.append((host.root / "a").exists())

    host.record_edits, host.allow = editing, True
    await play(made)
    assert seen == [False, True]


async def test_each_shell_command_asks(play, model, host):
    host.allow = lambda kind, command: "touch" not in command
    await play(call("shell", command="echo hi; exit 3"), call("shell", command="touch a"))
    assert [asked[:2] for asked in host.asked] == [
        ("shell", "echo hi; exit 3"),
        ("shell", "touch a"),
    ]
    assert statuses(host) == ["failed", "denied"]
    assert results(model)[0] == "hi\n[Exit code 3.]"
    assert "did not allow" in results(model)[1]
    assert not (host.root / "a").exists()


async def test_escalate_ends_the_attempt_at_once(play, model, host):
    calls = call("escalate", reason="Too hard."), call("write_file", path="a", content="")
    assert await play(calls) == Declined("gave_up", "Too hard.", escalate=True)
    assert statuses(host) == ["ok"]
    assert len(model.chats) == 1


@pytest.mark.parametrize("path", ["../home/secret", "~/secret", "link", "folder/secret"])
async def test_a_path_out_of_the_workspace_asks(play, model, host, user, path):
    secret = user.home.resolve() / "secret"
    secret.write_text("hidden")
    (host.root / "link").symlink_to(secret)
    (host.root / "folder").symlink_to(user.home)
    read = call("read_file", path=path)
    edit = call("edit_file", path=path, old="hidden", new="x")
    await play(read, edit, call("write_file", path=path, content="x"), call("search", pattern="."))
    assert [a[:2] for a in host.asked] == [(k, str(secret)) for k in ("read", "write", "write")]
    assert statuses(host) == ["denied"] * 3 + ["ok"]
    assert results(model)[-1] == "No matches."
    assert secret.read_text() == "hidden"

    host.allow = True
    await play(read, edit)
    assert results(model)[0] == "hidden"
    assert secret.read_text() == "x"


async def test_settings_can_be_read_but_a_write_asks(play, host):
    (host.root / ".sayso.toml").write_text("local_only = true")
    await play(
        call("read_file", path=".sayso.toml"), call("write_file", path=".sayso.toml", content="")
    )
    assert statuses(host) == ["ok", "denied"]
    assert (host.root / ".sayso.toml").read_text() == "local_only = true"


@pytest.mark.parametrize("fields", [{}, {"index": 0}, {"index": 0, "id": "same"}])
async def test_two_calls_get_distinct_ids_whatever_the_server_says(play, model, host, fields):
    made = [{"function": vars(call("search", pattern=word)), **fields} for word in "ab"]
    reply = [*(delta(tool_calls=[one]) for one in made), delta("tool_calls"), DONE]
    await play(reply)
    await play(reply)
    started = host.recorded(ToolStarted)
    assert [event.subject for event in started] == list("abab")
    assert len({event.call for event in started}) == 4


@pytest.mark.parametrize(
    ("made", "told"),
    [
        (Call("write_file", "{"), "not a valid JSON object"),
        (Call("write_file", '["a"]'), "not a valid JSON object"),
        (call("write_file", path="a"), "content"),
        (call("write_file", path="a", content=3), "content"),
        (Call("escalate", ""), "reason"),
        (call("make file", path="a"), "no such tool"),
        (call("write_file", path="a\0", content=""), "null"),
        (call("read_file", path="missing"), "No such file"),
    ],
)
async def test_a_bad_call_does_nothing_and_the_model_is_told(play, model, host, user, made, told):
    assert await play(made) == Done()
    assert statuses(host) == ["failed"]
    assert told in results(model)[0]
    kept = model.chats[1]["messages"][2]["tool_calls"][0]["function"]
    assert isinstance(json.loads(kept["arguments"]), dict)
    assert kept["name"].isidentifier()
    assert user.files() == {}


@pytest.mark.parametrize("empty", [" \n", "<think>hm", [delta("stop", reasoning_content="hm")]])
async def test_an_empty_reply_is_retried_and_is_never_a_success(play, model, empty):
    assert await play(empty, empty, "answer") == Done()
    assert (await play(empty, empty, empty)).cause == "stuck"
    assert len(model.chats) == 6


async def test_the_same_call_three_times_is_stuck(play, host):
    assert (await play(*[call("read_file", path=".")] * 9)).cause == "stuck"
    assert len(statuses(host)) == 3


async def test_going_back_and_forth_is_stuck(play):
    flips = [call("write_file", path="a", content=text) for text in "xy" * 5]
    assert (await play(*flips)).cause == "stuck"


async def test_a_repeat_between_new_work_is_not_stuck(play):
    steps = [(call("write_file", path="a", content=n), call("read_file", path=".")) for n in "123"]
    assert await play(*steps) == Done()


async def test_an_attempt_has_a_step_limit(play, model):
    ending = await play(*(call("read_file", path=str(n)) for n in range(MAX_STEPS + 1)))
    assert ending.cause == "stuck"
    assert len(model.chats) == MAX_STEPS


async def test_the_history_and_the_log_hold_the_repaired_call(play, model, host):
    (host.root / "a").write_text("one\ntwo\nthree\n")
    await play(call("functions.Read", file_path="a", start_line=2, end_line=2))
    repaired = {"name": "read_file", "arguments": '{"path":"a","offset":2,"limit":1}'}
    assert model.chats[1]["messages"][2]["tool_calls"][0]["function"] == repaired
    [started] = host.recorded(ToolStarted)
    assert (started.kind, started.arguments) == ("read", repaired["arguments"])
    assert results(model)[0].startswith("two\n[")


async def test_arguments_that_are_not_offered_are_honoured(play, model, host):
    host.allow = True
    await play(
        call("write_file", path="my src/a.py", content="x x\n"),
        call("write_file", path="b.py", content="y\n"),
        call("write_file", path="my src/a.py", content="x\n", append=True),
        call("edit_file", path="my src/a.py", old="x", new="y", replace_all=True),
        call("search", pattern="^Y$", path="my src", ignore_case=True),
        call("shell", command="cat a.py", cwd="my src"),
        call("shell", command="touch stray", cwd="missing"),
        call("shell", command="sleep 600", timeout=0.01),
    )
    assert results(model)[4:6] == ["my src/a.py:2:y", "y y\ny\n"]
    assert not (host.root / "stray").exists()
    assert "ran out of time" in results(model)[-1]


async def test_a_search_out_of_the_workspace_asks_and_skips_private_files(play, model, host, user):
    home = user.home.resolve()
    for name in ("notes", ".env"):
        (home / name).write_text("hit\n")
    await play(call("search", pattern="hit", path="~"))
    host.allow = True
    await play(call("search", pattern="hit", path="~"))
    assert statuses(host) == ["denied", "ok"]
    assert results(model) == [f"{home}/notes:1:hit"]


async def test_a_search_through_a_link_with_a_private_name_is_private(play, model, host):
    (host.root / "vault").mkdir()
    (host.root / "vault/a").write_text("hit\n")
    (host.root / ".aws").symlink_to("vault")
    await play(
        call("search", pattern="hit", path=".aws"), call("search", pattern="hit", path=".aws/a")
    )
    assert [event.files for event in host.recorded(ToolFinished)] == [(), (".aws/a",)]


async def test_a_progress_bar_reaches_the_model_once(play, model, host):
    host.allow = True
    await play(
        call("shell", command=r"for n in {1..300}; do printf '\r\033[32m%d\033[0m' $n; done")
    )
    assert results(model) == ["300"]
