"""The prompts of stored sessions, for the input's history and for searching.

They are read from the logs each time and kept nowhere else, so what a log has erased is gone here.
"""

from contextlib import suppress
from pathlib import Path
from typing import Final

from ...config import Home
from ...events import SessionStarted, Steered, TurnStarted
from ...store.index import indexed
from ...store.reader import last_written, read_landmarks, read_rows_of, record_of
from ...store.schema import LogError

_MAX_SESSIONS: Final = 100
_MAX_CHARS: Final = 20_000
"""A longer prompt was piped in, or holds a file."""


def prompts_of(home: Home, session: str) -> list[str]:
    """A session's prompts and steering messages, oldest first. A damaged log has none."""
    texts: list[str] = []
    with suppress(LogError):
        for row in read_rows_of(_log(home, session), ("turn_started", "steered")):
            match record_of(row).event:
                case TurnStarted(typed=text) if 0 < len(text) <= _MAX_CHARS:
                    texts.append(text)
                case TurnStarted(prompt=text) | Steered(text=text) if 0 < len(text) <= _MAX_CHARS:
                    texts.append(text)
                case _:
                    pass
    return texts


def prompts_in(home: Home, workspace: Path) -> list[str]:
    """The prompts of the latest sessions that began in a workspace, newest first."""
    folders = indexed(home.index, "workspaces", home.sessions, str, _workspace_of)
    own = [session for session, folder in folders if folder == str(workspace)]
    own.sort(key=lambda session: last_written(_log(home, session)), reverse=True)
    return [text for session in own[:_MAX_SESSIONS] for text in prompts_of(home, session)[::-1]]


def _log(home: Home, session: str) -> Path:
    return home.sessions / f"{session}.db"


def _workspace_of(log: Path) -> str | None:
    with suppress(LogError, IndexError):
        if isinstance(first := record_of(read_landmarks(log)[0]).event, SessionStarted):
            return first.workspace
    return None
