"""Running the TUI on a session: updates go into the feed, and what is typed becomes commands."""

import re
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Final

import anyio
from msgspec.structs import replace
from textual import events
from textual.app import App
from textual.driver import Driver
from textual.theme import Theme

from ... import events as ev
from ...config import Home, load_config
from ...core.text import describe, first_cause, printable
from ...session.stored import directory
from ...session.stored.prompts import prompts_in
from ...session.surface import Link
from .. import slash
from ..process import on_signal
from .card import Card
from .chat import KEYS, Chat
from .choosers import HistoryChooser, SessionChooser, TurnChooser
from .completion import EXITS
from .composer import Composer
from .driver import KeyboardDriver
from .drops import DroppedImages
from .feed import Feed
from .sessions import Sessions, open_sessions
from .trimmer import Trimmer

_THEME: Final = Theme(
    name="sayso",
    primary="#7aa2f7",
    success="#73c991",
    warning="#e5b567",
    error="#f07178",
    foreground="#d8dee9",
    background="#16181d",
    surface="#21252d",
    panel="#2a2f3a",
    variables={"text-muted": "#8b93a3", "block-cursor-blurred-background": "#7aa2f7 30%"},
)
_BUSY: Final = "A turn is running. Wait for it, or cancel it with Esc."
_STALE_IMAGE: Final = "An image from an earlier run is not attached. Drag it in again."


def run_tui(
    home: Home,
    workspace: Path,
    *,
    resume: str | None,
    pick: bool,
    live: bool,
    local_only: bool,
    first: Sequence[ev.Command],
) -> None:
    """Open a session, show it, and close it however the terminal goes."""

    async def run() -> None:
        async with open_sessions(home, workspace, local_only=local_only) as sessions:
            if not pick:
                await sessions.open(resume, live=live)
            app = SaysoApp(sessions, KeyboardDriver, first)
            async with on_signal(lambda _: app.exit()):
                await app.run_async()
            if app.return_code:
                raise ev.SaysoError(
                    "The TUI failed. `sayso resume last` takes the session up again."
                )

    if pick:
        # A bad config should not wait until the person has chosen.
        load_config(home.config, workspace.resolve(), local_only=local_only)
        if not any(directory.entries(home)):
            raise ev.SaysoError("There is no session to resume yet. `sayso` starts one.")
    try:
        anyio.run(run)
    except ExceptionGroup as group:
        raise first_cause(group) from None


