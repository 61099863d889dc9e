"""Random days of work beside real sayso processes: nothing that the person wrote is lost.

WORK_DAYS asks for a longer run, and WORK_SEED for another. Add `-s --timeout 0`.
"""

import os
import shutil
import sys
from collections import Counter
from contextlib import nullcontext

import pytest

from support import session
from support.disk import Mounts
from support.machine.work.day import Day, Setup
from support.machine.work.place import Place
from support.model import call

DAYS = int(os.environ.get("WORK_DAYS", 3))
SEED = int(os.environ.get("WORK_SEED", 1))
ESSENTIALS = {"outcome: declined", "sayso undo", "version: from sayso saved"}
"""A run that has not seen these has shown nothing."""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the watcher.")


def live(user, setup, seeds, *, commands=5, can_fill=True):
    for name in ("sed", "mv", *(["bwrap"] if setup.is_sandboxed else [])):
        user.install(name)
    counts = Counter()
    with Mounts(user) if can_fill else nullcontext() as mounts:
        place = Place(user, mounts)
        for seed in seeds:
            Day(place, setup, seed, counts).live(commands)
    print(*(f"{number:>7,} {name}" for name, number in sorted(counts.items())), sep="\n")
    return counts


@pytest.mark.real
def test_a_day_without_a_sandbox_loses_nothing(user):
    counts = live(user, Setup(is_sandboxed=False), [SEED], can_fill=False)
    assert counts["person saves"]


@pytest.mark.real
@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(Setup(), id="sandboxed"),
        pytest.param(Setup(is_sandboxed=False), id="bare"),
        pytest.param(Setup(is_watched=False), id="unwatched"),
    ],
)
def test_nothing_that_the_person_wrote_is_lost_or_touched(user, setup):
    counts = live(user, setup, range(SEED, SEED + DAYS))
    assert set(counts) >= ESSENTIALS


@pytest.mark.real
@pytest.mark.parametrize(
    ("setup", "complaint"),
    [
        (Setup(is_watched=False, fault="blame_the_agent_for_every_change"), "sayso touched"),
        (Setup(fault="save_nothing_before_an_unlink"), "sayso lost"),
        (Setup(fault="roll_back_over_later_saves"), "sayso touched"),
    ],
    ids=lambda value: getattr(value, "fault", ""),
)
def test_a_planted_fault_is_caught(user, setup, complaint):
    with pytest.raises(AssertionError, match=complaint):
        live(user, setup, range(SEED, SEED + 15), commands=2)


async def test_a_save_outlasts_a_file_tools_write(user, model, monkeypatch):
    def copystat(path, draft, honest=shutil.copystat):
        path.write_text("mine\n")
        honest(path, draft)

    (file := user.project / "a.txt").write_text("old\n")
    user.configure(agents={"local": model.agent()})
    model.script = [call("edit_file", path="a.txt", old="old", new="new")]
    monkeypatch.setattr(shutil, "copystat", copystat)
    async with session.live(user) as running:
        await session.turn(running)
    assert file.read_text() == "mine\n"
