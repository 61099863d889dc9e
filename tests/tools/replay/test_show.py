import itertools
import json
import os
import pty
import signal
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress

import pyte
import pytest

from sayso import events as ev
from sayso.cli.replay import app
from sayso.store import reader
from sayso.store.reader import BadEventError
from sayso.tools.replay import logs as progress
from sayso.tools.replay.logs import follow
from sayso.tools.replay.show import timeline
from support.user import SAYSO
from support.written import APPROVED, LOCAL, ROUTE, Written, handoff, logs, runner

PROMPT = "fix it \x1b[2J\x9b\x7f\u202e " + "word " * 60 + "\nthe end"


@pytest.fixture
def replay(capsys, monkeypatch):
    return runner(capsys, monkeypatch)


@pytest.fixture
def log():
    tool = ev.ToolStarted("Cloud", "c1", "execute", "shell", "make")
    work = handoff(
        tool, ev.ToolFinished("c1", "ok"), ev.AttemptFinished(agent="Cloud", outcome="done")
    )
    log = Written().add(1, ROUTE, ev.TurnStarted(PROMPT), *APPROVED, *work, ev.TurnFinished("done"))
    log.add(0, ev.Pinned("primary", "tui"), ev.GrantsEnded(("Cloud",), "revoked"))
    return log.add(2, ROUTE, ev.TurnStarted("again"), ev.AttemptStarted(LOCAL, False))


def seqs(out):
    return [event["seq"] for event in json.loads(out)]


def test_filters_by_turn_and_type(log, replay):
    assert seqs(replay("show", "last", "--turn", 2, "--json")[1]) == [14, 15, 16]
    types = ("--type", "Turn_Started, pinned", "--type", "EgressStarted")
    assert seqs(replay("show", "last", *types, "--json")[1]) == [3, 7, 12, 15]


def test_a_type_from_a_later_version_can_be_picked(log, replay):
    log.add(2, ev.Warned("new"), type="race_won")
    assert seqs(replay("show", "last", "--type", "RACE_WON", "--json")[1]) == [17]


@pytest.mark.parametrize(
    ("args", "error"),
    [
        (("--type", "egres_started"), "Did you mean egress_started?"),
        (("--turn", 3), "has no turn 3"),
        (("--at", 17), "Its last is 16"),
        (("--at", 1, "--follow"), "Leave out"),
    ],
)
def test_bad_options_are_explained(log, replay, args, error):
    code, out, err = replay("show", "last", *args)
    assert (code, out) == (1, "")
    assert error in err


def test_full_shows_whole_text_and_no_form_holds_a_control(log, replay):
    short, full, data = (replay("show", "last", *a)[1] for a in ([], ["--full"], ["--json"]))
    assert "the end" not in short
    assert "      | the end\n" in full
    assert json.loads(data)[2]["content"]["prompt"] == PROMPT
    assert (short + full + data).replace("\n", "").isprintable()


@pytest.mark.parametrize("width", [80, 100, 120])
def test_the_timeline_fits_the_terminal(log, width):
    text = "\n".join(timeline(logs("last")[0].records(), full=True, width=width))
    assert max(map(len, text.split("\n"))) <= width


def test_the_state_at_an_event(log, replay):
    def at(seq):
        return json.loads(replay("show", "last", "--at", seq, "--json")[1])

    assert [request["request"] for request in at(4)["open_requests"]] == ["r1"]
    assert (at(4)["bytes_sent"], at(4)["past_approvals"], at(4)["turn"]) == (0, [], 1)
    assert [tool["subject"] for tool in at(8)["unfinished_tools"]] == ["make"]
    end = at(13)
    assert (end["turn"], end["pin"], end["lapsed_grants"]) == (None, "primary", ["Cloud"])
    assert (end["bytes_sent"], end["conversation"]["turns"]) == (1000, 1)
    assert [(yes["seq"], yes["in_force"]) for yes in end["past_approvals"]] == [(5, False)]
    assert "on acp (history: not in force)" in replay("show", "last", "--at", 13)[1]


