"""Choosing files and a budget on the trimmer's screen."""

import pytest

from sayso import events as ev
from support.rigs.codex import write
from support.session import of, stored


@pytest.fixture(autouse=True)
def _project(user):
    write(user.project / "app/zoo.py", "def feed(): ...\n")
    write(user.project / "lib/far_away.py", "def roam(): return 'a giraffe'\n")
    write(user.project / ".env", "A=1\n")


@pytest.mark.real
async def test_proposed_files_have_sizes_and_any_other_is_found_by_its_letters(tui, cloud):
    async with tui(size=(80, 30)) as person:
        await person.prompt("/escalate fix `feed`")
        await person.sees("Only 1 file")
        await person.press("ctrl+l")
        await person.sees("( ) Only 1 file")
        await person.press("down", "space")
        await person.sees("[x] app/zoo.py (16 B)")
        await person.press("down", "down")
        for letters, found, result in [
            (".env", ".env", ".env is private"),
            ("fraw", "lib/far_away.py", "[x] lib/far_away.py (31 B)"),
        ]:
            await person.press("enter")
            await person.sees("lib/far_away.py")
            await person.press(*letters)
            await person.sees_no("app/")
            await person.sees(found)
            await person.press("enter")
            await person.sees(result)
        await person.press("up", "space")
        await person.sees("[ ] app/zoo.py")
        await person.press("escape")
        await person.sees("Only         lib/far_away.py")
        await person.approve()
        await person.until(lambda: cloud.posts)
    assert of(stored(), ev.EgressStarted)[0].only == ("lib/far_away.py",)


@pytest.mark.real
async def test_a_budgets_size_and_folders_can_be_changed(tui, cloud):
    cloud.script = ["SHOW: roam", "Feed it."]
    async with tui(size=(80, 30)) as person:
        await person.prompt("/ask why `feed`?")
        await person.sees("Ctrl+L: With a budget")
        await person.press("ctrl+l")
        await person.sees("[ ] A budget")
        await person.press("space")
        await person.sees("[x] From app/")
        await person.press("down", "enter")
        await person.sees("A size, as in")
        await person.pilot.press("x", "enter")
        await person.sees("'x' is not a size")
        await person.pilot.press("backspace", "8", "k", "enter")
        await person.sees("Up to 8.0 kB")
        await person.press("down", "down", "enter")
        await person.sees("lib/far_away.py")
        await person.press(*"lib")
        await person.sees_no("app/")
        await person.press("enter")
        await person.sees("[x] From lib/")
        await person.press("escape")
        await person.sees("up to 8.0 kB more from app/, lib/")
        await person.approve()
        await person.sees("Feed it.")
    assert b"giraffe" in cloud.posts[1].body
