"""One session, as one ACP client has it open.

One task follows the link and tells the client everything, in order. A request only sends a command
and waits until that task has shown the outcome, which is why a response comes after its updates.
"""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Final

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ... import events as ev
from ...session.surface import Link
from ...wire import acp
from ...wire.content import ConfigOption, ModeUpdate, OptionsUpdate, Update, UsageUpdate
from ...wire.framing import RpcError
from ...wire.peer import Peer
from . import controls
from .markdown import notice, report
from .questions import OpenQuestions
from .transcript import AcpTranscript

_CANCEL_S: Final = 1
_GONE: Final = "The process that ran this session has ended. Open the session again to go on."


class ClientSession:
    status: ev.Status

    def __init__(
        self,
        peer: Peer,
        link: Link,
        tasks: TaskGroup,
        info: ev.SurfaceInfo,
        read_setting: Callable[[], bool | str],
    ) -> None:
        self.id = link.session
        self._models: tuple[str, ...] = ()
        self._peer = peer
        self._link = link
        self._tasks = tasks
        self._questions = OpenQuestions(peer, link, tasks, self._tell)
        self._read_setting = read_setting
        self._info = info
        self._root = Path()
        self._transcript = AcpTranscript(self._root)
        self._events: list[ev.Event | ev.Unknown] = []
        self._endings: dict[int, ev.TurnFinished] = {}
        self._prompts: list[str] = []
        self._taken_by: dict[str, int | None] = {}
        """For each message that was queued, the turn that got it, or None if it was withdrawn."""
        self._starter = ""
        """The surface that started the running turn."""
        self._cancels = 0
        self._failure: str | None = None
        self._greeted = anyio.Event()
        self._changed = anyio.Event()

    # Following the session

    async def catch_up(self, updates: AsyncGenerator[ev.Update]) -> None:
        async for update in updates:
            match update:
                case ev.Record(event=event):
                    self._events.append(event)
                    if isinstance(event, ev.SessionStarted | ev.SessionResumed):
                        self._root = Path(event.workspace or self._root)
                case ev.Status():
                    self.status = update
                    self._transcript = AcpTranscript(self._root)
                    return
                case _:
                    pass
        raise ev.SaysoError(_GONE)

    @property
    def options(self) -> tuple[ConfigOption, ...]:
        return controls.options(self.status, self._models)

    async def list_models(self) -> None:
        self._models = (await self._link.send(ev.Query("models"))).choices

    def replay(self) -> None:
        self._transcript = AcpTranscript(self._root)
        for event in self._events:
            self._send(self._transcript.show(event))

    def latest_warnings(self) -> list[str]:
        """The warnings at the end of the log, such as those from start-up."""
        latest = takewhile(lambda event: isinstance(event, ev.Warned), reversed(self._events))
        return [event.text for event in latest if isinstance(event, ev.Warned)][::-1]

    async def greet(self, notes: list[str]) -> None:
        """Send the first updates. Clients drop any that come before the session's opening reply."""
        self._send([controls.commands(self.status)])
        for note in notes:
            self._tell(note)
        for question in self._questions.withdraw_all():
            self._ask(question)
        self._greeted.set()

    async def follow(self, updates: AsyncGenerator[ev.Update]) -> None:
        await self._greeted.wait()
        async for update in updates:
            self._show(update)
            self._wake()
            await self._peer.room()
        self._questions.withdraw_all()
        self._tell(_GONE)
        self._failure = _GONE

    def _show(self, update: ev.Update) -> None:
        match update:
            case ev.Record(turn=turn, event=event):
                self._events.append(event)
                self._note(event, turn)
                match event:
                    case ev.TurnStarted(text) | ev.Steered(text=text) if text in self._prompts:
                        pass  # The client shows what it sent.
                    case _:
                        self._send(self._transcript.show(event))
            case ev.FileWanted():
                self._tasks.start_soon(self._share_file, update)
            case ev.Delta() | ev.ToolOutput():
                self._send(self._transcript.show(update))
            case ev.Question():
                self._ask(update)
            case ev.Status():
                self._send(self._changes(update))
            case ev.Halted(message):
                self._questions.withdraw_all()
                self._tell(message)
                self._failure = message
            case _:
                pass

    def _changes(self, status: ev.Status) -> Iterator[Update]:
        before, options, self.status = self.status, self.options, status
        if self.options != options:
            yield OptionsUpdate(self.options)
        if status.mode != before.mode:
            yield ModeUpdate(status.mode)
        if status.commands != before.commands:
            yield controls.commands(status)
        if status.window and status.tokens not in (None, before.tokens):
            yield UsageUpdate(status.tokens or 0, status.window)

    async def _share_file(self, wanted: ev.FileWanted) -> None:
        text = None
        with suppress(RpcError):
            if wanted.text is None:
                read = acp.ReadFileParams(self.id, wanted.path)
                text = (await self._peer.call(acp.READ_FILE, read).result()).content
            else:
                write = acp.WriteFileParams(self.id, wanted.path, wanted.text)
                await self._peer.call(acp.WRITE_FILE, write).result()
                text = ""
        await self._link.send(ev.FileAnswer(wanted.id, text))

    def _note(self, event: ev.Event | ev.Unknown, turn: int) -> None:
        if isinstance(event, ev.RouteDecided | ev.TurnFinished):
            self._starter = event.surface if isinstance(event, ev.RouteDecided) else ""
        match event:
            case ev.PermissionApproved() | ev.PermissionDenied():
                self._questions.withdraw(event.request)
            case ev.TurnFinished():
                self._endings[turn] = event
            case ev.Steered(queued) | ev.RouteDecided(queued=str(queued)):
                self._taken_by[queued] = turn
            case ev.MessageWithdrawn(queued):
                self._taken_by[queued] = None
            case ev.SettingsReloaded():
                # The session knows what this surface may do from when it joined, so only taking
                # the Yes away can tighten that.
                setting = self._read_setting()
                if not setting or (setting == "person" and not self._info.needs_person):
                    self._info = replace(self._info, may_approve_egress=False)
            case _:
                pass

    def _ask(self, question: ev.Question) -> None:
        self._send(self._transcript.show(question.request))
        self._questions.ask(question, self._info, self.status.limits)

    # The client's requests

    async def submit(self, typed: ev.Command | ev.Receipt) -> acp.StopReason:
        if isinstance(typed, ev.Prompt):
            return await self._prompt(typed)
        receipt = typed if isinstance(typed, ev.Receipt) else await self.order(typed)
        if isinstance(typed, ev.RunCommand) and receipt.ok:
            await self._until(lambda: not self.status.busy)
        if receipt.message:
            self._send([*self._transcript.pause(), report(receipt.message)])
        return "end_turn"

    async def order(self, command: ev.Command) -> ev.Receipt:
        receipt = await self._link.send(command)
        await self._until(lambda: len(self._events) >= receipt.seq)  # Its notice goes first.
        await anyio.lowlevel.checkpoint()  # And the status that follows it.
        return receipt

    async def use_servers(self, offered: Sequence[acp.McpServerSpec]) -> list[str]:
        """Hand the client's MCP servers to the session. Returns notes on any that it cannot use."""
        usable = [each for each in offered if each.command or (each.type == "http" and each.url)]
        notes = [
            f"The MCP server {server.name} is not used: sayso takes only stdio and HTTP."
            for server in offered
            if server not in usable
        ]
        servers = tuple(
            ev.ToolServer(s.name, (s.command, *s.args), {v.name: v.value for v in s.env})
            if s.command
            else ev.ToolServer(s.name, url=s.url, headers={v.name: v.value for v in s.headers})
            for s in usable
        )
        if servers and not (receipt := await self._link.send(ev.UseServers(servers))).ok:
            notes.append(f"Your editor's MCP servers are not used. {receipt.message}")
        return notes

    async def cancel(self) -> None:
        self._cancels += 1
        await self._link.send(ev.Cancel())

    def stop(self) -> None:
        """Stop following the session. Whoever holds the link then calls `leave`."""
        self._cancels += 1
        self._tasks.cancel_scope.cancel()

    async def leave(self) -> None:
        """End this client's own turn. One that another surface started is not ours to end."""
        try:
            if self._prompts and self._starter in ("", self._info.name):
                await self._link.send(ev.Cancel())
        finally:
            self._failure = self._failure or "The session was closed."
            self._wake()

    async def _prompt(self, prompt: ev.Prompt) -> acp.StopReason:
        cancels = self._cancels
        self._prompts.append(prompt.text)
        try:
            receipt = await self._link.send(ev.Say(prompt))
            if not receipt.ok:
                raise ev.SaysoError(receipt.message)
            if queued := receipt.queued:
                self._tell("Queued. /unqueue takes it back.")
                await self._until(lambda: queued in self._taken_by)
            turn = self._taken_by.get(queued) if queued else receipt.turn
            return await self._ending(turn, cancels) if turn else "cancelled"
        except anyio.get_cancelled_exc_class():  # The client withdrew the request itself.
            with anyio.move_on_after(_CANCEL_S, shield=True):
                await self.cancel()
            raise
        finally:
            self._prompts.remove(prompt.text)

    async def _ending(self, turn: int, cancels: int) -> acp.StopReason:
        await self._until(lambda: turn in self._endings)
        end = self._endings.get(turn) or ev.TurnFinished("error", message=self._failure or "")
        if end.outcome == "cancelled" or self._cancels != cancels:
            return "cancelled"
        if end.outcome == "error":
            raise ev.SaysoError(end.message)
        return "end_turn"  # After a No too: ACP's "refusal" has the client drop the prompt.

    async def _until(self, done: Callable[[], bool]) -> None:
        while not done() and self._failure is None:
            await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _tell(self, text: str) -> None:
        self._send([*self._transcript.pause(), notice(text)])

    def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            try:
                self._peer.notify(acp.UPDATE, acp.SessionUpdate(self.id, update))
            except RpcError:
                self._tell(f"Something is too large to show here. See: sayso replay show {self.id}")
