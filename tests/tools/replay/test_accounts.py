import json
from datetime import UTC, datetime

import pytest

from sayso import events as ev
from sayso.tools.replay.ledger import ledger_rows, ledger_text
from sayso.tools.replay.logs import Scope, parse_since
from sayso.tools.replay.sources import listing_text, summarise
from sayso.tools.replay.stats import aggregate, facts
from support.written import (
    APPROVED,
    LOCAL,
    ROUTE,
    Written,
    calls_with_a_network,
    handoff,
    logs,
    runner,
)

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)
LATER = "2026-03-05T00:00:00.000Z"


@pytest.fixture
def replay(capsys, monkeypatch):
    return runner(capsys, monkeypatch)


def local(outcome, cause=None):
    end = ev.AttemptFinished(agent="local", outcome=outcome, cause=cause)
    return ev.AttemptStarted(LOCAL, False), ev.UsageReported("local", 7, 7, 7.0), end


@pytest.fixture
def log():
    fixed, done = ev.TurnFinished("done", verified=True), ev.TurnFinished("done")
    paid = [ev.UsageReported("Cloud", 100, 10, cost) for cost in (0.1, 0.2)]
    sent = handoff(*paid, ev.EgressContinued("Cloud", 500))
    log = Written().add(1, ROUTE, *local("done"), fixed)
    log.add(2, ROUTE, *local("declined", "stuck"), *APPROVED, *sent, fixed)
    unpriced = handoff(ev.UsageReported("Cloud", 5, 1))
    log.add(3, ROUTE, *unpriced, *local("done"), done, at=LATER)
    log.add(4, ROUTE, ev.TurnFinished("refused"), at=LATER)
    return log.add(5, ROUTE, *handoff(destination="other.example"), at=LATER)


def test_a_ledger_row_has_its_own_attempts_usage_and_its_approval(log, replay):
    rows = json.loads(replay("ledger", "--json")[1])
    figures = [(r["bytes"], r["input_tokens"], r["output_tokens"], r["cost_usd"]) for r in rows]
    assert figures == [(1000, None, None, None), (1000, 5, 1, None), (1500, 200, 20, 0.3)]
    assert (rows[2]["surface"], rows[2]["client"], rows[2]["waited_ms"]) == ("acp", "Zed", 2500)


def test_a_cost_that_one_report_lacks_is_unknown_for_the_attempt():
    reports = [ev.UsageReported("Cloud", 1, 1, cost) for cost in (0.5, None, 0.5)]
    Written().add(1, ROUTE, *handoff(*reports))
    [row] = ledger_rows(logs("last")[0])
    assert (row.input_tokens, row.cost_usd) == (3, None)


@pytest.mark.parametrize("command", ["ledger", "stats"])
def test_totals_say_what_they_leave_out(log, replay, command):
    *_, partial, unknown = replay(command)[1].splitlines()
    assert partial.endswith("$0.3000 (leaves out 1 handoff)")
    assert unknown.split() == f"other.example 1 at least 1.0 kB reported {'unknown ' * 3}".split()


def test_stats(log, replay):
    stats = json.loads(replay("stats", "--json")[1])
    assert stats["outcomes"] == {"done": 3, "refused": 1, "unfinished": 1}
    assert (stats["finished_locally"], stats["ended"], stats["local_share"]) == (1, 4, 0.25)
    assert (stats["verified_fixes"], stats["verified_locally"]) == (2, 1)
    assert [agent["declines"] for agent in stats["agents"]] == [{}, {"stuck": 1}]
    totals = [(d["bytes"], d["cost_usd"], d["without_cost"]) for d in stats["destinations"]]
    assert totals == [(2500, 0.3, 1), (1000, None, 1)]


def test_stats_do_not_depend_on_the_order_of_facts(log):
    rows = list(facts(logs("last")[0]))
    assert aggregate(reversed(rows), Scope()) == aggregate(rows, Scope())


def test_since_and_agent_narrow_both_commands(log, replay):
    def found(*args):
        stats = json.loads(replay("stats", *args, "--json")[1])
        return [row["turn"] for row in json.loads(replay("ledger", *args, "--json")[1])], stats[
            "turns"
        ]

    assert found("--since", "2026-03-05") == ([5, 3], 3)
    assert found("--agent", "cLOUD") == ([5, 3, 2], 3)
    assert found("--agent", "LOCAL", "--since", "2026-03-05") == ([], 1)
    assert replay("ledger", "--agent", "clod")[1] == "No handoff was found.\n"


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("7D", "03-03T12:00"),
        ("12h", "03-10T00:00"),
        ("30m", "03-10T11:30"),
        ("2026-03-01 14:30", "03-01T14:30"),
        ("2026-03-01t14:30z", "03-01T14:30"),
        ("2026-03-01T01:00+02:00", "02-28T23:00"),
    ],
)
def test_since_is_read_as_utc(text, moment):
    assert parse_since(text, NOW) == f"2026-{moment}:00.000Z"


@pytest.mark.parametrize(
    "text", ["", "7", "3M", "01/02/2026", "2026-02-30", "2026-03-01+02:00", "9999999999d"]
)
def test_a_doubtful_since_is_refused(replay, text):
    code, out, err = replay("stats", "--since", text)
    assert (code, out) == (1, "")
    assert err.startswith(f"sayso: Cannot use --since {text!r}")


@pytest.mark.parametrize(
    ("command", "shown"), [("list", "aaaa"), ("ledger", "4 handoffs"), ("stats", "3.5 kB")]
)
def test_a_damaged_log_hides_neither_the_others_nor_its_own_egress(log, replay, command, shown):
    Written("bbbb").add(1, ROUTE, *handoff(ev.TurnFinished("done"))).damage(5)
    log.path.with_name("cccc.db").write_text("not a log")
    code, out, err = replay(command)
    assert code == 1
    assert shown in out
    assert "bbbb: Event 5" in err
    assert "cccc: " in err


def test_machine_and_user_show_only_when_set(log, replay):
    for command in ("list", "ledger"):
        assert "machine" not in (replay(command)[1] + replay(command, "--json")[1]).lower()
    [source] = logs("last")
    summary, row = summarise(source), next(ledger_rows(source))
    summary.machine = row.machine = "laptop"
    assert "laptop" in listing_text([summary])
    assert "laptop" in ledger_text([row])


def test_only_the_hosts_that_a_call_reached_are_listed(user, replay):
    calls_with_a_network()
    rows = json.loads(replay("ledger", "--json")[1])
    assert [row["destination"] for row in rows] == ["no host", "a.example, b.example"]
    for command in ("ledger", "stats", "report"):
        assert "unused.example" not in replay(command)[1]
