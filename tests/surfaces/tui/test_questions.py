import re

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.surfaces.share import share
from support.model import call, is_previewed
from support.session import live, of, send, stored

pytestmark = pytest.mark.real

TITLE = "Send this off the machine, to big?"


async def test_an_egress_question_shows_its_facts_and_text_and_a_yes_sends(tui, cloud):
    cloud.script.append("From afar")
    async with tui() as person:
        await person.prompt("/escalate zebra")
        await person.sees("Ctrl+Y Allow")
        for fact in (TITLE, "Destination", "You ordered it", "0 files", "A yes covers big"):
            await person.sees(fact)
        await person.press("ctrl+t")
        await person.sees_no("Destination")
        await person.sees("zebra")
        await person.press("escape")
        await person.sees("Destination")
        assert cloud.requests == []

        await person.approve()
        await person.sees("From afar")
        await person.sees("Approved on tui")
        await person.until(lambda: re.search(r"grants: big · [\d.]+ kB sent", person.text))
    async with tui("last") as person:
        await person.sees("Approved on tui, no longer in force")
        await person.sees("grants: none")


async def test_typing_pasting_and_enter_leave_the_question_open_and_the_draft_whole(
    tui, cloud, keep_still
):
    async with tui() as person:
        await person.prompt("/escalate zebra")
        await person.sees(TITLE)
        keep_still()
        await person.sees("Ctrl+Y Allow")
        await person.press(*"yes try y", "enter")
        await person.sees("Queued")
        await person.press(*"yes try y")
        await person.drafts("yes try y")

        keep_still()
        await person.paste("\ryes\x19\r")
        await person.press("ctrl+y")  # As the rest of a paste that the terminal did not mark.
        keep_still()
        await person.press("y", "ctrl+y")
        await person.drafts("yes try y\nyes\\x19\ny")

        keep_still()
        await person.press("ctrl+n")
        await person.sees("Denied on tui")
        await person.drafts("yes try y\nyes\\x19\ny")
    assert cloud.requests == []


async def test_a_key_meant_for_one_question_does_not_answer_the_next(tui, user, model, keep_still):
    model.script.append((call("shell", command="touch one"), call("shell", command="touch two")))
    async with tui() as person:
        await person.prompt("go")
        await person.sees("Command      touch one")
        keep_still()
        await person.approve()
        await person.sees("Command      touch two")
        await person.sees("Ctrl+Y wait")
        await person.press("ctrl+y")
        await person.pilot.click("#allow")
        keep_still()
        await person.pilot.click("#deny")
        await person.sees("Denied on tui")
    assert list(user.files()) == ["one"]


async def test_a_long_command_is_readable_and_cannot_be_allowed_unread(tui, user, model):
    words = [f"w{number:04}," for number in range(830)]
    command = f"touch ran # C:\\Users [/b] \x1b[2J {''.join(words)}END"
    model.script.append(call("shell", command=command))
    async with tui() as person:
        await person.prompt("go")
        await person.sees("w0100")
        await person.sees("PgDn to read the rest")
        facts, read = person.app.chat.card.facts, {}
        facts.scroll_end(animate=False)
        await person.sees("END")
        await person.press("ctrl+y")
        assert "Allow" not in person.text
        assert of(stored(), ev.PermissionApproved) == []

        facts.scroll_home(animate=False)
        await person.sees("touch ran # C:\\Users [/b] \\x1b[2J")
        while True:
            rows = re.findall(r"│ (?:Command|  …) +([ -~]*?) *[▁-█]?│", person.text)
            read |= dict.fromkeys(rows)
            if "Allow" in person.text and "END" in "".join(read):
                break
            await person.press("pagedown")
        assert "".join(read) == command.replace("\x1b", "\\x1b")
        await person.approve()
        await person.until(lambda: "ran" in user.files())


async def test_escape_cancels_and_the_prompt_that_never_ran_is_one_key_away(tui, cloud):
    async with tui() as person:
        await person.prompt("/escalate zebra")
        await person.sees(TITLE)
        await person.press("escape")
        await person.sees("This did not run")
        await person.sees("the turn was cancelled")
        await person.sees_no("Ctrl+N")
        await person.press("up")
        await person.drafts("/escalate zebra")
    assert cloud.requests == []


async def test_a_late_joiner_gets_the_question_and_is_told_who_decided(tui, user):

    async with live(user) as session:
        with session.attach(ev.SurfaceInfo("acp", "Zed")) as editor:
            async with share(session, find_home(), answers=True):
                await send(session, ev.Prompt("zebra " * 200_000, order="escalation"))
                async with tui(session.id, live=True) as person:
                    await person.sees(TITLE)
                    await person.press("ctrl+t")
                    await person.sees_no("Destination")
                    await person.press("pagedown", "pagedown", "pagedown")
                    await person.sees("zebra zebra")
                    [request] = session.state.requests
                    await editor.send(ev.Answer(request, False))
                    await person.sees("Denied on acp (Zed)")
                    await person.sees_no("Ctrl+N")


async def test_unticking_and_editing_change_the_size_and_only_the_card_answers(tui, cloud):
    async with tui(size=(80, 30)) as person:
        for prompt in ("a zebra", "a giraffe", "/escalate an okapi"):
            await person.prompt(prompt)
            await person.sees(prompt.removeprefix("/escalate "))
        await person.sees("Ctrl+L: Advice only")
        whole = person.app.chat.card.question.request.size
        await person.press("ctrl+l")
        await person.sees("[x] Turn: a zebra")
        await person.press("ctrl+y", *["down"] * 5, "space")
        await person.sees("[ ] Turn: a zebra")
        await person.press("down", "down", "enter")
        await person.sees("Esc done")
        await person.paste("\x1b[2JBriefly: ")
        await person.sees("\\x1b[2JBriefly: an okapi")
        await person.press("escape")
        await person.sees("[x] Edit the text")
        await person.press("escape")
        await person.sees("for this turn only")
        shown = person.app.chat.card.question
        assert (shown.request.size < whole, cloud.requests) == (True, [])
        await person.approve()
        await person.sees("without turn:-2, edited")
        await person.until(lambda: cloud.posts)
    assert is_previewed(shown, *cloud.posts)
    assert [word in shown.preview for word in ("Briefly", "giraffe", "zebra")] == [
        True,
        True,
        False,
    ]


async def test_a_key_saves_a_rule_for_the_project(tui, user, model, keep_still):
    model.script.append(call("shell", command="touch one"))
    async with tui() as person:
        await person.prompt("go")
        await person.sees("Command      touch one")
        keep_still()
        await person.sees("Ctrl+Y Allow")
        await person.sees("Ctrl+S In project")
        await person.press("ctrl+s")
        await person.sees("Saved a rule")
    assert 'commands = ["touch one"]' in (user.data / "config.toml").read_text()
