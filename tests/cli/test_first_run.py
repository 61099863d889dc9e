import pexpect
import pytest

from sayso.cli.setup import initialise
from sayso.config import EmbeddedAgent, find_home, load_config
from sayso.events import SaysoError
from support.hub import DEFAULT, FakeHub

pytestmark = pytest.mark.real


@pytest.fixture
def hub(user):
    with FakeHub({DEFAULT.file: b"not a model", "other-Q8_0.gguf": b""}) as hub:
        user.env["HF_ENDPOINT"] = hub.origin
        yield hub


def load(user):
    return load_config(find_home().config, user.project)


def test_unattended_the_named_command_is_all_that_contacts_the_hub(user, hub):
    assert "sayso init --download" in user.json("run", "hi")["message"]
    assert hub.requests == []

    assert user.run("init", "--download").returncode == 0
    assert hub.downloads == [DEFAULT.file]
    assert all(DEFAULT.revision in request.path for request in hub.requests)
    assert load(user).settings.agents["local"] == EmbeddedAgent()
    assert load(user).policy.implicit

    hub.requests.clear()
    result = user.json("run", "hi")
    assert result["outcome"] == "error"
    assert "whole GGUF file" in result["message"]
    assert hub.requests == []


def test_on_a_terminal_enter_downloads_nothing(user, hub):
    terminal = user.terminal("run", "hi")
    terminal.expect(r"2\.7 GB.*\[y/N\]")
    terminal.sendline("")
    terminal.expect("sayso init --download")
    terminal.expect(pexpect.EOF)
    assert hub.requests == []


def test_on_a_terminal_init_asks_about_the_download_and_about_claude(user, hub):
    terminal = user.terminal("init")
    terminal.expect(r"2\.7 GB.*\[y/N\]")
    assert hub.requests == []
    terminal.sendline("y")
    terminal.expect("100%")
    terminal.expect(r"without asking\? \[y/N\]")
    terminal.sendline("")
    terminal.expect(pexpect.EOF)
    assert hub.downloads == [DEFAULT.file]
    assert load(user).policy.implicit
    assert not load(user).primary_is_unset


def test_init_writes_what_it_finds_once(user, model, monkeypatch):
    monkeypatch.setenv("SAYSO_DISCOVER", str(model.port))
    model.routes["/props"] = {"chat_template_caps": {"supports_tools": True}}
    model.routes["/v1/models"] = {"data": [{"id": "coder"}]}
    initialise(find_home(), download=False, chose_claude=True)
    written = load(user)
    assert (written.settings.agents["local"].url, written.policy.implicit) == (model.url, False)

    with pytest.raises(SaysoError, match="never overwritten"):
        initialise(find_home(), download=False, chose_claude=False)
    with pytest.raises(SaysoError, match="no embedded agent"):
        initialise(find_home(), download=True, chose_claude=False)
    assert load(user) == written
