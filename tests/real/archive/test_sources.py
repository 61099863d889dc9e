"""One contract for both places that replay reads from."""

import json
import socket

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.config import find_home
from sayso.core.state.session import fold
from sayso.store.archive.connection import Archive
from sayso.tools.replay.archived import ArchiveSource
from sayso.tools.replay.logs import Scope
from sayso.tools.replay.sources import LocalSource
from sayso.tools.replay.verify import verify
from support.busy import write_log
from support.story import eventful_log
from support.written import CLOUD, ROUTE, Written, calls_with_a_network, handoff

pytestmark = pytest.mark.real


@pytest.fixture
async def story(user, cloud):
    for day, session in enumerate(("aa11", "aa22")):
        write_log(find_home().sessions, session, 200, day=40 * day, workspace=user.project)
    return (await eventful_log(user, cloud)).stem


@pytest.fixture(params=["sqlite", "postgres"])
def source(request, story, team, push):
    if request.param == "sqlite":
        yield LocalSource(find_home())
    else:
        push("--content")
        with Archive(team["auditor"]) as archive:
            yield ArchiveSource(archive)


def test_a_session_is_found_by_id_prefix_or_last(source, story):
    for name in (story, story[:8].upper(), "last"):
        assert [log.session for log in source.logs(name)] == [story]
    assert [log.session for log in source.logs(None)] == [story, "aa22", "aa11"]
    for name, words in (("aa", "Give more"), ("nosuch", "no session"), ("%", "no session")):
        with pytest.raises(ev.SaysoError, match=words):
            source.logs(name)


def test_every_log_verifies_and_gives_its_content(source):
    assert [verify(log).problem for log in source.logs(None)] == [None] * 3
    events = (record.event for record in source.logs("last")[0].records())
    assert ev.TurnStarted("Fix the rounding") in events


def test_the_ledger_says_what_left_and_who_allowed_it(source, story):
    [row] = source.ledger(story, Scope())
    assert (row.agent, row.authority, row.surface) == ("remote", "approval", "tui")
    assert (row.files, row.cost_usd) == (["price.py"], None)


def test_a_summary_has_the_title_and_the_outcome(source, story, user):
    found = {summary.session: summary for summary in source.summaries()}[story]
    assert (found.title, found.workspace) == ("Fix the rounding", str(user.project))
    assert (found.turns, found.outcome) == (2, "done")


def without_origin(value):
    if isinstance(value, list):
        return [without_origin(row) for row in value if row.get("via") != "push"]
    return {k: v for k, v in value.items() if k not in ("machine", "user", "login", "origins")}


def test_each_command_says_the_same_of_the_archive_with_the_machine_and_user(
    user, story, team, push, replay
):
    odd = Written("0dd", str(user.project))
    odd.add(1, ROUTE, ev.PermissionRequest(request="r1", kind="egress", agent="Cloud", leg=CLOUD))
    odd.add(1, ev.PermissionApproved("r1", "acp", 2500, "a\0b"), *handoff())
    push("--content")  # In the middle of an attempt, whose figures then grow.
    call = ev.EgressStarted("Cloud", None, "the network", "config", None, 7)
    odd.add(1, ev.UsageReported("Cloud", 5, 1, 0.1), call, ev.EgressContinued("Cloud", 50, ("b",)))
    odd.add(1, ev.UsageReported("Cloud", 5, None, 0.2), ev.TurnFinished("cancelled"))
    push("--content")
    for command in (
        ["list"],
        ["show", story],
        ["why", story],
        ["verify", story],
        ["ledger"],
        ["ledger", "aa11", "--agent", "BIG"],
        ["ledger", "--since", "2026-02-01"],
        ["stats"],
        ["stats", "--since", "2026-02-01", "--agent", "big"],
    ):
        here = json.loads(replay(*command, "--json")[1].replace("\\u0000", "\\ufffd"))
        there = json.loads(replay(*command, "--json", "--from", team["auditor"])[1])
        assert without_origin(there) == without_origin(here), command
        rows = there["origins"] if command[0] == "stats" else there
        assert {row["machine"] for row in rows} == {socket.gethostname()}
        assert all(row["user"] for row in rows)
        assert socket.gethostname() in replay(*command, "--from", team["auditor"])[1]


def test_the_report_names_a_repository_only_if_content_was_pushed(user, story, team, push, replay):
    cell = f'"Repository">{user.project}<'
    push()
    assert '"Repository">unknown<' in replay("report", "--from", team["auditor"])[1]
    push("--content")
    assert cell in replay("report", "--from", team["auditor"])[1]


def test_lines_in_pushed_content_have_left(user, push, replay):
    (user.project / "a.txt").write_text(line := "what only the local model has read")
    Written("aaaa", str(user.project)).add(1, ROUTE, ev.ToolFinished("1", "ok", line))
    push()
    assert json.loads(replay("exposure", "--json")[1]) == []
    push("--content")
    [row] = json.loads(replay("exposure", "--json")[1])
    assert (row["path"], row["lines_sent"], row["complete"]) == ("a.txt", 1, True)


def test_only_the_hosts_that_a_call_reached_are_listed(team, push, replay):
    calls_with_a_network()
    push()
    there = "--json", "--from", team["auditor"]
    rows = json.loads(replay("ledger", *there)[1])
    assert [row["destination"] for row in rows] == ["no host", "a.example, b.example"]
    ours, theirs = (json.loads(replay("stats", *each)[1]) for each in (["--json"], there))
    assert theirs["destinations"] == ours["destinations"]


def test_the_sums_in_sql_agree_with_the_fold(team, push, replay):
    start, egress = handoff()
    reported = replace(egress, file_count=0)
    measured = replace(reported, measured=True)
    log = Written().add(1, ROUTE, start, measured, replace(measured, leg=None))
    log.add(
        1, ev.RequestSent("Cloud", 4, "a.example", 20), ev.TunnelOpened("Cloud", 5, "b.example")
    )
    push()  # With the tunnel still open.
    log.add(1, ev.TunnelSent(7, 300), ev.RequestSent("Cloud", 4, "a.example", 1))
    log.add(2, ROUTE, start, reported, ev.EgressContinued("Cloud", 4000, file_count=0))
    log.add(2, *[ev.ChatSent("telegram", "chat.example", 25_000)] * 2)
    push()
    sent = fold(LocalSource(find_home()).logs("last")[0].records()).sent
    with Archive(team["auditor"]) as archive:
        [summary] = ArchiveSource(archive).summaries()
    assert (summary.bytes, summary.measured) == (sent.bytes, sent.is_measured) == (5321, False)
    for command in ("ledger", "stats"):
        here = json.loads(replay(command, "--json")[1])
        there = json.loads(replay(command, "--json", "--from", team["auditor"])[1])
        assert without_origin(there) == without_origin(here)


async def test_a_body_whose_text_has_become_private_is_not_pushed(user, cloud, team, push, replay):
    await eventful_log(user, cloud, prompt="Use tr0ub4dor-and-3")
    (user.project / ".env").write_text("PASSWORD=tr0ub4dor-and-3\n")
    push("--content")
    sent = json.loads(replay("sent", "last", "--json", "--from", team["auditor"])[1])
    assert {each["body"] for each in sent} == {None}
