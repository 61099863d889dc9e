import pytest

from sayso import events as ev
from sayso.surfaces.slash import COMMANDS, interpret
from support.session import live, script, send, turn


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("/escalate", ev.Pin("escalation")),
        ("/Escalate fix\nthis ", ev.Prompt("fix\nthis", "escalation")),
        ("/primary", ev.Pin("primary")),
        ("/auto", ev.Pin(None)),
        ("/task review", ev.SetTask("review")),
        ("/task review this file", ev.Prompt("this file", task="review")),
        ("/check pytest -q", ev.SetCheck("pytest -q")),
        ("/check OFF", ev.SetCheck(None)),
        ("/revoke", ev.Revoke(None)),
        ("/usr/bin/env fails", ev.Prompt("/usr/bin/env fails")),
        (" /help", ev.Prompt(" /help")),
    ],
)
def test_typed_text_becomes_a_command(text, command):
    assert interpret(text) == command


@pytest.mark.parametrize(
    ("text", "advice"),
    [("/escalat", "Did you mean /escalate?"), ("/task", "Usage"), ("/auto x", "Usage")],
)
def test_a_mistake_is_never_sent_as_a_prompt(text, advice):
    receipt = interpret(text)
    assert (receipt.ok, advice in receipt.message) == (False, True)


@pytest.mark.parametrize("name", ["git:add-fm", "add-fn", "git:add"])
def test_a_slip_for_a_command_of_your_own_is_not_sent_either(name):
    receipt = interpret(f"/{name} x", ["git:add-fn"])
    assert (receipt.ok, "Did you mean /git:add-fn?" in receipt.message) == (False, True)


@pytest.mark.parametrize("text", ["/git:add-fn x", "/v2 returns 404", "/sign-up is slow"])
def test_a_command_of_your_own_and_a_route_are_prompts(text):
    assert interpret(text, ["git:add-fn"]) == ev.Prompt(text)


def test_help_lists_every_command():
    assert [line.split()[0] for line in interpret("/help").message.splitlines()] == [
        *(f"/{name}" for name in COMMANDS),
        "!COMMAND",
    ]


async def test_a_check_holds_for_later_prompts_until_it_is_off(user):
    user.configure(agents={"local": script("touch fixed")})
    async with live(user) as session:
        await send(session, interpret("/check ls fixed"))
        assert (await turn(session)).end.verified
        await send(session, interpret("/check off"))
        assert (await turn(session)).end.verified is None


async def test_new_ends_approvals_and_empties_the_conversation(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)
    async with live(user) as session:
        await turn(session, "earlier", order="escalation", answer=True)
        assert "big: your yes" in (await send(session, interpret("/grants"))).message
        await send(session, interpret("/new"))
        assert "No grant" in (await send(session, interpret("/grants"))).message
        [question] = (await turn(session, order="escalation")).questions
    assert "earlier" not in question.preview
