import socket

import pytest

from sayso.config import find_home
from sayso.tools.doctor.setup import examine
from support.claude import install_claude
from support.http import Response
from support.mcp import FakeMcp
from support.ollama import END, FakeOllama
from support.session import script

pytestmark = pytest.mark.real


@pytest.fixture
def local(model):
    model.routes["/v1/models"] = {"data": [{"id": "fake:latest"}]}
    return model.agent()


@pytest.fixture
def down():
    """An agent at a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}/v1"
        yield {"kind": "openai", "url": url, "model": "fake"}


@pytest.fixture
def doctor(user):
    async def doctor(**settings):
        if settings:
            user.configure(**settings)
        report = await examine(find_home(), user.project)
        assert all(finding.fix for finding in report.findings if finding.status != "ok")
        return report, {f"{f.topic} {f.name}".strip(): f for f in report.findings}

    return doctor


async def test_the_default_claude_will_be_asked_about(doctor, user, model, local):
    claude = install_claude(user)
    report, found = await doctor(agents={"local": local})
    assert report.ok
    assert (found["agent local"].status, found["agent local"].agent.egress) == ("ok", "local")
    assert found["agent claude"].agent.consent == {"escalation": "ask", "rule": "ask"}
    assert found["agent claude"].agent.available
    assert all("--version" in start["argv"] for start in claude.starts)
    assert model.chats == []


@pytest.mark.parametrize(
    ("extra", "settings", "consent"),
    [
        ({}, {}, {"escalation": "config", "rule": "ask"}),
        ({"consent": "ask"}, {}, {"escalation": "ask", "rule": "ask"}),
        ({}, {"local_only": True}, {"escalation": "blocked", "rule": "blocked"}),
    ],
)
async def test_a_cloud_agent_gets_no_request(doctor, local, cloud, extra, settings, consent):
    agents = {"local": local, "big": cloud.agent(egress="cloud", **extra)}
    report, found = await doctor(agents=agents, escalation_agent="big", **settings)
    assert report.ok
    assert found["agent big"].agent.consent == consent
    assert found["agent claude"].status == "ok"  # Not installed, but nothing leads to it.
    assert ("standing grant" in str(report)) == (consent["escalation"] == "config")
    assert cloud.requests == []


async def test_a_loopback_agent_that_forwards_is_cloud_with_no_grant(doctor, cloud):
    _, found = await doctor(agents={"local": cloud.agent(model="big:cloud")})
    facts = found["agent local"].agent
    assert (facts.egress, facts.consent["primary"]) == ("cloud", "ask")
    assert "Ollama cloud model" in facts.why
    assert cloud.requests == []


async def test_a_primary_that_is_down_is_an_error_unless_another_takes_over(doctor, user, down):
    install_claude(user)
    report, found = await doctor(agents={"local": down})
    assert not report.ok
    assert "Start the server" in found["agent local"].fix
    report, _ = await doctor(agents={"local": down}, escalation_agent="claude")
    assert report.ok
    assert "fall back to claude: a standing grant" in str(report)


@pytest.mark.parametrize(
    ("routes", "status", "fix"),
    [
        ({"/": Response(200, "Ollama is running")}, "error", "ollama pull fake"),
        ({"/props": {"total_slots": 1}}, "ok", ""),
        ({}, "warning", "Set `model`"),
        ({"/v1/models": Response(401, "no")}, "error", "api_key_env"),
        ({"/v1/models": Response(503, "loading")}, "warning", "loading"),
    ],
)
async def test_a_server_without_the_model(doctor, model, routes, status, fix):
    model.routes = {"/v1/models": {"data": [{"id": "other"}]}, **routes}
    _, found = await doctor(agents={"local": model.agent(egress="local")})
    assert found["agent local"].status == status
    assert fix in found["agent local"].fix


async def test_a_repository_that_blocks_the_primary_is_an_error(doctor, user, cloud):
    (user.project / ".sayso.toml").write_text("local_only = true")
    report, found = await doctor(agents={"local": cloud.agent(egress="cloud")})
    assert not report.ok
    assert "local_only" in found["agent local"].fix


async def test_a_rule_shows_each_step(doctor, cloud):
    agents = {"local": script("true"), "big": cloud.agent(egress="cloud")}
    rule = {"task": "fix", "escalation_chain": ["ghost", "claude", "big"], "check": "make"}
    report, found = await doctor(agents=agents, escalation_agent="big", rules=[rule])
    assert (report.ok, found["rule fix"].status) == (True, "warning")
    assert found["rule fix"].summary == (
        "local (needs no question), then ghost (skipped: not an agent),"
        " then claude (skipped: unavailable), then big (will be asked about)"
    )


async def test_a_rule_shows_its_adviser(doctor, cloud):
    agents = {"local": script("true"), "big": cloud.agent(egress="cloud")}
    _, found = await doctor(agents=agents, rules=[{"task": "fix", "consult": "big"}])
    assert found["rule fix"].summary.startswith(
        "local (needs no question), then advice from big (will be asked about)"
    )


async def test_only_a_local_mcp_server_is_started(doctor, user, local):
    notes, web = FakeMcp(user), FakeMcp(user, "web")
    servers = {
        "notes": notes.settings(egress="local"),
        "web": web.settings(),
        "gone": {"command": ["gone"]},
        "dies": {"command": ["sh", "-c", "exit 1"], "egress": "local"},
    }
    report, found = await doctor(agents={"local": local}, mcp=servers)
    assert report.ok
    assert [found[f"mcp {name}"].status for name in servers] == ["ok", "ok", "warning", "warning"]
    assert "has 1 tool" in found["mcp notes"].details[0]
    assert web.heard == []


async def test_telegram_is_not_contacted_and_no_token_is_shown(doctor, local, cloud, monkeypatch):
    telegram = {"user_id": 7, "api_url": cloud.origin}
    report, found = await doctor(agents={"local": local}, telegram=telegram)
    assert report.ok
    assert "SAYSO_TELEGRAM_TOKEN is not set" in found["telegram"].fix
    monkeypatch.setenv("SAYSO_TELEGRAM_TOKEN", "123:dummy")
    report, found = await doctor()
    assert found["telegram"].status == "ok"
    assert "dummy" not in repr(report)
    assert cloud.requests == []


async def test_a_data_folder_that_cannot_be_written_is_an_error(doctor, user, local):
    (user.data / "sessions").write_text("a file")
    report, found = await doctor(agents={"local": local})
    assert (report.ok, found["data"].status) == (False, "error")


async def test_with_no_config_it_says_how_to_start_and_writes_nothing(doctor, user):
    report, found = await doctor()
    assert not report.ok
    assert "sayso init" in found["config"].fix
    assert "sayso init --download" in found["agent local"].fix
    assert found["sandbox"].status == "warning"
    assert list(user.data.iterdir()) == []


async def test_text_from_a_file_stays_text(doctor, model):
    report, _ = await doctor(agents={"local": model.agent(model="a\x1b[2J\nok       forged")})
    assert "\x1b" not in str(report)
    assert "\nok       forged" not in str(report)


def test_the_command_reports_a_bad_config_and_exits_1(user):
    user.configure(primry="local")
    ran = user.run("doctor")
    assert (ran.returncode, ran.stderr) == (1, "")
    assert "primry" in ran.stdout
    user.configure(agents={"local": script("true")})
    assert user.json("doctor")["ok"] is True


@pytest.mark.parametrize(
    ("served", "setting", "window", "fix"),
    [
        (32_768, None, 32_768, ""),
        (4096, None, 4096, "--ctx-size 16384"),
        (16_384, 32_768, 16_384, "--ctx-size 32768"),
        (32_768, 2048, 2048, "Raise `context_tokens`"),
    ],
)
async def test_the_real_window_is_shown(doctor, model, local, served, setting, window, fix):
    model.routes["/props"] = {"default_generation_settings": {"n_ctx": served}}
    report, found = await doctor(
        agents={"local": local | ({"context_tokens": setting} if setting else {})}
    )
    finding = found["agent local"]
    assert (finding.agent.window, finding.status) == (window, "warning" if fix else "ok")
    assert f"Window: {window:,} tokens" in str(report)
    assert fix in finding.fix


async def test_an_unknown_window_is_said_to_be_so(doctor, local):
    report, found = await doctor(agents={"local": local})
    assert (found["agent local"].agent.window, "Window: not known" in str(report)) == (None, True)


@pytest.mark.parametrize(("own_api", "window"), [([[END]], 16_384), ([], 4096)])
async def test_ollamas_window_is_the_one_that_a_turn_would_get(doctor, own_api, window):
    with FakeOllama() as ollama:
        ollama.lines = own_api
        ollama.load(4096, size_vram=0)
        report, found = await doctor(agents={"local": ollama.agent(context_tokens=16_384)})
    assert found["agent local"].agent.window == window
    assert ("OLLAMA_CONTEXT_LENGTH=16384" in str(report)) == (not own_api)
    assert "For GPU speed" in str(report)
    assert ollama.native == ollama.chats == []


@pytest.mark.parametrize("device", ["CPU", "GPU"])
async def test_an_embedded_model_is_told_how_to_get_a_gpu(doctor, user, monkeypatch, device):
    (user.home / "m.gguf").touch()
    (user.home / "xllamacpp.py").write_text(
        "from types import SimpleNamespace\n"
        f"def get_device_info(): return [{{'type': SimpleNamespace(name='{device}')}}]"
    )
    monkeypatch.setenv("PYTHONPATH", str(user.home))
    agent = {"kind": "embedded", "model": str(user.home / "m.gguf")}
    report, found = await doctor(agents={"local": agent})
    assert (found["agent local"].status, found["agent local"].agent.window) == ("ok", 16_384)
    assert ("For GPU speed" in str(report)) == (device == "CPU")
