"""What an editor's controls choose is routing, and borrows no standing grant."""

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.store.reader import BadEventError
from sayso.tools.replay.audit import Audit
from support.model import call
from support.session import of, stored


@pytest.fixture
def grant(configure, model, cloud):
    def grant(primary="local"):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
        configure(primary=primary, agents=agents)

    grant()
    return grant


async def choose(editor, option, value):
    session = await editor.new()
    await editor.agent.set_config_option(session_id=session, config_id=option, value=value)
    return session


@pytest.mark.real
@pytest.mark.parametrize("approve", [False, True])
@pytest.mark.parametrize(
    ("primary", "option", "value"),
    [
        ("local", "model", "big"),
        ("local", "routing", "escalation"),
        ("big", "model", "big"),
        ("big", "routing", "primary"),
    ],
)
async def test_a_chosen_cloud_agent_is_asked_about(
    user, editor, grant, cloud, primary, option, value, approve
):
    grant(primary)
    prompt = editor.prompt(await choose(editor, option, value), "hello")
    dialog = await editor.question()
    assert cloud.requests == []
    dialog.answer(approve)
    await prompt
    assert bool(cloud.requests) == approve
    assert user.run("replay", "verify").returncode == 0


async def test_what_if_asks_as_the_session_did(user, editor, grant):
    prompt = editor.prompt(await choose(editor, "model", "big"), "hello")
    (await editor.question()).answer(True)
    await prompt
    ran = user.run("replay", "whatif", "last", "--config", user.data / "config.toml", "--json")
    assert ran.stdout == "[]\n", "no turn would go otherwise"


async def test_the_choice_still_asks_after_a_resume(open_editor, grant, cloud):
    async with open_editor() as editor:
        session = await choose(editor, "routing", "escalation")
    async with open_editor() as editor:
        await editor.resume(session)
        prompt = editor.prompt(session, "hello")
        (await editor.question()).answer(False)
        await prompt
    assert cloud.requests == []


async def test_a_chosen_escalation_agent_cannot_escalate_to_itself(editor, grant, cloud):
    cloud.script = [call("escalate", reason="too hard")]
    prompt = editor.prompt(await choose(editor, "model", "big"), "hello")
    (await editor.question()).choose("once")
    await prompt
    assert [each.authority for each in of(stored(), ev.EgressStarted)] == ["approval"]


async def test_a_typed_pin_has_the_grant_and_the_audit_knows_the_difference(editor, grant, cloud):
    session = await choose(editor, "routing", "escalation")
    await editor.prompt(session, "/escalate")
    await editor.prompt(session, "hello")
    assert (editor.dialogs, len(cloud.posts)) == ([], 1)

    def audit(events):
        auditor = Audit()
        for seq, event in enumerate(events, 1):
            auditor.check(ev.Record(seq, "", 0, event))

    audit(stored())
    with pytest.raises(BadEventError, match="an editor's choice"):
        audit(replace(e, by_editor=True) if isinstance(e, ev.Pinned) else e for e in stored())
