import json
import os
import re
import signal
import tomllib
from contextlib import asynccontextmanager

import anyio
import pytest

from sayso.config import ClaudeAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Declined, Done, Failed
from sayso.engines.claude.engine import ClaudeEngine
from sayso.events import (
    Delta,
    Replied,
    SaysoError,
    ThreadOpened,
    ToolFinished,
    ToolStarted,
    UsageReported,
)
from support import claude as cli
from support.claude import install_claude
from support.host import RecordingHost, run_engine
from support.session import live, turn


def engine(**settings):
    return ClaudeEngine("claude", ClaudeAgent(**settings))


@pytest.fixture
def host(user):
    return RecordingHost(user.project)


async def run(host, prompt="hello", **settings):
    return await run_engine(engine(**settings), prompt, host, agent="claude", off_machine=True)


def behaviors(claude):
    return [answer["response"]["behavior"] for answer in claude.answers]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_missing_cli_says_how_to_install_it():
    found = await engine().inspect()
    assert found.unavailable == "not_installed"
    assert "npm install -g @anthropic-ai/claude-code" in found.detail


async def test_a_cli_that_cannot_give_its_version_is_not_installed(user):
    install_claude(user, broken=True)
    found = await engine().inspect()
    assert found.unavailable == "not_installed"
    assert "native binary not installed" in found.detail


async def test_inspection_asks_only_for_the_version_with_telemetry_off(user):
    claude = install_claude(user)
    found = await engine(env={"DISABLE_TELEMETRY": "0"}).inspect()
    assert (found.unavailable, found.destination) == (None, "Anthropic, through Claude Code")
    [start] = claude.starts
    assert (start["argv"], start["env"]["DISABLE_TELEMETRY"]) == (["--version"], "1")
    assert claude.frames == []


@pytest.mark.parametrize(
    ("env", "place"),
    [
        ({"ANTHROPIC_BASE_URL": "https://me:secret@gw.example:8443/key"}, "gw.example:8443"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, "Amazon Bedrock"),
        ({"CLAUDE_CODE_USE_BEDROCK": "0"}, "Anthropic"),
        (
            {"CLAUDE_CODE_USE_VERTEX": "true", "ANTHROPIC_VERTEX_BASE_URL": "https://v.example"},
            "v.example",
        ),
    ],
)
async def test_the_destination_names_where_data_really_goes(env, place):
    assert (await engine(env=env).inspect()).destination == f"{place}, through Claude Code"


@pytest.mark.parametrize("version", ["2.1.153", "nightly"])
async def test_an_old_or_unknown_version_is_refused_before_any_question(user, model, version):
    claude = install_claude(user, version=version)
    user.configure(agents={"local": model.agent()})
    async with live(user) as session:
        seen = await turn(session, order="escalation", answer=True)
    assert "sayso needs 2.1.358 or later" in seen.end.message
    assert (seen.questions, claude.frames) == ([], [])


@pytest.mark.parametrize("asked", [("run", "--escalate", "help"), ("doctor",)])
async def test_the_advice_for_a_missing_program_keeps_the_question(user, model, asked):
    user.configure(agents={"local": model.agent()})
    ran = user.run(*asked)
    said = " ".join((ran.stdout + ran.stderr).split())
    key, table, setting = re.search(r"set `(\w+)` under (\[\S+]) \(with `(.+?)`", said).groups()

    claude = install_claude(user)
    elsewhere = (user.bin / "claude").rename(user.bin / "elsewhere")
    advised = tomllib.loads(f'{table}\n{key} = ["{elsewhere}"]\n{setting}')
    user.configure(agents={"local": model.agent(), **advised["agents"]})
    async with live(user) as session:
        seen = await turn(session, order="escalation", answer=False)
    assert (len(seen.questions), claude.frames) == (1, [])


async def test_a_reply_is_streamed_and_recorded_with_its_cost(user, host):
    claude = install_claude(user)
    prompt = "é" * 200_000
    assert await run(host, prompt, model="opus") == Done()
    assert host.shown == [Delta("claude", "claude says hi")]
    assert host.events == [
        ThreadOpened("claude", "stand-in"),
        Replied("claude", "claude says hi"),
        UsageReported("claude", 100, 5, 0.25),
    ]
    assert claude.prompts == [prompt]
    assert claude.starts[0]["argv"][-2:] == ["--model", "opus"]


