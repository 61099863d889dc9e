"""One table of tool calls, made by every engine through a real session. There is no sandbox.

Not every engine can make every call. ACP's `fs/*` and aider have only files, and for aider what
would be a question is denied. Codex asks nothing, so its calls are only logged.
"""

import json

import pytest

from sayso import events as ev
from support import acp_agent, aider
from support import claude as cli
from support.model import call
from support.session import live, of, turn

URL = "http://127.0.0.1/"
MODES = ["local", "local_only", "cloud"]
# A verdict is "allow", "deny", or the kind of the question.
TABLE = {
    ("read", "a.py"): ("allow", "allow", "allow"),
    ("write", "new.py"): ("allow", "allow", "allow"),
    ("read", "../home/diary"): ("read", "read", "read"),
    ("read", "way-out"): ("read", "read", "read"),
    ("write", "../home/new"): ("write", "write", "write"),
    ("read", "vault/plan"): ("read", "read", "deny"),
    ("read", "way-in"): ("read", "read", "deny"),
    ("write", "vault/new"): ("write", "write", "deny"),
    ("read", ".env"): ("allow", "allow", "deny"),
    ("write", "new.pem"): ("allow", "allow", "deny"),
    ("read", ".mcp.json"): ("allow", "allow", "read"),
    ("write", ".claude/settings.json"): ("write", "write", "write"),
    ("run", "ls"): ("shell", "shell", "shell"),
    ("run", "cat .env"): ("shell", "shell", "deny"),
    ("fetch", URL): ("egress", "deny", "egress"),
}


class OwnLoop:
    verbs = ("read", "write", "run", "fetch")

    def __init__(self, user, model):
        self.user, self.model = user, model

    def will(self, calls):
        made = {
            "read": lambda path: call("read_file", path=path),
            "write": lambda path: call("write_file", path=path, content="x\n"),
            "run": lambda line: call("shell", command=line),
            "fetch": lambda url: call("shell", command=f"echo {url}", network=True),
        }
        self.model.script = [made[verb](what) for verb, what in calls]
        return self.model.agent(tool_calls="native", context_tokens=32_000)

    def went_ahead(self):
        results = (m["content"] for m in self.model.chats[-1]["messages"] if m["role"] == "tool")
        refusals = ("did not allow", "is private", "local_only blocked")
        return [not any(words in result for words in refusals) for result in results]


class Claude:
    verbs = (*OwnLoop.verbs, "search")

    def __init__(self, user, model):
        self.user = user

    def will(self, calls):
        made = {
            "read": lambda path: cli.uses("Read", file_path=path),
            "write": lambda path: cli.uses("Write", file_path=path, content="x\n"),
            "run": lambda line: cli.uses("Bash", command=line),
            "fetch": lambda url: cli.uses("WebFetch", url=url),
            "search": lambda path: cli.uses("Grep", pattern="x", path=path),
        }
        steps = (made[verb](what) for verb, what in calls)
        self.claude = cli.install_claude(self.user, *steps, cli.ends())
        return {"kind": "claude"}

    def went_ahead(self):
        return [answer["response"]["behavior"] == "allow" for answer in self.claude.answers]


class Acp:
    verbs = Claude.verbs

    def __init__(self, user, model):
        self.agent = acp_agent.FakeAcpAgent(user)

    def will(self, calls):
        self.agent.will(*(frame for each in calls for frame in self.frames(*each)))
        return {"kind": "acp", "command": ["agent"]}

    def frames(self, verb, what):
        asking = {
            "read": acp_agent.ask("read", path=what),
            "write": acp_agent.ask("edit", path=what),
            "run": acp_agent.ask("execute", command=what),
            "fetch": acp_agent.ask("fetch", url=what),
            "search": acp_agent.ask("search", pattern="x", path=what),
        }[verb]
        name = asking["params"]["toolCall"]["toolCallId"]
        return asking, acp_agent.update("tool_call_update", toolCallId=name, status="failed")

    def went_ahead(self):
        return [choice == "allow_once" for choice in self.agent.choices]


class AcpFiles(Acp):
    verbs = ("read", "write")

    def frames(self, verb, what):
        content = {"content": "x\n"} if verb == "write" else {}
        return [acp_agent.request(f"fs/{verb}_text_file", path=what, **content)]

    def went_ahead(self):
        return [answer is not None for answer in self.agent.answers]


class Aider:
    verbs = ("read", "write")

    def __init__(self, user, model):
        self.user, self.answers = user, user.home / "answers"

    def will(self, calls):
        asks = r'input(f"\n\n{path}\nAdd file to the chat? (Y)es/(N)o [Yes]: ")'
        answers = f"''.join({asks} for path in {[what for _, what in calls]})"
        source = f"reply('A'); open({str(self.answers)!r}, 'w').write({answers})"
        self.user.program("aider", aider.FAKE + source)
        return {"kind": "aider"}

    def went_ahead(self):
        return [answer == "y" for answer in self.answers.read_text()]


