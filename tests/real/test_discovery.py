"""Real Ollama and llama.cpp on their usual ports, which are free in the tests' own network."""

import socket
import subprocess
import time
from contextlib import contextmanager

import httpx2
import pytest

from sayso.config import OpenAIAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.engines import engine_for
from sayso.engines.discovery import discover
from sayso.events import Asked, Compacted, Said, Used, Warned
from support.host import RecordingHost, run_engine

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"

# The tiny model's own template has no tools, and both servers judge a model by its template.
# Each gets one thread, since several would crawl while other tests hold the cores.
MODELFILE = """\
FROM {gguf}
PARAMETER temperature 0
PARAMETER num_predict 120
PARAMETER num_thread 1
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


def test_ollama_loads_the_model_with_the_window_that_doctor_shows(user, create):
    create("handy", GO_TOOLS)
    user.env["OLLAMA_HOST"] = "0.0.0.0"
    run = user.run("run", QUESTION)
    assert "from Ollama at http://0.0.0.0:11434/v1" in run.stderr
    [loaded] = httpx2.get("http://127.0.0.1:11434/api/ps", timeout=None).json()["models"]
    assert loaded["context_length"] == 8192  # All that the tiny model was trained for.
    report = user.run("doctor").stdout
    assert "Window: 8,192 tokens" in report
    assert "Ollama runs it on the CPU" in report


async def test_ollama_takes_past_calls_and_says_when_they_overflow(user, create):
    create("handy", GO_TOOLS)
    used = Used("local", "c", "read_file", "a", '{"path":"a"}', "text", reasoned=True)
    history = Asked("qz xj " * 600), used, Said("It is read.")
    agent = OpenAIAgent(url="http://127.0.0.1:11434/v1", model="handy", context_tokens=2048)
    engine, host = engine_for("local", agent, user.project), RecordingHost(user.project)
    assert await run_engine(engine, Brief(QUESTION, history), host) == Done()
    assert (len(host.recorded(Compacted)), host.recorded(Warned)) == (1, [])


def test_llama_cpps_router_is_found_on_its_new_port(user, program, serving):
    (models := user.home / "models").mkdir()
    (models / "tiny.gguf").symlink_to(program("tiny.gguf"))
    server = [9931, "/health", "llama/bin/llama-server", "--port", "9931", "--models-dir", models]
    server += ["--ctx-size", "2048", "--temp", "0", "--n-predict", "20", "--threads", "1"]
    (template := user.home / "tools.jinja").write_text(JINJA_TOOLS)
    with serving(*server, "--chat-template-file", template):
        assert "Window: not known" in user.run("doctor").stdout
        assert "Using tiny from llama.cpp" in user.run("run", QUESTION).stderr
        assert "Window: 2,048 tokens" in user.run("doctor").stdout
    assert any(event["type"] == "replied" for event in user.events())


async def test_llama_server_is_picked_only_if_its_template_has_tools(user, program, serving):
    server = [8080, "/health", "llama/bin/llama-server", "--model", program("tiny.gguf"), "--jinja"]
    server += ["--ctx-size", "4096", "--temp", "0", "--n-predict", "120", "--threads", "1"]
    with serving(*server):
        assert await discover([8080]) is None
    with serving(*server, "--chat-template", JINJA_TOOLS):
        run = user.run("run", QUESTION)
    assert "Using tiny.gguf from llama.cpp at http://127.0.0.1:8080/v1" in run.stderr
    assert "Paris" in run.stdout, run.stderr
