"""A log of each released format, which every later version must open. Never regenerate one."""

import shutil
from pathlib import Path

import pytest

from sayso import events as ev
from sayso.store.schema import FORMAT_VERSION
from support.session import live, stored, turn

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_a_stored_session_verifies_and_resumes(user, model, version):
    (user.data / "sessions").mkdir()
    shutil.copy(SAMPLES / f"format-{version}.db", user.data / "sessions")
    assert not any(isinstance(event, ev.Unknown) for event in stored())
    [row] = user.json("replay", "ledger")
    assert (row["authority"], row["measured"], row["requests"]) == ("approval", False, None)

    user.configure(agents={"local": model.agent()})
    async with live(user, resume="last") as session:
        assert (await turn(session)).end.outcome == "done"
    assert model.chats[0]["messages"][1]["content"] == "Fix the bug"
