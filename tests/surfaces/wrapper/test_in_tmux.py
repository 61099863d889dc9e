"""The wrapper in tmux, around a shell that stands in for Codex."""

import psutil
import pytest

from support.http import FakeServer, Response
from support.ledger import AuditedLog
from support.rigs.codex import write_config
from support.telegram import TOKEN, FakeTelegram
from support.tmux import Tmux

pytestmark = pytest.mark.real

_SHELL = """
import os, sys
if "--version" in sys.argv:
    sys.exit(print("9.0.0"))
os.execve("/bin/bash", ["bash", "--norc"], os.environ | {"PS1": "inner> "})
"""
_POST = """
import sys, urllib.request
print("answer:", urllib.request.urlopen(sys.argv[1], sys.argv[2].encode()).read().decode())
"""


class Host(FakeServer):
    def respond(self, request):
        return Response(200, "fine")


@pytest.fixture
def api(user):
    with Host() as api:
        write_config(user.home / ".codex/config.toml", openai_base_url=api.origin)
        yield api


@pytest.fixture
def tmux(user, api, tmp_path):
    for name in ("bwrap", "clear", "stty"):
        user.install(name)
    user.program("codex", _SHELL)
    user.program("post", _POST)
    (user.project / "a.txt").write_text("one\n")
    with Tmux(user, tmp_path / "tmux") as tmux:
        yield tmux


def start(tmux):
    tmux.start("sayso codex")
    tmux.sees("inner>")


def test_size_ctrl_c_and_the_exit_code_pass_and_edits_stay(user, tmux):
    start(tmux)
    tmux("resize-window", "-x", "90", "-y", "30")
    tmux.enter("stty size; sleep 99")
    tmux.sees("30 90")
    tmux.press("C-c")
    tmux.enter("echo two > a.txt; exit 7")
    assert tmux.exit_code() == 7
    assert "Nothing left this machine. 1 file changed." in tmux.screen
    assert (user.project / "a.txt").read_text() == "two\n"


def test_the_program_cannot_reach_the_persons_terminal(tmux):
    start(tmux)
    real = tmux.fact("pane_tty")
    tmux.enter(f"ls -l /proc/[0-9]*/fd /dev/pts | grep -c '{real}$'; ls {real} /dev/console")
    tmux.sees(r"\n0 *\n.*No such file.*\n.*No such file")


def test_a_killed_program_leaves_the_terminal_as_it_was(tmux):
    tmux.enter("stty -g > ../before")
    start(tmux)
    tmux.enter(r"printf '\e[?1049h\e[?25l\e[?1003h'; stty raw -echo; kill -9 $$")
    assert tmux.exit_code() == 137
    assert [*map(tmux.fact, ("alternate_on", "cursor_flag", "mouse_any_flag"))] == ["0", "1", "0"]
    tmux.enter('[ "$(stty -g)" = "$(cat ../before)" ]; echo same=$?')
    tmux.sees("same=0")


def test_a_new_host_is_a_card_and_the_screen_comes_back(tmux):
    with Host() as other:
        start(tmux)
        tmux.enter(f"post {other.origin} hello")
        tmux.sees("sayso: Let codex connect to 127.0.0.1")
        tmux.answer("Enter")
        assert other.requests == []
        tmux.answer("C-y")
        tmux.sees(r"(?s)inner> post .*answer: fine")
    assert "Ctrl+Y" not in tmux.screen
    assert [request.body for request in other.requests] == [b"hello"]


def test_a_program_that_ends_under_a_card_gives_the_terminal_back(tmux):
    with Host() as other:
        start(tmux)
        tmux.enter(f"post {other.origin} hello & read; kill -9 $$")
        tmux.sees("sayso: Let codex connect")
        tmux.press("Enter")
        assert tmux.exit_code() == 137
    assert (tmux.fact("alternate_on"), other.requests) == ("0", [])


def test_a_revoke_ends_it_and_loses_no_edit(user, api, tmux):
    start(tmux)
    tmux.enter("echo two > a.txt; post $http_proxy/responses one")
    tmux.sees("answer: fine")
    tmux.enter("echo three > b.txt")
    tmux("new-window", "sayso attach last")
    tmux.sees("codex")
    tmux.enter("/revoke")
    tmux("select-window", "-t", "0")
    assert tmux.exit_code() == 1
    assert user.files() == {"a.txt": b"two\n", "b.txt": b"three\n"}
    assert "2 files changed" in tmux.screen


def test_an_attached_surface_can_answer_first(user, tmux):
    with Host() as other:
        start(tmux)
        tmux.enter(f"post {other.origin} hello")
        tmux.sees("sayso: Let codex connect")
        tmux("new-window", "sayso attach last")
        tmux.sees("Let codex connect")
        tmux.answer("C-y")
        tmux.until(lambda: other.requests)
        tmux("select-window", "-t", "0")
        tmux.sees("answer: fine")


def test_private_text_is_stopped_and_the_person_is_told(user, tmux):
    (user.project / ".env").write_text("KEY=wWPw5k4aXcaT4fNP0Ucn\n")
    with Host() as other:
        user.configure(agents={"codex": {"hosts": [other.origin.removeprefix("http://")]}})
        start(tmux)
        tmux.enter(f"post {other.origin} wWPw5k4aXcaT4fNP0Ucn")
        tmux.sees("sayso stopped a request")
        tmux.enter("exit 0")
        assert tmux.exit_code() == 0
    assert other.requests == []
    assert "sayso stopped a request" in tmux.screen


