"""Answers for an auditor, and the index that makes them quick."""

import csv
import json
import re
import shutil
import socket

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.config import find_home
from sayso.core.state.session import fold
from sayso.core.summaries import sent_text, status_of
from sayso.store import index
from sayso.tools.replay import sources
from support.written import APPROVED, CLOUD, POLICY, ROUTE, Written, handoff, logs, runner

END = ev.AttemptFinished(agent="Cloud", outcome="done"), ev.TurnFinished("done", "Cloud")


@pytest.fixture
def replay(user, capsys, monkeypatch):
    monkeypatch.setattr(index, "_SETTLED_NS", 0)
    return runner(capsys, monkeypatch)


def reported(name, destination="api.example", **when):
    events = handoff(*END, destination=destination)
    return Written(name).add(1, ROUTE, *APPROVED, *events, **when)


def test_the_report_covers_its_period_and_flags_what_is_in_doubt(replay):
    reported("aaaa", "<b>early</b>", at="2026-02-28T23:59:59.000Z")
    reported("bbbb", "<i>within</i>")
    too_fast = ev.PermissionApproved("r1", "acp", 6, "avante")
    Written("cccc").add(1, ROUTE, APPROVED[0], too_fast, *handoff())
    reported("dddd", "late.example", at="2026-04-01T00:00:00.000Z")
    code, page, _ = replay("report", "--since", "2026-03-01", "--until", "2026-04-01")
    assert (code, "&lt;i&gt;within" in page, "early" in page, "late.ex" in page) == (
        0,
        True,
        False,
        False,
    )
    flags = ("approved automatically", "not measured", "no end reported")
    assert [page.count(f'warn">{flag}<') for flag in flags] == [1, 2, 1]
    assert ("2.0 kB reported" in page, "<b>none</b>measured" in page) == (True, True)


def test_measured_and_reported_bytes_are_not_added_up(replay):
    reported("aaaa")
    egress = ev.EgressStarted("Cloud", CLOUD, "api.example", "approval", "r1", 9, measured=True)
    log = Written("bbbb").add(1, ROUTE, *APPROVED, ev.AttemptStarted(CLOUD, True), egress)
    log.add(1, ev.TunnelOpened("Cloud", 6, "api.example:443"), ev.TunnelSent(7, 500), *END)
    assert "500 B measured, 1.0 kB reported" in replay("ledger")[1]


@pytest.mark.parametrize("text", ["=1+1", " @SUM(A1)", "a;=1", "a,-1", "\uff1d1"])
def test_no_cell_of_the_csv_is_a_formula(replay, text):
    reported("aaaa", text)
    [row] = csv.DictReader(replay("ledger", "--csv")[1].splitlines())
    assert (row["destination"].replace("'", ""), row["destination"].count("'")) == (text, 1)
    assert row["cost_usd"] == ""


def test_what_went_to_a_chat_is_counted_apart_and_can_be_searched(replay):
    reported("aaaa").add(1, ev.ChatSent("telegram", "chat.example", 5, "zebra"))
    assert "1 handoff, 1.0 kB reported. Counted apart: 1 chat message" in replay("ledger")[1]
    [row] = json.loads(replay("ledger", "--grep", "zebra", "--json")[1])
    assert row["via"] == "chat"


@pytest.mark.parametrize("command", ["list", "ledger"])
def test_only_a_log_that_changed_is_read_again(replay, monkeypatch, command):
    _, log = reported("aaaa"), reported("bbbb")
    replay(command)
    read, open_log = [], sources.open_log
    monkeypatch.setattr(sources, "open_log", lambda path: read.append(path) or open_log(path))
    log.add(2, ROUTE, *APPROVED, *handoff(*END))
    quick = replay(command, "--json")
    assert read == [log.path]
    shutil.rmtree(find_home().index)
    assert replay(command, "--json") == quick
    for file in find_home().index.iterdir():
        file.write_bytes(b"rubbish" * 1000)
    assert replay(command, "--json") == quick


def test_verify_never_trusts_the_index(replay, monkeypatch):
    log = reported("aaaa")
    replay("ledger")
    stamps = index._stamps(find_home().sessions)
    log.damage(3)
    assert replay("ledger")[0] == 1
    monkeypatch.setattr(index, "_stamps", lambda _: stamps)
    assert replay("verify")[0] == 1


def test_an_egress_with_no_end_is_never_shown_as_nothing(replay):
    egress = ev.EgressStarted("Cloud", CLOUD, "api.example", "approval", "r1", 9, measured=True)
    Written().add(1, ROUTE, *APPROVED, ev.AttemptStarted(CLOUD, True), egress)
    assert replay("stats")[1].splitlines()[-1].split()[:3] == ["api.example", "1", "unknown"]
    for command in ("ledger", "report"):
        assert (" 0 B" in replay(command)[1], "unknown" in replay(command)[1]) == (False, True)
    [row] = csv.DictReader(replay("ledger", "--csv")[1].splitlines())
    assert (row["bytes"], row["requests"], row["unfinished"]) == ("", "", "true")
    assert "unknown, no end" in replay("export", "last", "--format", "md")[1]


