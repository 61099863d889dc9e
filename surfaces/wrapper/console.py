"""The person's terminal, joined to a pseudo-terminal on which their program runs.

Bytes pass both ways as they come. While a card is up, the program's output waits and its input
goes on. A program on the main screen gets that back from the terminal, since the card is drawn on
the alternate one. A program that is on the alternate screen itself is made to draw it again.
"""

import os
import signal
import termios
import tty
from collections.abc import AsyncGenerator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Final

import anyio
import anyio.lowlevel

from ...core.own_interface import ProgramKind
from .card import OverlayCard
from .keys import KeyReader
from .modes import QUERY, TerminalModes

_CHUNK: Final = 65_536
_MAX_HELD: Final = 4 << 20
_REDRAW_S: Final = 1
"""How long a program gets to clear its screen for a new size, before it has the true one again."""
_FAREWELL_S: Final = 1


class _TerminalEnd:
    """An open terminal that never blocks the process. One that has gone reads as ended."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._unsent = descriptor, bytearray()
        self._sending = anyio.Lock(fast_acquire=True)
        os.set_blocking(descriptor, False)

    async def receive(self) -> bytes:
        while True:
            await anyio.wait_readable(self.descriptor)
            if (data := self.waiting()) is not None:
                return data

    def waiting(self) -> bytes | None:
        try:
            return os.read(self.descriptor, _CHUNK)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    async def send(self, data: bytes) -> None:
        """Send data whole and in the order of the calls. A cancel leaves the rest to the next."""
        self._unsent += data
        async with self._sending:
            while self._unsent:
                try:
                    del self._unsent[: os.write(self.descriptor, self._unsent)]
                except BlockingIOError:
                    await anyio.wait_writable(self.descriptor)
                except OSError:
                    self._unsent.clear()


class ProgramConsole:
    """The `OwnInterface` of a program that is started from a terminal."""

    def __init__(self, kind: ProgramKind, arguments: tuple[str, ...]) -> None:
        self.kind: ProgramKind = kind
        self.arguments = arguments
        self.exit_code: int | None = None
        self.keyboard = anyio.Lock()
        """Whoever reads the person's keys holds this."""
        self.passthrough: Passthrough | None = None
        """What joins the two terminals, while the program runs."""

    @asynccontextmanager
    async def shown(self) -> AsyncGenerator[int]:
        async with self.keyboard:
            with ExitStack() as stack:
                ours, theirs = os.openpty()
                # Opened afresh, since the shell shares stdin's flags.
                real = os.open(os.ttyname(0), os.O_RDWR | os.O_NOCTTY)
                for descriptor in (ours, theirs, real):
                    stack.callback(os.close, descriptor)
                self.passthrough = Passthrough(_TerminalEnd(real), _TerminalEnd(ours))
                try:
                    async with self.passthrough.running():
                        yield theirs
                finally:
                    self.passthrough = None

    async def suspend(self) -> None:
        assert self.passthrough
        await self.passthrough.suspend()


