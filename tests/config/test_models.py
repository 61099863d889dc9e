import pytest

from sayso.config import EmbeddedAgent, OpenAIAgent, find_home, load_config
from sayso.config.models import HubName, hub_name
from sayso.config.starter import write_starter
from sayso.events import SaysoError


def load(user):
    return load_config(find_home().config, user.project)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("a/b", HubName("a/b", "Q4_K_M", "main")),
        ("a/b:Q8_0", HubName("a/b", "Q8_0", "main")),
        ("a/b/c/d.gguf@v1", HubName("a/b", "c/d.gguf", "v1")),
        ("models/m.GGUF", None),
        ("./a/b", None),
        ("/a/b/c.gguf", None),
    ],
)
def test_a_hub_name_is_told_from_a_path(model, name):
    assert hub_name(model) == name


def test_a_models_path_never_starts_at_the_workspace(user):
    (user.data / "a/b").mkdir(parents=True)
    (user.data / "a/b/c.gguf").touch()
    (user.project / "m.gguf").touch()
    expected = {
        "m.gguf": user.data / "m.gguf",
        "~/m.gguf": user.home / "m.gguf",
        "a/b/c.gguf": user.data / "a/b/c.gguf",
        "a/b/d.gguf": "a/b/d.gguf",
    }
    for given, meant in expected.items():
        user.configure(agents={"local": {"kind": "embedded", "model": given}})
        config = load(user)
        assert config.settings.agents["local"].model == str(meant)
        assert config.policy.agents["local"].egress == "local"


@pytest.mark.parametrize("chose_claude", [False, True])
@pytest.mark.parametrize(
    "primary",
    [None, EmbeddedAgent(), OpenAIAgent(url="http://127.0.0.1:1/v1", model='m"\negress = "{x}')],
)
def test_the_starter_config_says_what_was_chosen_and_no_more(user, primary, chose_claude):
    write_starter(find_home().config, primary, chose_claude=chose_claude)
    config = load(user)
    assert config.settings.agents["local"] == (primary or EmbeddedAgent())
    assert config.primary_is_unset == (primary is None)
    assert config.policy.implicit != chose_claude


def test_the_starter_config_replaces_nothing(user):
    find_home().config.write_text("# mine")
    with pytest.raises(SaysoError, match="exists"):
        write_starter(find_home().config, None, chose_claude=False)
    assert find_home().config.read_text() == "# mine"
