"""The real bubblewrap. What fails inside is also shown to work outside."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import anyio
import pytest

from sayso.config import find_home
from sayso.privacy import Privacy
from sayso.sandbox import diagnose
from sayso.sandbox.planner import SandboxRules
from sayso.sandbox.shell import Ran, Shell
from sayso.session.attach.socket import socket_path
from support.lifeline import Lifeline
from support.model import call
from support.session import live, turn

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def bubblewrap(user):
    for name in ("bwrap", "mkdir", "mv", "ln", "chmod", "setsid", "umount"):
        user.install(name)


@pytest.fixture
def elsewhere():
    """A folder that a command can see, as it is in none of the temporary folders."""
    parent = Path(__file__).parents[2] / ".cache"
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def shell_of(user, *, private=(), hidden=(), writable=(), **env):
    privacy = Privacy(str(user.project), [(str(user.project), private)])
    return Shell(
        user.project, user.env | env, SandboxRules(privacy, tuple(hidden), tuple(writable))
    )


def write(path, text="hunter2"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


def connect(family, address):
    return python(f"import socket; socket.socket({family:d}).connect({address!r}); print('in')")


def outside(user, command):
    done = subprocess.run(["bash", "-c", command], cwd=user.project, capture_output=True, text=True)
    return Ran(done.returncode, done.stdout + done.stderr)


async def only_works_outside(user, shell, command):
    assert await shell.run("echo up", 30) == Ran(0, "up\n")
    inside = await shell.run(command, 30)
    assert inside.exit_code in (1, 2), inside
    assert "hunter2" not in inside.output
    assert outside(user, command).exit_code == 0


async def test_diagnosis_names_bubblewrap():
    found = await diagnose()
    assert (found.available, found.name) == (True, "bubblewrap")


async def test_loopback_needs_the_network(user):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = connect(socket.AF_INET, ("localhost", listener.getsockname()[1]))
        await only_works_outside(user, shell_of(user), command)
        ran = await shell_of(user).run(f"{command}; cat /etc/resolv.conf", 30, network=True)
    assert ran.output == "in\n" + outside(user, "cat /etc/resolv.conf").output


@pytest.mark.parametrize("where", ["home", "project", "elsewhere"])
async def test_unix_sockets_are_out_of_reach(user, elsewhere, where):
    path = str(getattr(user, where, elsewhere) / "s")
    with socket.create_server(path, family=socket.AF_UNIX):
        await only_works_outside(user, shell_of(user), connect(socket.AF_UNIX, path))


@pytest.mark.parametrize(("vanishings", "exit_code", "runs"), [(2, 0, "once\n"), (3, 126, "")])
async def test_a_socket_that_goes_while_the_sandbox_starts_means_a_new_plan(
    user, elsewhere, monkeypatch, vanishings, exit_code, runs
):
    shell, paths = shell_of(user), [elsewhere / str(n) for n in range(vanishings)]
    confine, log = shell.planner.confine, write(user.project / "runs", "")

    def confine_as_one_goes(**options):
        if not paths:
            return confine(**options)
        with socket.create_server(str(paths[-1]), family=socket.AF_UNIX):
            planned = confine(**options)
        paths.pop().unlink()
        return planned

    monkeypatch.setattr(shell.planner, "confine", confine_as_one_goes)
    assert (await shell.run("echo once >> runs", 30)).exit_code == exit_code
    assert (paths, log.read_text()) == ([], runs)


@pytest.mark.parametrize(
    "name", [".env", "a/b c/id_rsa", "id_rsa.orig", "secrets/x", ".claude/.env", "own/log"]
)
async def test_private_and_hidden_files_cannot_be_read(user, name):
    write(user.project / name)
    shell = shell_of(user, private=["secrets/**"], hidden=[user.project / "own"])
    await only_works_outside(user, shell, f"cat '{name}'")


@pytest.mark.parametrize("name", [".ssh/id", ".config/gh/hosts.yml", ".claude.json", "linked"])
async def test_credentials_cannot_be_read(user, elsewhere, name):
    write(elsewhere / name)
    (elsewhere / ".netrc").symlink_to("linked")
    shell = shell_of(user, HOME=str(elsewhere))
    assert await shell.run(f"cat {write(elsewhere / 'notes', 'plain')}", 30) == Ran(0, "plain")
    await only_works_outside(user, shell, f"cat {elsewhere / name}")


@pytest.mark.parametrize(
    "trick",
    ["mv conf c", "mv conf/live c", "ln conf/live/db c", "touch conf/pyvenv.cfg", "chmod 100 conf"],
)
async def test_one_command_cannot_uncover_a_private_file_for_the_next(user, trick):
    write(user.project / "conf/live/db")
    await shell_of(user, private=["conf/live/db"]).run(trick, 30)
    read = "chmod 700 conf; grep -r hunter ."
    assert "hunter2" not in (await shell_of(user, private=["conf/live/db"]).run(read, 30)).output
    assert "hunter2" in outside(user, read).output


async def test_files_still_move_freely_beside_a_private_one(user):
    write(user.project / "app/.env")
    rename = python("import os; os.rename('app/new', 'moved')")
    assert await shell_of(user).run(f"touch app/new && {rename}", 30) == Ran(0, "")
    assert set(user.files()) == {"app/.env", "moved"}


async def test_writes_land_only_in_the_workspace_and_writable_folders(user, elsewhere):
    shell = shell_of(user, writable=[user.data])
    await only_works_outside(user, shell, f"touch {elsewhere}/new")
    stray = user.project.parent / "stray"
    assert await shell.run(f"touch here {user.data}/there {stray}", 30) == Ran(0, "")
    assert (user.project / "here").exists()
    assert (user.data / "there").exists()
    assert not stray.exists()


async def test_a_link_made_by_a_command_does_not_widen_the_next(user, elsewhere):
    shell = shell_of(user, writable=[user.project / "out"], PATH=f"{user.project}/bin:{user.bin}")
    write(user.home / "notes")
    assert await shell.run(f"ln -s {elsewhere} out; ln -s {user.home} bin", 30) == Ran(0, "")
    await only_works_outside(user, shell, "touch out/new")
    await only_works_outside(user, shell, "cat bin/notes")


@pytest.mark.parametrize("name", [".git/config", "sub/.git/config", ".sayso.toml", "a/.mcp.json"])
@pytest.mark.parametrize("command", ["echo x > {}", "rm {}"])
async def test_git_and_settings_are_read_only(user, name, command):
    write(user.project / name, "kept")
    assert await shell_of(user).run(f"cat {name}", 30) == Ran(0, "kept")
    await only_works_outside(user, shell_of(user), command.format(name))


@pytest.mark.parametrize("name", [".git/config", "src/.mcp.json", "own/config.toml"])
@pytest.mark.parametrize(
    "command",
    [
        "mkdir -p $(dirname {0}); echo x > {0}",
        "mkdir -p node_modules/$(dirname {0}); echo x > node_modules/{0}; cp -r node_modules/. .",
        "mkdir -p .tox/$(dirname {0}); echo x > .tox/{0}; mv -T .tox/{1} {1}",
    ],
)
async def test_new_settings_are_refused(user, name, command):
    user.install("cp")
    user.install("dirname")
    (user.project / "src").mkdir()
    shell = shell_of(user, hidden=[user.project / "own/config.toml"])
    ran = await shell.run(command.format(name, name.partition("/")[0]), 30)
    assert "Commands may not make or change" in ran.output
    assert not (user.project / name).exists()


async def test_in_a_folder_that_the_command_made_they_are_set_aside_at_its_end(user):
    ran = await shell_of(user).run("mkdir -p a/.claude; echo x > a/.claude/x && mv a b", 30)
    assert (ran.exit_code, "renamed to blocked-claude" in ran.output) == (0, True)
    assert user.files() == {"b/blocked-claude/x": b"x\n"}


@pytest.mark.parametrize("name", [".sayso.toml", "sub/.sayso.toml"])
async def test_a_repository_file_that_a_command_brings_in_stays(user, name):
    write(user.project / "sub/new", "local_only = true")
    assert await shell_of(user).run(f"mv sub/new {name}", 30) == Ran(0, "")
    assert user.files() == {name: b"local_only = true"}


@pytest.mark.parametrize(
    ("name", "order", "is_hidden"),
    [(".env", "escalation", True), ("notes", "escalation", False), (".env", None, False)],
)
async def test_a_private_history_is_hidden_off_the_machine(
    user, model, cloud, name, order, is_hidden
):
    user.install("base64")
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(agents=agents, escalation_agent="big")
    write(user.project / name, "PIN=zq\n")
    commit = "git -c user.name=a -c user.email=a@a.example commit -m a"
    made = outside(user, f"git init && git add . && {commit} && git rm {name} && {commit}")
    assert made.exit_code == 0, made
    show = f"git show HEAD~:{name}"
    server = cloud if order else model
    server.script = [
        call("shell", command=f"{show}; {show} | base64"),
        call("write_file", path="a", content="a"),
    ]
    async with live(user) as session:
        options = {"order": order} if order else {}
        seen = await turn(session, check=f"{show}; false", answer=False, **options)
    sent = json.dumps(server.chats)
    assert not (order and seen.questions)
    assert [text in sent for text in ("PIN=zq", "UElOPXpx")] == [not is_hidden, not order]
    assert ("Work without git" in sent) == is_hidden


async def test_no_link_takes_the_place_of_a_folder_of_settings(user):
    theirs = write(user.home / "config.toml")
    shell = shell_of(user, hidden=[user.project / "own/config.toml"])
    await shell.run(f"ln -s {user.home} own", 30)
    assert theirs.exists()
    assert [*user.project.iterdir()] == []


async def test_links_to_guarded_files_are_put_back(user):
    for link, target in ((".sayso.toml", "settings"), (".env", "values")):
        (user.project / link).symlink_to(write(user.project / target))
    before = user.files()
    await shell_of(user).run("echo x > settings; rm .env .sayso.toml", 30)
    assert user.files() == before


async def test_venv_in_a_temporary_folder_works(user, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (tmp_path / "link").symlink_to("env")
    write(next((tmp_path / "env").glob("lib/*/site-packages")) / "mine.py", "print('mine')")
    shell = shell_of(user, PATH=f"{tmp_path}/link/bin:{user.bin}")
    assert await shell.run("python3 -c 'import mine'", 30) == Ran(0, "mine\n")
    await only_works_outside(user, shell, f"touch {tmp_path}/env/new")


@pytest.mark.parametrize("end", ["exit", "timeout", "cancel"])
async def test_even_a_daemon_ends_with_its_command(user, end):
    line = Lifeline(user.data)
    shell = shell_of(user, writable=[user.data])
    stay = f"setsid -f sleep 300; [ {end} = exit ] || sleep 300"
    command = f"mkdir a; touch a/.mcp.json; {line.hold}; {stay}"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shell.run, command, 2 if end == "timeout" else 300)
        await line.started()
        if end == "cancel":
            tasks.cancel_scope.cancel()
    await line.ended()
    assert set(user.files()) == {"a/blocked-mcp.json"}


async def test_veil_hides_private_files_and_nothing_else(user):
    write(user.project / ".env")
    write(user.data / "config.toml")
    write(user.home / ".claude/login", "login\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"""
            umount .env 2>/dev/null; cat .env {user.data}/config.toml 2>/dev/null
            cat ~/.claude/login; touch ~/new here
            {connect(socket.AF_INET, listener.getsockname())}
            bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all sh -c 'echo nested'
        """
        argv = await shell_of(user, hidden=[user.data]).hide_private(["bash", "-c", script])
        assert outside(user, shlex.join(argv)) == Ran(0, "login\nin\nnested\n")
    assert (user.home / "new").exists()
    assert (user.project / "here").exists()
    assert outside(user, f"cat .env {user.data}/config.toml") == Ran(0, "hunter2hunter2")


def test_models_command_runs_unasked_and_reaches_nothing_of_saysos(user, model, monkeypatch):
    # Inside the workspace, nothing but the sandbox itself hides sayso's files.
    user.data = user.project / "own"
    user.data.mkdir()
    user.env["SAYSO_HOME"] = str(user.data)
    monkeypatch.setenv("SAYSO_HOME", str(user.data))
    user.configure(primary="local", agents={"local": model.agent(api_key_env="MY_LLM")})
    write(user.project / ".env")
    write(user.project / ".git/config")
    control = []

    def probe(_):
        home = find_home()
        address = str(socket_path(home, next(home.sessions.glob("*.db")).stem))
        tries = {
            "loopback": connect(socket.AF_INET, ("127.0.0.1", int(model.origin.split(":")[-1]))),
            "socket": connect(socket.AF_UNIX, address),
            "config": "cat own/config.toml",
            "log": "cat own/sessions/*.db",
            "git": "touch .git/config",
            "key": '[ "$MY_LLM" ]',
            "workspace": "touch made",
        }
        command = "\n".join(f"{c} >/dev/null 2>&1 && echo {name}" for name, c in tries.items())
        control.append((outside(user, f"MY_LLM=x; {command}").output.split(), list(tries)))
        return call("shell", command=command)

    model.script = [probe, "done"]
    done = user.run("run", "try", MY_LLM="dummy-key")
    assert done.returncode == os.EX_OK, done.stderr
    [(worked, tried)] = control
    assert worked == tried
    said, *notes = model.chats[-1]["messages"][-1]["content"].split("\n[")
    assert (said.split(), len(notes)) == (["workspace"], 1)