async def test_unknown_frames_and_half_a_surrogate_pair_do_not_stop_the_work(user, host):
    other = cli.emits(type="control_request", request_id="r", request={"subtype": "hook_callback"})
    claude = install_claude(user, cli.emits(type="novel"), other, cli.says("a\ud83d"), cli.ends())
    assert await run(host) == Done()
    assert host.recorded(Replied) == [Replied("claude", "a?")]
    assert [answer["subtype"] for answer in claude.answers] == ["error"]


async def test_a_read_in_the_workspace_is_logged_before_it_is_allowed(user, host):
    (user.project / "a.py").write_text("x = 1\n")
    claude = install_claude(user, cli.uses("Read", file_path="a.py", output="x = 1\n"), cli.ends())
    await run(host)
    assert (host.asked, host.edited, host.sent) == ([], [], [(6, ("a.py",))])
    started, finished = host.events[1:3]
    assert (started.kind, started.subject) == ("read", "a.py")
    assert finished == ToolFinished(started.call, "ok", "x = 1\n", ("a.py",))

    async def disk_full(size, files=()):
        raise SaysoError("The disk is full.")

    host.declare_egress = disk_full
    with pytest.RaisesGroup(pytest.RaisesExc(SaysoError, match="The disk is full")):
        await run(host)
    assert behaviors(claude) == ["allow"]


async def test_an_edit_happens_inside_its_tracking_and_needs_no_question(user, host):
    path, seen = host.root / "a.py", []

    @asynccontextmanager
    async def editing(call, paths=None, command=None):
        before = path.exists()
        yield
        seen.append((call, list(paths), before, path.exists(), host.recorded(ToolFinished)))

    host.record_edits = editing
    write = cli.uses("Write", file_path=str(path), writes={"a.py": "new"})
    install_claude(user, write, cli.ends())
    await run(host)
    assert seen == [(host.recorded(ToolStarted)[0].call, [path], False, True, [])]
    assert host.asked == []


@pytest.mark.parametrize(
    ("tool", "arguments", "kind"),
    [
        ("Read", {"file_path": "../secret"}, "read"),
        ("Read", {"file_path": "~/secret"}, "read"),
        ("Read", {"file_path": "link/secret"}, "read"),
        ("Read", {"file_path": "a\0b"}, "tool"),
        ("Read", {"file_path": "link/../project/a"}, "tool"),
        ("Grep", {"pattern": "key", "path": ".."}, "read"),
        ("Glob", {"pattern": "../*"}, "tool"),
        ("Edit", {"file_path": "link/secret"}, "write"),
        ("Write", {"file_path": ".git/config"}, "write"),
        ("Write", {"file_path": ".claude/settings.json"}, "write"),
        ("Write", {"file_path": ["a"]}, "tool"),
        ("Bash", {"command": "ls"}, "shell"),
        ("WebFetch", {"url": "http://127.0.0.1/"}, "egress"),
        ("WebSearch", {"query": "herons"}, "egress"),
        ("mcp__notes__add", {}, "egress"),
        ("Novel", {}, "tool"),
    ],
)
async def test_anything_else_is_a_question_and_no_means_no(user, host, tool, arguments, kind):
    (user.project / "link").symlink_to(user.home)
    claude = install_claude(user, cli.uses(tool, **arguments), cli.ends())
    await run(host)
    assert [asked[0] for asked in host.asked] == [kind]
    assert behaviors(claude) == ["deny"]
    assert [(f.status, f.files) for f in host.recorded(ToolFinished)] == [("denied", ())]
    assert host.edited == []
    assert json.loads(host.recorded(ToolStarted)[0].arguments) == arguments


@pytest.fixture
def secrets(user, host):
    """A project with private files, reached also through links, and one public folder."""
    for name in ("app/.env", "vault/plan", "src/a.py", "settings"):
        (user.project / name).parent.mkdir(exist_ok=True)
        (user.project / name).write_text("text\n")
    (user.project / "alias").symlink_to("app/.env")
    (user.project / "prod.env").symlink_to("settings")
    host.shell.privacy.adopt([(str(host.root), ["vault/"])], lambda: [str(user.data)])


def each_of(calls):
    return [cli.uses(tool, f"t{n}", **arguments) for n, (tool, arguments) in enumerate(calls)]


