"""The prompts of stored sessions, for the input's history and for searching.

They are read from the logs each time and kept nowhere else, so what a log has erased is gone here.
"""

from contextlib import suppress
from pathlib import Path
from typing import Final

from ...config import Home
from ...events import InlineCommandRan, SessionStarted, Steered, TurnStarted
from ...privacy.redactor import FROM_A_PROGRAM
from ...store.index import indexed
from ...store.reader import last_written, read_landmarks, read_rows_of, record_of
from ...store.schema import LogError

_MAX_SESSIONS: Final = 100
_MAX_CHARS: Final = 20_000
"""A longer prompt was piped in, or holds a file."""


def prompts_of(home: Home, session: str) -> list[str]:
    """A session's prompts and steering messages, oldest first. A damaged log has none.

    A hook's note is cut off, and a prompt with a command's output in it is left out.
    """
    texts, with_output = list[str](), set[int]()
    with suppress(LogError):
        rows = read_rows_of(_log(home, session), ("inline_command_ran", "turn_started", "steered"))
        for record in map(record_of, rows):
            match record.event:
                case InlineCommandRan():
                    with_output.add(record.turn)
                case TurnStarted(prompt=text) if record.turn not in with_output:
                    texts.append(text.partition(f"\n\n{FROM_A_PROGRAM}")[0])
                case Steered(text=text):
                    texts.append(text)
                case _:
                    pass
    return [text for text in texts if 0 < len(text) <= _MAX_CHARS]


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