def test_private_text_for_the_model_ends_it_and_loses_no_edit(user, api, tmux):
    (user.project / ".env").write_text("KEY=wWPw5k4aXcaT4fNP0Ucn\n")
    start(tmux)
    tmux.enter("echo two > a.txt; post $http_proxy/responses wWPw5k4aXcaT4fNP0Ucn")
    assert tmux.exit_code() == 1
    assert "sayso stopped a request" in tmux.screen
    assert (api.requests, user.files()["a.txt"]) == ([], b"two\n")


def test_each_conflict_is_told_as_it_happens(user, tmux):
    start(tmux)
    for n in (1, 2):
        tmux.enter(f"exec 3>a.txt; echo its {n} >&3; echo open=$((0+{n}))")
        tmux.sees(f"open={n}")
        (user.project / "a.txt").write_text(f"mine {n}\n")
        tmux.enter("exec 3>&-")
        tmux.sees("Your version stays")
        tmux.press("Enter")
        tmux.sees("inner>")


def test_ctrl_o_is_the_programs_when_the_card_has_one_page(tmux):
    with Host() as other:
        start(tmux)
        tmux.enter(f"stty -iexten; post {other.origin} hello & read key; printf 'got %q' $key")
        tmux.sees("sayso: Let codex connect")
        tmux.answer("C-o")
        tmux.press("Enter")
        tmux.answer("C-n")
        assert tmux.sees(r"got ([^%]{6})")[1] == r"$'\017"


def test_the_last_line_counts_what_went_to_telegram(user, tmux):
    with FakeTelegram() as phone:
        user.configure(telegram=phone.settings())
        tmux.enter(f"SAYSO_TELEGRAM_TOKEN={TOKEN} sayso codex; echo exit=$?")
        phone.tap(phone.next_card(), "Yes")
        tmux.sees("inner>")
        tmux.enter("exit")
        assert tmux.exit_code() == 0
    assert "Nothing left this machine, apart from messages to your chat." in tmux.screen


def test_a_protected_file_is_a_card(user, tmux):
    start(tmux)
    tmux.enter("echo 'repos: []' > .pre-commit-config.yaml")
    tmux.sees(r"(?s)sayso: Let codex .*pre-commit-config")
    assert ".pre-commit-config.yaml" not in user.files()
    tmux.answer("C-y")
    tmux.until(lambda: ".pre-commit-config.yaml" in user.files())


def test_a_signal_waits_for_no_answer_about_commits(user, tmux):
    commit = "git -c user.name=a -c user.email=a@a.example commit -qam"
    tmux.enter(f"git init -q; git add .; {commit} One; echo made=$?")
    tmux.sees("made=0")
    start(tmux)
    tmux.enter(f"echo two > a.txt; {commit} Two; echo made=$?")
    tmux.sees("made=0")
    [sayso] = psutil.Process(int(tmux.fact("pane_pid"))).children()
    sayso.terminate()
    assert tmux.exit_code() == 143
    assert "Not made in your repository" in tmux.screen
    assert user.files()["a.txt"] == b"two\n"


def test_a_local_agent_needs_no_yes_and_works_in_place(user, tmux):
    user.configure(agents={"mine": {"kind": "codex", "egress": "local"}})
    tmux.enter("sayso codex --local-only; echo exit=$?")
    tmux.sees("inner>")
    tmux.enter("echo two > a.txt; exit 3")
    assert tmux.exit_code() == 3
    assert user.run("undo").returncode == 0
    assert user.files() == {"a.txt": b"one\n"}


def test_edits_stay_when_the_terminal_closes(user, tmux):
    start(tmux)
    tmux.enter("echo two > a.txt; echo saved=$?")
    tmux.sees("saved=0")
    tmux("new-window", "bash")
    tmux("kill-window", "-t", "0")
    tmux.until(lambda: "turn_finished" in {each["type"] for each in user.events()})
    assert (user.project / "a.txt").read_text() == "two\n"
    assert len(AuditedLog().ledger) == 1


@pytest.mark.parametrize(
    ("command", "settings", "why"),
    [
        ("sayso codex --local-only", {}, "local_only"),
        ("sayso codex", {"network": "open"}, 'cannot be confined, as it has network = "open"'),
        ("rm ../bin/bwrap; sayso codex", {}, "no sandbox"),
        ("sayso codex -- --cloud", {}, "With --cloud"),
        ("sayso codex --only b.txt", {}, "There is no 'b.txt'"),
        ("sayso codex -- exec Hi < a.txt", {}, "needs a terminal"),
    ],
)
def test_it_refuses_with_the_reason(user, tmux, command, settings, why):
    user.configure(agents={"codex": settings})
    tmux.enter(f"{command}; echo exit=$?")
    assert tmux.exit_code() == 1
    assert why in tmux.screen


def test_it_does_not_start_under_a_limit_on_cost(user, tmux):
    user.configure(max_cost_usd=5)
    tmux.enter("sayso codex; echo exit=$?")
    assert tmux.exit_code() == 1
    assert "cannot hold it to max_cost_usd" in tmux.screen


def test_a_policys_new_limit_on_cost_ends_it(user, api, tmux, monkeypatch):
    policy = user.bind("", monkeypatch)
    tmux.enter(f"export SAYSO_POLICY={policy}")
    start(tmux)
    policy.write_text("max_cost_usd = 5")
    tmux.enter("echo two > a.txt; post $http_proxy/responses one")
    assert tmux.exit_code() == 1
    assert "max_cost_usd in the policy" in tmux.screen
    assert (api.requests, user.files()["a.txt"]) == ([], b"two\n")


def test_it_asks_even_under_a_standing_grant(user, tmux):
    user.configure(escalation_agent="codex", agents={"codex": {}})
    tmux.enter("sayso codex; echo exit=$?")
    tmux.sees(r"Allow\?")
    tmux.enter("n")
    assert tmux.exit_code() == 2
    assert AuditedLog().ledger == []
