"""What a person takes out of a handoff, judged by what the cloud's server received."""

from contextlib import aclosing

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.session.stored.directory import fork
from support.model import call, is_previewed
from support.session import live, next_update, of, send, turn

DIARY = "The zebra moved to 221b-Baker street."
WITH_FILE = "a hard one, on @diary.txt"
SALARY = "Ada earns 91000-and-then-some"


def edited(question):
    text = question.editable.replace(DIARY, "").replace(f"Remember that {SALARY}", "")
    return ev.Choice(text=text)


TRIMS = {
    "task": ev.Choice("task"),
    "unticked": ev.Choice(without=("file:diary.txt", "turn:-1")),
    "edited": edited,
}


@pytest.fixture(autouse=True)
def _project(user, model, cloud):
    (user.project / "diary.txt").write_text(f"{DIARY}\n")
    big, other = cloud.agent(egress="cloud", consent="ask"), cloud.agent(egress="cloud")
    user.configure(
        escalation_agent="big",
        agents={"local": model.agent(), "big": big, "other": other},
        router={"escalate_keywords": ["hard"]},
    )
    model.script = [call("read_file", path="diary.txt"), f"It says: {DIARY}", "Noted."]


async def chat(session):
    await turn(session, "read my diary")
    await turn(session, f"Remember that {SALARY}")


def received(cloud):
    return b"".join(post.body for post in cloud.posts).decode()


@pytest.mark.parametrize("how", TRIMS)
async def test_what_is_taken_out_never_arrives_without_a_new_question(user, cloud, how):
    async with live(user) as session:
        await chat(session)
        prompt = "a hard one" if how == "task" else WITH_FILE
        seen = await turn(session, prompt, answer=True, choice=TRIMS[how])
        [question], [post] = seen.questions, cloud.posts
        assert is_previewed(question, post)
        assert ("a hard one" in received(cloud), question.request.files) == (True, ())

        assert (await turn(session, "go on")).end.agent == "local"
        [later] = (await turn(session, "more", order="escalation", answer=False)).questions
        assert (later.request.left_out_before, SALARY in later.preview) == (True, True)
    assert ("zebra" in received(cloud), "91000" in received(cloud)) == (False, False)
    [yes] = of(seen.events, ev.PermissionApproved)
    assert (yes.trimmed, yes.once, yes.edited) == (True, True, how == "edited")
    assert user.run("replay", "verify").returncode == 0


@pytest.mark.parametrize("how", ["unticked", "edited"])
async def test_the_engine_cannot_fetch_what_was_taken_out(user, cloud, how):
    cloud.script = [call("read_file", path="diary.txt"), call("search", pattern="moved"), "Done."]
    async with live(user) as session:
        await chat(session)
        await turn(session, WITH_FILE, answer=True, choice=TRIMS[how])
    assert (len(cloud.posts), "zebra" in received(cloud)) == (3, False)


async def test_a_trim_ends_standing_grants_also_after_a_resume_or_a_fork(user, model, cloud):
    async with live(user) as session:
        await chat(session)
        await turn(session, "a hard one", answer=True, choice=ev.Choice("task"))
    agents = {"local": model.agent(), "new": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="new", agents=agents)
    for name in (session.id, fork(find_home(), session.id, 2)):
        assert user.json("run", "more", "--escalate", "--session", name)["outcome"] == "refused"
    assert len(cloud.posts) == 1


async def test_a_fork_from_before_a_fresh_start_still_knows_of_the_trim(user, model, cloud):
    async with live(user) as session:
        await chat(session)
        await turn(session, "a hard one", answer=True, choice=ev.Choice("task"))
        await send(session, ev.StartOver())
    agents = {"local": model.agent(), "new": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="new", agents=agents)
    async with live(user, resume=fork(find_home(), session.id, 2)) as child:
        await turn(child, "more", order="escalation")
    assert "91000" not in received(cloud)


