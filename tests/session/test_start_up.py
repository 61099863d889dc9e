"""What a session says as it opens, and when there is no model."""

from sayso import events as ev
from support.session import live, of, send, stored, turn


def notices(session):
    return [each for each in of(stored(session.id), ev.Warned) if "will be asked" in each.text]


async def is_told(user, **settings):
    user.configure(**settings)
    async with live(user) as session:
        return bool(notices(session))


async def test_the_notice_about_claude_comes_when_something_changed(user, model):
    agents = {"local": model.agent()}
    assert [await is_told(user, agents=agents) for _ in range(2)] == [True, False]
    assert not await is_told(user, agents=agents, escalation_agent="claude")
    assert await is_told(user, agents=agents)
    async with live(user) as session:
        assert not notices(session)
        await send(session, ev.Reload())
        assert notices(session)
    for _ in range(2):
        assert await is_told(user, agents=agents, escalation_agent="nosuch")


async def test_the_notice_waits_for_a_model(user, model):
    assert not await is_told(user)
    assert await is_told(user, agents={"local": model.agent()})


def test_the_first_run_with_no_model_gives_one_message(user):
    [said] = user.run("run", "hi").stderr.splitlines()
    assert (said.count("sayso init --download"), said.count("Ollama")) == (1, 1)
    assert "local is not installed" not in said
    scripted = user.run("run", "hi", "--json")
    assert (scripted.returncode, scripted.stderr, said in scripted.stdout) == (1, "", True)


async def test_a_refusal_to_let_claude_stand_in_says_how_to_get_a_model(user):
    user.program("claude", "print('9.0.0 (Claude Code)')")
    async with live(user) as session:
        end = (await turn(session)).end
    assert end.outcome == "refused"
    assert "sayso init --download" in end.message
