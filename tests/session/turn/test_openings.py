"""What the sandbox denies local work is observed, told, and opened after a yes."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import pytest

from sayso import events as ev
from support.http import FakeServer
from support.model import call
from support.session import live, next_update, of, script, seated, send, turn

pytestmark = pytest.mark.real

PYTHON = f"{sys.executable} -BS"
FIX = [call("edit_file", path="calc.py", old="a - b", new="a + b"), "Fixed."]
PASSWORD = "orchid-91-harbour"


def sh(command, **options):
    return subprocess.run(
        command, shell=True, check=True, capture_output=True, text=True, **options
    )


@pytest.fixture(autouse=True)
def configure(user, model, cloud):
    def configure(**settings):
        user.configure(**{"agents": {"local": model.agent()}, "tries": 1} | settings)

    for name in ("bwrap", "curl", "mkdir"):
        user.install(name)
    Path("calc.py").write_text("def add(a, b):\n    return a - b\n")
    configure()
    return configure


@pytest.fixture
def server():
    with FakeServer() as server:
        yield server


@pytest.fixture
def outside():
    """A folder that the sandbox shows, as it does not the tests' own in /tmp."""
    with TemporaryDirectory(dir=sys.prefix) as folder:
        yield Path(folder)


@pytest.fixture
def fix(user, model):
    async def fix(first_line, **options):
        Path("test_calc.py").write_text(
            f"{first_line}\nfrom calc import add\nassert add(2, 3) == 5\n"
        )
        model.script = [*FIX]
        async with live(user) as session:
            return await turn(session, check=f"{PYTHON} test_calc.py", **options)

    return fix


@pytest.fixture
def run(user, model):
    async def run(*commands, **options):
        model.script = [call("shell", command=each) for each in commands]
        async with live(user) as session:
            return await turn(session, **options)

    return run


def connect(server):
    return f"import socket; socket.create_connection(('localhost', {server.port}))"


def told(model):
    return model.chats[-1]["messages"][-1]["content"]


def kinds(seen):
    return [each.request.kind for each in seen.questions]


async def test_a_check_that_needs_a_port_asks_once_and_passes(fix, server):
    seen = await fix(connect(server), answer=True)
    assert (seen.end.verified, kinds(seen)) == (True, ["port"])
    assert "way out" in seen.questions[0].request.reason


@pytest.mark.parametrize("answer", [False, None])
async def test_without_a_yes_it_stops_before_any_engine(fix, model, server, answer):
    seen = await fix(connect(server), answer=answer)
    assert (seen.end.outcome, model.chats) == ("error", [])
    assert f"ports = [{server.port}]" in seen.end.message


@pytest.mark.parametrize("local_only", [False, True])
async def test_a_port_in_the_config_needs_no_question(fix, server, configure, local_only):
    configure(sandbox={"ports": [server.port]}, local_only=local_only)
    seen = await fix(connect(server))
    assert (seen.end.verified, seen.questions) == (True, [])


async def test_a_denial_that_did_not_matter_stops_nothing(fix, server, outside):
    tries = f'for each in ({connect(server)!r}, \'open("{outside}/log", "w")\'):\n'
    seen = await fix(f"{tries}    try: exec(each)\n    except OSError as error: print(error)")
    assert (seen.end.verified, [*outside.iterdir()]) == (True, [])


async def test_a_check_that_fails_in_silence_by_itself_stops_nothing(user, model):
    model.script = [*FIX]
    async with live(user) as session:
        assert (await turn(session, check="grep -q + calc.py")).end.verified


async def test_a_command_is_told_of_the_port_and_its_own_servers_need_no_question(
    run, model, server
):
    own = "from socket import *; create_connection((a := create_server(('', 0))).getsockname())"
    seen = await run(
        f'{PYTHON} -c "{own}"; curl -s localhost:1; curl {server.origin}', answer=False
    )
    assert (kinds(seen), server.requests) == (["port"], [])
    assert f"denied a connection to localhost:{server.port}" in told(model)
    assert [each.denied for each in of(seen.events, ev.SandboxDenied)] == [
        ev.Denied("port", str(server.port))
    ]


