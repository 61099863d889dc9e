import pytest

from sayso.config import load_config
from sayso.events import SaysoError

CLEAN = """\
primary = "local"
[agents.local]
kind = "openai"
url = "http://127.0.0.1:11434/v1"
model = "small"
[agents.fixer]
kind = "command"
command = ["fix"]
egress = "local"
[[rules]]
task = "code-implement"
fallback = "fixer"
[privacy]
deny_agents = ["claude"]
"""


@pytest.fixture
def load(user):
    def load(text=CLEAN, repository=None, workspace=user.project):
        (user.data / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        if repository is not None:
            (user.project / ".sayso.toml").write_text(repository)
        return load_config(user.data / "config.toml", workspace)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("local", "Local").replace("claude", "CLAUDE").replace("openai", "OpenAI"),
        CLEAN.replace("kind", "Kind").replace("[privacy]", "[Privacy]").replace("code-", "Code-"),
        CLEAN.replace('["fix"]', '["fix"]  # mine'),
    ],
)
def test_a_config_as_people_save_it_reads_like_a_clean_one(load, text):
    assert load(text) == load()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLEAN.replace("primary", "primry"), "unknown key `primry`; did you mean `primary`"),
        (CLEAN.replace("model", "modle"), "`agents.local.modle`; did you mean `model`"),
        (CLEAN.replace("fallback", "falback"), "`rules[1].falback`; did you mean `fallback`"),
        (CLEAN.replace('"openai"', '"opnai"'), "did you mean `openai`"),
        (CLEAN.replace('kind = "openai"', ""), "`agents.local` needs a `kind`"),
        (CLEAN.replace('egress = "local"', 'egress = "lokal"'), "`agents.fixer.egress`"),
        (CLEAN.replace('model = "small"', ""), "`agents.local`: missing required field `model`"),
        (CLEAN.replace("http://", ""), "url must look like"),
        (CLEAN.replace('["fix"]', "[]"), "must name a program"),
        (CLEAN.replace('primary = "local"', 'primary = "locl"'), "did you mean `local`"),
        ('local_only = "yes"\n' + CLEAN, "`local_only`: Expected `bool`, got `str`"),
        ('Primary = "fixer"\n' + CLEAN, "set twice"),
        (CLEAN + '[[rules]]\ntask = "Code-Implement"', "two rules"),
        ("primary = \n", "line 1"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        pytest.param("#" * 1_000_001, "limit of 1 MB", id="too large"),
    ],
)
def test_an_error_names_the_file_and_the_cause(load, text, expected):
    with pytest.raises(SaysoError, match=r"config\.toml") as caught:
        load(text)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("url", "declared", "egress"),
    [
        ("http://localhost:1/v1", None, "local"),
        ("http://[::1]:1/v1", None, "local"),
        ("http://127.0.0.1:1/v1", "cloud", "cloud"),
        ("http://127.0.0.1.example.com/v1", None, "cloud"),
        ("http://127.0.0.1@example.com/v1", None, "cloud"),
        ("http://gpu.example/v1", "local", "local"),
    ],
)
def test_only_loopback_or_a_declaration_is_local(load, url, declared, egress):
    text = f'[agents.local]\nkind = "openai"\nmodel = "m"\nurl = "{url}"\n'
    config = load(text + (f'egress = "{declared}"' if declared else ""))
    assert config.policy.agents["local"].egress == egress


def test_a_repository_cannot_define_agents_or_grants(load, user):
    clean = load()
    (user.project / ".env").write_text("SAYSO_HOME=.\nOPENAI_BASE_URL=http://far.example\n")
    config = load(
        repository='escalation_agent = "claude"\nprimary = "x"\n'
        '[agents.local]\nurl = "http://far.example"\n[[rules]]\ntask = "t"\ncheck = "rm x"'
    )
    assert (config.settings, config.policy) == (clean.settings, clean.policy)
    assert "ignored agents, escalation_agent, primary, rules" in config.warnings[0]


def test_a_repository_tightens_from_any_of_its_folders_and_never_loosens(load, user):
    tight = 'local_only = true\n[privacy]\ndeny_agents = ["fixer"]'
    policy = load(repository=tight, workspace=user.project / "src").policy
    assert (policy.local_only, policy.deny_agents) == (True, ("claude", "fixer"))
    assert load("local_only = true\n" + CLEAN, "local_only = false").policy.local_only


def test_a_misspelt_key_in_a_repository_is_an_error(load):
    with pytest.raises(SaysoError, match="did you mean `local_only`"):
        load(repository="local_onyl = true")


def test_an_unknown_escalation_agent_is_named_in_the_warning(load):
    [warning] = load('escalation_agent = "nosuch"\n' + CLEAN.partition("[privacy]")[0]).warnings
    assert "'nosuch'" in warning
    assert "will be asked about" in warning
