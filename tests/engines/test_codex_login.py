"""What Codex's stored login means for its confinement."""

import json

import pytest

from sayso.config.agents import CodexAgent
from sayso.engines.codex.engine import CodexEngine
from support.rigs.codex import chatgpt_login, write, write_config


def requirements():
    return CodexEngine("codex", CodexAgent()).requirements()


@pytest.mark.parametrize(
    ("plan", "settings", "api"),
    [
        ("plus", {}, "https://chatgpt.com/backend-api/codex"),
        ("enterprise", {}, ""),
        ("a_new_plan", {}, ""),
        ("enterprise", {"openai_base_url": "https://chatgpt.com/backend-api/codex"}, ""),
        ("enterprise", {"openai_base_url": "https://gw.example/v1"}, "https://gw.example/v1"),
    ],
)
def test_a_workspace_that_may_have_a_region_keeps_codexs_own_address(user, plan, settings, api):
    write(user.home / ".codex/auth.json", json.dumps(chatgpt_login(plan=plan)))
    write_config(user.home / ".codex/config.toml", **settings)
    assert (requirements().api, requirements().hosts) == (api, ("auth.openai.com", "chatgpt.com"))


@pytest.mark.parametrize(
    ("target", "login"),
    [(".codex/accounts/work.json", chatgpt_login()), ("dotfiles/key", {"OPENAI_API_KEY": "dummy"})],
)
def test_a_link_is_fine_where_no_renewal_can_be_lost(user, target, login):
    (home := user.home / ".codex").mkdir()
    write(user.home / target, json.dumps(login))
    (home / "auth.json").symlink_to(user.home / target)
    assert requirements().state == (home,)
