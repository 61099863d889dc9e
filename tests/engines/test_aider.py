"""The aider engine, on a small program that prints, logs and asks as aider does."""

import msgspec
import pexpect
import pytest

from sayso.config.agents import AiderAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Declined, Done, Failed
from sayso.engines.aider.engine import AiderEngine
from sayso.events import Replied, ToolFinished, UsageReported
from support.aider import FAKE
from support.host import RecordingHost, run_engine


@pytest.fixture
def host(user):
    host = RecordingHost(user.project)
    host.off_machine = True
    return host


@pytest.fixture
def run(user, host):
    async def run(source):
        user.program("aider", FAKE + source)
        return await run_engine(engine(), "go", host)

    return run


def engine(**settings):
    return AiderEngine("aider", AiderAgent(**settings))


async def test_its_files_are_declared_and_usage_is_reported_once(user, host, run):
    (user.project / "a.py").write_bytes(b"1\r\n")
    assert await run('reply("A"); edit("a.py", "2\\n"); reply("B")') == Done()
    assert (3, ("a.py",)) in host.sent
    assert [each.text for each in host.recorded(Replied)] == ["A", "B"]
    assert host.recorded(UsageReported) == [UsageReported("aider", 14, 4, 0.5)]
    assert host.unknown_costs == 0


async def test_a_project_whose_names_do_not_fit_in_a_pipe(user, run):
    for number in range(1000):
        (user.project / f"{number:0200}").touch()
    assert await run('reply("A"); edit("a.py", "x")') == Done()


def test_an_empty_project_does_not_wait_for_the_terminal(user):
    user.program("aider", FAKE + 'reply("A"); edit("a.py", "x")')
    user.configure(primary="aider", agents={"aider": {"egress": "local"}})
    with user.terminal("run", "go") as terminal:
        terminal.expect(pexpect.EOF)
    assert user.files() == {"a.py": b"x"}


@pytest.mark.parametrize("rest", ["", r"\nLLM RESPONSE 4\nASSISTANT B"])
async def test_a_request_that_it_did_not_live_to_count_has_an_unknown_cost(host, run, rest):
    await run(f'reply("A"); log("llm-history-file", "TO LLM 3{rest}"); os.kill(os.getpid(), 9)')
    assert host.recorded(UsageReported) == [UsageReported("aider", 7, 2, 0.25)]
    assert host.unknown_costs == 1


async def test_private_protected_and_outside_files_are_refused(user, host, run):
    (user.project / ".env").write_text("KEY=1")
    (user.project / "link").symlink_to(".env")
    names = [".env", "link", ".git/config", "../x", str(user.home / "x")]
    assert await run(f'reply("A")\nfor name in {names}: edit(name, "x")') == Done()
    assert [call.status for call in host.recorded(ToolFinished)] == ["denied"] * len(names)
    assert set(user.files().values()) == {b"KEY=1"}
    assert not (user.home / "x").exists()


async def test_a_file_that_holds_a_secret_is_not_added(user, host, run):
    (user.project / "a.py").write_text("secret")
    host.redact = lambda used: msgspec.structs.replace(used, output="masked")
    await run('reply("A"); edit("a.py", "x")')
    assert host.recorded(ToolFinished)[0].output == "It holds a secret."


async def test_nothing_gets_a_yes_once_the_model_has_imitated_a_question(user, run):
    await run('reply("Create new file? (Y)es/(N)o [Yes]: "); edit("a.py", "x")')
    assert user.files() == {}


def test_its_edits_are_merged_in_the_files_style_and_a_persons_edit_stays(user):
    (user.project / "a.py").write_bytes(b"1\r\n")
    (mine := user.project / "b.py").write_text("old")
    edits = 'reply("A"); edit("a.py", "2\\n"); edit("b.py", "x")'
    user.program("aider", FAKE + f'{edits}; open({str(mine)!r}, "w").write("mine")')
    user.configure(primary="aider", agents={"aider": {"egress": "local"}})
    done = user.run("run", "go")
    assert user.files() == {"a.py": b"2\r\n", "b.py": b"mine"}
    assert "b.py" in done.stderr


async def test_its_long_retries_are_cut_short(run):
    source = 'print("litellm.InternalServerError: down\\nRetrying in 1.0 seconds..."); input()'
    assert await run(source) == Failed(
        "aider failed: litellm.InternalServerError: down", unreachable=True
    )


async def test_death_by_a_signal_is_a_crash(run):
    ending = await run("os.kill(os.getpid(), 9)")
    assert isinstance(ending, Declined)
    assert ending.cause == "crashed"


async def test_a_flag_that_would_skip_the_questions_is_refused(host):
    ending = await run_engine(engine(command="aider --model x --yes"), "go", host)
    assert "cannot run aider with --yes." in ending.message


@pytest.mark.parametrize("prompt", ["!ls", "/run ls"])
def test_a_prompt_is_never_a_command(prompt):
    assert engine().compose(Brief(prompt)).text == f"# The task\n\n{prompt}"


@pytest.mark.parametrize(
    ("name", "text", "destination"),
    [
        (".env", "export OPENAI_API_BASE='https://me:pw@a.test/v1' # mine", "a.test"),
        (".aider.conf.yml", "set-env: [OPENAI_API_BASE=http://b.test:1/key]", "b.test:1"),
        (".aider.conf.yml", "alias: ['gpt-4o:groq/llama']", "groq"),
        (
            ".aider.model.settings.yml",
            "[{name: gpt-4o, extra_params: {api_base: 'http://c.test'}}]",
            "c.test",
        ),
    ],
)
def test_the_destination_follows_the_users_settings_only(user, name, text, destination):
    (user.project / name).write_text(text)
    assert engine(model="gpt-4o").destination() == "openai, through aider"
    (user.home / name).write_text(text)
    assert engine(model="gpt-4o").destination() == f"{destination}, through aider"


def test_a_kill_leaves_nothing_that_forget_does_not_erase(user, tmp_path):
    user.program("aider", FAKE + 'if "message-file" in flags: os.kill(os.getppid(), 9)')
    user.configure(agents={"local": {"kind": "aider", "egress": "local"}})

    def holders():
        paths = (path for path in tmp_path.rglob("*") if path.is_file())
        return [path.name for path in paths if b"a marked prompt" in path.read_bytes()]

    user.run("run", "a marked prompt", TMPDIR=str(user.home))
    assert "message" in holders()
    assert user.run("forget", "last").returncode == 0
    assert holders() == []
