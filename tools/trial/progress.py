"""A trial's progress on stderr: a bar on a terminal, and a line for each result anywhere."""

from typing import Final

import anyio

from ...surfaces.terminal.screen import Outlet, Screen, Style

_WIDTH: Final = 20
_TICK_S: Final = 0.2


class TrialProgress:
    def __init__(self) -> None:
        self._outlet = Outlet()
        self._screen = Screen(self._outlet)
        self._line, self._since = "", 0.0
        self.keyboard = anyio.Lock()
        """Held while a question is on the terminal, which the bar must not overwrite."""

    def show(self, done: int, total: int, doing: str) -> None:
        filled = _WIDTH * done // total
        line = f"[{'#' * filled:-<{_WIDTH}}] {done}/{total} {doing}"
        if line != self._line:
            self._line, self._since = line, anyio.current_time()

    def note(self, text: str, style: Style = "plain") -> None:
        self._screen.note(text, style)

    async def clear(self) -> None:
        self._screen.clear_status()
        await self._outlet.flush()

    async def draw(self) -> None:
        """Keep the bar up to date until this is cancelled."""
        try:
            while True:
                async with self.keyboard:
                    if self._line:
                        seconds = anyio.current_time() - self._since
                        self._screen.status(f"{self._line} ({seconds:.0f}s)")
                    await self._outlet.flush()
                await anyio.sleep(_TICK_S)
        finally:
            self._outlet.hurry()
            with anyio.CancelScope(shield=True):
                await self.clear()
