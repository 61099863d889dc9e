"""Long logs that verify, written in bulk: a seeded mix of local and escalated turns."""

import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count

from sayso import events as ev
from sayso.events.codec import GENESIS, encode
from sayso.store import schema

LOCAL, CLOUD = ev.Leg("local", "primary", "default"), ev.Leg("big", "escalation", "model")
POLICY = ev.Policy(
    agents={"local": ev.AgentPolicy("openai", "local"), "big": ev.AgentPolicy("claude", "cloud")},
    primary="local",
    escalation="big",
    implicit=True,
)
START = datetime(2026, 1, 1, tzinfo=UTC)


def _work(chance, agent, off_machine):
    for step in range(chance.randint(1, 6)):
        yield ev.UsageReported(agent, chance.randint(500, 9000), 80, 0.01 if off_machine else None)
        yield ev.ToolStarted(agent, f"c{step}", "read", "read_file", "a.py", '{"path":"a.py"}')
        yield ev.ToolFinished(f"c{step}", "ok", "x = 1\n" * chance.randint(1, 100), ("a.py",))
        if off_machine:
            yield ev.EgressContinued(agent, 600, ("a.py",))
    yield ev.Replied(agent, "The sum was off by one, and is right now.")


def _turn(chance, number):
    """One in five is escalated."""
    yield ev.RouteDecided(LOCAL, None, ev.Signals(tokens=9), POLICY, None, False, "tui")
    yield ev.AgentInspected("local", "127.0.0.1:11434 (qwen)")
    yield ev.TurnStarted("Fix the failing test in a.py")
    yield ev.AttemptStarted(LOCAL, False)
    yield from _work(chance, "local", False)
    if chance.random() < 0.8:
        yield ev.AttemptFinished(agent="local", outcome="done")
        yield ev.TurnFinished("done", "local", True)
        return
    request, there = f"r{number}", "Anthropic, through Claude Code"
    yield ev.AttemptFinished(agent="local", outcome="declined", cause="gave_up", escalate=True)
    yield ev.AgentInspected("big", there)
    yield ev.Fallback("local", CLOUD)
    yield ev.PermissionRequest(
        request=request, kind="egress", agent="big", leg=CLOUD, destination=there
    )
    yield ev.PermissionApproved(request, "tui", chance.randint(400, 9000))
    yield ev.AttemptStarted(CLOUD, True)
    yield ev.EgressStarted("big", CLOUD, there, "approval", request, chance.randint(900, 9000))
    yield from _work(chance, "big", True)
    yield ev.AttemptFinished(agent="big", outcome="done")
    yield ev.TurnFinished("done", "big", True)


def turns(session, events, workspace="/project"):
    """Each event with its turn: at least `events` of them, in whole turns."""
    chance, total = random.Random(session), 1
    yield 0, ev.SessionStarted(session, "1", POLICY, str(workspace))
    for number in count(1):
        if total >= events:
            return
        for event in _turn(chance, number):
            total += 1
            yield number, event


def write_log(folder, session, events, *, day=0, workspace="/project"):
    """The same arguments give the same turns."""

    def rows():
        previous = GENESIS
        for seq, (turn, event) in enumerate(turns(session, events, workspace), 1):
            at = START + timedelta(days=day, seconds=turn)
            row = encode(event, seq=seq, at=f"{at:%FT%T}.000Z", turn=turn, previous=previous)
            previous = row.hash
            yield row

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{session}.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA synchronous = OFF;" + schema.TABLES + schema.WRITER_VIEW)
        with db:
            db.executemany(schema.insert(1), rows())
        db.execute("PRAGMA journal_mode = WAL")
    return path
