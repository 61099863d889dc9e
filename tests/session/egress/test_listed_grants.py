"""What /grants and the status say of a narrowed view and a budget, while they last."""

from sayso import events as ev
from support.model import call
from support.rigs.codex import write
from support.session import live, next_update, seated


async def listed(user, prompt, *choices):
    """The listing and the status at the question after those answered, and after the turn."""
    for name in ("app/a.py", "lib/b.py", "lib/c.py"):
        write(user.project / name, "x = 1\n")
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(prompt)
        for choice in choices:
            question = await next_update(updates, ev.Question)
            await link.send(ev.Answer(question.request.request, True, choice))
        question = await next_update(updates, ev.Question)
        during = (await link.send(ev.Query("grants"))).message
        async with seated(session) as (_, others):
            status = await next_update(others, ev.Status)
        await link.send(ev.Answer(question.request.request, False))
        await next_update(updates, ev.TurnFinished)
        return during, status.narrow, (await link.send(ev.Query("grants"))).message


async def test_a_narrowed_view_and_the_files_added_later(user, cloud):
    user.configure(escalation_agent="far", agents={"far": cloud.agent(egress="cloud")})
    cloud.script = [call("read_file", path="lib/b.py"), call("read_file", path="lib/c.py")]
    prompt = ev.Prompt("Fix it.", "escalation", only=("app",))
    during, narrow, after = await listed(user, prompt, ev.Choice())
    assert "far: only app/, and added later lib/b.py, this turn" in during
    assert (narrow, "only app/" in after) == ({"far": "only 2 paths"}, False)


async def test_what_is_left_of_a_budget(user, cloud):
    user.configure(escalation_agent="far", agents={"far": cloud.agent(egress="cloud")})
    cloud.script = ["SHOW: app/a.py", "SHOW: lib/b.py"]
    choice = ev.Choice(budget=1_500, folders=("app",))
    during, narrow, after = await listed(user, ev.Prompt("Why?", ask=True), choice)
    left = f"{1_500 - len(cloud.posts[1].body)} B"
    assert f"far: advice, with up to {left} more from app/, this turn" in during
    assert (narrow, "advice" in after) == ({"far": f"{left} left"}, False)
