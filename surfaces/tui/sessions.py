"""Holding the one session that the TUI shows, and the list from which the next is chosen.

Each link lives in a task of its own, so the next can be opened before the last is let go, and a
session that fails to open costs the person nothing.
"""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Final

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup, TaskStatus
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from ...config import Home
from ...events import SurfaceInfo
from ...session.attach.ends import attach
from ...session.stored import directory
from ...session.surface import Link
from ..share import connect
from .draw import plain

_INFO: Final = SurfaceInfo("tui")
_FIRST_BATCH: Final = 20


class Sessions:
    def __init__(self, home: Home, workspace: Path, local_only: bool, tasks: TaskGroup) -> None:
        self.home = home
        self.workspace = workspace.resolve()
        self.link: Link | None = None
        self._local_only = local_only
        self._tasks = tasks
        self._released = anyio.Event()

    async def open(
        self, session: str | None, *, live: bool = False, local_only: bool = False
    ) -> Link:
        """Move to a stored or live session, or with None to a new one."""
        local_only = local_only or self._local_only
        opening = (
            attach(self.home, session, _INFO)
            if live and session
            else connect(self.home, self.workspace, _INFO, resume=session, local_only=local_only)
        )
        released = anyio.Event()
        link: Link = await self._tasks.start(_hold, opening, released)
        self.release()
        self.link, self._released = link, released
        return link

    def release(self) -> None:
        self._released.set()


@asynccontextmanager
async def open_sessions(
    home: Home, workspace: Path, *, local_only: bool = False
) -> AsyncGenerator[Sessions]:
    async with anyio.create_task_group() as tasks:
        sessions = Sessions(home, workspace, local_only, tasks)
        yield sessions
        sessions.release()


async def _hold(
    opening: AbstractAsyncContextManager[Link],
    released: anyio.Event,
    *,
    task_status: TaskStatus[Link],
) -> None:
    async with opening as link:
        task_status.started(link)
        await released.wait()


class Picker(Screen[str | None]):
    DEFAULT_CSS = """
    Picker > Static { padding: 0 2; }
    Picker > Input, Picker > Input:focus {
        border: round $primary 60%; padding: 0 1; background: $background; background-tint: 0%;
    }
    Picker > OptionList {
        height: 1fr; max-height: 100%; border: none; padding: 0 2; background: $background;
        text-wrap: nowrap; text-overflow: ellipsis; scrollbar-size-vertical: 1;
    }
    """
    BINDINGS = [
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("up", "list('cursor_up')"),
        Binding("down", "list('cursor_down')"),
        Binding("pageup", "list('page_up')"),
        Binding("pagedown", "list('page_down')"),
    ]

    def __init__(self, home: Home, workspace: Path, current: str | None) -> None:
        super().__init__()
        self._home = home
        self._workspace = str(workspace)
        self._current = current
        self._entries: list[directory.SessionEntry] = []
        self._filter = Input(placeholder="Type to filter")
        self._list = OptionList()
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        yield Static(plain("Sessions", "bold $text-primary"))
        yield self._filter
        yield self._list
        yield Static(plain("↑↓ choose · Enter open · Esc back", "$text-muted"))

    def on_mount(self) -> None:
        self.run_worker(self._read)

    def on_input_changed(self) -> None:
        self._fill()

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        if self.is_active:
            self.dismiss(selected.option.id)

    async def action_list(self, action: str) -> None:
        await self._list.run_action(action)

    async def _read(self) -> None:
        entries = directory.entries(self._home)
        # Each batch doubles the list, so it is rebuilt only a few times.
        while batch := await to_thread.run_sync(
            lambda: list(islice(entries, len(self._entries) or _FIRST_BATCH))
        ):
            self._entries += batch
            self._entries.sort(key=lambda entry: entry.workspace != self._workspace)
            self._fill()

    def _fill(self) -> None:
        words = self._filter.value.casefold().split()
        found = [
            entry
            for entry in self._entries
            if all(
                w in f"{entry.session} {entry.title} {entry.workspace}".casefold() for w in words
            )
        ]
        ids = [entry.session for entry in found]
        chosen = self._list.highlighted_option if self._list.highlighted else None
        self._list.set_options(Option(self._row(entry), entry.session) for entry in found)
        self._list.highlighted = ids.index(chosen.id) if chosen and chosen.id in ids else 0

    def _row(self, entry: directory.SessionEntry) -> Content:
        when = datetime.fromisoformat(entry.updated).astimezone()
        mark = "open" if entry.session == self._current else "live" if entry.live else ""
        folder = "" if entry.workspace == self._workspace else f"{Path(entry.workspace).name}/ "
        return Content.assemble(
            plain(f"{entry.session[:6]}  {when:%b %d %H:%M}  ", "$text-muted"),
            plain(f"{mark:<6}", "bold $text-success"),
            plain(folder, "$text-primary"),
            plain(entry.title) if entry.title else plain("(no prompt)", "$text-muted"),
        )
