import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.events.codec import GENESIS, chain_hash, encode
from sayso.store import schema
from sayso.store.jsonl import to_line
from sayso.tools.replay.logs import open_log, select
from sayso.tools.replay.verify import verify
from support.model import call
from support.session import GIVES_UP, live, of, send, stored, turn

SAMPLE = Path(__file__).parents[2] / "store/samples/format-1.db"


def as_jsonl(folder, rows):
    path = folder / "log.jsonl"
    path.write_text("".join(f"{to_line(row)}\n" for row in rows), encoding="utf-8")
    return open_log(path)


def as_sqlite(folder, rows):
    """A table has no order but its key's, so rows are numbered by their place."""
    path = folder / "log.sqlite"
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA synchronous = OFF;" + schema.TABLES + schema.WRITER_VIEW)
        cells = [cell for seq, row in enumerate(rows, 1) for cell in row._replace(seq=seq)]
        db.execute(schema.insert(len(rows)), cells)
    return open_log(path)


@pytest.fixture(params=[as_sqlite, as_jsonl])
def write(request, tmp_path):
    return lambda rows: request.param(tmp_path, rows)


@pytest.fixture
def rows(tmp_path):
    return list(open_log(Path(shutil.copy(SAMPLE, tmp_path))).rows())


def chained(rows):
    result = []
    for seq, row in enumerate(rows, 1):
        placed, previous = row._replace(seq=seq), result[-1].hash if result else GENESIS
        result.append(placed._replace(hash=chain_hash(previous, placed)))
    return result


def rows_of(events):
    return chained(encode(e, seq=0, at="now", turn=0, previous=GENESIS) for e in events)


def bare(row):
    return row._replace(salt=None, content=None)


def test_the_sample_verifies(write, rows):
    result = verify(write(rows))
    assert (result.ok, result.events, result.head) == (True, len(rows), rows[-1].hash)


def test_changing_any_part_of_any_event_fails(write, rows):
    for i, row in enumerate(rows):
        changes = {
            "at": "1999" + row.at[4:],
            "turn": row.turn + 1,
            "type": "other",
            "body": '{"x":1}',
            "digest": None if row.digest else "",
            "hash": GENESIS,
        }
        if row.content:
            changes |= {"salt": "0" * 32, "content": '{"x":1}'}
        for name, value in changes.items():
            changed = [*rows[:i], row._replace(**{name: value}), *rows[i + 1 : i + 2]]
            assert verify(write(changed)).bad_seq == row.seq, name


def test_deleting_inserting_or_reordering_any_event_fails(write, rows):
    for i, row in enumerate(rows[:-1]):
        before, following, rest = rows[:i], rows[i + 1], rows[i + 2 :]
        forged = encode(ev.Warned("x"), seq=row.seq + 1, at=row.at, turn=0, previous=row.hash)
        assert verify(write([*before, following, *rest])).bad_seq == row.seq
        assert verify(write([*before, following, row, *rest])).bad_seq == row.seq
        assert verify(write([*before, row, row, following, *rest])).bad_seq == row.seq + 1
        assert not verify(write([*before, row, forged, following, *rest])).ok


def test_only_a_kept_head_shows_a_cut_tail_or_a_rewrite(write, rows):
    rewritten = chained([rows[0]._replace(at="1999"), *rows[1:]])
    for forged in (rows[:-1], rewritten):
        assert verify(write(forged)).ok
        assert "cut short or rewritten" in verify(write(forged), rows[-1].hash).problem
    assert verify(write(rows), rows[-1].hash).after_head == 0
    assert verify(write(rows), rows[-4].hash.upper()).after_head == 3


def test_the_command_takes_a_head_and_names_the_first_bad_event(user, rows):
    as_jsonl(user.project, rows)
    good = user.run("replay", "verify", "log.jsonl", "--head", rows[-3].hash)
    assert (good.returncode, "followed by 2 events" in good.stdout) == (0, True)
    assert "verify ID --head" in user.run("replay", "verify", "--head", rows[-1].hash).stderr

    as_jsonl(user.project, chained(row for row in rows if row.type != "permission_approved"))
    bad = user.run("replay", "verify", "log.jsonl")
    assert (bad.returncode, "Event 22 breaks a consent rule" in bad.stdout) == (1, True)


@pytest.mark.parametrize("head", ["", "abc", "g" * 64])
def test_a_head_must_be_a_whole_hash(tmp_path, rows, head):
    with pytest.raises(ev.SaysoError, match="64 hex digits"):
        verify(as_jsonl(tmp_path, rows), head)


