"""Plans, reviews, and what becomes of a declined attempt's edits."""

import pytest

from sayso import events as ev
from support.model import call
from support.session import live, of, script, send, turn

EDIT = call("edit_file", path="a.txt", old="one", new="two")


@pytest.fixture(autouse=True)
def file(user, model, cloud):
    agents = {
        "local": model.agent(),
        "big": cloud.agent(egress="cloud", consent="ask"),
        "tool": script("echo two > a.txt"),
    }
    user.configure(escalation_agent="big", agents=agents)
    (user.project / "a.txt").write_text("one\n")
    return user.project / "a.txt"


@pytest.mark.parametrize("agent", ["local", "tool"])
def test_a_plan_changes_nothing_and_runs_no_check(user, model, file, agent):
    model.script = [EDIT, call("shell", command="rm a.txt"), "a.txt\n```\ntwo\n```"]
    result = user.json("run", "change it", "--plan", "--agent", agent, "--check", "touch checked")
    assert (result["outcome"], user.files()) == ("done", {"a.txt": b"one\n"})
    assert [each["tool"] for each in result["denied"]] == ["edit_file", "shell"] * (
        agent == "local"
    )


@pytest.mark.parametrize("agent", ["local", "tool"])
@pytest.mark.parametrize("answer", [True, False])
async def test_a_review_shows_the_diff_before_it_is_applied(user, model, file, agent, answer):
    model.script = [EDIT, "Done."]
    async with live(user) as session:
        await send(session, ev.SetMode("review"))
        seen = await turn(session, agent=agent, answer=answer)
    [question] = seen.questions
    assert "-one\n+two" in question.request.subject
    assert file.read_text() == ("two\n" if answer else "one\n")
    assert "files_changed" not in seen.types[: seen.types.index("permission_request")]


async def test_a_persons_edits_that_failed_no_check_stay_if_no_other_engine_starts(
    user, model, file
):
    model.script = [EDIT, call("escalate", reason="hard")]
    async with live(user) as session:
        seen = await turn(session, said=True, answer=False)
        assert (file.read_text(), len(of(seen.events, ev.EditsKept))) == ("two\n", 1)
        await turn(session, "and now?")
        await send(session, ev.Undo())
    assert ("Its edits, which stay" in str(model.chats[-1]), file.read_text()) == (True, "one\n")


@pytest.mark.parametrize(
    "options",
    [
        {"answer": False},
        {"said": True, "answer": True},
        {"said": True, "answer": False, "check": "exit 1"},
    ],
)
async def test_they_go_in_a_script_or_after_a_handover_or_a_failed_check(
    user, model, file, options
):
    model.script = [EDIT, "Done." if "check" in options else call("escalate", reason="hard")]
    async with live(user) as session:
        await turn(session, **options)
    assert file.read_text() == "one\n"
