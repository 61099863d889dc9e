"""A real llama.cpp server with a real, tiny model."""

import socket
import subprocess
import time

import pytest

from sayso.config import OpenAIAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.engines import engine_for
from sayso.events import Asked, Compacted, Delta, Replied, Said, UsageReported
from support.host import RecordingHost, run_engine
from support.http import free_port

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"


@pytest.fixture
def url(user, program):
    port = free_port()
    argv = [program("llama/bin/llama-server"), "--model", program("tiny.gguf"), "--jinja"]
    argv += ["--port", str(port), "--ctx-size", "2048", "--temp", "0", "--n-predict", "200"]
    argv += ["--threads", "1"]  # Several would crawl while other tests hold the cores.
    log = user.home / "llama.log"
    with log.open("w") as file, subprocess.Popen(argv, env=user.env, stderr=file) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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