def test_a_damaged_log_shows_what_verified(log, replay):
    log.damage(5)
    code, out, err = replay("show", "last", "--json")
    assert (code, seqs(out), err) == (1, [1, 2, 3, 4], "sayso: Event 5 does not match its hash.\n")
    assert "permission_request" in replay("show", "last")[1]
    assert replay("show", "last", "--at", 4)[0] == 0


def test_an_export_is_shown_but_not_followed(user, log, replay):
    (user.project / "copy.jsonl").write_text(replay("export", "last", "--format", "jsonl")[1])
    assert replay("show", "copy.jsonl") == replay("show", "last")
    assert "Leave out --follow" in replay("show", "copy.jsonl", "--follow")[2]


@contextmanager
def started(user, *args):
    command, pipe = [SAYSO, "replay", "show", "last", *args], subprocess.PIPE
    with subprocess.Popen(command, env=user.env, stdout=pipe, stderr=pipe, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def test_follow_prints_new_events_until_ctrl_c(user):
    log = Written()
    with started(user, "--follow", "--json") as child:
        assert json.loads(child.stdout.readline())["seq"] == 1
        log.add(0, ev.Warned("news"))
        assert json.loads(child.stdout.readline())["content"] == {"text": "news"}
        child.send_signal(signal.SIGINT)
        assert (child.wait(), child.stderr.read()) == (0, "")


def test_follow_checks_new_events_against_the_chain():
    log = Written()
    rows = follow(log.path, lambda: log.add(0, ev.Warned("news")).damage(2))
    assert next(rows).seq == 1
    with pytest.raises(BadEventError, match="Event 2"):
        next(rows)


@pytest.mark.parametrize("args", [["--json"], ["--follow", "--turn", "0"]])
def test_head_ends_quietly(user, args):
    Written().add(1, *[ev.Warned("x" * 300)] * 2000)
    with started(user, *args) as child:
        assert child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == ""


@pytest.mark.parametrize(
    "args", ["show last --full", "show last --json", "list", "ledger", "stats"]
)
def test_memory_does_not_grow_with_the_log(monkeypatch, tmp_path, args):
    monkeypatch.setattr(reader, "PAGE_CHARS", 100_000)

    def run():
        with (tmp_path / "out").open("w") as out, redirect_stdout(out):
            app(args.split(), standalone_mode=False)

    log = Written()
    run()
    log.add(1, ROUTE, *[ev.Replied("local", "x" * 20_000)] * 400)
    tracemalloc.start()
    try:
        run()
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def on_terminal(work):
    """All that was written to a terminal, and what is left on its screen."""
    ours, theirs = pty.openpty()
    with os.fdopen(theirs, "w", buffering=1) as tty, redirect_stdout(tty), redirect_stderr(tty):
        work()
    written = b""
    with suppress(OSError):
        while data := os.read(ours, 65536):
            written += data
    os.close(ours)
    screen = pyte.Screen(160, 50)
    pyte.ByteStream(screen).feed(written)
    return written.decode(), [line.rstrip() for line in screen.display if line.strip()]


def test_progress_waits_half_a_second_and_gives_way_to_output(log):
    def work():
        with progress.showing_progress(itertools.count(0, 0.125).__next__):
            for record in logs("last")[0].records():
                if record.seq in (8, 12):
                    print(record.seq, file=sys.stdout if record.seq == 8 else sys.stderr)

    written, screen = on_terminal(work)
    assert written.startswith("\r\x1b[KReading log aaaa: event 4")
    assert "event 9" not in written
    assert screen == ["8", "12"]


@pytest.mark.parametrize("command", ["list", "ledger", "stats", "verify"])
def test_commands_show_progress_only_on_a_terminal(log, replay, monkeypatch, command):
    Written("bbbb")
    monkeypatch.setattr(progress, "_DELAY_S", 0)
    monkeypatch.setattr(progress, "_INTERVAL_S", 0)
    _, out, err = replay(command)
    written, screen = on_terminal(lambda: app([command], standalone_mode=False))
    assert "Reading log " in written
    assert "".join(screen).split()[:4] == out.replace("\n", "").split()[:4]
    assert "Reading" not in "".join(screen) + out + err
