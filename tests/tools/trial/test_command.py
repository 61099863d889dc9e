import json
import signal
import subprocess
import sys
import threading
import time

import pytest

from support.model import Held, call
from support.user import SAYSO

pytestmark = pytest.mark.real

SECRET = "hunter2-9f8e7d6c5b4a3-prod"


def fixing():
    return [
        call("read_file", path="calc.py"),
        call("edit_file", path="calc.py", old="n + 2", new="n * 2"),
        "Fixed.",
    ]


@pytest.fixture
def agents(user, model, cloud):
    def configure(**settings):
        both = {"local": model.agent(), "far": cloud.agent(egress="cloud")}
        user.configure(agents=both, tries=1, **settings)

    configure()
    return configure


def sent(server):
    return "".join(post.body.decode() for post in server.posts)


def test_a_fix_is_counted_and_nothing_is_touched(repo, user, model, agents, scratch):
    fix = repo.with_a_bug(subject="Multiply, do not add")
    repo.write({"calc.py": "work in progress"})
    model.script, before = [call("shell", command="git log"), *fixing()], user.files()
    report = user.json("trial")
    [run], [score] = report["runs"], report["agents"]
    assert (run["commit"], run["outcome"], run["bytes_sent"]) == (fix, "fixed", 0)
    assert (score["fixed"], score["tried"], score["input_tokens"]) == (1, 1, 400)
    assert "Multiply" not in sent(model)
    assert user.files() == before
    assert not [*scratch.iterdir()]


def test_a_pass_by_a_changed_test_is_no_fix(repo, user, model, agents):
    repo.with_a_bug()
    model.script = [
        call("read_file", path="test_calc.py"),
        call("edit_file", path="test_calc.py", old="3 * 2", new="5"),
    ]
    report = user.json("trial")
    assert (report["runs"][0]["verified"], report["agents"][0]["fixed"]) == (False, 0)


def test_commit_text_stays_text(repo, user, model, agents, tmp_path):
    repo.with_a_bug(subject="<script>x</script>\x1b[2J")
    model.script = fixing()
    done = user.run("trial", "--html", page := tmp_path / "trial.html")
    assert "1 of 1" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr + page.read_text()
    assert "&lt;script&gt;" in page.read_text()
    assert "<script" not in page.read_text()


def test_a_list_runs_no_agent(repo, user, model, agents):
    fix = repo.with_a_bug()
    assert fix[:8] in user.run("trial", "--list").stdout
    assert not model.requests


def test_no_agent_hands_on_even_with_a_standing_grant(repo, user, model, cloud, agents):
    repo.with_a_bug()
    agents(escalation_agent="far", consult="far")
    model.script = [call("escalate", reason="Too hard.")] * 5
    assert user.json("trial")["runs"][0]["outcome"] == "not_fixed"
    assert not cloud.requests


def test_unattended_a_cloud_agent_is_refused(repo, user, model, cloud, agents):
    repo.with_a_bug()
    model.script = fixing()
    done = user.run("trial", "--agent", "far", "--agent", "local")
    assert "far, refused: " in done.stdout
    assert "1 of 1" in done.stdout
    assert not cloud.requests


def test_a_yes_on_the_terminal_is_in_the_ledger_and_off_the_clock(repo, user, cloud, agents):
    repo.with_a_bug()
    cloud.script = fixing()
    terminal = user.terminal("trial", "--agent", "far")
    terminal.expect_exact("Allow? [y/N]")
    assert not cloud.requests
    time.sleep(1)  # As a person would.
    terminal.sendline("y")
    terminal.expect_exact("1 of 1")
    terminal.read()
    [row] = user.json("replay", "ledger")
    assert (row["authority"], row["bytes"]) == ("approval", len(sent(cloud).encode()))


def test_today_s_local_only_binds_an_old_commit(repo, user, cloud, agents):
    repo.with_a_bug()
    agents(escalation_agent="far")
    repo.write({".sayso.toml": "local_only = true"})
    [run] = user.json("trial", "--agent", "far")["runs"]
    assert (run["outcome"], "local_only" in run["message"]) == ("refused", True)
    assert not cloud.requests