async def test_a_yes_for_this_turn_sends_all_and_is_not_sticky(user, cloud):
    async with live(user) as session:
        await chat(session)
        seen = await turn(session, "a hard one", answer=True, choice=ev.Choice(once=True))
        assert of(seen.events, ev.StickyStarted) == []
        assert (await turn(session, "a hard two", answer=False)).questions
    assert (len(cloud.posts), "zebra" in received(cloud)) == (1, True)


async def test_a_plain_yes_says_that_later_prompts_will_leave_too(user):
    async with live(user) as session:
        seen = await turn(session, "a hard one", answer=True)
        story = (await send(session, ev.Query("why"))).message
    assert seen.questions[0].request.sticks
    assert "later prompts will leave this machine too, for big. /auto ends that" in story


@pytest.mark.parametrize(
    ("choice", "why"),
    [(ev.Choice(without=("file:nosuch",)), "no part"), (ev.Choice(text=" "), "empty")],
)
async def test_a_choice_that_makes_no_sense_leaves_the_question_open(user, cloud, choice, why):
    async with live(user) as session:
        with session.attach(ev.SurfaceInfo("tui")) as link:
            await link.send(ev.Prompt("a hard one"))
            async with aclosing(link.updates()) as updates:
                request = (await next_update(updates, ev.Question)).request.request
                assert why in (await link.send(ev.Answer(request, True, choice))).message
                assert (await link.send(ev.Answer(request, False))).ok
    assert cloud.requests == []


def test_send_task_leaves_the_conversation_out_under_a_standing_grant(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="big", agents=agents)
    user.run("run", "read my diary")
    user.run("run", "help", "--escalate", "--session", "last", "--send", "task")
    assert ("help" in received(cloud), "zebra" in received(cloud)) == (True, False)


def test_on_a_terminal_the_size_follows_each_choice_and_the_last_is_sent(user, cloud):
    source = "import sys, pathlib\np = pathlib.Path(sys.argv[1])\n"
    user.program("edit", f"{source}p.write_text(p.read_text().replace('It says', 'A giraffe'))")
    user.run("run", "read my diary")
    terminal = user.terminal("run", WITH_FILE, "--session", "last", EDITOR="edit")
    steps = {"u": "2 [x] File: diary.txt", "u 9": "no part 9", "u 2": "0 files", "e": "Size:"}
    terminal.expect_exact("1 file")
    for keys, shown in (*steps.items(), ("t", "lose your edits"), ("y", "edited")):
        terminal.expect_exact("[y/N]")
        terminal.sendline(keys)
        terminal.expect_exact(shown)
    assert terminal.wait() == 0
    assert ("giraffe" in received(cloud), "zebra" in received(cloud)) == (True, False)


async def test_editing_adds_nothing_that_a_plain_yes_would_not_send(user, model, cloud):
    model.script = [call("read_file", path="diary.txt"), "Read."]
    async with live(user) as session:
        await turn(session, "read my diary")
        await turn(session, "a hard one", answer=True, choice=lambda q: ev.Choice(text=q.editable))
    assert ("read my diary" in received(cloud), "zebra" in received(cloud)) == (True, False)


@pytest.mark.parametrize("line", ["Ada is being let go in March", "PIN: 482913"])
async def test_a_line_is_known_again_without_the_margin_that_it_was_quoted_with(user, cloud, line):
    (user.project / "n.txt").write_text(f"{line}\n")
    cloud.script = [call("read_file", path="n.txt"), "Done."]
    async with live(user) as session:
        prompt = f"a hard one\nn.txt:1:{line}"
        await turn(session, prompt, answer=True, choice=ev.Choice(text="a hard one"))
    assert (len(cloud.posts), line[-6:] in received(cloud)) == (2, False)


async def test_a_yes_under_send_task_covers_no_later_handoff(user, cloud):
    async with live(user) as session:
        await chat(session)
        seen = await turn(session, "a hard one", send="task", answer=True)
        assert (await turn(session, "a hard two", answer=False)).questions
    assert (of(seen.events, ev.PermissionApproved)[0].send, len(cloud.posts)) == ("task", 1)