def test_missing_content_is_counted_and_matched_with_erasures(tmp_path):
    rows = rows_of([start(), ev.Warned("a"), ev.Warned("b"), ev.ContentErased(2, 2, "forget")])
    erased = verify(as_sqlite(tmp_path, [rows[0], bare(rows[1]), *rows[2:]]))
    assert (erased.ok, erased.without_content) == (True, 1)
    removed = verify(as_sqlite(tmp_path, list(map(bare, rows))))
    assert (removed.ok, removed.bad_seq) == (False, 1)
    export = verify(as_jsonl(tmp_path, map(bare, rows)))
    assert (export.ok, export.without_content) == (True, 3)


def test_an_event_from_a_later_version_verifies(write, rows):
    later = rows[5]._replace(type="teleported", body='{"to":["mars",1.50]}')
    assert verify(write(chained([*rows[:22], later, *rows[22:], later]))).events == len(rows) + 2


AGENTS = {
    "local": ev.AgentPolicy("openai", "local"),
    "big": ev.AgentPolicy("openai", "cloud"),
    "other": ev.AgentPolicy("openai", "cloud"),
}
POLICY = ev.Policy(agents=AGENTS, primary="local", escalation="big", implicit=False)
BIG = ev.Leg("big", "escalation", "order")
OTHER = ev.Leg("other", "escalation", "order")
LOCAL = ev.Leg("local", "primary", "default")


def start(**policy):
    return ev.SessionStarted("s", "1", replace(POLICY, **policy))


def route(rule=None, **policy):
    return ev.RouteDecided(BIG, rule, ev.Signals(), replace(POLICY, **policy), None, False, "tui")


def sends(leg=BIG, request=None, to="there"):
    authority = "approval" if request else "config"
    egress = ev.EgressStarted(leg.agent, leg, to, authority, request, 1)
    return [ev.AttemptStarted(leg, True), egress]


ASK = ev.PermissionRequest(request="r", kind="egress", agent="big", leg=BIG, destination="there")
YES, NO = ev.PermissionApproved("r", "tui", 900), ev.PermissionDenied("r", "answered", "tui")
OPEN = [start(), route()]
APPROVED = [*OPEN, ASK, YES]
USES_YES = sends(request="r")
RESUME = ev.SessionResumed("1", POLICY)
REVOKE, MOVED = ev.GrantsEnded(("big",), "revoked"), ev.GrantsEnded(("big",), "reload")
MORE = ev.EgressContinued("big", 1)
FORWARDS = ev.AgentInspected("local", "there", forwards=True)
ASKS = AGENTS | {"big": ev.AgentPolicy("openai", "cloud", "ask")}
PRIVATE = ev.SettingsReloaded(replace(POLICY, local_only=True))

