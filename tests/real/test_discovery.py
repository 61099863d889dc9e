"""Real Ollama and llama.cpp on their usual ports, which are free in the tests' own network."""

import socket
import subprocess
import time
from contextlib import contextmanager

import httpx2
import pytest

from sayso.engines.discovery import discover

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"

# The tiny model's own template has no tools, and both servers judge a model by its template.
# Ollama's /v1 ignores a model's own temperature, so it takes top_k to make the answer repeatable.
MODELFILE = """\
FROM {gguf}
PARAMETER top_k 1
PARAMETER num_predict 120
PARAMETER stop <|im_end|>
PARAMETER stop .
TEMPLATE \"\"\"{tools}{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
\"\"\"
"""
GO_TOOLS = "{{ range .Tools }}{{ .Function.Name }} {{ end }}"
JINJA_TOOLS = """\
{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture
def serving(user, program):
    del user.env["SAYSO_DISCOVER"]

    @contextmanager
    def serving(port, ready, path, *args):
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", port)), f"port {port} is another program's"
        log, argv = user.home / "server.log", [program(path), *args]
        env = user.env | {"OLLAMA_NO_CLOUD": "1"}
        with log.open("w") as f, subprocess.Popen(argv, env=env, stdout=f, stderr=f) as server:
            try:
                while not answers(f"http://127.0.0.1:{port}{ready}"):
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.1)
                yield
            finally:
                server.terminate()

    return serving


@pytest.fixture
def create(user, program, serving):
    """Add a model to a running Ollama."""

    def create(name, tools=""):
        file = user.home / "Modelfile"
        file.write_text(MODELFILE.format(gguf=program("tiny.gguf"), tools=tools))
        argv = [program("ollama/bin/ollama"), "create", name, "--file", file]
        subprocess.run(argv, env=user.env, check=True, capture_output=True)

    with serving(11434, "/api/tags", "ollama/bin/ollama", "serve"):
        yield create


def answers(url):
    try:
        return httpx2.get(url).is_success
    except httpx2.TransportError:
        return False


def test_with_no_config_it_picks_ollamas_model_with_tools_and_answers(user, create):
    create("handy", GO_TOOLS)
    create("plain")
    run = user.run("run", QUESTION)
    assert run.returncode == 0, run.stderr
    assert "Using handy:latest from Ollama at http://127.0.0.1:11434/v1" in run.stderr
    assert "Paris" in run.stdout
    [usage] = [event for event in user.events() if event["type"] == "usage_reported"]
    assert usage["output_tokens"] > 0
    assert user.json("replay", "ledger") == []


def test_a_configured_ollama_model_that_rejects_tools_still_answers(user, create):
    create("plain")
    url = "http://127.0.0.1:11434/v1"
    user.configure(agents={"local": {"kind": "openai", "url": url, "model": "plain"}})
    run = user.run("run", QUESTION)
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip()  # Tools described in the prompt distract so small a model.


async def test_llama_server_is_picked_only_if_its_template_has_tools(user, program, serving):
    server = [8080, "/health", "llama/bin/llama-server", "--model", program("tiny.gguf"), "--jinja"]
    server += ["--ctx-size", "4096", "--temp", "0", "--n-predict", "120"]
    with serving(*server):
        assert await discover([8080]) is None
    with serving(*server, "--chat-template", JINJA_TOOLS):
        run = user.run("run", QUESTION)
    assert "Using tiny.gguf from llama.cpp at http://127.0.0.1:8080/v1" in run.stderr
    assert "Paris" in run.stdout, run.stderr