def test_today_s_private_files_bind_an_old_commit(repo, user, cloud, agents):
    names = ["listed.txt", "old [name].txt", "closed/a.txt", "mine.txt", "ignored.txt", "open.txt"]
    files = {name: f"the words of file {number}\n" for number, name in enumerate(names)}
    repo.with_a_bug({**files, "settings.txt": f"login with {SECRET}\n"})
    repo.git("mv", "old [name].txt", "renamed.txt")
    repo.commit({"ignored.txt": None, "settings.txt": None, ".gitignore": "ignored.txt\n.env"})
    repo.write({".sayso.toml": '[privacy]\nprivate = ["/listed.txt", "renamed.txt"]'})
    repo.write({"closed/.sayso.toml": "local_only = true", ".env": f"PASSWORD={SECRET}\n"})
    agents(escalation_agent="far", privacy={"private": [f"{repo.root}/mine.txt"]})
    cloud.script = [tuple(call("read_file", path=name) for name in (*names, "settings.txt"))]
    [run] = user.json("trial", "--agent", "far")["runs"]
    assert [name for name, text in files.items() if text.strip() in sent(cloud)] == ["open.txt"]
    assert "login with" in sent(cloud)
    assert SECRET not in sent(cloud)
    assert run["bytes_sent"] == len(sent(cloud).encode())


def test_code_that_has_gone_since_is_not_bound_by_a_later_ignore_rule(repo, user, cloud, agents):
    repo.with_a_bug()
    repo.commit({"calc.py": None, ".gitignore": "/*.py"})
    agents(escalation_agent="far")
    cloud.script = fixing()
    assert user.json("trial", "--agent", "far")["runs"][0]["outcome"] == "fixed"


def test_a_cloud_agent_gets_the_dependencies_and_not_the_working_tree(repo, user, cloud, agents):
    user.install("bwrap")
    repo.with_a_bug({".gitignore": ".venv\nnode_modules"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    [site] = repo.root.glob(".venv/lib/*/site-packages")
    repo.write({site / "aid.py": "print('from Python')", "node_modules/aid/a.js": "from Node"})
    agents(escalation_agent="far")
    look = f".venv/bin/python -m aid; cat node_modules/aid/a.js {repo.root}/calc.py"
    cloud.script = [call("shell", command=look), *fixing()]
    assert user.json("trial", "--agent", "far")["runs"][0]["outcome"] == "fixed"
    seen = cloud.chats[1]["messages"][-1]["content"]
    assert ("from Python" in seen, "from Node" in seen, "n * 2" in seen) == (True, True, False)


def test_an_agent_is_stopped_at_the_limit(repo, user, model, agents):
    repo.with_a_bug()
    model.script = [held := Held("Late.")]
    [run] = user.json("trial", "--limit", 3)["runs"]
    held.release()
    assert run["outcome"] == "timed_out"


def test_ctrl_c_gives_the_results_so_far(repo, user, model, cloud, scratch):
    repo.with_a_bug()
    user.configure(agents={"local": model.agent(), "slow": cloud.agent()})
    asked, held = threading.Event(), Held("Late.")
    model.script, cloud.script = fixing(), [lambda body: asked.set() or held(body)]
    argv = [SAYSO, "trial", "--json", "--agent", "local", "--agent", "slow"]
    with subprocess.Popen(argv, env=user.env, stdout=subprocess.PIPE) as trial:
        assert asked.wait(60)
        trial.send_signal(signal.SIGINT)
        report = json.load(trial.stdout)
    held.release()
    assert [run["outcome"] for run in report["runs"]] == ["fixed", "interrupted"]
    assert (trial.returncode, report["interrupted"]) == (130, True)
    assert not [*scratch.iterdir()]


def fails_with(user, *args):
    done = user.run("trial", *args)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_folder_with_no_history_is_an_error(user):
    assert "not in a git repository" in fails_with(user)


def test_finding_nothing_says_why(repo, user, tmp_path):
    assert "no commit yet" in fails_with(user)
    repo.with_a_bug()
    repo.commit({"README": "Words"})
    assert "1 passed the check without the fix" in fails_with(user, "--check", "true")
    repo.git("clone", "--depth", 1, f"file://{repo.root}", tmp_path / "shallow")
    user.project = tmp_path / "shallow"
    assert "git fetch --unshallow" in fails_with(user)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--agent", "locla"], "did you mean `local`"),
        (["--limit", "nan"], "--limit"),
        (["--html", "gone/trial.html"], "--html"),
    ],
)
def test_a_bad_option_stops_before_any_search(repo, user, args, words):
    repo.with_a_bug()
    assert words in fails_with(user, *args)
