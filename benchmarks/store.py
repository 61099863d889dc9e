"""Appending durably beside raw sqlite3, and replaying beside the package eventsourcing."""

import sqlite3
import time
from contextlib import closing
from itertools import count, islice

import anyio
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from msgspec import to_builtins

from sayso.core.state.session import State, fold
from sayso.session.journal import Journal
from sayso.store.reader import read_rows, record_of, verified
from sayso.store.writer import create_log, open_writer
from support.busy import turns, write_log
from support.user import SAYSO

from .harness import command, interleaved, judge, report, seconds

APPENDS = 3_000
EVENTS = 100_000
_numbers = count()


async def _append(folder, events):
    path, state = folder / f"{next(_numbers)}.db", State()
    create_log(path, events[0])
    async with open_writer(path, state.apply) as writer:
        journal, began = Journal(writer, state), time.perf_counter()
        for each in events[1:]:
            await journal.commit(each)
        return APPENDS / (time.perf_counter() - began)


def _append_raw(folder, rows):
    with closing(sqlite3.connect(folder / f"{next(_numbers)}.db", isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE events (seq INTEGER PRIMARY KEY, at, turn, type, body, digest, hash,"
            " salt, text)"
        )
        insert = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return APPENDS / seconds(lambda: [db.execute(insert, row) for row in rows])


class Tally(Aggregate):
    def __init__(self):
        self.count = 0

    @event("Happened")
    def note(self, fields):
        self.count += 1


def _their_store(folder):
    env = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(folder / "theirs.db")}
    application, tally = Application(env), Tally()
    for _, each in turns("large", EVENTS):
        tally.note(to_builtins(each))
    application.save(tally)
    return application, tally.id


def run(user):
    folder = user.data / "sessions"
    large, small = write_log(folder, "large", EVENTS), write_log(folder, "small", 10)
    events = [each for _, each in islice(turns("large", EVENTS), APPENDS + 1)]
    rows = list(islice(read_rows(large), APPENDS))
    rates = interleaved(
        {
            "sayso": lambda: anyio.run(_append, user.home, events),
            "raw": lambda: _append_raw(user.home, rows),
        },
        rounds=5,
    )
    report("durable appends a second", f"sayso {rates['sayso']:,.0f}, sqlite3 {rates['raw']:,.0f}")
    judge("appends, sayso / sqlite3", rates["sayso"] / rates["raw"], at_least=0.35)

    application, id = _their_store(user.home)
    times = interleaved(
        {
            "sayso": lambda: seconds(lambda: fold(map(record_of, verified(read_rows(large))))),
            "theirs": lambda: seconds(lambda: application.repository.get(id)),
        },
        rounds=5,
    )
    report(f"replay of {EVENTS:,}", f"sayso {times['sayso']:.2f} s, theirs {times['theirs']:.2f} s")
    judge("replay, eventsourcing / sayso", times["theirs"] / times["sayso"], at_least=2)

    for name, options in {"verify": lambda _: [], "show": lambda n: ["--at", n]}.items():
        few = command(user, [SAYSO, "replay", name, small, *options(10)])
        many = command(user, [SAYSO, "replay", name, large, *options(EVENTS)])
        judge(f"memory growth of {name}, MB", (many.mib - few.mib) * 1.048576, at_most=15)