class SaysoApp(App[None]):
    TITLE = "sayso"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        sessions: Sessions,
        driver: type[Driver] | None = None,
        first: Sequence[ev.Command] = (),
    ) -> None:
        super().__init__(driver)
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self.chat = Chat()
        self.chat.composer.completer.workspace = sessions.workspace
        self.chat.composer.stored_prompts = partial(prompts_in, sessions.home, sessions.workspace)
        self._sessions, self._first = sessions, first
        self._dropped = DroppedImages()
        self._is_typing = False
        self._in_order = anyio.Lock(fast_acquire=True)
        """A lock that keeps commands in the order typed, and a prompt's echo ahead of its turn."""

    def get_default_screen(self) -> Chat:
        return self.chat

    def on_mount(self) -> None:
        if link := self._sessions.link:
            self._watch(link)
        else:
            self.action_pick()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Paste):  # An input would pass escape codes to the terminal.
            event.text = printable(re.sub("\r\n?", "\n", event.text))
            if self.chat.is_active and not self.chat.composer.text.startswith(("!", "/check")):
                event.text = self._dropped.text_for(event.text)
        if event.is_forwarded or not self.chat.screen_input(event):
            await super().on_event(event)

    def on_composer_submitted(self, submitted: Composer.Submitted) -> None:
        self.run_worker(partial(self._obey, submitted.text))

    def on_composer_taken_back(self) -> None:
        self.run_worker(partial(self._send, ev.TakeBack()))

    def on_card_answered(self, answered: Card.Answered) -> None:
        self.run_worker(partial(self._send, answered.answer))

    def on_chat_cancelled(self) -> None:
        self.run_worker(partial(self._send, ev.Cancel()))

    def on_chat_rewind_wanted(self) -> None:
        def picked(turn: str | None) -> None:
            if turn:
                self.run_worker(partial(self._carry_out, ev.Rewind(first=int(turn)), ""))

        prompts = {turn: item.text for turn, item in self.chat.feed.turns.items()}
        self.push_screen(TurnChooser(prompts), picked)

    def action_search_history(self) -> None:
        def picked(text: str | None) -> None:
            if text:
                self.chat.composer.recall(text)

        self.push_screen(HistoryChooser(self.chat.composer.earlier_input), picked)

    def action_pick(self) -> None:
        if self.chat.feed.busy:
            self.chat.activity.flash(_BUSY)
            return
        sessions = self._sessions
        current = sessions.link.session if sessions.link and not self.chat.feed.ended else None

        async def go_to(session: str | None) -> None:
            if session not in (None, current):
                async with self._in_order:
                    await self._open(session)
            elif sessions.link is None:
                self.exit()

        def picked(session: str | None) -> None:
            self.run_worker(partial(go_to, session))

        self.push_screen(SessionChooser(sessions.home, sessions.workspace, current), picked)

    def action_trim(self) -> None:
        link, question = self._sessions.link, self.chat.card.question
        if link and question and question.preview and self.chat.is_active:
            self.push_screen(Trimmer(link, self.chat.feed, question, self._sessions.workspace))

    def _watch(self, link: Link) -> None:
        self.run_worker(
            partial(self._follow, link, self.chat.start()), group="feed", exclusive=True
        )

    async def _follow(self, link: Link, feed: Feed) -> None:
        try:
            async with aclosing(link.updates()) as updates:
                async for update in updates:
                    async with self._in_order:
                        feed.apply(update)
                    if isinstance(update, ev.CaughtUp):
                        self.run_worker(self._begin)
        except ev.SaysoError as error:
            feed.end(str(error))
        feed.end(f"The session's process is gone. `sayso resume {link.session}` takes it up again.")

    async def _begin(self) -> None:
        """Send the command line's commands. After one fails, a prompt goes to the draft instead."""
        first, self._first = self._first, ()
        is_well = True
        for command in first:
            text = command.text if isinstance(command, ev.Prompt) else ""
            if is_well or isinstance(command, ev.SetMode):
                is_well &= await self._carry_out(command, text)
            elif text:
                self.chat.composer.give_back(text)

    async def _list_models(self) -> None:
        self.chat.composer.completer.models = (await self._ask(ev.Query("models"))).choices

    def on_text_area_changed(self) -> None:
        draft = self.chat.composer.text
        if draft.lower() == "/model ":
            self.run_worker(self._list_models)
        is_typing = draft[:1] not in ("", "/", "!") and not self.chat.feed.busy
        if is_typing and not self._is_typing:
            self.run_worker(partial(self._ask, ev.Typing()))
        self._is_typing = is_typing

    async def _obey(self, text: str) -> None:
        if text.rstrip().lower() in EXITS:
            self.exit()
            return
        status = self.chat.feed.status
        meaning = slash.interpret(text, status.commands if status else ())
        if isinstance(meaning, ev.Prompt):
            meaning = replace(meaning, dropped=self._dropped.marked_in(text))
            if self._dropped.has_stale_mark(text):
                self.chat.feed.note(_STALE_IMAGE, "warning")
        if isinstance(meaning, ev.Receipt) and text.strip().lower() == "/help":
            meaning = ev.Receipt(message=f"{meaning.message}\n\n{KEYS}")
        await self._carry_out(meaning, text)

    async def _carry_out(self, meaning: ev.Command | ev.Receipt, text: str) -> bool:
        async with self._in_order:
            chat, receipt = self.chat, ev.Receipt()
            match meaning:
                case ev.Receipt():
                    receipt = meaning
                case ev.StartOver():
                    await self._open(None)
                case ev.Prompt():
                    receipt = await self._ask(ev.Say(meaning))
                    if receipt.turn:
                        chat.feed.echo(receipt.turn, meaning.text, text)
                    elif receipt.queued:
                        chat.feed.queued[receipt.queued] = text
                    else:
                        chat.composer.give_back(text)
                case ev.Rewind():
                    prompt = chat.feed.first_prompt_of(meaning)
                    if (receipt := await self._ask(meaning)).ok and prompt:
                        chat.composer.recall(prompt)
                case _:
                    receipt = await self._ask(meaning)
            if receipt.message:
                chat.feed.note(receipt.message, "plain" if receipt.ok else "error")
            chat.transcript.follow()
            return receipt.ok

    async def _ask(self, command: ev.Command) -> ev.Receipt:
        link = self._sessions.link
        return await link.send(command) if link else ev.Receipt(False, "No session is open.")

    async def _send(self, command: ev.Answer | ev.Cancel | ev.TakeBack) -> None:
        if not (receipt := await self._ask(command)).ok:
            self.chat.activity.flash(receipt.message)

    async def _open(self, session: str | None) -> None:
        feed = self.chat.feed
        if feed.busy:
            return self.chat.activity.flash(_BUSY)
        # Starting afresh must not be a way out of local-only that nobody meant to take.
        local_only = session is None and feed.status is not None and feed.status.local_only
        try:
            self._watch(await self._sessions.open(session, local_only=local_only))
        except Exception as error:
            if self._sessions.link:
                feed.note(describe(error), "error")
            else:
                feed.end(describe(error))
