import pytest

from sayso import events as ev
from sayso.core.summaries import result_of
from support.model import call
from support.session import live, of, turn

CHECK = "grep -q fixed code.txt || { echo still $(cat code.txt); false; }"


def write(text):
    return call("write_file", path="code.txt", content=text)


async def fix(user, model, *replies, **settings):
    (user.project / "code.txt").write_text("broken")
    rule = {"task": "fix", "check": CHECK}
    user.configure(agents={"local": model.agent()}, rules=[rule], **settings)
    model.script.extend(replies)
    async with live(user) as session:
        seen = await turn(session, "Fix @code.txt", task="fix")
        checks = [check.passed for check in of(seen.events, ev.CheckFinished)]
        return result_of(session.id, session.state.latest), checks


async def test_a_failed_check_is_fed_back_and_the_next_edit_is_the_one_judged(user, model):
    result, checks = await fix(user, model, write("wrong"), "Done.", write("fixed"), "Now done.")
    assert (result.outcome, result.verified, checks) == ("done", True, [False, False, True])
    said, told = model.chats[2]["messages"][-2:]
    assert (said["content"], told["role"]) == ("Done.", "user")
    assert "still wrong" in told["content"]


@pytest.mark.parametrize("retries", [0, 2])
async def test_the_retries_are_bounded(user, model, retries):
    result, checks = await fix(user, model, write("wrong"), check_retries=retries, tries=1)
    assert [attempt.cause for attempt in result.attempts] == ["check_failed"]
    assert (len(model.chats), checks) == (2 + retries, [False] * (2 + retries))
    assert user.files() == {"code.txt": b"broken"}
