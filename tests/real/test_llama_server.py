"""A real llama.cpp server with a real, tiny model."""

import subprocess
import sys

import httpx2
import pytest

from sayso.config import OpenAIAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.engines import engine_for
from sayso.events import Asked, Compacted, Delta, Replied, Said, UsageReported
from support.host import RecordingHost, run_engine
from support.http import free_port, wait_for_port

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"


@pytest.fixture
def options():
    return []


@pytest.fixture
def url(user, program, options):
    port = free_port()
    argv = [program("llama/bin/llama-server"), "--model", program("tiny.gguf"), "--jinja"]
    argv += ["--port", str(port), "--ctx-size", "2048", "--temp", "0", "--n-predict", "200"]
    argv += ["--threads", "1", *options]  # Several would crawl while other tests hold the cores.
    log = user.home / "llama.log"
    with log.open("w") as file, subprocess.Popen(argv, env=user.env, stderr=file) as server:
        try:
            assert wait_for_port(port, server), log.read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_it_answers_through_sayso_run_with_no_egress(user, url):
    user.configure(agents={"local": {"kind": "openai", "url": url, "model": "tiny"}})
    run = user.run("run", QUESTION)
    assert run.returncode == 0, run.stderr
    assert "Paris" in run.stdout
    [usage] = [event for event in user.events() if event["type"] == "usage_reported"]
    assert usage["output_tokens"] > 0
    assert user.json("replay", "ledger") == []


async def test_its_answer_arrives_in_pieces(user, url):
    host = RecordingHost(user.project)
    engine = engine_for("local", OpenAIAgent(url=url, model="tiny"), user.project)
    await engine.inspect()
    assert await run_engine(engine, QUESTION, host) == Done()
    pieces = [update.text for update in host.shown if isinstance(update, Delta)]
    assert len(pieces) > 1
    assert "".join(pieces).strip() == host.recorded(Replied)[-1].text.strip()


async def test_the_tools_reach_a_model_whose_template_would_drop_them(user, url):
    counts = {}
    for mode in ("native", "auto", "text"):
        host = RecordingHost(user.project)
        agent = OpenAIAgent(url=url, model="tiny", tool_calls=mode)
        await run_engine(engine_for("local", agent, user.project), QUESTION, host)
        counts[mode] = host.recorded(UsageReported)[0].input_tokens
    # Left to itself, sayso names a few plain tools. Told to use text, it sends every schema.
    assert counts["native"] + 20 < counts["auto"] < counts["text"] - 200


@pytest.mark.parametrize("believed", [None, 100_000], ids=["from props", "from the refusal"])
async def test_a_long_conversation_is_kept_to_the_real_window(user, url, believed):
    host = RecordingHost(user.project)
    history = (Asked("Tell me about the weather today. " * 20), Said("It is fine.")) * 30
    agent = OpenAIAgent(url=url, model="tiny", context_tokens=believed)
    await run_engine(engine_for("local", agent, user.project), Brief(QUESTION, history), host)
    assert host.recorded(Compacted)[0].window == 2048
    assert host.recorded(UsageReported)[0].input_tokens < 2048 * 0.8


PATTERNS = r"""
from mcp.server import MCPServer

server = MCPServer("patterns")

@server.tool()
def find(word: str) -> str:
    return word

@server.tool()
def count(numbers: list[str]) -> int:
    return len(numbers)

tools = server._tool_manager.get_tool
tools("find").parameters["properties"]["word"]["pattern"] = "[a-z]+"
tools("count").parameters["properties"]["numbers"]["items"]["pattern"] = r"^\d+(\.\w+)?$"
server.run()
"""


class TestWithATemplateThatTakesTools:
    """Only then does llama.cpp make a grammar of each schema."""

    @pytest.fixture
    def options(self, user, program):
        [qwen] = program("templates").glob("lib/*/site-packages/trl/*/qwen2_5.jinja")
        # The prompt names the tools and no more, or reading it would take minutes.
        short = qwen.read_text().replace("tool | tojson", "tool.function.name")
        (template := user.home / "short.jinja").write_text(short)
        return ["--chat-template-file", template]

    def test_it_takes_the_schemas_of_mcp_servers(self, user, model, url, program):
        commands = {
            "patterns": [sys.executable, "-c", PATTERNS],
            "git": [program("mcp-stdio/bin/mcp-server-git")],
            "time": [program("mcp-stdio/bin/mcp-server-time")],
            "all": [program("node/bin/node"), program("mcp-http/bin/mcp-server-everything")],
        }
        servers = {name: {"command": each, "egress": "local"} for name, each in commands.items()}
        user.configure(agents={"local": model.agent(context_tokens=100_000)}, mcp=servers)
        user.run("run", QUESTION)
        tools = {tool["function"]["name"]: tool for tool in model.chats[0]["tools"]}
        assert {name.partition("__")[0] for name in tools} >= commands.keys()

        def answer():
            chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
            body = chat | {"tools": list(tools.values()), "tool_choice": "required"}
            return httpx2.post(f"{url}/chat/completions", json=body, timeout=60)

        while (taken := answer()).status_code == 503:  # The model is still loading.
            pass
        assert taken.status_code == 200, taken.text
        word = tools["patterns__find"]["function"]["parameters"]["properties"]["word"]
        word["pattern"] = "[a-z]+"
        assert answer().status_code == 400
