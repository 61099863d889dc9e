"""The surface behind `sayso run`: the reply on stdout, and all else on stderr."""

import itertools
import json
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Final

import anyio
import msgspec
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ... import events as ev
from ...core.plan import plan_in, plan_lines
from ...core.summaries import Result
from ...core.text import one_line, remainder
from ...core.words.narration import is_notice, narrate
from ...core.words.notices import Notices
from ...session.surface import Link
from .. import python
from ..process import on_signal
from .screen import Outlet, Screen, Style

_CHECK_LINES: Final = 8


class Terminal:
    """Shows one turn, and asks its questions. If `silent`, it shows only warnings."""

    def __init__(self, *, silent: bool, remote: bool, streams: bool) -> None:
        self.info = ev.SurfaceInfo("terminal", is_attended=not silent and os.isatty(0))
        self._silent, self._remote, self._streams = silent, remote, streams
        self._outlet = Outlet()
        self._screen = Screen(self._outlet)
        self._streamed = ""
        self._notices = Notices()
        self._waiting_for = ""
        self._busy_since = 0.0
        self._questions: dict[str, anyio.CancelScope] = {}
        self._keyboard = anyio.Lock()
        self._held: list[ev.Record] = []
        """The events that came while a question was open, which they would have scrolled away."""

    async def run(self, prompt: ev.Prompt, *, resume: str | None, local_only: bool) -> Result:
        """Run one turn in the current folder. A signal to end the process cancels it."""

        def interrupt(_: object) -> None:
            session.cancel()
            self._outlet.hurry()

        opening = python.open(Path.cwd(), resume=resume, local_only=local_only, remote=self._remote)
        async with opening as session, on_signal(interrupt):
            result = await session.run_on(self, prompt)
        return replace(result, interrupted=True) if self._outlet.gave_up else result

    async def follow(self, link: Link, updates: AsyncIterator[ev.Update]) -> None:
        async with anyio.create_task_group() as tasks:
            if not self._silent:
                tasks.start_soon(self._spin)
            async for update in updates:
                await self._handle(update, link, tasks)
                await self._outlet.flush()
            tasks.cancel_scope.cancel()
        self._screen.end_line()
        await self._outlet.flush()

    async def _handle(self, update: ev.Update, link: Link, tasks: TaskGroup) -> None:
        if self._streams and isinstance(update, ev.Record):
            self._outlet.put(f"{_json_line(update)}\n", sys.stdout)
        match update:
            case ev.Question(request) if not self.info.is_attended:
                await link.send(ev.Answer(request.request, None))
                if self._remote:
                    self._screen.note(
                        f"{narrate(request)} Answer elsewhere, or with: sayso attach {link.session}"
                    )
                    self._wait_for("Waiting for an answer")
            case ev.Question(request):
                scope = self._questions[request.request] = anyio.CancelScope()
                tasks.start_soon(self._ask, update, link, scope)
            case ev.Record(event=event):
                self._held.append(update)
                await self._withdraw(event)
                while self._held and not self._questions:
                    self._show(self._held.pop(0).event)
            case _ if self._silent or self._questions:
                pass
            case ev.ToolOutput(_, text):
                self._waiting_for = text.strip().rpartition("\n")[2] or self._waiting_for
            case ev.Progress(text):
                self._wait_for(text)
            case ev.Delta(agent, _, reasoning=True):
                self._wait_for(f"{agent} is thinking")
            case ev.Delta(_, text):
                text = text if self._streamed else text.lstrip()
                self._waiting_for = ""
                self._streamed += text
                self._screen.reply(text)
            case _:
                pass

    def _show(self, event: ev.Event | ev.Unknown) -> None:
        screen = self._screen
        match event:
            case ev.Warned(text):
                screen.note(f"warning: {text}", "yellow")
            case _ if self._silent:
                pass
            case ev.Replied(agent, text):
                screen.reply(remainder(self._streamed, text))
                screen.end_line()
                self._streamed = ""
                self._wait_for(f"Waiting for {agent}")
            case ev.ToolStarted() if plan := plan_in(event):
                for line in plan_lines(plan):
                    screen.note(line, "cyan")
            case ev.ToolStarted():
                screen.note(f"> {narrate(event)}", "cyan")
                self._wait_for(f"Running {event.tool}")
            case ev.ToolFinished() if event.status != "ok":
                screen.note(f"  {narrate(event)}", "dim")
            case ev.FilesChanged():
                if is_notice(event):
                    screen.note(narrate(event), "dim")
                if event.diff:
                    screen.diff(event.diff)
            case ev.CheckFinished(phase="after", passed=False):
                screen.note(narrate(event), "dim")
                for line in event.output.rstrip().splitlines()[-_CHECK_LINES:]:
                    screen.note(f"  {line}", "dim")
            case ev.AttemptStarted(leg):
                self._streamed = ""
                self._wait_for(f"Waiting for {leg.agent}")
            case ev.TurnFinished() if is_notice(event):
                screen.note(narrate(event), _ending_style(event))
            case _:
                for notice in self._notices.due(event):
                    screen.note(
                        narrate(notice), "yellow" if isinstance(notice, ev.EgressStarted) else "dim"
                    )

    async def _ask(self, question: ev.Question, link: Link, scope: anyio.CancelScope) -> None:
        from .question import ask

        answer = None
        with scope:
            async with self._keyboard:
                self._screen.end_line()
                await self._outlet.flush()
                answer = await ask(question, link)
        if answer:
            await link.send(answer)

    async def _withdraw(self, event: ev.Event | ev.Unknown) -> None:
        if isinstance(event, ev.PermissionApproved | ev.PermissionDenied) and (
            scope := self._questions.pop(event.request, None)
        ):
            scope.cancel()
            if not self._questions:
                async with self._keyboard:  # Lets the question finish its line first.
                    pass

    def _wait_for(self, what: str) -> None:
        if what != self._waiting_for:
            self._waiting_for, self._busy_since = what, anyio.current_time()

    async def _spin(self) -> None:
        for frame in itertools.cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"):
            await anyio.sleep(0.1)
            if self._waiting_for and not self._keyboard.locked():
                seconds = anyio.current_time() - self._busy_since
                self._screen.status(f"{frame} {one_line(self._waiting_for)} ({seconds:.0f}s)")
                await self._outlet.flush()


def _json_line(record: ev.Record) -> str:
    place = {"seq": record.seq, "at": record.at, "turn": record.turn}
    return json.dumps(place | msgspec.to_builtins(record.event))


def _ending_style(end: ev.TurnFinished) -> Style:
    if end.outcome == "done":
        return "green" if end.verified else "yellow"
    return "red" if end.outcome in ("error", "refused") else "yellow"