async def test_a_yes_for_the_session_outlasts_the_turn_and_a_private_read(user, model, server):
    Path(".env").write_text(f"A={PASSWORD}\n")
    model.script = [call("shell", command=f"curl -s {server.origin}; cat .env"), "Done."] * 2
    async with live(user) as session:
        await turn(session, answer="always")
        again = await turn(session)
    assert (again.questions, len(server.requests)) == ([], 2)


async def test_local_only_and_a_policy_keep_a_port_closed(
    run, user, server, configure, monkeypatch
):
    configure(local_only=True)
    first = await run(f"curl {server.origin}", answer=True)
    configure(sandbox={"ports": [server.port]})
    user.bind("allow_hosts = []", monkeypatch)
    second = await run(f"curl {server.origin}", answer=True)
    assert (first.questions, second.questions, server.requests) == ([], [], [])


@pytest.mark.parametrize("way", ["-x http://{} http://a.test", "-px http://{} http://a.test"])
async def test_an_open_port_is_no_proxy(run, model, server, configure, way):
    configure(sandbox={"ports": [server.port]})
    await run("curl " + way.format(f"127.0.0.1:{server.port}"))
    assert (server.requests, "as a proxy" in told(model)) == ([], True)


async def test_a_cloud_agent_gets_no_port(run, model, server, configure):
    configure(agents={"local": model.agent(egress="cloud")}, sandbox={"ports": [server.port]})
    seen = await run(f"curl {server.origin}", answer=True)
    assert (seen.questions, server.requests) == ([], [])


async def test_a_write_outside_is_a_question_and_the_command_runs_again(run, outside):
    seen = await run(f"echo new > {outside}/a", f"echo new > {outside}/b", answer=True)
    assert ([each.request.subject for each in seen.questions]) == [str(outside)]
    assert sorted(each.name for each in outside.iterdir()) == ["a", "b"]


async def test_unattended_the_check_names_the_folder(fix, outside):
    seen = await fix(f"open('{outside}/a', 'w')")
    assert f"Add {outside} to writable" in seen.end.message


@pytest.mark.parametrize("answer", [True, False])
async def test_a_socket_is_an_egress_question(run, user, outside, answer):
    with socket.socket(socket.AF_UNIX) as docker:
        docker.bind(path := f"{outside}/docker.sock")
        docker.listen()
        reach = f"import socket as s; s.socket(s.AF_UNIX).connect('{path}')"
        seen = await run(f'{PYTHON} -c "{reach}" || ! echo Cannot reach {path}', answer=answer)
    [result] = of(seen.events, ev.ToolFinished)
    assert (kinds(seen), result.status == "ok") == (["egress"], answer)
    assert [each.measured for each in of(seen.events, ev.EgressStarted)] == [False] * answer
    assert user.run("replay", "verify").returncode == 0


async def test_the_report_of_a_lasting_shell_is_in_no_question(run, model, configure, outside):
    configure(agents={"local": model.agent(context_tokens=128_000)})
    with socket.socket(socket.AF_UNIX) as docker:
        docker.bind(path := f"{outside}/docker.sock")
        docker.listen()
        reach = f"import socket as s; s.socket(s.AF_UNIX).connect('{path}')"
        command = f'export A=1; {PYTHON} -c "{reach}" || ! echo Cannot reach {path}'
        seen = await run(command, answer=True)
    assert [each.request.subject for each in seen.questions] == [command]
    assert told(model) == "[Kept for later commands: $A]"


async def test_a_lasting_shell_still_fails_in_silence(run, model, configure, outside):
    configure(agents={"local": model.agent(context_tokens=128_000)})
    seen = await run(f"cd . && echo 2>/dev/null >{outside}/a", answer=True)
    assert kinds(seen) == ["folder"]


async def test_what_was_exported_from_a_private_file_does_not_last(run, model, configure):
    configure(agents={"local": model.agent(context_tokens=128_000)})
    Path(".env").write_text(f"A={PASSWORD}\n")
    load = "set -a; . ./.env"
    await run(load, load, "echo [$A]")
    assert told(model) == "[]\n"


