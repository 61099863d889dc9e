import sqlite3
from contextlib import closing

import pytest

from sayso import events as ev
from sayso.store.reader import PAGE_ROWS, BadEventError, find_log, read_rows, verified
from sayso.store.schema import LogError
from sayso.store.writer import create_log, open_writer
from support.session import on_disk


@pytest.fixture
async def log(user):
    path = user.data / "sessions" / "abc.db"
    create_log(path, ev.Warned("first"))
    async with open_writer(path, lambda record: None) as writer:
        await writer.append([ev.TurnStarted("secret " * 5000), ev.Replied("a", "b")], 1)
        await writer.append([ev.TurnFinished("done")], 1)
    return path


def change(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(statement)


def test_a_log_is_private_and_in_wal_mode(log):
    assert (log.stat().st_mode & 0o777, log.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    with closing(sqlite3.connect(log)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.parametrize(
    "statement",
    [
        *(
            f"UPDATE events SET {column} = '9' WHERE seq = 3"
            for column in ("at", "turn", "type", "body", "digest", "hash")
        ),
        "UPDATE events SET body = x'00ff' WHERE seq = 3",
        "UPDATE content SET text = '{}' WHERE seq = 3",
        "UPDATE content SET salt = '' WHERE seq = 3",
        "DELETE FROM events WHERE seq = 3",
        "DELETE FROM events WHERE seq = 3; UPDATE events SET seq = 3 WHERE seq = 4",
    ],
)
def test_tampering_is_found_at_the_event(log, statement):
    change(log, statement)
    with pytest.raises(BadEventError) as caught:
        list(verified(read_rows(log)))
    assert caught.value.seq == 3


async def test_erased_content_leaves_the_disk_and_the_log_verifies(user, log):
    async with open_writer(log, lambda record: None) as writer:
        await writer.append([ev.TurnStarted("secret, still in the WAL")], 2)
        await writer.append([ev.ContentErased(2, 5, "unsent")], 2)
        assert b"secret" not in on_disk(user)
    assert len(list(verified(read_rows(log)))) == 6


async def test_a_long_log_is_read_whole(log):
    async with open_writer(log, lambda record: None) as writer:
        await writer.append([ev.Warned("x")] * PAGE_ROWS, 0)
    assert len(list(verified(read_rows(log)))) == PAGE_ROWS + 4


def test_a_later_format_is_refused(log):
    change(log, "PRAGMA user_version = 99")
    with pytest.raises(LogError, match="Upgrade sayso"):
        list(read_rows(log))


def test_a_log_is_found_by_prefix_or_path_unless_that_is_ambiguous(log):
    create_log(log.with_name("abd.db"), ev.Warned())
    assert find_log(log.parent, "ABC") == find_log(log.parent, str(log)) == log
    with pytest.raises(ev.SaysoError, match="abc, abd"):
        find_log(log.parent, "ab")
