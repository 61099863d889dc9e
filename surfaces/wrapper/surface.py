"""The surface behind `sayso claude` and `sayso codex`.

Before and after the program it is a plain terminal. Meanwhile it shows only cards.
"""

import sys
import termios
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from signal import SIGQUIT, Signals
from typing import Final

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ... import events as ev
from ...core.own_interface import ProgramKind
from ...core.summaries import Result
from ...core.text import counted, size_text
from ...core.traffic import SentTally
from ...core.words.narration import is_notice, narrate
from ...core.words.wording import question_facts, question_title
from ...session.surface import Link
from .. import python
from ..process import on_signal
from ..terminal.question import ask
from ..terminal.screen import Style, styled
from .card import OverlayCard
from .console import ProgramConsole

_NOTICE_S: Final = 5
_SIGNALLED: Final = 128
_EXIT_CODES: Final = {"done": 1, "error": 1, "refused": 1, "declined": 2}
"""For a program that did not end by itself."""
_IMPORTANT: Final = (
    ev.Warned,
    ev.MergedBack,
    ev.RequestStopped,
    ev.GrantsEnded,
    ev.EditsHeld,
    ev.EditsKept,
    ev.RolledBack,
)


class Wrapper:
    info = ev.SurfaceInfo("terminal")

    def __init__(self, kind: ProgramKind, arguments: tuple[str, ...]) -> None:
        self._console = ProgramConsole(kind, arguments)
        self._sent = SentTally()
        self._questions: dict[str, anyio.CancelScope] = {}
        self._one_card = anyio.Lock()
        self._notice: OverlayCard | None = None
        self._unprinted: list[str] = []
        """The notices that came while the program had the terminal."""
        self._untold: set[str] = set()
        """Those that wait for a card, or are on one."""
        self._signal: Signals | None = None

    async def run(self, only: tuple[str, ...], local_only: bool) -> int:
        """Run the program in the current folder, and return the code to exit with."""
        console = self._console

        def interrupt(number: Signals) -> None:
            is_first, self._signal = not self._signal, number
            if console.passthrough:
                console.passthrough.hang_up()  # Unlike a cancel, this keeps its edits.
            elif console.exit_code is None or self._questions or not is_first:
                session.cancel()

        prompt = ev.Prompt(f"sayso {console.kind}", "primary", only=only)
        opening = python.held(Path.cwd(), local_only=local_only, remote=True, interface=console)
        async with opening as session, on_signal(interrupt, SIGQUIT):
            result = await session.run_on(self, prompt)
        self._print_notices()
        if result.outcome != "done":
            _say(result.message, "red")
        if result.attempts:
            _say(self._summary(result), "plain")
        if self._signal:
            return _SIGNALLED + self._signal
        if result.outcome == "done" and console.exit_code is not None:
            return console.exit_code
        return _EXIT_CODES[result.outcome]

    async def follow(self, link: Link, updates: AsyncIterator[ev.Update]) -> None:
        async with anyio.create_task_group() as tasks:
            async for update in updates:
                if isinstance(update, ev.Question):
                    scope = self._questions[update.request.request] = anyio.CancelScope()
                    tasks.start_soon(self._ask, update, link, scope)
                elif isinstance(update, ev.Record):
                    self._sent.apply(update)
                    self._hear(update.event, tasks)
            tasks.cancel_scope.cancel()

    def _hear(self, event: ev.Event | ev.Unknown, tasks: TaskGroup) -> None:
        if isinstance(event, ev.PermissionApproved | ev.PermissionDenied):
            if scope := self._questions.pop(event.request, None):
                scope.cancel()
        elif isinstance(event, _IMPORTANT) and is_notice(event):
            if (text := narrate(event)) not in self._unprinted:
                self._unprinted.append(text)
            if self._console.passthrough:
                if text not in self._untold:
                    self._untold.add(text)
                    tasks.start_soon(self._tell, text)
            elif not self._questions:
                self._print_notices()

    async def _ask(self, question: ev.Question, link: Link, scope: anyio.CancelScope) -> None:
        answer = None
        with scope:
            if self._notice:
                self._notice.close(None)
            async with self._one_card:
                answer = await self._on_card(question) or await self._on_plain(question, link)
        if answer:
            await link.send(answer)

    async def _on_card(self, question: ev.Question) -> ev.Answer | None:
        """The answer, unless the program is not running or ends first."""
        request = replace(question.request, scopes=(), project="")  # A card has no "always".
        facts = [f"{label + ':':<13}{value}" for label, value in question_facts(request)]
        facts = [fact.replace("\n", "\n" + " " * 11 + "| ") for fact in facts]
        keys = f"Pause, then Ctrl+Y for yes or Ctrl+N for no. Other keys go to {request.agent}."
        while (passthrough := self._console.passthrough) and not passthrough.is_over:
            card = OverlayCard(f"sayso: {question_title(request)}", facts, keys, asks=True)
            if (approve := await passthrough.show(card)) is not None:
                return ev.Answer(request.request, approve)
        return None

    async def _on_plain(self, question: ev.Question, link: Link) -> ev.Answer | ev.Cancel:
        """The answer. If the person has gone, the turn ends, and waits for nobody else."""
        async with self._console.keyboard:
            self._print_notices()
            with suppress(OSError, termios.error):  # The terminal has gone.
                if not self._signal and (answer := await ask(question, link)).approve is not None:
                    return answer
        return ev.Cancel()

    async def _tell(self, text: str) -> None:
        async with self._one_card:
            if passthrough := self._console.passthrough:
                keys = "This goes with your next key, and is shown again at the end."
                self._notice = OverlayCard("sayso", [text], keys, asks=False)
                with anyio.move_on_after(_NOTICE_S):
                    await passthrough.show(self._notice)
        self._untold.remove(text)

    def _print_notices(self) -> None:
        while self._unprinted:
            _say(self._unprinted.pop(0), "yellow")

    def _summary(self, result: Result) -> str:
        sent, changed = self._sent, counted(len(result.files_changed), "file")
        hosts = sorted({host for flow in sent.measured.values() for host in flow.hosts})
        if not hosts:
            but = ", apart from messages to your chat" if sent.chats else ""
            return f"Nothing left this machine{but}. {changed} changed."
        return (
            f"{size_text(sent.bytes)} left in {counted(sent.requests, 'request')}, to "
            f"{', '.join(hosts)}, at an unknown cost. {changed} changed. "
            f"See `sayso replay sent {result.session}`."
        )


def _say(text: str, style: Style) -> None:
    with suppress(OSError):
        print(styled(f"sayso: {text}", style, sys.stderr), file=sys.stderr)
