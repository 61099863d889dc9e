"""The Messages and Responses APIs of a real llama.cpp and a real Ollama, with a tiny model."""

import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2
import pytest

from sayso.config import OpenAIAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.engines import engine_for
from sayso.events import Asked, Delta, Replied, Said, UsageReported, Used
from support.host import RecordingHost, run_engine
from support.http import free_port

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"
READ = Used("agent", "abc123XYZ", "read_file", "a.txt", '{"path":"a.txt"}', "Nothing much.")
MODELFILE = """\
FROM {gguf}
PARAMETER num_thread 1
TEMPLATE \"\"\"{{{{ if .Tools }}}}{{{{ end }}}}{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
\"\"\"
"""


@contextmanager
def serving(user, argv, url):
    log = user.home / "server.log"
    with log.open("w") as f, subprocess.Popen(argv, env=user.env, stdout=f, stderr=f) as server:
        try:
            while True:
                assert server.poll() is None, log.read_text()
                with suppress(httpx2.TransportError):
                    if httpx2.get(f"{url}/models").is_success:
                        break
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


@pytest.fixture(params=["llama.cpp", "Ollama"])
def url(request, user, program):
    port, gguf = free_port(), program("tiny.gguf")
    url = f"http://127.0.0.1:{port}/v1"
    if request.param == "llama.cpp":
        argv = [program("llama/bin/llama-server"), "--model", gguf, "--jinja", "--threads", "1"]
        with serving(user, [*argv, "--port", str(port), "--ctx-size", "4096"], url):
            yield url
        return
    ollama, file = program("ollama/bin/ollama"), user.home / "Modelfile"
    user.env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    file.write_text(MODELFILE.format(gguf=gguf))
    with serving(user, [ollama, "serve"], url):
        argv = [ollama, "create", "tiny", "--file", file]
        subprocess.run(argv, env=user.env, check=True, capture_output=True)
        yield url


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_it_takes_tools_and_past_calls_and_streams_its_answer(user, url, api):
    host = RecordingHost(user.project)
    settings = {"tool_calls": "native", "temperature": 0, "reply_tokens": 60}
    engine = engine_for("agent", OpenAIAgent(url=url, model="tiny", api=api, **settings), host.root)
    brief = Brief(QUESTION, (Asked("Read a.txt."), READ, Said("It says nothing much.")))
    assert await run_engine(engine, brief, host) == Done()
    assert "Paris" in host.recorded(Replied)[-1].text
    assert len([update for update in host.shown if isinstance(update, Delta)]) > 1
    [usage] = host.recorded(UsageReported)
    assert (usage.input_tokens > 50, usage.output_tokens > 1, usage.cost_usd) == (True, True, None)