# In each, the last event is the first bad one.
BREACHES = {
    "no start": ("first event", [route()]),
    "second start": ("first event", [start(), start()]),
    "asked twice": ("asked before", [*OPEN, ASK, NO, ASK]),
    "yes unasked": ("not been asked", [*OPEN, YES]),
    "no unasked": ("not been asked", [*OPEN, NO]),
    "yes after no": ("decided before", [*OPEN, ASK, NO, YES]),
    "no after yes": ("decided before", [*APPROVED, NO]),
    "yes from nowhere": ("no surface", [*OPEN, ASK, replace(YES, surface="")]),
    "unanswered": ("no approval", [*OPEN, ASK, *USES_YES]),
    "denied": ("no approval", [*OPEN, ASK, NO, *USES_YES]),
    "yes to a command": ("no approval", [*OPEN, replace(ASK, kind="shell"), YES, *USES_YES]),
    "yes with no leg": ("no approval", [*OPEN, replace(ASK, leg=None), YES, *USES_YES]),
    "another request": ("no approval", [*APPROVED, *sends(request="q")]),
    "another agent": ("no approval", [*APPROVED, *sends(OTHER, "r")]),
    "another destination": ("no approval", [*APPROVED, *sends(BIG, "r", "elsewhere")]),
    "resumed": ("no approval", [*APPROVED, RESUME, route(), *USES_YES]),
    "yes across a resume": ("no approval", [*OPEN, ASK, RESUME, YES, route(), *USES_YES]),
    "forked": ("no approval", [*APPROVED, ev.SessionForked("p", 1), route(), *USES_YES]),
    "started over": ("no approval", [*APPROVED, ev.StartedOver(), route(), *USES_YES]),
    "yes revoked": ("no approval", [*APPROVED, REVOKE, *USES_YES]),
    "yes moved": ("no approval", [*APPROVED, MOVED, *USES_YES]),
    "more after a revoke": ("no approval", [*APPROVED, *USES_YES, REVOKE, MORE]),
    "found elsewhere": ("another dest", [*APPROVED, ev.AgentInspected("big", "x"), *USES_YES]),
    "implicit": ("did not choose", [start(), route(implicit=True), *sends()]),
    "not the escalation": ("did not choose", [*OPEN, *sends(OTHER)]),
    "not the primary": ("did not choose", [*OPEN, *sends(replace(BIG, role="primary"))]),
    "must ask": ("says to ask", [start(), route(agents=ASKS), *sends()]),
    "declared local": ("as cloud", [*OPEN, FORWARDS, *sends(LOCAL)]),
    "rule's role": ("under a rule", [*OPEN, *sends(replace(BIG, role="rule"))]),
    "rule in disguise": ("under a rule", [start(), route(ev.Rule("fix", "big")), *sends()]),
    "grant revoked": ("was revoked", [start(), REVOKE, RESUME, route(), *sends()]),
    "local-only": ("local-only", [start(), route(local_only=True), ASK, YES, *USES_YES]),
    "once local-only": ("local-only", [start(local_only=True), RESUME, route(), *sends()]),
    "local-only by reload": ("local-only", [start(), PRIVATE, route(), *sends()]),
    "denied agent": ("deny_agents", [start(), route(deny_agents=("big",)), ASK, YES, *USES_YES]),
    "denied by the session": ("deny_agents", [start(deny_agents=("big",)), route(), *sends()]),
    "hidden cloud": ("no egress_started", [*OPEN, ev.AttemptStarted(BIG, False)]),
    "hidden forward": ("no egress_started", [*OPEN, FORWARDS, ev.AttemptStarted(LOCAL, False)]),
    "outside a turn": ("no open turn", [*OPEN, ev.TurnFinished("done"), sends()[0]]),
    "unknown agent": ("no open turn", [*OPEN, sends(replace(BIG, agent="x"))[0]]),
    "no attempt": ("no attempt", [*OPEN, sends()[1]]),
    "more of nothing": ("this attempt", [*OPEN, MORE]),
    "more for another": ("this attempt", [*OPEN, *sends(), replace(MORE, agent="other")]),
    "more after the end": (
        "this attempt",
        [*OPEN, *sends(), ev.AttemptFinished(agent="big", outcome="done"), MORE],
    ),
}
ALLOWED = {
    "config": [*OPEN, *sends(), MORE],
    "cloud primary": [
        start(primary="big"),
        route(primary="big"),
        *sends(replace(BIG, role="primary")),
    ],
    "config after a reload": [start(), MOVED, route(), *sends()],
    "one yes, later under a rule": [*APPROVED, route(ev.Rule("fix", "big")), *USES_YES, MORE],
    "yes after a revoke": [*OPEN, REVOKE, ASK, YES, *USES_YES],
    "another's revoke": [*APPROVED, ev.GrantsEnded(("other",), "revoked"), *USES_YES],
    "closed after a crash": [*OPEN, ASK, RESUME, ev.PermissionDenied("r", "crashed")],
}


@pytest.mark.parametrize("case", BREACHES)
def test_a_well_hashed_log_that_breaks_a_consent_rule_fails(tmp_path, case):
    why, events = BREACHES[case]
    for rows in (rows_of(events), map(bare, rows_of([*events, ev.Replied("big", "hi")]))):
        result = verify(as_jsonl(tmp_path, rows))
        assert (result.ok, result.bad_seq) == (False, len(events))
        assert why in result.problem


@pytest.mark.parametrize("case", ALLOWED)
def test_a_log_that_keeps_the_consent_rules_passes(tmp_path, case):
    assert verify(as_jsonl(tmp_path, map(bare, rows_of(ALLOWED[case])))).problem is None


async def test_a_real_session_passes(user, cloud):
    user.configure(
        escalation_agent="big",
        agents={"local": GIVES_UP, "big": cloud.agent(egress="cloud")},
    )
    (user.project / "a.txt").write_text("a")
    cloud.script.append(call("read_file", path="a.txt"))
    async with live(user) as session:
        await turn(session, order="escalation")
        await send(session, ev.Revoke())
        await turn(session, order="escalation", answer=True)
        await send(session, ev.Reload())
        await turn(session, order="escalation")
    async with live(user, resume="last") as session:
        await turn(session, order="escalation", answer=False)

    authorities = [egress.authority for egress in of(stored(), ev.EgressStarted)]
    assert authorities == ["config", "approval", "approval"]
    assert of(stored(), ev.EgressContinued)
    [log] = select(user.data / "sessions", "last")
    result = verify(log)
    assert (result.problem, result.events) == (None, len(stored()))
