"""Advice in place of a handover, judged by what the adviser's server received."""

import shlex
import sys

import pytest

from sayso import events as ev
from sayso.privacy import Masks
from support.model import call, is_previewed
from support.session import live, of, script, turn

BUGGY = "def add(a, b):\n    return a - b\n"
FIXED = BUGGY.replace("-", "+")
CHECK = shlex.join([sys.executable, "-B", "-S", "test_calc.py"])
FIX = call("edit_file", path="calc.py", old="a - b", new="a + b")
MISS = [call("edit_file", path="calc.py", old="a - b", new="a * b"), "Fixed."]


@pytest.fixture(autouse=True)
def configure(user, model, cloud):
    (user.project / "calc.py").write_text(BUGGY)
    (user.project / "test_calc.py").write_text("from calc import add\nassert add(2, 3) == 5\n")
    (user.project / "diary.txt").write_text("An unrelated zebra.\n")

    def configure(**settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
        usual = {"escalation_agent": "big", "consult": "big", "tries": 1, "check_retries": 0}
        settings = usual | {"agents": agents} | settings
        user.configure(**{key: value for key, value in settings.items() if value is not None})

    configure()
    return configure


async def fix(user, **options):
    async with live(user) as session:
        return await turn(session, "fix add", check=CHECK, **options)


def vias(seen):
    return [started.leg.via for started in of(seen.events, ev.AttemptStarted)]


async def test_an_adviser_gets_one_question_and_the_local_model_acts_on_its_answer(
    user, model, cloud
):
    model.script = [call("read_file", path="diary.txt"), "Read.", *MISS, FIX, "Now fixed."]
    cloud.script = ["It subtracts, where it should add."]
    async with live(user) as session:
        await turn(session, "read my diary")
        seen = await turn(session, "fix add", check=CHECK, answer=True)
    assert (seen.end.verified, vias(seen)) == (True, ["rule", "consult", "advice"])
    [question], [post] = seen.questions, cloud.posts
    assert is_previewed(question, post)
    assert len(post.body) < 2000
    assert "tools" not in post.json()
    asked = post.json()["messages"][-1]["content"]
    for part in ("fix add", "AssertionError", "+    return a * b", "return a - b"):
        assert part in asked
    assert "zebra" not in asked
    assert "It subtracts" in str(model.chats[-1])

    assert "for advice only" in user.run("replay", "why", "last").stdout
    assert user.run("replay", "verify").returncode == 0
    local, advice, handover = user.json("replay", "stats")["ways"]
    assert (local["turns"], local["bytes"], handover["turns"]) == (1, 0, 0)
    assert (advice["verified_fixes"], advice["verified_bytes"]) == (1, len(post.body))


async def test_a_patch_in_the_advice_is_applied_and_checked_here(user, model, cloud):
    model.script = [*MISS]
    cloud.script = [f"It subtracts.\n\ncalc.py\n```python\n{FIXED}```"]
    seen = await fix(user, answer=True)
    assert (seen.end.verified, len(model.chats)) == (True, 2)
    assert of(seen.events, ev.PatchTried) == [ev.PatchTried("big")]
    assert (user.project / "calc.py").read_text() == FIXED


async def test_a_patch_keeps_a_secret_that_the_adviser_never_saw(user, model, cloud, monkeypatch):
    monkeypatch.setattr(Masks, "_key", b"known, so the reply can be scripted")
    token = "ghp_" + "a1" * 18
    buggy, fixed = (text.replace("b):", f"b, key='{token}'):") for text in (BUGGY, FIXED))
    (user.project / "calc.py").write_text(buggy)
    model.script = [*MISS]
    cloud.script = [f"calc.py\n```python\n{Masks().mask(fixed.encode()).decode()}```"]
    seen = await fix(user, answer=True)
    assert (seen.end.verified, (user.project / "calc.py").read_text()) == (True, fixed)
    assert Masks().mask(token.encode()).decode() in str(cloud.chats)
    assert token not in str(cloud.chats)


async def test_a_patch_that_fails_is_taken_back_before_the_model_tries(user, model, cloud):
    model.script = [*MISS, FIX, "Now fixed."]
    cloud.script = [f"calc.py\n```python\n{BUGGY.replace('-', '/')}```"]
    seen = await fix(user, answer=True)
    assert (seen.end.verified, len(of(seen.events, ev.TryRolledBack))) == (True, 1)
    assert (user.project / "calc.py").read_text() == FIXED


async def test_a_yes_to_advice_allows_no_handover_and_no_second_consult(user, model, cloud):
    model.script = [*MISS] * 3
    cloud.script = [call("read_file", path="diary.txt")]
    async with live(user) as session:
        seen = await turn(session, "fix add", check=CHECK, answer=[True, False])
        assert [each.request.leg.via for each in seen.questions] == ["consult", "chain"]
        again = await turn(session, "fix add", check=CHECK, answer=False)
    assert [each.request.leg.via for each in again.questions] == ["consult"]
    assert (len(cloud.posts), of(seen.events, ev.ToolStarted)[1:]) == (1, [])
    assert user.run("replay", "verify").returncode == 0


async def test_advice_chosen_in_a_handoffs_question_allows_no_handover(
    user, model, cloud, configure
):
    configure(consult=None)
    model.script = [*MISS] * 2
    seen = await fix(user, answer=[True, False], choice=ev.Choice("advice"))
    assert (vias(seen), seen.end.outcome) == (["rule", "consult", "advice"], "declined")
    assert is_previewed(seen.questions[0], *cloud.posts)
    assert seen.questions[1].request.leg.via == "chain"
    assert user.run("replay", "verify").returncode == 0
    assert user.run("replay", "whatif", "--config", user.data / "config.toml").returncode == 0


async def test_only_after_the_advice_has_failed_does_the_chain_go_on(user, model, cloud):
    model.script = [*MISS] * 2
    cloud.script = ["No idea.", FIX, "Done."]
    seen = await fix(user, answer=True)
    assert (seen.end.verified, vias(seen)) == (True, ["rule", "consult", "advice", "chain"])
    ways = user.json("replay", "stats")["ways"]
    assert [way["verified_fixes"] for way in ways] == [0, 0, 1]
    assert ways[2]["bytes"] == sum(len(post.body) for post in cloud.posts)


async def test_an_adviser_that_fails_leaves_the_chain_to_go_on(user, model, cloud):
    model.script = [*MISS]
    cloud.script = [400, FIX, "Done."]
    seen = await fix(user, answer=True)
    assert (seen.end.verified, vias(seen)) == (True, ["rule", "consult", "chain"])


def test_with_nobody_to_ask_no_standing_grant_covers_advice(user, model, cloud):
    model.script = [*MISS]
    result = user.json("run", "fix add", "--check", CHECK)
    assert (result["outcome"], cloud.requests) == ("refused", [])


async def test_a_secret_in_the_code_is_withheld_from_the_adviser(user, model, cloud):
    (user.project / ".env").write_text("PASSWORD=tr0ub4dor-and-3\n")
    (user.project / "test_calc.py").write_text("import calc\nassert 0, open('.env').read()\n")
    await fix(user, answer=[True, False])
    assert b"AssertionError" in cloud.posts[0].body
    assert b"tr0ub4dor" not in cloud.posts[0].body


async def test_ask_by_itself_is_answered_and_changes_nothing(user, model, cloud):
    cloud.script = ["Use a plus."]
    async with live(user) as session:
        seen = await turn(session, "why is add in calc.py wrong?", ask=True, answer=True)
        assert (seen.end.outcome, vias(seen), model.chats) == ("done", ["consult"], [])
        await turn(session, "do so")
    assert b"return a - b" in cloud.posts[0].body
    assert "Use a plus." in str(model.chats[-1])


async def test_ask_after_a_failure_is_about_that_task_and_the_model_tries_again(user, model, cloud):
    model.script = [*MISS, FIX, "Now fixed."]
    async with live(user) as session:
        await turn(session, "fix add", check=CHECK, answer=False)
        seen = await turn(session, "what is wrong?", ask=True, answer=True)
    assert (seen.end.verified, vias(seen)) == (True, ["consult", "advice"])
    for part in (b"fix add", b"what is wrong?", b"AssertionError"):
        assert part in cloud.posts[0].body


def test_an_agent_that_cannot_be_kept_from_its_tools_cannot_be_the_adviser(user, model, configure):
    configure(agents={"local": model.agent(), "big": script("true")})
    done = user.run("run", "hi")
    assert (done.returncode != 0, "consult" in done.stderr) == (True, True)


async def test_ask_does_not_take_up_a_task_whose_check_now_passes(user, model, cloud):
    model.script = [*MISS]
    async with live(user) as session:
        await turn(session, "fix add", check=CHECK, answer=False)
        (user.project / "calc.py").write_text(FIXED)
        seen = await turn(session, "what is a monad?", ask=True, answer=True)
    assert (vias(seen), b"fix add" in cloud.posts[0].body) == (["consult"], False)
