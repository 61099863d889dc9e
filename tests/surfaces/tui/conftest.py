"""The TUI in this process, on a real session, driven by Textual's pilot."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest
from textual import events

from sayso.config import find_home
from sayso.surfaces.tui import card
from sayso.surfaces.tui.app import SaysoApp
from sayso.surfaces.tui.sessions import open_sessions


class Person:
    def __init__(self, pilot, sessions):
        self.pilot, self.app, self.sessions = pilot, pilot.app, sessions

    @property
    def text(self):
        """The screen, as it would be painted now."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def draft(self):
        return self.app.chat.composer.text

    async def until(self, holds, what="a condition"):
        with anyio.move_on_after(20):
            while not holds():
                await anyio.sleep(0.03)
        assert holds(), f"Waited in vain for {what}:\n{self.text}"

    async def sees(self, text):
        await self.until(lambda: text in self.text, repr(text))

    async def drafts(self, text):
        await self.until(lambda: self.draft == text, f"the draft {text!r}")

    async def sees_no(self, text):
        await self.until(lambda: text not in self.text, f"{text!r} to go")

    async def press(self, *keys):
        """All in one burst, as a terminal may deliver them."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await self.pilot.pause(0.01)

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.pilot.pause(0.01)

    async def prompt(self, text):
        await self.until(lambda: not self.app.chat.feed.busy, "the turn to end")
        await self.paste(text)
        await self.press("enter")

    async def approve(self):
        await self.sees("Ctrl+Y Allow")
        await self.press("ctrl+y")


@pytest.fixture
def tui(user, model, cloud, monkeypatch):
    """Escalation goes to `cloud`, and asks first."""
    big = cloud.agent(egress="cloud", consent="ask")
    user.configure(escalation_agent="big", agents={"local": model.agent(), "big": big})
    monkeypatch.setattr(card, "STILL_S", 0)

    @asynccontextmanager
    async def opened(resume=None, *, size=(80, 24), **options):
        async with open_sessions(find_home(), user.project) as sessions:
            await sessions.open(resume, **options)
            async with SaysoApp(sessions).run_test(size=size) as pilot:
                person = Person(pilot, sessions)
                await person.sees("grants:")
                yield person

    return opened


@pytest.fixture
def keep_still(tui, monkeypatch):
    """No time passes for the card, except when this is called: then its still moment does."""
    now = 0

    def advance():
        nonlocal now
        now += 2

    monkeypatch.setattr(card, "STILL_S", 1)
    monkeypatch.setattr(card, "monotonic", lambda: now)
    monkeypatch.setattr("textual.message._time", SimpleNamespace(get_time=lambda: now))
    return advance
