"""Pushing a million events beside a bare COPY of them, and a month's ledger at two sizes."""

import os
from datetime import timedelta
from functools import partial
from pathlib import Path

import psycopg

from sayso.store.archive.connection import Archive
from sayso.store.reader import read_rows
from sayso.tools.replay.archived import ArchiveSource
from sayso.tools.replay.logs import Scope
from sayso.tools.replay.stats import aggregate
from support.busy import START, write_log
from support.postgres import PROGRAMS, Postgres, sql
from support.user import SAYSO

from .harness import command, interleaved, report, seconds

SESSIONS, EVENTS_EACH, DAYS = 1_000, 1_000, 300
SIZE = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relkind = 'r' AND relnamespace = 'sayso'::regnamespace"  # noqa: E501


def new_archive(server):
    dsn = server.dsn(server.new_database())
    with Archive(dsn) as archive:
        archive.initialise()
    sql(dsn, "CHECKPOINT")
    return dsn


def _copy(server, rows):
    """The rows are in memory already, and the table has a primary key and nothing else."""
    with psycopg.connect(new_archive(server)) as db:
        db.execute("CREATE TABLE bare (LIKE sayso.events INCLUDING INDEXES)")

        def copy():
            with db.cursor().copy("COPY bare FROM STDIN (FORMAT binary)") as stream:
                stream.set_types(["int4", "int4", "text", "int4", "text", "text", "text", "text"])
                for row in rows:
                    stream.write_row(row)
            db.commit()

        return seconds(copy)


def _last_month(dsn):
    sql(dsn, "ANALYZE")
    month = Scope(f"{START + timedelta(days=DAYS - 30):%FT%T}.000Z")
    with Archive(dsn) as archive:
        source = ArchiveSource(archive)
        queries = {
            "ledger": lambda: list(source.ledger(None, month)),
            "stats": lambda: aggregate(source.facts(None, month), month),
        }
        times = interleaved({name: partial(seconds, work) for name, work in queries.items()}, 5)
        rows = len(queries["ledger"]())
    ledger, stats = (f"{1000 * time:.0f} ms" for time in times.values())
    return f"ledger {ledger} for {rows:,} rows, stats {stats}"


def _home_with(home, logs):
    (home / "sessions").mkdir(parents=True)
    for path in logs:
        os.link(path, home / "sessions" / path.name)
    return home


def run(user):
    folder = user.data / "sessions"
    logs = [
        write_log(folder, f"{number:012x}", EVENTS_EACH, day=number * DAYS // SESSIONS)
        for number in range(SESSIONS)
    ]
    tenths = {
        "every tenth session": _home_with(user.home / "thin", logs[::10]),
        "that month alone": _home_with(user.home / "late", logs[-SESSIONS // 10 :]),
    }
    rows = [(n, *row[:7]) for n, path in enumerate(logs) for row in read_rows(path, content=False)]

    with Postgres(PROGRAMS, Path(user.home, "postgres")) as server:
        pushed = {}

        def push(home):
            dsn = pushed[home] = new_archive(server)
            argv = [SAYSO, "archive", "push", "--to", dsn]
            return command(user, argv, SAYSO_HOME=str(home)).seconds

        contenders = {"push": lambda: push(user.data), "COPY": lambda: _copy(server, rows)}
        times = interleaved(contenders, rounds=3)
        assert sql(pushed[user.data], "SELECT count(*) FROM sayso.events") == [(len(rows),)]
        for name, time in times.items():
            report(
                f"{name} of {len(rows):,} events", f"{time:.1f} s, {len(rows) / time:,.0f} a second"
            )
        report("rate, push / COPY", f"{times['COPY'] / times['push']:.2f}")
        report("bytes an event", f"{sql(pushed[user.data], SIZE)[0][0] / len(rows):.0f}")
        report("a month, of all", _last_month(pushed[user.data]))
        for name, home in tenths.items():
            push(home)
            report(f"a month, of {name}", _last_month(pushed[home]))
