"""What every surface must do. Each driver is a person at one of them, on a `sayso run --remote`."""

import re
import subprocess
import sys
import time
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from shutil import copytree

import pytest
from anyio import to_thread

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.ends import attach
from sayso.session.stored.directory import newest_live
from support.editor import Editor
from support.model import call
from support.session import next_update, of, stored
from support.telegram import FakeTelegram
from support.tui import DENY, Tui
from support.user import SAYSO

pytestmark = pytest.mark.real

RUN = ("run", "help", "--escalate", "--remote")
EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "sayso-folder"
AWKWARD = "touch refused # C:\\Users [/b] \x1b[2J\r\n"
blocking = to_thread.run_sync


@contextmanager
def unattended(user):
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([SAYSO, *RUN], env=user.env, **pipes) as run:
        try:
            assert any("Answer elsewhere" in line for line in run.stderr)
            yield
        finally:
            run.terminate()


class AtTerminal:
    @asynccontextmanager
    async def sit(self, user, configure):
        self.terminal = user.terminal(*RUN)
        with self.terminal:
            self.terminal.expect_exact("Routed to")
            yield

    async def question(self, about):
        await blocking(self.terminal.expect_exact, "[y/N]")
        return re.sub(r"\x1b\[(\d*m|K|\?2004.)", "", self.terminal.before)

    async def answer(self, approve):
        self.terminal.sendline("y" if approve else "n")

    async def sees_withdrawn(self, verdict):
        await blocking(self.terminal.expect_exact, verdict)


class AtTui:
    @asynccontextmanager
    async def sit(self, user, configure):
        with unattended(user), Tui(user, "attach") as self.tui:
            yield

    async def question(self, about):
        await blocking(self.tui.wait_for, about)
        await blocking(self.tui.wait_for, DENY)
        return self.tui.text

    async def answer(self, approve):
        await blocking(self.tui.approve if approve else self.tui.deny)

    async def sees_withdrawn(self, verdict):
        await blocking(self.tui.wait_for, verdict)
        await blocking(self.tui.wait_until_gone, DENY)


class AtEditor:
    @asynccontextmanager
    async def sit(self, user, configure):
        with unattended(user):
            async with Editor(user) as self.editor:
                await self.editor.load(newest_live(find_home()))
                yield

    async def question(self, about):
        self.dialog = await self.editor.question()
        return self.dialog.text

    async def answer(self, approve):
        self.dialog.answer(approve)

    async def sees_withdrawn(self, verdict):
        await self.dialog.withdrawn()
        await self.editor.wait_for(verdict)


class AtPhone:
    @asynccontextmanager
    async def sit(self, user, configure):
        with FakeTelegram() as self.telegram:
            configure(telegram=self.telegram.settings() | {"detail": "full"})
            user.env |= self.telegram.env
            with unattended(user):
                yield

    async def question(self, about):
        self.card = await blocking(self.telegram.next_card)
        return self.card.text

    async def answer(self, approve):
        self.telegram.tap(self.card, "Yes" if approve else "No")

    async def sees_withdrawn(self, verdict):
        assert verdict in await blocking(self.telegram.wait_closed, self.card)


class AtExamplePlugIn:
    @asynccontextmanager
    async def sit(self, user, configure):
        source, site = copytree(EXAMPLE, user.home / "source"), user.home / "site"
        offline = ["--no-index", "--no-build-isolation", "--quiet"]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *offline, "-t", site, source], check=True
        )
        user.env["PYTHONPATH"] = str(site)
        self.folder = user.home / "questions"
        configure(surfaces={"folder": {"path": "~/questions"}})
        with unattended(user):
            yield

    async def question(self, about):
        self.path = await blocking(self.wait_for, "*.open")
        return self.path.read_text()

    async def answer(self, approve):
        self.path.rename(self.path.with_suffix(".yes" if approve else ".no"))

    async def sees_withdrawn(self, verdict):
        assert (await blocking(self.wait_for, f"{self.path.stem}.closed")).read_text() == verdict

    def wait_for(self, pattern):
        while not (found := list(self.folder.glob(pattern))):
            time.sleep(0.01)
        return found[0]


PEOPLE = {
    "terminal": AtTerminal,
    "tui": AtTui,
    "acp": AtEditor,
    "telegram": AtPhone,
    "folder": AtExamplePlugIn,
}


@pytest.mark.parametrize("name", PEOPLE)
async def test_a_surface_approves_denies_shows_text_as_text_and_withdraws(user, model, cloud, name):
    def configure(**settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
        scripted = {"may_approve_egress": True}
        user.configure(escalation_agent="big", agents=agents, acp=scripted, **settings)

    configure()
    cloud.script += [call("shell", command=AWKWARD), call("shell", command="touch allowed")]
    person, home = PEOPLE[name](), find_home()
    async with (
        person.sit(user, configure),
        attach(home, newest_live(home), ev.SurfaceInfo("other")) as other,
        aclosing(other.updates()) as updates,
    ):
        await next_update(updates, ev.Question)
        assert "127.0.0.1" in await person.question("127.0.0.1")
        assert cloud.requests == []
        await person.answer(True)

        await next_update(updates, ev.Question)
        shown = await person.question("touch refused")
        assert "C:\\Users [/b] \\x1b[2J\\r" in shown
        assert "\x1b" not in shown
        await person.answer(False)

        last = await next_update(updates, ev.Question)
        await person.question("touch allowed")
        await other.send(ev.Answer(last.request.request, True))
        await person.sees_withdrawn("Approved on other")
        await next_update(updates, ev.TurnFinished)

    decisions = of(stored(), ev.PermissionApproved | ev.PermissionDenied)
    assert [(type(d), d.surface) for d in decisions] == [
        (ev.PermissionApproved, name),
        (ev.PermissionDenied, name),
        (ev.PermissionApproved, "other"),
    ]
    assert list(user.files()) == ["allowed"]