class Passthrough:
    def __init__(self, person: _TerminalEnd, program: _TerminalEnd) -> None:
        self._person, self._program = person, program
        self._usual = termios.tcgetattr(person.descriptor)
        self._modes, self._keys = TerminalModes(), KeyReader()
        self._card: OverlayCard | None = None
        self._held, self._cleared = bytearray(), anyio.Event()
        self._tasks = anyio.create_task_group()
        self._with_the_shell = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def running(self) -> AsyncGenerator[None]:
        termios.tcsetattr(self._program.descriptor, termios.TCSANOW, self._usual)
        self._resize()
        tty.setraw(self._person.descriptor, termios.TCSANOW)
        try:
            async with self._tasks as tasks:
                for pump in (self._pass_input, self._pass_output, self._pass_sizes):
                    tasks.start_soon(pump)
                yield
                self.hang_up()
        finally:
            await self._give_back()

    def hang_up(self) -> None:
        """End the program, as the closing of its terminal would."""
        self._tasks.cancel_scope.cancel()

    async def suspend(self) -> None:
        async with self._with_the_shell:
            await self._give_back()
            os.kill(0, signal.SIGTSTP)
            tty.setraw(self._person.descriptor, termios.TCSANOW)
            self._resize()

    @property
    def is_over(self) -> bool:
        return self._tasks.cancel_scope.cancel_called

    async def show(self, card: OverlayCard) -> bool | None:
        """Show a card until it is answered or closed. Only one may be shown at a time."""
        async with self._with_the_shell:
            if self.is_over:
                return None
            self._card = card
        aside = b"\x1b7" if self._modes.is_alternate else b"\x1b[?1049h\x1b[2J"
        try:
            # The program may be in the middle of a frame, which the terminal would wait for.
            await self._person.send(b"\x1b[?2026l\x1b[?25l" + aside + card.drawn(self._size()))
            card.is_in_sight = True
            self._keys.restart_pause(anyio.current_time())
            return await card.answer
        finally:
            was_alternate = self._modes.is_alternate
            if await self._take_down() and was_alternate and not self.is_over:
                self._tasks.start_soon(self._have_redrawn)

    async def _take_down(self) -> bool:
        """Remove the card, and let out what has waited. False if there is no card."""
        card, self._card = self._card, None
        if not card:
            return False
        card.close(None)
        back = card.erased + b"\x1b8" if self._modes.is_alternate else b"\x1b[?1049l"
        held, self._held = bytes(self._held), bytearray()
        with anyio.move_on_after(_FAREWELL_S, shield=True):
            await self._write(back + self._modes.cursor + held)
        if not self.is_over:
            self._resize()
        return True

    async def _have_redrawn(self) -> None:
        self._cleared = anyio.Event()
        self._resize(less=1)
        with anyio.move_on_after(_REDRAW_S):
            await self._cleared.wait()
        self._resize()

    async def _give_back(self) -> None:
        with anyio.move_on_after(_FAREWELL_S, shield=True):
            await self._take_down()
            while data := self._program.waiting():
                await self._write(self._modes.whole(data))
                await anyio.lowlevel.checkpoint()
            await self._write(self._modes.undoing())
        with suppress(termios.error):
            termios.tcsetattr(self._person.descriptor, termios.TCSANOW, self._usual)
            # Replies to the program's last queries are not for the shell.
            termios.tcflush(self._person.descriptor, termios.TCIFLUSH)

    async def _write(self, data: bytes) -> None:
        self._modes.follow(data)
        await self._person.send(data)

    async def _pass_input(self) -> None:
        while data := await self._person.receive():
            key, reports = self._keys.read(data, anyio.current_time())
            if (card := self._card) and card.takes(key):
                data = reports
                if key == "more":
                    card.page += 1
                    await self._person.send(card.drawn(self._size()))
                else:
                    card.close(key == "yes")
            elif card and card.is_in_sight and not card.asks and data != reports:
                card.close(None)
            await self._program.send(data)
        self.hang_up()

    async def _pass_output(self) -> None:
        while data := await self._program.receive():
            data = self._modes.whole(data)
            if b"\x1b[2J" in data or b"\x1b[J" in data:
                self._cleared.set()
            if not self._card:
                await self._write(data)
                continue
            self._held += QUERY.sub(b"", data)
            await self._person.send(b"".join(QUERY.findall(data)))
            while len(self._held) > _MAX_HELD:
                await anyio.sleep(_REDRAW_S)

    async def _pass_sizes(self) -> None:
        with anyio.open_signal_receiver(signal.SIGWINCH) as signals:
            async for _ in signals:
                if self._card:
                    await self._person.send(b"\x1b[2J" + self._card.drawn(self._size()))
                else:
                    self._resize()

    def _size(self) -> os.terminal_size:
        with suppress(OSError):
            if all(size := os.get_terminal_size(self._person.descriptor)):
                return size
        return os.terminal_size((80, 24))

    def _resize(self, less: int = 0) -> None:
        columns, lines = self._size()
        termios.tcsetwinsize(self._program.descriptor, (lines, columns - less))
