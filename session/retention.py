"""Forgetting the sessions that have been left alone for long."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from ..config import Home
from ..config.ages import time_before
from ..events import ContentErased, SaysoError
from ..store.chain import record_of
from ..store.index import indexed
from ..store.reader import read_landmarks
from ..store.schema import LogError
from ..store.writer import LogBusyError
from .offline import forget_log

_FORGOTTEN = "forgotten"


def older_than(home: Home, age: str) -> list[Path]:
    """By each one's last event. A damaged log is among them, so that it gets reported."""
    before, times = time_before(age), indexed(home.index, "ages", home.sessions, str, _last_used)
    old = (name for name, at in times if at != _FORGOTTEN and (at or "") < before)
    return [home.sessions / f"{name}.db" for name in sorted(old)]


async def forget_each(
    home: Home, logs: Iterable[Path], age: str
) -> AsyncIterator[tuple[Path, str]]:
    """Each with why it was left as it is, if it was. One that is in use is passed over."""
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