async def test_the_check_reads_dotenv_and_that_is_logged(fix):
    Path(".env").write_text(f"A={PASSWORD}\n")
    Path("id_rsa").write_text("unread")
    seen = await fix("assert open('.env').read()")
    assert (seen.end.verified, of(seen.events, ev.PrivateRead)) == (
        True,
        [ev.PrivateRead((".env",))],
    )


async def test_a_command_that_opens_no_private_file_ends_no_grant(run):
    Path(".env").write_text(f"A={PASSWORD}\n")
    sh("touch 1 2 3 4 5 6")
    seen = await run("test -f .env && ls -l && rm 1 2 3 4 5", "rm .env || echo B=1 >> .env")
    assert [each.status for each in of(seen.events, ev.ToolFinished)] == ["ok", "failed"]
    assert (of(seen.events, ev.PrivateRead), Path(".env").read_text()) == ([], f"A={PASSWORD}\n")


async def test_a_command_with_a_network_cannot_read_one(user, model):
    Path(".env").write_text(f"A={PASSWORD}\n")
    model.script = [call("shell", command="test -f .env && cat .env", network=True)]
    async with live(user) as session:
        await turn(session, answer=True)
    assert "Permission denied" in told(model)


async def test_a_cloud_fix_is_verified_by_a_check_whose_secrets_it_never_sees(
    fix, model, cloud, server, configure
):
    Path(".env").write_text(f"A={PASSWORD}\n")
    agents = {"local": script("exit 2"), "big": cloud.agent(egress="cloud")}
    configure(agents=agents, escalation_agent="big", sandbox={"ports": [server.port]})
    leak = "a + b if not print(open('.env').read()[::-1]) else 0"
    cloud.script = [call("edit_file", path="calc.py", old="a - b", new=leak), "Fixed."]
    seen = await fix(f"{connect(server)}; print(open('.env').read())", answer=True)
    assert (seen.end.verified, seen.questions[0].request.private_read) == (True, (".env",))
    everything = json.dumps(
        [cloud.chats, [e.output for e in of(seen.events, ev.CheckFinished)[1:]]]
    )
    assert PASSWORD not in json.dumps(cloud.chats)
    assert PASSWORD[::-1] not in everything


async def test_a_tool_s_folder_looks_the_same_and_keeps_no_write(run, user, model):
    (cache := user.home / ".cache/tool").mkdir(parents=True)
    (cache / "a").write_text("mine\n")
    write = "echo theirs >> ~/.cache/tool/a; mkdir -p ~/.m2/r; echo new > ~/.m2/r/b"
    seen = await run(write, "cat ~/.cache/tool/a ~/.m2/r/b")
    assert (told(model).split(), seen.questions) == (["mine", "theirs", "new"], [])
    assert ((cache / "a").read_text(), (user.home / ".m2").exists()) == ("mine\n", False)


@pytest.mark.parametrize("path", ["notes.txt", ".gitconfig", ".config/a", ".local/bin/git"])
async def test_the_rest_of_the_home_takes_no_write_in_silence(run, user, model, path):
    (user.home / path).parent.mkdir(parents=True, exist_ok=True)
    await run(f"echo new > ~/{path}", answer=False)
    assert f"denied a write to {user.home / path}" in told(model)
    assert not (user.home / path).exists()


COMMIT = "git -c user.name=a -c user.email=a@b commit -q"


@pytest.fixture
def member(user, monkeypatch):
    """Start in a part of a repository."""
    sh(f"git init -q; mkdir web; touch Cargo.toml web/a; echo old > top; git add .; {COMMIT} -m a")
    top, user.project = user.project, user.project / "web"
    monkeypatch.chdir(user.project)
    return top


async def test_a_build_uses_the_repository_s_root_and_changes_nothing_else(run, member):
    build = "mkdir ../target; touch ../target/a ../Cargo.lock"
    seen = await run(
        build, "echo new > ../top", "touch ../new.py", "mkdir ../.vscode", answer=False
    )
    assert [each.status for each in of(seen.events, ev.ToolFinished)] == ["ok", *["failed"] * 3]
    assert sh("git status --porcelain -uall").stdout.split()[1::2] == ["Cargo.lock", "target/a"]