async def test_off_the_machine_private_files_are_denied_with_no_question(user, host, secrets):
    host.off_machine = host.allow = True
    paths = ["app/.env", "alias", "prod.env", " vault/plan", "src/../app/.env", "~/.ssh/config"]
    calls = [
        *(("Read", {"file_path": path}) for path in [*paths, str(user.data / "config.toml")]),
        ("Edit", {"file_path": "app/.env"}),
        ("Write", {"file_path": "new.pem"}),
        ("NotebookEdit", {"notebook_path": "vault/a.ipynb"}),
        *(("Grep", {"pattern": ".", "path": path}) for path in ["", "..", "app", "vault", "alias"]),
        ("Glob", {"pattern": "**"}),
        ("Bash", {"command": "cat prod.env"}),
    ]
    claude = install_claude(user, *each_of(calls), cli.ends())
    await run(host)
    assert behaviors(claude) == ["deny"] * len(calls)
    assert (host.asked, host.edited) == ([], [])
    assert not any(files for _, files in host.sent)
    assert host.recorded(ToolFinished)[1].output.startswith("app/.env is private.")


async def test_a_workspace_inside_a_hidden_folder_can_be_read(user, host):
    host.off_machine = True
    host.shell.privacy.adopt((), lambda: [str(host.root.parent)])
    calls = [("Read", {"file_path": "a.py"}), ("Read", {"file_path": "../b.py"})]
    claude = install_claude(user, *each_of(calls), cli.ends())
    await run(host)
    assert behaviors(claude) == ["allow", "deny"]
    assert [kind for kind, *_ in host.asked] == ["read"]


async def test_on_the_machine_a_private_file_may_be_read_and_is_reported(user, host, secrets):
    install_claude(
        user,
        cli.uses("Read", "t1", file_path="alias"),
        cli.uses("Read", "t2", file_path="prod.env"),
        cli.uses("Grep", "t3", "vault/plan:1:text", pattern="t", output_mode="content"),
        cli.ends(),
    )
    await run(host)
    files = [finished.files for finished in host.recorded(ToolFinished)]
    assert files == [("app/.env",), ("prod.env", "settings"), ("vault/plan",)]


async def test_the_files_that_a_search_quotes_are_declared(user, host, secrets):
    host.off_machine = True
    (user.project / "src/b:c.py").touch()
    output = "src/a.py-1-src/gone.py: x\nsrc/a.py:2:text\n--\nsrc/b:c.py:text"
    install_claude(
        user,
        cli.uses("Grep", "t1", output, pattern="text", path="src", output_mode="content"),
        cli.uses("Grep", "t2", "src/a.py:1", pattern="text", path="src", output_mode="count"),
        cli.ends(),
    )
    await run(host)
    assert [files for _, files in host.sent if files] == [("src/a.py", "src/b:c.py")]


async def test_it_resumes_a_conversation_that_it_still_has_and_reports_the_new_cost(user, host):
    claude = install_claude(user)
    assert not await engine().remembers("one")
    transcript = user.home / ".claude/projects/project/one.jsonl"
    transcript.parent.mkdir(parents=True)
    costs = [json.dumps({"type": "cost-state", "totalCostUSD": usd}) for usd in (0.1, 0.2)]
    transcript.write_text("\n".join([*costs, '{"type": "user"}', '{"type": "cut sh']))
    assert await engine().remembers("one")
    assert not await engine(env={"CLAUDE_CONFIG_DIR": str(user.data)}).remembers("one")

    await run(host, Brief("more", thread="one"))
    assert claude.starts[0]["argv"][-2:] == ["--resume", "one"]
    assert host.recorded(UsageReported) == [UsageReported("claude", 100, 5, 0.05)]


def begins(name):
    message = {"id": name, "content": [], "usage": {"input_tokens": 100, "output_tokens": 1}}
    return cli.emits(type="stream_event", event={"type": "message_start", "message": message})


def answers(name):
    end = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 20}}
    return begins(name) + cli.emits(type="stream_event", event=end)


@pytest.mark.parametrize("then", [cli.hangs(), cli.exits(-signal.SIGKILL)])
async def test_work_that_is_cut_off_reports_its_tokens_and_an_unknown_cost(user, host, then):
    install_claude(user, answers("one"), answers("two"), then)
    with anyio.CancelScope() as scope:
        host.show = lambda update: scope.cancel()
        await run(host)
    assert host.recorded(UsageReported) == [UsageReported("claude", 200, 40, None)]
    assert host.unknown_costs == 1


@pytest.mark.parametrize(
    ("steps", "last", "cost", "unknown"),
    [
        (answers("one"), "user", 0.5, 0),
        (answers("one"), "assistant", None, 1),
        (begins("one"), "user", 0.5, 1),
    ],
)
async def test_a_cost_noted_on_the_way_out_counts_if_nothing_came_after(
    user, host, steps, last, cost, unknown
):
    transcript = user.home / ".claude/projects/project/stand-in.jsonl"
    transcript.parent.mkdir(parents=True)
    transcript.write_text(f'{{"type": "cost-state", "totalCostUSD": 0.5}}\n{{"type": "{last}"}}')
    install_claude(user, steps, cli.exits(1))
    await run(host)
    assert [usage.cost_usd for usage in host.recorded(UsageReported)] == [cost]
    assert host.unknown_costs == unknown


