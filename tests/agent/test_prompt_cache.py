from itertools import pairwise

from sayso import events as ev
from support.long_session import LLAMA, play_long_session, thinking
from support.model import DONE, call, counted, delta
from support.session import live, next_update, of, seated, stored, turn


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


async def test_the_servers_progress_is_shown_while_it_reads(explore, model, host):
    model.routes["/props"] = LLAMA
    reading = delta(content=None) | {"prompt_progress": {"total": 90, "cache": 50, "processed": 60}}
    usage = {"choices": [], "usage": {"prompt_tokens": 90}}
    await explore([reading, delta("stop", content="ok"), usage, DONE])
    assert model.chats[0]["return_progress"]
    assert ev.Progress("agent has read 10 of 40 new tokens") in host.shown
    assert host.recorded(ev.UsageReported)[0].cached_tokens == 50


async def test_the_cached_share_is_in_the_status_and_the_stats(user, model):
    user.configure(agents={"local": model.agent()})
    model.script = [
        counted("ok", 400, prompt_tokens_details={"cached_tokens": n}) for n in (0, 360)
    ]
    async with live(user) as session:
        await turn(session)
        await turn(session)
        async with seated(session) as (_, updates):
            assert (await next_update(updates, ev.Status)).cached_share == 0.9
    assert user.json("replay", "stats")["agents"][0]["cached_share"] == 0.45
