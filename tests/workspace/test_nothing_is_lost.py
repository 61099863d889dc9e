import os
import random
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from sayso.events import FileChange, FileState
from sayso.workspace import snapshots
from sayso.workspace.blobs import Blobs
from sayso.workspace.changes import swapped
from sayso.workspace.checkpoints import Checkpoints

FOLDERS = ("src", "data", "data/deep")
COMMANDS = (
    *("mv {file} {new}", "mv {file} {other}", "mv {folder} {new}", "rm {file}", "rm -r {folder}"),
    *("cp -r {folder} {new}; rm -r {folder}", "cp {file} {new}", "chmod 600 {file}"),
    *("chmod 750 {folder}", "ln {file} {new}", "ln -f {file} {other}", "ln -s {file} {new}"),
    *("cd {folder} && rm *", "rm -r {home}/{folder}", "rm {folder}/[^x]*", "echo model > {new}"),
    *("echo model >> {file}", "echo model > {file}", "cp {file} {other}"),
)
IN_PLACE = r"> {file}|cp {file} {other}"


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
    environment = {"PATH": os.defpath, "HOME": str(Path.home())}
    subprocess.run(["/bin/sh", "-c", script], env=environment, capture_output=True, check=False)
    return await checkpoints.changes_since(mark)


def files():
    paths = (path for path in Path().glob("*/**/*") if path.is_file() and not path.is_symlink())
    return sorted(paths)


def lines():
    return {line for path in files() for line in path.read_text().splitlines()} - {"model"}


def tree():
    return {p: (p.lstat().st_mode, p.is_file() and p.read_text()) for p in Path().rglob("*")}


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROLLBACKS", "60"))))
async def test_no_mix_of_commands_and_a_persons_edits_loses_content(checkpoints, seed):
    pick, before, original, changes = random.Random(seed), tree(), lines(), ()
    has_person = seed % 2
    for step in range(6):
        if not files():
            break
        file, other = pick.choice(files()), pick.choice(files())
        new = pick.choice(files()).with_name(f"new{step}")
        template = pick.choice(COMMANDS)
        if max(file.stat().st_size, other.stat().st_size) > 90 and re.search(IN_PLACE, template):
            continue  # A file that is too large to copy has no way back from a write in place.
        home = Path("~", os.path.relpath(".", Path.home()))
        command = template.format(file=file, other=other, new=new, folder=file.parent, home=home)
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
            original.add(f"person {step}")

    present = lines()
    result = await checkpoints.revert(changes)
    assert lines() >= present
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
@pytest.mark.parametrize("command", ["tail {}", "sort {}", "git status", "awk 1 {}", "make"])
async def test_a_growing_log_is_not_saved(checkpoints, folder, log, command, monkeypatch):
    monkeypatch.setattr("sayso.workspace.checkpoints.SMALL_BYTES", 50)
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


async def test_a_deleted_file_that_was_not_saved_never_gets_anothers_bytes(checkpoints, folder):
    saved, unsaved = FileState(Blobs(folder).save(b"old"), 0o100644), FileState(None, 0o100644)
    changes = [FileChange("a", saved, None), FileChange("b", unsaved, None)]
    assert (await checkpoints.revert(changes)).kept == ("b",)
    assert not Path("b").exists()


@pytest.mark.parametrize(
    "command", ["rm -r 'data/[id]'", "echo > 2024", "cd data/alias && rm f1", "cd data; rm -r \\[*"]
)
async def test_a_command_is_answerable_for_its_files_however_it_spells_them(checkpoints, command):
    Path("data/[id]").mkdir()
    Path("data/alias").symlink_to("../src")
    for name in ("data/[id]/page", "2024"):
        Path(name).write_text("mine")
    before = tree()
    changes = await run(checkpoints, command)
    assert tree() != before
    await checkpoints.revert(changes)
    assert tree() == before


@pytest.mark.parametrize(
    "command", ["git status --short", "find . -name x", "sed -n 1,5p src/f1", "sort src/f1 | wc"]
)
async def test_a_file_made_beside_a_command_that_only_reads_stays(checkpoints, command):
    assert await run(checkpoints, command, meanwhile="echo mine > notes") == ()


@pytest.mark.parametrize(
    "command", ["find src -type f -delete", "sed -n 2p -i src/f1", "sort -o src/f1 src/f60"]
)
async def test_a_reader_that_is_told_to_write_is_taken_back(checkpoints, command):
    before = tree()
    changes = await run(checkpoints, command)
    assert tree() != before
    await checkpoints.revert(changes)
    assert tree() == before


async def test_what_a_person_wrote_between_two_calls_comes_back(checkpoints):
    changes = await run(checkpoints, "echo model > src/new")
    Path("src/new").write_text("mine")
    changes += await run(checkpoints, "echo again > src/new")
    for _ in range(2):
        await checkpoints.revert(changes)
    texts = {str(path): path.read_text() for path in Path("src").glob("new*")}
    assert texts == {"src/new": "again\n", "src/new.orig": "mine"}


async def test_a_large_file_that_grew_and_was_then_overwritten_comes_back(checkpoints, monkeypatch):
    monkeypatch.setattr("sayso.workspace.checkpoints.SMALL_BYTES", 50)
    changes = await run(checkpoints, "echo more >> src/f60", is_named=False)
    grown = Path("src/f60").read_text()
    changes += await run(checkpoints, "echo > src/f60", is_named=False)
    assert (await checkpoints.revert(changes)).kept == ("src/f60", "src/f60.orig")
    assert Path("src/f60.orig").read_text() == grown


async def test_a_file_from_among_dependencies_stays_though_it_is_edited_later(checkpoints):
    Path("node_modules").mkdir()
    Path("node_modules/patched").write_text("mine")
    os.utime("node_modules/patched", (1, 1))
    changes = await run(checkpoints, "mv node_modules/patched src/", is_named=False)
    changes += await run(checkpoints, "echo more >> src/patched")
    assert (await checkpoints.revert(changes)).kept == ("src/patched",)
    assert Path("src/patched").read_text() == "minemore\n"


async def test_a_log_and_an_open_database_that_a_program_names_are_left(checkpoints):
    for name in ("app.log", "app.db", "app.db-wal"):
        Path(name).write_text(f"{name} 1\n")
    others = "echo 2 >> app.log; echo 2 > app.db; echo 2 > app.db-wal"
    changes = await run(checkpoints, "awk 1 app.log app.db", meanwhile=others)
    after = tree()
    await checkpoints.revert(changes)
    assert tree() == after


@pytest.mark.parametrize("command", ["mv src old", "mv src/node_modules old"])
async def test_a_move_takes_a_repository_and_its_dependencies_back_too(checkpoints, command):
    for name in ("src/.git", "src/node_modules"):
        Path(name).mkdir()
        Path(name, "file").write_text(name)
    before = tree()
    changes = await run(checkpoints, command)
    assert ((await checkpoints.revert(changes)).kept, tree()) == ((), before)
