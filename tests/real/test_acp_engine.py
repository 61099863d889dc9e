"""What the `acp` engine must do for opencode, beyond the contract of all engines."""

import shutil

import pytest

from sayso import events as ev
from support.model import call
from support.rigs.opencode import Rig
from support.session import live, of, turn

pytestmark = pytest.mark.real


@pytest.fixture
def rig(user, program):
    with Rig(user, program) as rig:
        user.configure(primary="far", agents={"far": rig.agent})
        yield rig


async def test_it_asks_even_if_its_user_allows_everything(user, rig):
    allowed = {"*": "allow", "read": "allow", "bash": "allow"}
    rig.configure(permission=allowed, agent={"build": {"permission": allowed}})
    (user.project / "deploy.key").write_text("swordfish\n")
    (user.project / "notes.txt").write_text("heron\n")
    rig.model.script = [
        call("read", filePath="notes.txt"),
        call("read", filePath="deploy.key"),
        call("grep", pattern="fish"),
        call("bash", command="touch made", description="Make it"),
        call("write", filePath="opencode.json", content="{}"),
        "Done.",
    ]
    async with live(user) as session:
        seen = await turn(session, answer=False)
    assert seen.end.outcome == "done", seen.end.message
    assert [question.request.kind for question in seen.questions] == ["shell", "write"]
    denied = [e.status == "denied" for e in of(seen.events, ev.ToolFinished)]
    assert denied == [False, True, False, True, True]
    assert set(user.files()) == {"deploy.key", "notes.txt"}
    assert "heron" in rig.received
    assert "swordfish" not in rig.received
    assert {f for e in of(seen.events, ev.EgressContinued) for f in e.files} == {"notes.txt"}


async def test_instructions_that_it_adds_to_a_read_are_judged_with_it(user, rig):
    (user.home / "diary").write_text("swordfish\n")
    for folder in ("bad", "good"):
        (user.project / folder).mkdir()
        (user.project / folder / "a.py").write_text("x = 1\n")
    for name in ("AGENTS.md", "bad/AGENTS.md"):
        (user.project / name).symlink_to(user.home / "diary")
    (user.project / "good/CLAUDE.md").write_text("heron\n")
    (user.project / "dev").write_text("swordfish\n")
    (user.project / ".env").symlink_to("dev")
    reads = (call("read", filePath=name) for name in ("bad/a.py", ".env", "good/a.py"))
    rig.model.script = [*reads, "Done."]
    async with live(user) as session:
        seen = await turn(session)
    assert "swordfish" not in rig.received
    assert "heron" in rig.received
    files = {f for e in of(seen.events, ev.EgressContinued) for f in e.files}
    assert files == {"good/a.py", "good/CLAUDE.md"}


async def test_each_turn_reports_its_own_cost_and_a_lost_thread_is_begun_again(user, rig):
    async with live(user) as session:
        turns = [await turn(session, word) for word in ("heron", "crane")]
        costs = [e.cost_usd for seen in turns for e in of(seen.events, ev.UsageReported)]
        assert costs == pytest.approx([0.00012, 0.00012])

        shutil.rmtree(user.home / ".local/share/opencode")
        assert "Send the prompt again" in (await turn(session, "stork")).end.message
        rig.requests.clear()
        rig.will_fail(500)
        again = await turn(session, "stork")
    assert "heron" in rig.received
    assert of(again.events, ev.AttemptFinished)[0].unreachable
