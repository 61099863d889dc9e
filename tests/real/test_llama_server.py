"""A real llama.cpp server with a real, tiny model."""

import socket
import subprocess
import time

import pytest

from sayso.config import OpenAIAgent
from sayso.core.endings import Done
from sayso.engines import engine_for
from sayso.events import Delta, Replied
from support.host import RecordingHost, run_engine
from support.http import free_port

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"


@pytest.fixture
def url(user, program):
    port = free_port()
    argv = [program("llama/bin/llama-server"), "--model", program("tiny.gguf"), "--jinja"]
    argv += ["--port", str(port), "--ctx-size", "4096", "--temp", "0", "--n-predict", "200"]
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
    engine = engine_for("local", OpenAIAgent(url=url, model="tiny"))
    await engine.inspect()
    assert await run_engine(engine, QUESTION, host) == Done()
    pieces = [update.text for update in host.shown if isinstance(update, Delta)]
    assert len(pieces) > 1
    assert "".join(pieces).strip() == host.recorded(Replied)[-1].text.strip()
