"""Logs written event by event, and replay commands run on them in this process."""

import sqlite3
import sys
from contextlib import closing

import pytest

from sayso import events as ev
from sayso.cli.main import main
from sayso.config import find_home
from sayso.events.codec import chain_hash, encode
from sayso.store import schema
from sayso.store.reader import read_landmarks
from sayso.store.writer import create_log
from sayso.tools.replay.sources import LocalSource

POLICY = ev.Policy(agents={}, primary="local", escalation="Cloud", implicit=False)
LOCAL, CLOUD = ev.Leg("local", "primary", "default"), ev.Leg("Cloud", "escalation", "chain")
ROUTE = ev.RouteDecided(LOCAL, None, ev.Signals(), POLICY, None, False, "tui")
APPROVED = (
    ev.PermissionRequest(request="r1", kind="egress", agent="Cloud", leg=CLOUD),
    ev.PermissionApproved("r1", "acp", 2500, "Zed"),
)


def handoff(*events, destination="api.example"):
    egress = ev.EgressStarted("Cloud", CLOUD, destination, "approval", "r1", 1000)
    return (ev.AttemptStarted(CLOUD, True), egress, *events)


class Written:
    def __init__(self, name="aaaa", workspace="/project"):
        self.path = find_home().sessions / f"{name}.db"
        create_log(self.path, ev.SessionStarted(name, "1", POLICY, workspace))

    def add(self, turn, *events, at="2026-03-01T12:00:00.000Z", type=None):
        last = read_landmarks(self.path)[-1]
        with closing(sqlite3.connect(self.path)) as db, db:
            db.executescript("PRAGMA synchronous = OFF;" + schema.WRITER_VIEW)
            for event in events:
                row = encode(event, seq=last.seq + 1, at=at, turn=turn, previous=last.hash)
                row = row._replace(type=type or row.type)
                last = row._replace(hash=chain_hash(last.hash, row))
                db.execute(schema.insert(1), last)
        return self

    def damage(self, seq):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("UPDATE events SET turn = 99 WHERE seq = ?", (seq,))


def runner(capsys, monkeypatch, group="replay"):
    """A function that runs a `sayso` group, and returns its exit code, stdout and stderr."""

    def replay(*args):
        monkeypatch.setattr(sys, "argv", ["sayso", group, *map(str, args)])
        with pytest.raises(SystemExit) as end:
            main()
        return (end.value.code or 0, *capsys.readouterr())

    return replay


def logs(name):
    return LocalSource(find_home()).logs(name)


def calls_with_a_network():
    """A log of two calls that might reach three hosts. One reaches two, and the other none."""
    hosts = ("a.example", "b.example", "unused.example")
    call = ev.EgressStarted("local", None, ", ".join(hosts), "config", None, 9, (), "", True, hosts)
    return Written().add(
        1,
        ROUTE,
        call,
        call,
        ev.TunnelOpened("local", 3, "b.example"),
        ev.RequestSent("local", 3, "a.example", 5),
        ev.RequestSent("local", 3, "a.example", 5),
        ev.TurnFinished("done"),
    )
