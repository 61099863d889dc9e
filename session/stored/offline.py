"""What can be done to a session that is not running: fork it, forget it, or undo its edits."""

import os
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Final

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...config import Home
from ...config.ages import time_before
from ...core.state.session import State, fold
from ...events import (
    ContentErased,
    Event,
    GrantsEnded,
    PrivateRead,
    Restore,
    Restored,
    SaysoError,
    SessionForked,
    SessionStarted,
    SettingsReloaded,
    TurnInherited,
    Undo,
    Undone,
)
from ...store import index
from ...store.catalog import find_log, last_written, new_log_path
from ...store.index import indexed
from ...store.reader import read_landmarks, read_rows, record_of, verified
from ...store.schema import LogError
from ...store.writer import LogBusyError, create_log, open_writer
from ...version import __version__
from ...workspace.history.history import History
from ...workspace.paths import remove_tree
from . import undo
from .undo import Mover, recover

_NO_LIMIT: Final = sys.maxsize
"""No limit on saved bytes: a person who asks for an undo gets it, however large."""


_FORGOTTEN = "forgotten"


def fork(home: Home, name: str, turn: int) -> str:
    """Start a session with another's conversation up to the end of a turn, and return its id."""
    parent = find_log(home.sessions, name)
    whole = fold(map(record_of, verified(read_rows(parent))))
    finished = whole.latest.number - (whole.turn is not None) if whole.latest else 0
    if not 1 <= turn <= finished:
        raise SaysoError(f"Session {parent.stem} has no finished turn {turn}; it has {finished}.")
    then = fold(takewhile(lambda record: record.turn <= turn, map(record_of, read_rows(parent))))
    assert then.policy

    # The conversation is the one from then, but every limit that the parent ever took on holds.
    path = new_log_path(home.sessions)
    policy = replace(
        then.policy, local_only=whole.local_only, deny_agents=tuple(sorted(whole.denied))
    )
    create_log(
        path,
        SessionStarted(path.stem, __version__, policy, then.workspace, whole.local_only),
        SessionForked(whole.session, turn, tuple(sorted(whole.workspaces))),
        *([SettingsReloaded(policy, whole.subfolders)] if whole.subfolders else []),
        *([GrantsEnded(tuple(sorted(whole.lapsed)), "revoked")] if whole.lapsed else []),
        *([GrantsEnded(tuple(policy.agents), "trimmed")] if whole.ever_trimmed else []),
        *([PrivateRead(tuple(sorted(then.private_read)))] if then.private_read else []),
        *map(TurnInherited, then.conversation.turns),
    )
    return path.stem


async def forget(home: Home, name: str) -> Path:
    """Erase a session's content and its saved files. What happened, and on whose word, stays."""
    return await forget_log(home, find_log(home.sessions, name))


async def forget_log(home: Home, path: Path, before: str | None = None) -> Path:
    """Forget the session at this path. With `before`, one used since then counts as busy."""
    if path.suffix != ".db":
        raise SaysoError(f"{path} is not a session's log. To be rid of an export, delete it.")
    written = last_written(path)
    async with open_writer(path, lambda _: None) as writer:
        if before and writer.head.at >= before:
            raise LogBusyError(f"Session {path.stem} has just been used.")
        if (saved := path.with_suffix(".files")).exists():
            remove_tree(saved)
        await writer.append([ContentErased(1, writer.head.seq, "forget")], 0)
        index.drop(home.index, path.stem)
        await writer.compact()
    os.utime(path, ns=(written, written))  # Forgetting must not make it the `last` session.
    return path


def require_edits(home: Home, name: str, root: Path, order: Undo | Restore) -> None:
    undo.choose_edit(order, fold(map(record_of, read_rows(find_log(home.sessions, name)))), root)


async def move_edits(home: Home, name: str, root: Path, order: Undo | Restore) -> Undone | Restored:
    path, state = find_log(home.sessions, name), State()
    async with open_writer(path, state.apply) as writer:

        async def commit(*events: Event) -> None:
            for record in await writer.append(events, 0):
                state.apply(record)

        history = History(root, folder := path.with_suffix(".files"), _NO_LIMIT)
        await recover(folder, _NO_LIMIT, state, commit)
        await commit(
            event := await undo.move_edits(order, state, root, Mover(history, state, commit))
        )
        history.store.drop_spares()
    return event


def older_than(home: Home, age: str) -> list[Path]:
    """The logs whose last event is older than this. A damaged one is listed, to be reported."""
    before, times = time_before(age), indexed(home.index, "ages", home.sessions, str, _last_used)
    old = (name for name, at in times if at != _FORGOTTEN and (at or "") < before)
    return [home.sessions / f"{name}.db" for name in sorted(old)]


async def forget_each(
    home: Home, logs: Iterable[Path], age: str
) -> AsyncIterator[tuple[Path, str]]:
    """Forget each log that is not in use, and yield it with the problem, if there was one."""
    for path in logs:
        problem = ""
        try:
            with anyio.CancelScope(shield=True):
                await forget_log(home, path, time_before(age))
        except LogBusyError:
            continue
        except (SaysoError, OSError) as error:
            problem = str(error)
        yield path, problem
        await anyio.sleep(0)


async def forget_old(home: Home, age: str) -> None:
    with suppress(SaysoError, OSError):  # `sayso gc` says what is wrong.
        old = await run_sync(older_than, home, age, abandon_on_cancel=True)
        async for _ in forget_each(home, old, age):
            pass


def _last_used(path: Path) -> str | None:
    with suppress(LogError, IndexError):
        last = record_of(read_landmarks(path)[-1])
        is_forgotten = isinstance(last.event, ContentErased) and last.event.cause == "forget"
        return _FORGOTTEN if is_forgotten else last.at
    return None
