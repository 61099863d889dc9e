"""The lists that are searched by typing: of sessions, earlier input, turns to rewind and paths."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Final

from anyio import to_thread
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from ...config import Home
from ...core.text import counted, one_line
from ...session.stored import directory
from ...session.stored.prompts import prompts_of
from .completion import PathFinder
from .draw import plain

_FIRST_BATCH: Final = 20
_MAX_ROWS: Final = 300
_ROW_CHARS: Final = 200


class Chooser(Screen[str | None]):
    """A list with a search line. It is dismissed with the chosen option's id, or with None."""

    DEFAULT_CSS = """
    Chooser > Static { padding: 0 2; }
    Chooser > Input, Chooser > Input:focus {
        border: round $primary 60%; padding: 0 1; background: $background; background-tint: 0%;
    }
    Chooser > OptionList {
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

    def __init__(self, heading: str, keys: str) -> None:
        super().__init__()
        self._heading, self._keys = heading, keys
        self._filter = Input(placeholder="Type to search")
        self._list = OptionList()
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        yield Static(plain(self._heading, "bold $text-primary"))
        yield self._filter
        yield self._list
        yield Static(plain(f"↑↓ choose · {self._keys} · Esc back", "$text-muted"))

    def on_mount(self) -> None:
        self.run_worker(self._read)

    def on_input_changed(self) -> None:
        self._list.highlighted = None
        self._fill()

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        if self.is_active:
            self.dismiss(selected.option.id)

    async def action_list(self, action: str) -> None:
        await self._list.run_action(action)

    async def _read(self) -> None:
        self._fill()

    def _options(self, words: Sequence[str]) -> Iterator[Option]:
        raise NotImplementedError

    def _fill(self) -> None:
        found = list(islice(self._options(self._filter.value.casefold().split()), _MAX_ROWS))
        ids = [option.id for option in found]
        chosen = self._list.highlighted_option if self._list.highlighted else None
        self._list.set_options(found or [Option("Nothing found", disabled=True)])
        if found:
            self._list.highlighted = ids.index(chosen.id) if chosen and chosen.id in ids else 0


def _has_all(text: str, words: Sequence[str]) -> bool:
    text = text.casefold()
    return all(word in text for word in words)


class HistoryChooser(Chooser):
    BINDINGS = [Binding("ctrl+r", "list('cursor_down')")]

    def __init__(self, read: Callable[[], Awaitable[list[str]]]) -> None:
        super().__init__("Earlier prompts in this folder", "Enter edit")
        self._history, self._texts = read, list[str]()

    async def _read(self) -> None:
        self._texts = await self._history()
        self._fill()

    def _options(self, words: Sequence[str]) -> Iterator[Option]:
        found = (text for text in self._texts if _has_all(text, words))
        return (Option(plain(one_line(text, _ROW_CHARS)), text) for text in found)


class TurnChooser(Chooser):
    def __init__(self, prompts: Mapping[int, str]) -> None:
        super().__init__("Rewind to before which prompt?", "Enter take back files and words")
        self._prompts = prompts

    def _options(self, words: Sequence[str]) -> Iterator[Option]:
        for count, (turn, text) in enumerate(reversed([*self._prompts.items()]), 1):
            if _has_all(text, words):
                back = plain(f"{counted(count, 'turn'):<9} ", "$text-muted")
                yield Option(back + plain(one_line(text, _ROW_CHARS)), str(turn))


class SessionChooser(Chooser):
    def __init__(self, home: Home, workspace: Path, current: str | None) -> None:
        super().__init__("Sessions", "Enter open")
        self._home = home
        self._workspace = str(workspace)
        self._current = current
        self._entries: list[directory.SessionEntry] = []
        self._prompts: dict[str, list[str]] = {}

    async def _read(self) -> None:
        entries = directory.entries(self._home)

        def read_batch() -> list[directory.SessionEntry]:
            # Each batch doubles the list, so it is rebuilt only a few times.
            batch = list(islice(entries, len(self._entries) or _FIRST_BATCH))
            self._prompts |= {each.session: prompts_of(self._home, each.session) for each in batch}
            return batch

        while batch := await to_thread.run_sync(read_batch, abandon_on_cancel=True):
            self._entries += batch
            self._entries.sort(key=lambda entry: entry.workspace != self._workspace)
            self._fill()

    def _options(self, words: Sequence[str]) -> Iterator[Option]:
        """The sessions with a prompt that matches, each shown by that prompt."""
        for entry in self._entries:
            rest = [w for w in words if not _has_all(f"{entry.session} {entry.workspace}", [w])]
            prompts = (entry.title, *self._prompts[entry.session])
            for found in islice((text for text in prompts if _has_all(text, rest)), 1):
                yield Option(self._row(entry, one_line(found, _ROW_CHARS)), entry.session)

    def _row(self, entry: directory.SessionEntry, prompt: str) -> Content:
        when = datetime.fromisoformat(entry.updated).astimezone()
        mark = "open" if entry.session == self._current else "live" if entry.live else ""
        folder = "" if entry.workspace == self._workspace else f"{Path(entry.workspace).name}/ "
        return Content.assemble(
            plain(f"{entry.session[:6]}  {when:%b %d %H:%M}  ", "$text-muted"),
            plain(f"{mark:<6}", "bold $text-success"),
            plain(folder, "$text-primary"),
            plain(prompt) if prompt else plain("(no prompt)", "$text-muted"),
        )


class PathChooser(Chooser):
    """The workspace's files and folders, found by some of their letters."""

    def __init__(self, heading: str, workspace: Path) -> None:
        super().__init__(heading, "Enter add")
        self._workspace, self._finder = workspace, PathFinder()

    async def _read(self) -> None:
        self._finder = await to_thread.run_sync(
            PathFinder.of, self._workspace, abandon_on_cancel=True
        )
        self._fill()

    def _options(self, words: Sequence[str]) -> Iterator[Option]:
        found = dict.fromkeys(islice(self._finder.find("".join(words)), _MAX_ROWS))
        return (Option(plain(path), path) for path in found if path.isprintable())
