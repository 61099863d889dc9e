from contextlib import suppress

import pytest
from acp import RequestError


async def test_authenticating_checks_that_there_is_a_model(editor, user):
    [method] = editor.initialized.auth_methods
    await editor.agent.authenticate(method_id=method.id)
    with pytest.raises(RequestError, match="must be"):
        await editor.agent.authenticate(method_id="password")
    user.configure()
    with pytest.raises(RequestError, match="sayso init --download") as refusal:
        await editor.agent.authenticate(method_id=method.id)
    assert refusal.value.code == -32000


async def test_with_no_model_a_prompt_is_told_so_once(editor, user):
    user.configure()
    with suppress(RequestError):
        await editor.prompt(await editor.new(), "hi")
    assert editor.text.count("There is no local model") == 1