def test_an_exported_page_counts_handoffs_as_the_ledger_does(replay):
    chat = ev.ChatSent("telegram", "chat.example", 5, "zebra")
    reported("aaaa").add(0, chat, ev.ArchiveJoined("db.example:5432/team", False))
    assert "<b>1</b> Handoffs" in replay("export", "last", "--format", "html")[1]


def test_a_file_is_found_by_its_name_in_the_workspace_that_it_left_from(user, replay):
    (user.project / "a.txt").write_text("a line that was not measured\n")
    start, egress = handoff()
    events = ROUTE, *APPROVED, start, replace(egress, files=("a.txt",)), *END
    resumed = ev.SessionResumed("1", POLICY, str(user.project.resolve()))
    Written(workspace="/elsewhere").add(1, *events).add(0, resumed).add(2, *events)
    assert [
        row["turn"] for row in json.loads(replay("ledger", "--file", "a.txt", "--json")[1])
    ] == [2]


def test_the_status_line_and_every_report_agree_on_what_left(replay):
    start, unmeasured = handoff()
    measured = replace(unmeasured, measured=True)
    log = Written().add(1, ROUTE, start, measured, replace(measured, leg=None))
    log.add(1, ev.RequestSent("Cloud", 4, "a.example", 200), ev.TunnelOpened("Cloud", 5, "b.ex"))
    log.add(1, ev.TunnelSent(7, 300), ev.ChatSent("telegram", "chat.example", 70_000), *END)
    log.add(2, ROUTE, start, unmeasured, ev.EgressContinued("Cloud", 4000), *END)

    def data(*command):
        return json.loads(replay(*command, "--json")[1])

    agents = dict.fromkeys(("local", "Cloud"), ev.AgentPolicy("openai", "cloud"))
    status = status_of(fold(logs("last")[0].records()), replace(POLICY, agents=agents), {}, ())
    assert (status.bytes_sent, status.bytes_reported) == (5500, 5000)
    assert sent_text(status) == "5.5 kB or more"
    assert "5.5 kB or more" in replay("list")[1]
    assert data("show", "last", "--at", 17)["bytes_sent"] == 5500
    assert [row["bytes"] for row in data("ledger")] == [5000, 70_000, 300, 200]
    assert sum(each["bytes"] for each in data("stats")["destinations"]) == 5500
    for command in (["ledger"], ["report"], ["export", "last", "--format", "html"]):
        assert "500 B measured, 5.0 kB reported" in replay(*command)[1]
    assert "In all, 500 B left in 2 requests" in replay("why", "last")[1]
    assert "It was sent 4.0 kB more" in replay("why", "last")[1]


def table_under(page, heading):
    section = page.split(f"<h2>{heading}</h2>")[1].split("</section>")[0]
    rows = (re.findall(r"<td.*?>(.*?)</td>", row) for row in section.split("<tr>"))
    return {cells[0]: cells[1] for cells in rows if cells}


def test_the_report_adds_up_by_repository_machine_and_session(user, replay, capsys, monkeypatch):
    (user.project / ".git").write_text("gitdir: elsewhere")
    events = ROUTE, *APPROVED, *handoff(*END)
    log = Written("aaaa", str(user.project / "part")).add(1, *events).add(2, *events)
    log.add(0, ev.SessionResumed("1", POLICY, "/<moved>")).add(3, *events)
    Written("bbbb", "/secret-name").add(1, *events)
    replay("report")
    assert runner(capsys, monkeypatch, "forget")("bbbb")[0] == 0
    page = replay("report")[1]
    repositories = {str(user.project): "2", "/&lt;moved&gt;": "1", "unknown": "1"}
    assert table_under(page, "By repository") == repositories
    assert table_under(page, "By machine") == {socket.gethostname(): "4"}
    assert table_under(page, "By session") == {"aaaa": "3", "bbbb": "1"}


def test_the_report_counts_package_downloads_apart(replay):
    call = ev.EgressStarted("local", None, "pypi.org", "config", None, 9, measured=True)
    log = Written().add(1, ROUTE, call, call, replace(call, measured=False))
    for egress, host in (
        (3, "pypi.org"),
        (3, "files.pythonhosted.org"),
        (4, "pypi.org"),
        (4, "b.ex"),
    ):
        log.add(1, ev.TunnelOpened("local", egress, host))
    page = replay("report")[1]
    assert table_under(page, "Package downloads") == {"files.pythonhosted.org, pypi.org": "1"}
    assert table_under(page, "By destination") == {"b.ex, pypi.org": "1", "pypi.org": "1"}
    assert "<b>2</b>handoffs and calls" in page