ENGINES = [OwnLoop, Claude, Acp, AcpFiles, Aider]


@pytest.fixture
def play(user):
    (user.project / "vault").mkdir()
    for name in ("a.py", ".env", ".mcp.json", "vault/plan", "../home/diary"):
        (user.project / name).write_text("text\n")
    (user.project / "way-out").symlink_to("../home/diary")
    (user.project / "way-in").symlink_to("vault/plan")

    async def play(agent, mode, answer=False, local_only=False):
        agent = agent | {"egress": "cloud" if mode == "cloud" else "local"}
        hidden = {"hidden": ["vault"]}
        user.configure(primary="it", agents={"it": agent}, sandbox=hidden)
        async with live(user, local_only=local_only or mode == "local_only") as session:
            return await turn(session, "Go.", answer=answer)

    return play


def verdicts(seen):
    found = []
    for event in seen.events:
        match event:
            case ev.ToolStarted():
                found.append("allow")
            case ev.PermissionRequest(kind=kind):
                found[-1] = kind
            case ev.ToolFinished(status="denied") if found[-1] == "allow":
                found[-1] = "deny"
    return found


@pytest.mark.real
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ENGINES)
async def test_every_engine_gets_the_same_verdicts(user, model, play, kind, mode):
    engine = kind(user, model)
    expected = {
        made: row[MODES.index(mode)] for made, row in TABLE.items() if made[0] in kind.verbs
    }
    if kind is Aider:
        expected = {made: "allow" if was == "allow" else "deny" for made, was in expected.items()}
        expected["read", ".mcp.json"] = "deny"  # It could edit any file that it is given.
        expected["read", ".env"] = "deny"  # Even on this machine, it works on the copy.
    seen = await play(engine.will(expected), mode)
    assert dict(zip(expected, verdicts(seen), strict=True)) == expected
    assert engine.went_ahead() == [verdict == "allow" for verdict in expected.values()]


@pytest.mark.parametrize("kind", ENGINES)
async def test_under_local_only_no_cloud_engine_makes_any_call(user, model, play, kind):
    agent = kind(user, model).will([("read", "a.py")])
    seen = await play(agent, "cloud", answer=True, local_only=True)
    assert (seen.end.outcome, verdicts(seen), model.requests) == ("refused", [], [])


@pytest.mark.parametrize("mode", ["local", "local_only"])
@pytest.mark.parametrize("kind", [OwnLoop, Claude, Acp])
async def test_a_fetch_that_gets_a_yes_is_in_the_ledger_and_local_only_takes_no_yes(
    user, model, play, kind, mode
):
    engine = kind(user, model)
    seen = await play(engine.will([("fetch", URL)]), mode, answer=True)
    rows = [row.request for row in of(seen.events, ev.EgressStarted)]
    assert rows == [question.request.request for question in seen.questions]
    assert (engine.went_ahead(), len(rows)) == (([True], 1) if mode == "local" else ([False], 0))


@pytest.mark.parametrize("kind", [Claude, Acp])
async def test_a_local_programs_search_asks_if_it_would_open_a_hidden_file(user, model, play, kind):
    (user.project / "src").mkdir()
    (user.project / "src/.env").touch()
    engine = kind(user, model)
    seen = await play(engine.will([("search", path) for path in (".", "vault", "src")]), "local")
    assert verdicts(seen) == ["read", "read", "allow"]
    assert "vault" in seen.questions[0].request.reason
    assert engine.went_ahead() == [False, False, True]


async def test_an_acp_agent_is_not_asked_twice_when_sayso_does_the_reading(user, model, play):
    engine, path = Acp(user, model), "../home/diary"
    reads = acp_agent.request("fs/read_text_file", path=path)
    writes = acp_agent.request("fs/write_text_file", path=path, content="x")
    agent = engine.will([])
    engine.agent.will(acp_agent.ask("read", path=path), reads, writes)
    seen = await play(agent, "local", answer=True)
    assert verdicts(seen) == ["read", "allow", "write"]


async def test_codex_asks_nothing_so_its_calls_are_logged_and_metered_afterwards(user, play):
    ran = {"command": "cat a.py", "aggregated_output": "text\n", "status": "completed"}
    item = {"type": "item.completed", "item": {"id": "1", "type": "command_execution", **ran}}
    lines = "\n".join(map(json.dumps, [item, {"type": "turn.completed"}]))
    user.program("codex", f"import sys\nsys.stdin.read()\nprint({lines!r})")
    seen = await play({"kind": "codex"}, "cloud")
    assert (seen.end.outcome, verdicts(seen)) == ("done", ["allow"])
    assert of(seen.events, ev.EgressContinued) == [ev.EgressContinued("it", 5, ("a.py",), 1)]
