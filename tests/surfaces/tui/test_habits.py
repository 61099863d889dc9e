import shlex
from itertools import islice

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.session.stored.directory import forget
from sayso.session.stored.prompts import prompts_in
from sayso.surfaces.tui.completion import PathFinder
from sayso.surfaces.tui.drops import DroppedImages
from support.model import Held, call, dead_url
from support.session import live, on_disk, send, turn

PNG = b"\x89PNG\r\n\x1a\nxx"
SHOT = "Screenshot at 9.41.00\u202fAM.png"


@pytest.mark.real
async def test_esc_twice_rewinds_and_gives_the_prompt_back(tui, user, model):
    (user.project / "notes.txt").write_text("one\ntwo\n")
    model.script += [call("read_file", path="notes.txt", offset=2), "read"]
    model.script += [call("write_file", path="new", content="x"), "written"]
    async with tui() as person:
        await person.prompt("/primary look")
        await person.sees("read_file notes.txt offset=2 ✓")
        await person.prompt("write")
        await person.sees("written")
        await person.sees("Enter send")
        await person.press("escape", "escape")
        await person.sees("2 turns   look")
        await person.press("down", "enter")
        await person.drafts("/primary look")
        await person.sees("Rewound. No model is told of it.")
        await person.sees("stays sent")
    assert [*user.files()] == ["notes.txt"]


@pytest.mark.real
async def test_earlier_sessions_are_in_the_history_and_the_picker_until_forgotten(tui, user):
    async with live(user) as earlier:
        for text in ("first words", "about zebras", "last words"):
            await turn(earlier, text)
    async with tui() as person:
        await person.press("up")
        await person.drafts("last words")
        await person.press("ctrl+r")
        await person.sees("first words")
        await person.press(*"ZEB", "enter")
        await person.drafts("about zebras")
        await person.press("ctrl+p")
        await person.sees("first words")
        await person.press(*"zeb")
        await person.sees("about zebras")
        await person.press("escape")

        await forget(find_home(), earlier.id)
        assert "first words" not in await person.app.chat.composer.earlier_input()
    assert b"zebras" not in on_disk(user)


async def test_the_history_has_no_prompt_that_was_erased_or_is_from_elsewhere(user, cloud):
    down = {"kind": "openai", "url": dead_url(), "model": "m"}
    big = cloud.agent(egress="cloud", consent="ask")
    user.configure(escalation_agent="big", agents={"local": down, "big": big})
    async with live(user) as session:
        await turn(session, "never sent", order="escalation", answer=False)
        await turn(session, "sent", order="escalation", answer=True)
    (user.data / "sessions/damaged.db").write_text("no log")
    assert [prompts_in(find_home(), each) for each in (user.project, user.home)] == [["sent"], []]


async def test_a_mention_completes_loosely_and_exit_leaves(tui, user):
    (user.project / "src/deep").mkdir(parents=True)
    (user.project / "src/deep/my parser.py").touch()
    async with tui() as person:
        await person.press(*"see @dpars")
        await person.sees("src/deep/my parser.py")
        await person.press("tab")
        await person.drafts('see @"src/deep/my parser.py" ')
        await person.press("ctrl+c", *"/exit", "enter")
        await person.until(lambda: person.app.return_code == 0)


async def test_a_command_in_a_subfolder_completes_and_arguments_show_once(tui, user, model):
    for path in ("commands/spec/apply.md", "skills/count/SKILL.md"):
        (file := user.project / ".agents" / path).parent.mkdir(parents=True)
        file.write_text("---\ndescription: Do it\n---\nDo it.")
    model.script += [call("skill", name="count"), held := Held("done")]
    async with tui() as person:
        await person.sees("0 B sent")
        for typed in ("/spec:a", "/app"):
            await person.press("ctrl+u", *typed, "tab")
            await person.drafts("/spec:apply ")
        await person.press("enter")
        await person.sees("skill name=count ✓")
        await person.press("ctrl+p")
        await person.sees("A turn is running")
        held.release()
    assert prompts_in(find_home(), user.project) == ["/spec:apply"]


@pytest.mark.parametrize(
    ("typed", "best"),
    [
        ("core", ["a/b/Core.py", "test_core.py", "core/x.py", "colour_red.py", "c/o/r/e"]),
        ("]^\\", ["]^\\"]),
        ("zz", []),
    ],
)
def test_the_best_paths_come_first(typed, best):
    paths = ["c/o/r/e", "colour_red.py", "core/x.py", "test_core.py", "a/b/Core.py", "]^\\"]
    finder = PathFinder(paths)
    assert [*islice(finder.find(f"{typed}q"), 1)] == []
    assert [*dict.fromkeys(finder.find(typed))] == best


@pytest.mark.parametrize(
    "written",
    [
        str,
        lambda path: f"{shlex.quote(str(path))} ",
        lambda path: f'"{path}"',
        lambda path: str(path).replace(" ", "\\ "),
        lambda path: str(path).replace(" ", "\\ ").replace("\u202f", "\\\u202f"),
        lambda path: f"{path.as_uri()}\n",
    ],
)
def test_a_dropped_path_is_known_however_the_terminal_writes_it(tmp_path, written):
    (path := tmp_path / SHOT).write_bytes(PNG)
    dropped = DroppedImages()
    assert dropped.text_for(log := f"wrote {written(path)}") == log
    mark = f"[image: {path}]"
    assert (dropped.marked_in(mark), dropped.has_stale_mark(mark)) == ((), True)
    assert dropped.marked_in(f"see {dropped.text_for(written(path))}") == (str(path),)
    assert not dropped.has_stale_mark(mark)


@pytest.mark.real
async def test_a_dropped_image_is_in_the_question_and_a_note_needs_no_ctrl_b(tui, user, cloud):
    (path := user.home / SHOT).write_bytes(PNG)
    async with tui(size=(200, 40)) as person:
        await person.paste("/escalate ")
        await person.prompt(shlex.quote(str(path)))
        await person.sees("Ctrl+Y Allow")
        assert person.app.chat.card.question.request.files == (str(path),)
        await person.press(*"no")
        await person.press("ctrl+f")
        await person.sees("Denied on tui")
        await person.drafts("")
        assert cloud.requests == []

        await person.press("up", "up", "enter")
        await person.approve()
        await person.until(lambda: "data:image/png;base64,iVBOR" in str(cloud.chats))


async def test_no_private_hidden_or_other_file_can_be_dropped(user, model):
    hidden = {"hidden": [str(user.home / "vault")]}
    user.configure(agents={"local": model.agent()}, sandbox=hidden, privacy={"private": ["id.png"]})
    refused = [user.home / "vault/a.png", user.home / ".a.png", user.project / "id.png"]
    for path in (*refused, fine := user.home / "fine.png"):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(PNG)
    (link := user.home / "link.png").symlink_to(refused[0])
    (text := user.home / "text.png").write_text("words")
    async with live(user) as session:
        for path in (*refused, link, text, user.home / "gone.png"):
            receipt = await send(session, ev.Prompt("see", dropped=(str(path),)))
            assert f"{path} cannot be attached" in receipt.message
        with session.attach(ev.SurfaceInfo("phone", local=False)) as afar:
            assert not (await afar.send(ev.Prompt("see", dropped=(str(fine),)))).ok
    assert model.chats == []