async def test_a_crash_before_any_work_costs_nothing(user, host):
    install_claude(user, cli.exits(-signal.SIGKILL))
    await run(host)
    assert (host.recorded(UsageReported), host.unknown_costs) == ([], 0)


async def test_an_allowed_command_is_tracked_everywhere_and_its_output_declared(user, host):
    host.allow = True
    install_claude(user, cli.uses("Bash", command="make", output="built"), cli.ends())
    await run(host)
    await run(host)
    first, second = host.recorded(ToolStarted)
    assert first.call != second.call
    assert host.asked[0][:2] == ("shell", "make")
    assert host.edited == [(first.call, None), (second.call, None)]
    assert host.sent == [(0, ()), (5, ())] * 2


async def test_output_is_read_while_a_question_is_open(user, host):
    heard = anyio.Event()
    host.show = lambda update: heard.set()

    async def permit(kind, subject, reason=""):
        await heard.wait()
        return True

    host.permit = permit
    steps = cli.asks("Bash", command="ls"), cli.says("meanwhile"), cli.listens(), cli.ends()
    claude = install_claude(user, *steps)
    assert await run(host) == Done()
    assert behaviors(claude) == ["allow"]


@pytest.mark.parametrize(
    "then", [cli.emits(type="control_cancel_request", request_id="ask-toolu_1"), cli.exits(1)]
)
async def test_a_question_that_nobody_awaits_any_more_is_withdrawn(user, host, then):
    async def permit(kind, subject, reason=""):
        await anyio.sleep_forever()

    host.permit = permit
    claude = install_claude(user, cli.asks("Bash", command="ls"), then, cli.ends())
    await run(host)
    assert (claude.answers, host.edited) == ([], [])


async def test_a_retry_is_declared_as_sending_again(user, host):
    install_claude(user, cli.emits(type="system", subtype="api_retry"), cli.ends())
    await run(host, "12345")
    assert host.sent == [(5, ())]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (cli.fails("rate_limit", "Slow down", 429), "rate_limited"),
        (cli.fails("invalid_request", "Prompt is too long", 400), "context"),
        (cli.exits(-signal.SIGKILL), "crashed"),
    ],
)
async def test_declines(user, host, steps, cause):
    install_claude(user, steps)
    ending = await run(host)
    assert isinstance(ending, Declined)
    assert ending.cause == cause
    assert host.recorded(Replied) == []


@pytest.mark.parametrize(
    ("steps", "words", "unreachable"),
    [
        (cli.fails("authentication_failed", "Invalid API key", 401), "/login", False),
        (cli.fails("server_error", "Connection refused"), "Connection refused", True),
        (cli.says("so far") + cli.fails("server_error", "boom", 500), "boom", False),
        (cli.ends(subtype="error_max_turns", errors=["Too many turns"]), "Too many turns", False),
        (cli.exits(3, "x" * 200_000 + "unknown option"), "unknown option", False),
        (cli.exits(0), "exited with code 0", False),
        (cli.prints("Welcome!") + cli.hangs(), "cannot read", False),
    ],
)
async def test_failures(user, host, steps, words, unreachable):
    install_claude(user, steps)
    ending = await run(host)
    assert isinstance(ending, Failed)
    assert words in ending.message
    assert len(ending.message) < 3000
    assert ending.unreachable == unreachable


async def test_an_oversized_frame_is_refused(user, host, monkeypatch):
    monkeypatch.setattr("sayso.wire.framing.MAX_FRAME_BYTES", 1000)
    install_claude(user, cli.says("x" * 500_000), cli.ends())
    assert "a frame of more than 1.0 kB" in (await run(host)).message


async def test_cancelling_ends_the_process_before_its_edits_stop_being_tracked(user, host):
    running = []

    @asynccontextmanager
    async def editing(call, paths=None, command=None):
        try:
            yield
        finally:
            running.append(is_running(claude.starts[0]["pid"]))

    steps = cli.asks("Write", file_path="a"), cli.listens("other"), cli.hangs()
    claude = install_claude(user, *steps)
    with anyio.CancelScope() as scope:
        host.record_edits, host.show = editing, lambda update: scope.cancel()
        await run(host)
    assert scope.cancelled_caught
    assert running == [False]
    with anyio.fail_after(20):  # an orphan counts as running until init has reaped it
        while is_running(claude.children[0]):
            await anyio.sleep(0.01)
