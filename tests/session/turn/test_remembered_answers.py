"""Answers that last, and a No with a note."""

import pytest

from sayso import events as ev
from support.model import call
from support.session import live, of, send, turn


@pytest.fixture(autouse=True)
def _agents(user, model):
    user.configure(agents={"local": model.agent()})


def runs(*commands):
    return [*(call("shell", command=command) for command in commands), "Done."]


def subjects(seen):
    return [question.request.subject for question in seen.questions]


async def test_always_covers_a_prefix_for_the_session_and_is_never_restored(user, model):
    model.script = runs("touch a.txt") + runs(
        "touch b.txt", "touch c.txt; rm a.txt", "touch $HOME/d"
    )
    async with live(user) as session:
        await turn(session, answer="always")
        seen = await turn(session, answer=False)
        assert (
            "commands that start with `touch`" in (await send(session, ev.Query("grants"))).message
        )
    assert subjects(seen) == ["touch c.txt; rm a.txt", "touch $HOME/d"]
    assert (sorted(user.files()), len(of(seen.events, ev.AnswerReused))) == (["a.txt", "b.txt"], 1)
    model.script = runs("touch e.txt")
    async with live(user, resume="last") as session:
        assert subjects(await turn(session, answer=False)) == ["touch e.txt"]


async def test_a_revoke_ends_it(user, model):
    model.script = runs("touch a.txt") + runs("touch b.txt")
    async with live(user) as session:
        await turn(session, answer="always")
        await send(session, ev.Revoke())
        assert subjects(await turn(session, answer=False)) == ["touch b.txt"]


async def test_a_reload_that_sends_the_agent_elsewhere_ends_it(user, model, cloud):
    (folder := user.home / "notes").mkdir()
    (folder / "a").write_text("text")
    (folder / "b").write_text("zebra")
    model.script = [call("read_file", path=str(folder / "a"))]
    cloud.script = [call("read_file", path=str(folder / "b"))]
    async with live(user) as session:
        await turn(session, answer="always")
        user.configure(agents={"local": cloud.agent(egress="cloud")})
        await send(session, ev.Reload())
        assert subjects(await turn(session, answer=False)) == [str(folder / "b")]
    assert (len(cloud.chats), "zebra" in str(cloud.chats)) == (2, False)


async def test_always_covers_reads_below_a_folder_but_no_write_and_no_private_file(user, model):
    folder = user.home / "notes"
    (folder / "deep").mkdir(parents=True)
    paths = [folder / name for name in ("a", "deep/b", ".env")] + [user.home / "c"]
    for path in paths:
        path.write_text("text")
    reads = [call("read_file", path=str(path)) for path in paths]
    model.script = [*reads, call("write_file", path=str(folder / "new"), content=""), "Done."]
    async with live(user) as session:
        seen = await turn(session, answer=["always", False, False, False])
    assert subjects(seen) == [str(path) for path in (paths[0], *paths[2:], folder / "new")]
    assert [bool(question.request.scopes) for question in seen.questions] == [
        True,
        False,
        False,
        True,
    ]


async def test_a_note_with_a_no_reaches_the_model(user, model):
    model.script = runs("rm -r build")
    async with live(user) as session:
        await turn(session, answer="use make clean")
    assert "says: use make clean" in model.chats[-1]["messages"][-1]["content"]


def test_on_a_terminal_a_is_always_and_n_takes_a_note(user, model):
    model.script = runs("touch a.txt", "touch b.txt", "rm a.txt")
    terminal = user.terminal("run", "go")
    for keys in ("a", "n Keep It"):
        terminal.expect_exact("[y/N]")
        terminal.sendline(keys)
    assert (terminal.wait(), sorted(user.files())) == (0, ["a.txt", "b.txt"])
    assert "says: Keep It" in model.chats[-1]["messages"][-1]["content"]