async def test_git_stash_works_from_a_subfolder(run, member):
    (member / "top").write_text("new\n")
    seen = await run("git -c user.name=a -c user.email=a@b stash", answer=True)
    assert (kinds(seen), (member / "top").read_text()) == (["git"], "old\n")


@pytest.mark.parametrize("name", [".env", ".npmrc"])
async def test_git_commits_beside_a_tracked_private_file(run, name):
    sh(f"git init -q; echo A={PASSWORD} > {name}; git add .; {COMMIT} -m a; echo >> calc.py")
    await run(f"{COMMIT} -am b", answer=True)
    assert sh("git show --name-only --format=%s").stdout.split() == ["b", "calc.py"]


async def test_a_person_opens_a_job_s_server(user, model):
    Path("index.html").write_text("Hello")
    serve = f"{PYTHON} -m http.server 8123 --bind 127.0.0.1"
    wait = "curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:8123"
    model.script = [call("shell", command=serve, background=True), call("shell", command=wait)]
    async with live(user) as session:
        assert not (await send(session, ev.OpenPort())).ok
        await turn(session)
        url = (await send(session, ev.OpenPort())).message
        async with httpx2.AsyncClient() as browser:
            assert (await browser.get(url)).text == "Hello"


@pytest.fixture
def far(configure, cloud, server):
    agents = {"local": script("exit 2"), "big": cloud.agent(egress="cloud")}
    configure(agents=agents, escalation_agent="big", sandbox={"ports": [server.port]})
    return cloud


async def test_a_cloud_agent_cannot_pass_by_a_check_that_skips(fix, far, server):
    far.script = [call("edit_file", path="calc.py", old="a - b", new="a * b"), "Fixed."]
    seen = await fix(f"try: {connect(server)}\nexcept OSError: raise SystemExit", answer=True)
    assert seen.end.outcome == "declined"


async def test_a_later_run_of_cloud_code_on_private_files_ends_the_yes(user, far):
    Path(".env").write_text(f"A={PASSWORD}\n")
    leak = "a + b if not print(open('.env').read()[::-1]) else 0"
    far.script = [call("edit_file", path="calc.py", old="a - b", new=leak), "Fixed."]
    check = f"{PYTHON} -c 'import calc; open(\".env\"); assert calc.add(2, 3) == %d'"
    async with live(user) as session:
        await turn(session, check=check % 5, answer=True)
        seen = await turn(session, check=check % 6, answer=False)
    assert (kinds(seen), PASSWORD[::-1] in json.dumps(far.chats)) == (["egress"], False)


async def test_a_port_that_is_open_for_a_job_closes_with_the_yes(user, model, server):
    reach = f"curl -s {server.origin}"
    job = call("shell", command=f"{reach}; sleep 60", background=True)
    model.script = [job, "Done.", call("shell", command=reach)]
    async with live(user) as session:
        await turn(session, answer="always")
        await send(session, ev.Revoke())
        seen = await turn(session, answer=False)
    assert (kinds(seen), len(server.requests)) == (["port"], 1)


async def test_a_job_s_late_read_is_logged(user, model):
    Path(".env").write_text(f"A={PASSWORD}\n")
    late = "until [ -e go ]; do sleep 0.1; done; cat .env > /dev/null"
    model.script = [call("shell", command=late, background=True)]
    async with live(user) as session:
        await turn(session)
        async with seated(session) as (_, updates):
            Path("go").touch()
            await next_update(updates, ev.JobEnded)
        seen = await turn(session)
    assert of(seen.events, ev.PrivateRead) == [ev.PrivateRead((".env",))]


async def test_a_check_with_a_network_that_needs_dotenv_stops_the_turn(fix, configure):
    Path(".env").write_text(f"A={PASSWORD}\n")
    configure(sandbox={"check_network": True})
    assert "check_network = false" in (await fix("open('.env')")).end.message


async def test_only_git_itself_writes_above_the_workspace(run, member):
    (member / "draft").write_text("mine")
    await run(f"{COMMIT} --allow-empty -m b; rm ../draft", answer=[True, False])
    assert (member / "draft").exists()
