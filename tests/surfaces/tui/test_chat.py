import threading

import anyio
import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.surfaces.share import share
from sayso.surfaces.tui.transcript import PAGE, ItemWidget
from support.model import DONE, call, chunks, delta
from support.session import live, of, send, stored, turn

pytestmark = pytest.mark.real


async def test_a_turn_streams_and_its_reasoning_calls_and_diffs_fold(tui, user, model):
    (user.project / "a.py").write_text("old line\n")
    go_on = threading.Event()
    first = delta(reasoning_content="Let me ponder"), delta(content="It is **half")
    model.script += [
        call("edit_file", path="a.py", old="old", new="new"),
        chunks(*first, lambda: go_on.wait(30), delta("stop", content=" done**"), DONE),
    ]
    async with tui() as person:
        await person.press("a", "x", "backspace", "ctrl+j", "b", "enter")
        await person.sees("It is **half")
        await person.sees("local is writing")
        go_on.set()
        await person.sees("It is half done")
        await person.sees("+new line")
        assert "ponder" not in person.text
        assert "old: old" not in person.text

        await person.press("ctrl+o")
        await person.sees("Let me ponder")
        await person.press("shift+tab", "shift+tab", "ctrl+o", "shift+tab", "ctrl+o")
        await person.sees("old: old")
        await person.sees_no("+new line")
    assert model.chats[0]["messages"][-1]["content"] == "a\nb"


async def test_commands_complete_and_the_status_line_leaves_nothing_out(tui, user, model):
    rules = [{"task": "code-implement", "agent": "local"}]
    user.configure(agents={"local": model.agent()}, rules=rules)
    async with tui() as person:
        await person.sees("Claude will be asked about")
        await person.press(*"/t")
        await person.sees("Follow a task's rule")
        await person.press("tab", "c", "tab", "enter")
        await person.prompt("/escalate")
        await person.sessions.link.send(ev.Presence(False))
        await person.sees("0 B sent · Tui offline")
        for part in ("cloud  agent: claude", "pin: escalation", "task: code-implement"):
            await person.sees(part)

        await person.press(*"dra", "up", "up")
        await person.drafts("/task code-implement")
        await person.press("down", "down")
        await person.drafts("dra")
        await person.press("ctrl+c")
        await person.drafts("")
        await person.prompt("/help")
        await person.sees("Pick a session; quit")


async def test_new_opens_another_session_and_the_picker_goes_back(tui, user, model):
    elsewhere, user.project = user.project, user.home
    async with live(user) as session:
        await turn(session, "in another folder")
        user.project = elsewhere
        async with share(session, find_home(), answers=True), tui() as person:
            first = person.sessions.link.session
            await person.prompt("first words")
            await person.sees("  ok")
            await person.prompt("/new")
            await person.sees("Prompts go to local")
            assert of(stored(first), ev.StartedOver) == []

            await send(session, ev.Pin(None))  # It is now the newest, and still comes last.
            await person.press("ctrl+p")
            await person.sees("live  home/ in another folder")
            assert person.text.index("first words") < person.text.index("another folder")
            await person.press(*"first", "enter")
            await person.sees("Session resumed")
            assert person.sessions.link.session == first

            (user.data / "config.toml").write_text("primry = 1")
            await person.prompt("/new")
            await person.sees("primry")
            await person.prompt("still here")
            await person.until(lambda: len(model.chats) == 3)


async def test_an_attached_tui_shows_prompts_from_elsewhere_and_that_the_owner_left(tui, user):
    leave = anyio.Event()

    async def own(task_status):
        async with live(user) as session, share(session, find_home(), answers=True):
            task_status.started(session)
            await leave.wait()

    async with anyio.create_task_group() as tasks:
        session = await tasks.start(own)
        async with tui(session.id, live=True) as person:
            await turn(session, "from the editor")
            await person.sees("from the editor")
            leave.set()
            await person.sees("The session's process is gone")
            await person.prompt("anyone?")
            await person.drafts("anyone?")


async def test_only_the_end_of_a_long_session_has_widgets(tui, user):
    async with live(user) as session:
        await session._journal.commit(*(ev.Warned(f"Note {n}.") for n in range(2000)))
    async with tui("last") as person:
        await person.sees("Note 1999.")
        assert len(person.app.chat.query(ItemWidget)) == PAGE
        await person.press("pageup", "pageup")
        await person.sees("1,961 earlier items")
        await person.press("pageup")
        await person.sees("Note 1960.")
        assert len(person.app.chat.query(ItemWidget)) == 2 * PAGE


async def test_enter_completes_half_a_command_and_runs_a_whole_one(tui):
    async with tui() as person:
        await person.press(*"/hel", "enter")
        await person.drafts("/help")
        await person.press("enter")
        await person.sees("Pick a session; quit")
