import os
import random
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from sayso.events import FileChange, FileState
from sayso.workspace import snapshots
from sayso.workspace.blobs import Blobs
from sayso.workspace.checkpoints import Checkpoints, swapped

FOLDERS = ("src", "data", "data/deep")
COMMANDS = (
    *("mv {file} {new}", "mv {file} {other}", "mv {folder} {new}", "rm {file}", "rm -r {folder}"),
    *("cp -r {folder} {new}; rm -r {folder}", "cp {file} {new}", "chmod 600 {file}"),
    *("chmod 750 {folder}", "ln {file} {new}", "ln -f {file} {other}", "ln -s {file} {new}"),
)


@pytest.fixture
def folder(user):
    return user.data / "sessions/blobs"


@pytest.fixture
def checkpoints(user, folder, monkeypatch):
    for name, limit in {"MAX_FILE_BYTES": 100, "SMALL_BYTES": 50, "SMALL_COUNT": 2}.items():
        monkeypatch.setattr(snapshots, name, limit)
    Path(".gitignore").write_text("data/\n*.log\n")
    for name in FOLDERS:
        Path(name).mkdir(0o700)
        for size in (1, 60, 200):
            Path(f"{name}/f{size}").write_text(f"{name}{'.' * size}\n")
    with closing(Checkpoints(user.project, folder)) as checkpoints:
        yield checkpoints


async def run(checkpoints, command, *, meanwhile="", is_named=True):
    mark = await checkpoints.mark(command=command if is_named else None)
    script = f"{meanwhile}\n{command}"
    subprocess.run(
        ["/bin/sh", "-c", script], env={"PATH": os.defpath}, capture_output=True, check=False
    )
    return await checkpoints.changes_since(mark)


def files():
    paths = (path for path in Path().glob("*/**/*") if path.is_file() and not path.is_symlink())
    return sorted(paths)


def lines():
    return {line for path in files() for line in path.read_text().splitlines()}


def tree():
    return {p: (p.lstat().st_mode, p.is_file() and p.read_text()) for p in Path().rglob("*")}


@pytest.mark.parametrize("seed", range(40))
async def test_no_mix_of_commands_and_a_persons_edits_loses_content(checkpoints, seed):
    pick, before, original, changes = random.Random(seed), tree(), lines(), ()
    has_person = seed % 2
    for step in range(6):
        if not files():
            break
        file, other = pick.choice(files()), pick.choice(files())
        new = pick.choice(files()).with_name(f"new{step}")
        template = pick.choice(COMMANDS)
        command = template.format(file=file, other=other, new=new, folder=file.parent)
        # A program that names nothing is answerable for the ignored files that it takes away.
        may_be_unnamed = template.startswith(("rm", "mv")) and "{other}" not in template
        is_named = not may_be_unnamed or pick.random() < 0.5
        changes += await run(checkpoints, command, is_named=is_named)
        target = pick.choice([file, new, *files()])
        if (
            has_person
            and pick.random() < 0.5
            and target.parent.is_dir()
            and not target.is_dir()
            and not target.is_symlink()
        ):
            with target.open("a") as opened:
                opened.write(f"person {step}\n")

    present = lines()
    result = await checkpoints.revert(changes)
    assert lines() >= present
    if not result.kept:
        assert lines() >= original
    if not has_person:
        assert (result.kept, tree()) == ((), before)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("command", ["mv data old", "mv src data/src", "rm -r data src"])
async def test_files_too_large_to_copy_go_back_and_forth(checkpoints, command, is_named):
    before = tree()
    changes = await run(checkpoints, command, is_named=is_named)
    after = tree()
    checkpoints.close()
    for order, expected in ((changes, before), (swapped(changes), after), (changes, before)):
        assert ((await checkpoints.revert(order)).kept, tree()) == ((), expected)


async def test_with_no_link_to_the_store_a_move_is_undone_and_a_copy_stays(
    checkpoints, monkeypatch
):
    monkeypatch.setattr(Blobs, "hold", lambda *_: None)
    before, original = tree(), lines()
    await checkpoints.revert(await run(checkpoints, "mv data old"))
    assert tree() == before
    result = await checkpoints.revert(await run(checkpoints, "cp -r data old; rm -r data"))
    assert ("old/f200" in result.kept, lines()) == (True, original)


async def test_a_file_that_came_from_among_dependencies_stays(checkpoints):
    Path("node_modules").mkdir()
    Path("node_modules/patched").write_text("mine")
    os.utime("node_modules/patched", (1, 1))
    changes = await run(checkpoints, "mv node_modules/patched src/", is_named=False)
    assert (await checkpoints.revert(changes)).kept == ("src/patched",)


async def test_an_edit_beside_a_plain_command_is_not_the_commands(checkpoints):
    changes = await run(checkpoints, "cat src/f1 > out 2>&1", meanwhile="echo mine >> src/f1")
    assert [change.path for change in changes] == ["out"]


@pytest.mark.parametrize("log", ["app.log", "app.txt"])
@pytest.mark.parametrize("command", ["tail {}", "sort {}", "git status"])
async def test_a_growing_log_is_not_saved(checkpoints, folder, log, command):
    Path(log).write_text("." * 60)
    for _ in range(3):
        await run(checkpoints, command.format(log), meanwhile=f"echo >> {log}")
    checkpoints.close()
    assert list(folder.glob("*")) == []


async def test_links_and_open_files_stay_the_same_file(checkpoints):
    os.link("src/f1", "twin")
    for command in ("echo more >> twin", "rm twin", "mv src/f1 moved"):
        with Path("src/f1").open() as opened:
            await checkpoints.revert(await run(checkpoints, command))
            assert os.path.samestat(os.fstat(opened.fileno()), Path("twin").stat())
            assert (Path("twin").samefile("src/f1"), opened.read()) == (True, "src.\n")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
async def test_another_users_files_stay_theirs(checkpoints):
    for name in ("src", "src/f1"):
        os.chown(name, 1234, 5678)
    await checkpoints.revert(await run(checkpoints, "rm -r src"))
    assert {(s.st_uid, s.st_gid) for s in map(os.stat, ("src", "src/f1"))} == {(1234, 5678)}


async def test_changes_that_name_only_a_blob_and_a_mode_are_undone(checkpoints, folder):
    old, new = (FileState(Blobs(folder).save(data), 0o100644) for data in (b"old", b"src.\n"))
    Path("src/f1").chmod(0o644)
    changes = [FileChange("src/f1", old, new), FileChange("gone", old, None)]
    assert (await checkpoints.revert(changes)).restored == ("gone", "src/f1")
    assert Path("src/f1").read_text() == Path("gone").read_text() == "old"
    assert (await checkpoints.revert(swapped(changes))).restored == ("gone", "src/f1")
