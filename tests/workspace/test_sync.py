"""Rounds of the sync between a workspace and its copy, with both sides writing as they like."""

import os
import subprocess
import sys

import pytest
from anyio.to_thread import run_sync

from sayso import inotify
from sayso.core.state.edits import swapped
from sayso.privacy import Privacy, scan
from sayso.privacy.view import View
from sayso.workspace.copy import WorkspaceCopy
from sayso.workspace.copy.tree import Tree
from sayso.workspace.history.history import History
from support.rigs.codex import write

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


class Sides:
    def __init__(self, top):
        self.mine, self.history = top / "project", History(top / "project", top / "files", 10**8)
        self.view = View(Privacy(str(self.mine)))
        self.copy = WorkspaceCopy(self.view, top / "copy", self.history.store)
        self.its, self.conflicts = self.copy.folder, []

    async def round(self):
        sync = self.sync
        await run_sync(lambda: (sync.catch_up(), self.view.privacy.look(), sync.heed_rules()))
        edits = (await run_sync(sync.edits, 10**8)).edits
        steps, kept = await self.history.plan(swapped(edits))
        self.conflicts += [*kept, *await self.history.carry_out(steps)]
        await run_sync(lambda: (sync.accept(edits), sync.bring_in()))
        return [edit.path for edit in edits]


def files(top):
    found = (path for path in top.rglob("*") if ".git" not in path.parts and path.is_file())
    return {str(path.relative_to(top)): path.read_text() for path in found}


@pytest.fixture(params=["watched", "no inotify", "few watches"])
async def sides(request, tmp_path, monkeypatch):
    if request.param == "no inotify":
        monkeypatch.setattr(inotify.Inotify, "__init__", lambda _: os.close(-1))
    elif request.param == "few watches":
        write(tmp_path / "most", "8")
        monkeypatch.setattr(scan, "_MOST_WATCHES", tmp_path / "most")
    for name in ("a", "d/b", "d/e/c"):
        write(tmp_path / "project" / name, f"{name}\n")
    made = Sides(tmp_path)
    await made.copy.refresh()
    made.sync = await made.copy.follow()
    assert await made.round() == []
    yield made
    made.sync.close()
    made.copy.close()


async def test_files_and_folders_swap_places_on_either_side(sides):
    for side in (sides.mine, sides.its, sides.mine):
        (side / "a").rename(side / "was")
        (side / "d").rename(side / "a")
        (side / "was").rename(side / "d")
        write(side / "new/deep/n", str(side))
        expected = files(side)
        await sides.round()
        assert (files(sides.mine), files(sides.its), sides.conflicts) == (expected, expected, [])
    assert await sides.round() == []


async def test_a_file_that_is_being_written_waits(sides):
    with (sides.mine / "a").open("w") as mine, (sides.its / "d/b").open("w") as its:
        await sides.round()
        assert (files(sides.its)["a"], files(sides.mine)["d/b"]) == ("a\n", "d/b\n")
        mine.write("mine")
        its.write("its")
    await sides.round()
    assert (files(sides.its)["a"], files(sides.mine)["d/b"]) == ("mine", "its")


async def test_a_link_that_is_swapped_in_is_not_followed(sides, tmp_path):
    write(tmp_path / "outside/b", "outside")
    write(sides.mine / "d/b", "mine")
    write(sides.mine / "d/new", "mine")
    await run_sync(lambda: (sides.sync.catch_up(), sides.sync.heed_rules()))
    (sides.its / "d").rename(tmp_path / "gone")
    (sides.its / "d").symlink_to(tmp_path / "outside")
    await run_sync(sides.sync.bring_in)
    await sides.round()
    assert (files(tmp_path / "outside"), files(sides.mine)["d/b"]) == ({"b": "outside"}, "mine")


async def test_what_becomes_private_leaves_the_copy_and_a_reader_holds_nothing_up(sides):
    sides.view.privacy.adopt([(str(sides.mine), ["e/"])], tuple)
    write(sides.mine / "a", f"token = '{TOKEN}'")
    with (sides.its / "a").open():
        await sides.round()
    assert sorted(files(sides.its)) == ["a", "d/b"]
    assert ("token" in files(sides.its)["a"], TOKEN in files(sides.its)["a"]) == (True, False)
    assert (await sides.round(), "d/e/c" in files(sides.mine)) == ([], True)


@pytest.mark.parametrize("sides", ["watched"], indirect=True)
async def test_a_round_lists_no_folder(sides, monkeypatch):
    write(sides.mine / "a", "mine")
    write(sides.its / "d/b", "its")
    with monkeypatch.context() as patch:
        patch.delattr(Tree, "entries")
        assert (await sides.round(), files(sides.its)["a"]) == (["d/b"], "mine")


@pytest.mark.real
async def test_no_line_is_lost_while_the_engine_appends(sides):
    write(sides.mine / "a", "\n".join(map(str, range(9))) + "\n")
    await sides.round()
    append = (
        "import time\nfor n in range(400):\n open('a', 'a').write(f'its {n}\\n'); time.sleep(.004)"
    )
    with subprocess.Popen([sys.executable, "-c", append], cwd=sides.its) as engine:
        saves = 0
        while engine.poll() is None:
            saves += 1
            rest = (sides.mine / "a").read_text().partition("\n")[2]
            write(sides.mine / "a", f"mine {saves}\n{rest}")
            await sides.round()
    await sides.round()
    text = files(sides.mine)["a"]
    assert (text.count("its"), text.startswith(f"mine {saves}\n")) == (400, True)
    assert (files(sides.its)["a"], sides.conflicts) == (text, [])
