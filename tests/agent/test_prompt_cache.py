from itertools import pairwise

from sayso import events as ev
from support.long_session import LLAMA, play_long_session, thinking
from support.model import call
from support.session import live, of, stored, turn


async def test_each_request_extends_the_last_whatever_happens_between(user, model):
    await play_long_session(user, model)
    assert b"You are not done" in model.posts[-1].body
    for earlier, later in pairwise(post.body for post in model.posts):
        assert later.startswith(earlier.removesuffix(b"]}"))


async def test_what_sayso_added_goes_to_no_other_agent(user, model, cloud):
    (user.project / "notes.txt").write_text("attached words")
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", context_tokens=64_000)}
    user.configure(agents=agents, escalation_agent="big")
    model.routes["/props"], model.script = LLAMA, [thinking(call("search", pattern="zz"))]
    async with live(user) as session:
        await turn(session, "See @notes.txt")
        await turn(session, order="escalation")
        await turn(session, order="primary")
    for words in (b"attached words", b"I ponder"):
        assert (words in model.posts[-1].body, words in cloud.posts[0].body) == (True, False)


async def test_a_private_attachment_stays_out_of_the_log(user, model):
    (user.project / ".env").write_text("KEY=hunter2hunter2\n")
    user.configure(agents={"local": model.agent(context_tokens=64_000)})
    async with live(user) as session:
        await turn(session, "See @.env")
    assert not of(stored(), ev.ModelTold)
