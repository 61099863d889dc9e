"""The stored sessions: listing them and what they saved, and forking, forgetting or undoing one."""

import os
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Final, NamedTuple

import anyio
import msgspec
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...config import Home
from ...config.ages import time_before
from ...core.state.session import State, fold
from ...core.text import one_line
from ...events import (
    ContentErased,
    EditsHeld,
    Event,
    FilesChanged,
    FileState,
    GrantsEnded,
    MoveStarted,
    PrivateRead,
    Restore,
    Restored,
    SaysoError,
    SessionForked,
    SessionStarted,
    SettingsReloaded,
    TurnInherited,
    TurnStarted,
    Undo,
    Undone,
    Value,
    WriteIntended,
)
from ...store import index
from ...store.index import indexed
from ...store.reader import (
    all_logs,
    find_log,
    last_written,
    new_log_path,
    read_landmarks,
    read_rows,
    record_of,
    verified,
)
from ...store.schema import LogError
from ...store.writer import LogBusyError, create_log, open_writer
from ...version import __version__
from ...workspace.history.changes import name_of
from ...workspace.history.history import History
from ...workspace.history.store import Store
from ...workspace.paths import remove_tree
from ..attach.socket import is_live
from . import undo
from .undo import Mover, recover

_NO_LIMIT: Final = sys.maxsize
"""No limit on saved bytes: a person who asks for an undo gets it, however large."""


_FORGOTTEN = "forgotten"


class SessionEntry(Value, frozen=True):
    session: str
    workspace: str
    title: str
    updated: str
    live: bool


def entries(home: Home) -> Iterator[SessionEntry]:
    """The stored sessions, newest first, less damaged logs. Each is read when it is reached."""
    for path in all_logs(home.sessions):
        with suppress(LogError):
            yield _entry(home, path)


def resolve(home: Home, name: str) -> str:
    """The id of the session that an id, a prefix, `last` or a path names."""
    return find_log(home.sessions, name).stem


def newest_in(home: Home, workspace: Path) -> str:
    for entry in entries(home):
        if entry.workspace == str(workspace.resolve()):
            return entry.session
    raise SaysoError(f"There is no session in {workspace} to continue. Leave out --continue.")


def newest_live(home: Home) -> str:
    for path in all_logs(home.sessions):
        if is_live(home, path.stem):
            return path.stem
    raise SaysoError("No session is live. Start one with `sayso`, or from your editor.")


def _entry(home: Home, path: Path) -> SessionEntry:
    records = list(map(record_of, read_landmarks(path)))
    if not records:
        raise LogError(f"{path} is empty.")
    events = [record.event for record in records]
    return SessionEntry(
        session=path.stem,
        workspace=next((e.workspace for e in events if isinstance(e, SessionStarted)), ""),
        title=next(
            (one_line(e.typed or e.prompt, 80) for e in events if isinstance(e, TurnStarted)), ""
        ),
        updated=records[-1].at,
        live=is_live(home, path.stem),
    )


class SavedVersion(NamedTuple):
    at: str
    """The time at which the file was about to be changed."""
    session: str
    size: int
    blob: str
    store: Store


def versions(home: Home, root: Path, path: str) -> list[SavedVersion]:
    """A file's saved versions, oldest first, each content once. `path` is within the workspace."""
    found: list[SavedVersion] = []
    for entry in entries(home):
        if entry.workspace == str(root):
            log = find_log(home.sessions, entry.session)
            store = Store(log.with_suffix(".files"))
            for at, state in _states(log, store, name_of(path)):
                if state.blob and store.holds(state):
                    found.append(SavedVersion(at, entry.session, state.size, state.blob, store))
    first: dict[str, SavedVersion] = {}
    for version in sorted(found, key=lambda version: version.at):
        first.setdefault(version.blob, version)
    return [*first.values()]


def _states(log: Path, store: Store, name: str) -> Iterator[tuple[str, FileState]]:
    for record in map(record_of, read_rows(log)):
        match record.event:
            case WriteIntended(snapshot=snapshot) if snapshot:
                # It is dropped once the changes are logged, which a kill or a full disk prevents.
                with suppress(FileNotFoundError):
                    listed = msgspec.json.decode(store.read(snapshot), type=dict[str, FileState])
                    yield from [(record.at, listed[name])] if name in listed else []
            case (
                FilesChanged(changes=changes)
                | MoveStarted(steps=changes)
                | WriteIntended(intended=changes)
            ):
                yield from ((record.at, c.before) for c in changes if c.path == name and c.before)
            case EditsHeld(changes=changes):  # An engine's version may never have been merged.
                yield from ((record.at, c.after) for c in changes if c.path == name and c.after)
            case _:
                pass


def fork(home: Home, name: str, turn: int) -> str:
    """Start a session with another's conversation up to the end of a turn, and return its id."""
    parent = find_log(home.sessions, name)
    whole = fold(map(record_of, verified(read_rows(parent))))
    finished = whole.latest.number - (whole.turn is not None) if whole.latest else 0
    if not 1 <= turn <= finished:
        raise SaysoError(f"Session {parent.stem} has no finished turn {turn}; it has {finished}.")
    then = fold(takewhile(lambda record: record.turn <= turn, map(record_of, read_rows(parent))))
    assert then.policy
    if rewound_later := whole.rewound.intersection(then.rewindable):
        then.conversation.rewind(min(rewound_later))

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
