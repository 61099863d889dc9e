import os
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from sayso.events import FileChange, FileState, SaysoError
from sayso.workspace.history.changes import net
from support.history import Moved, Rig, tree


def sh(script):
    subprocess.run(["/bin/sh", "-ec", script], check=True, env={"PATH": os.defpath})


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("is_watched", [True, False])
@pytest.mark.parametrize(
    "script",
    [
        "echo c > b.txt",
        "echo c >> link",
        r"printf '\0\377\r\n' > b.txt",
        "chmod 755 b.txt",
        "rm -r src b.txt empty",
        "chmod 700 src; echo c > b.txt",
        "mkdir -p new/deep; touch new/deep/x empty/y; chmod 500 new/deep",
        "rm link; ln -s nowhere link",
        "rm link; echo plain > link",
        "rm b.txt; mkdir b.txt; echo in > b.txt/x",
        "rm b.txt; mkdir -p b.txt/x",
        "rm -r src; echo file > src",
        "mv src moved; ln -s moved src",
        "mv src moved; echo more >> moved/a.txt; mv moved again",
        "mv b.txt src/a.txt",
        "sed -i s/1/one/ src/a.txt",
        "cd src; exec 3>>a.txt; mv a.txt ../open; echo late >&3",
        "exec 3<b.txt; echo through > /proc/self/fd/3",
        "mv b.txt ../home/; mkdir ../home/in; echo x > ../home/in/x; mv ../home/in .",
        "echo src/ > .gitignore; echo more >> src/a.txt",
        r"""echo x > "$(printf 'caf\351\nx')" """,
    ],
)
async def test_another_process_can_take_changes_back_and_bring_them_again(
    rig, user, folder, script, is_watched
):
    before = tree()
    changes = await (rig.run(script) if is_watched else rig.compare(lambda: sh(script)))
    after = tree()
    assert after != before
    assert {change.author for change in changes} == {"agent" if is_watched else "unknown"}
    rig.history.store.drop_spares()
    stored = msgspec.json.decode(msgspec.json.encode(changes), type=tuple[FileChange, ...])
    later = Rig(user.project, folder)
    assert (await later.history.diff(stored)).encode()
    assert await later.take_back(stored) == Moved(tuple(c.path for c in net(changes)), ())
    assert tree() == before
    assert (await later.take_back(later.steps)).kept == ()
    assert tree() == after


async def test_only_changed_files_stay_saved_and_privately(rig, folder):
    assert await rig.run("touch b.txt; : >> src/a.txt") == ()
    await rig.run("echo c > b.txt")
    rig.history.store.drop_spares()
    assert folder.stat().st_mode & 0o777 == 0o700
    saved = {(path.read_text(), path.stat().st_mode & 0o777) for path in folder.iterdir()}
    assert saved == {("b\n", 0o600), ("c\n", 0o600)}


async def test_a_persons_edits_between_and_after_changes_survive(rig):
    text = (path := Path("src/a.txt")).read_text()
    first = await rig.run("echo engine >> src/a.txt")
    edit(path, "2\n", "between\n")
    second = await rig.run("echo again >> src/a.txt")
    edit(path, "5\n", "after\n")
    path.chmod(0o600)
    assert await rig.take_back(first + second) == Moved(("src/a.txt",), ())
    assert path.read_text() == text.replace("2\n", "between\n").replace("5\n", "after\n")
    assert path.stat().st_mode & 0o777 == 0o600


async def test_a_version_that_the_person_wrote_between_two_changes_comes_back(rig):
    changes = await rig.run("echo model > new")
    Path("new").write_text("mine")
    changes += await rig.run("echo again > new")
    assert await rig.take_back(changes) == Moved(("new",), ("new",))
    assert Path("new").read_text() == "mine"


@pytest.mark.parametrize(
    ("engine", "person", "kept"),
    [
        ("echo engine > b.txt", "echo person > b.txt", "b.txt"),
        ("echo engine > b.txt", "rm b.txt", "b.txt"),
        ("echo engine > new", "echo person >> new", "new"),
        ("rm -r src", "touch src", "src/a.txt"),
        ("rm -r src", "ln -s ../home src", "src/a.txt"),
    ],
)
async def test_what_a_person_changed_since_is_kept(rig, user, engine, person, kept):
    changes = await rig.run(engine)
    sh(person)
    theirs = tree()
    assert (await rig.take_back(changes)).kept == (kept,)
    assert (tree(), tree(user.home)) == (theirs, {})


@pytest.mark.parametrize("person", ["echo person > b.txt", "mkdir b.txt; touch b.txt/x"])
async def test_a_deleted_file_whose_name_is_taken_comes_back_beside_it_once(rig, person):
    changes = await rig.run("rm b.txt")
    sh(person)
    theirs = tree()
    assert await rig.take_back(changes) == Moved(("b.txt.orig",), ("b.txt",))
    assert await rig.take_back(changes) == Moved((), ("b.txt",))
    assert Path("b.txt.orig").read_text() == "b\n"
    assert theirs.items() < tree().items()


async def test_a_save_that_comes_after_the_plan_is_not_replaced(rig):
    steps, _ = await rig.history.plan(await rig.run("echo c > b.txt; echo new > new"))
    sh("echo mine > b.txt; echo mine > new")
    assert await rig.history.carry_out(steps) == ["b.txt", "new"]
    assert Path("b.txt").read_text() == Path("new").read_text() == "mine\n"


@pytest.mark.parametrize("has_leases", [True, pytest.param(False, marks=pytest.mark.real)])
async def test_a_file_that_a_program_writes_to_is_left_with_its_companions(
    rig, monkeypatch, has_leases
):
    sh("echo 1 > app.db; echo 1 > app.db-wal")
    changes = await rig.run("echo 2 > app.db; rm app.db-wal; echo c > b.txt")
    if not has_leases:
        monkeypatch.setattr("sayso.workspace.history.writes.has_writer", lambda _: None)
    with Path("app.db").open("a"), Path("b.txt").open():
        assert await rig.take_back(changes) == Moved(("b.txt",), ("app.db", "app.db-wal"))
    assert await rig.take_back(changes) == Moved(("app.db", "app.db-wal"), ())


async def test_a_change_that_names_a_path_outside_is_not_written(rig, user):
    (deleted,) = await rig.run("rm b.txt")
    for name in ("../home/x", str(user.home / "x"), "./..%2Fhome%2Fx"):
        outside = msgspec.structs.replace(deleted, path=name)
        assert await rig.take_back([outside]) == Moved((), (name,))
    assert tree(user.home) == {}


async def test_a_file_tools_paths_are_recorded_wherever_they_are_in_the_workspace(rig, user):
    paths = [user.project / ".git/hooks/x", user.project / "link", user.home / "out"]
    script = "mkdir -p .git/hooks; for f in .git/hooks/x link ../home/out other; do echo > $f; done"
    changes = await rig.compare(lambda: sh(script), paths)
    assert [(c.path, c.author) for c in net(changes)] == [
        (".git/hooks/x", "agent"),
        ("b.txt", "agent"),
    ]
    await rig.take_back(changes)
    assert (Path(".git").exists(), Path("other").exists()) == (False, True)


async def test_a_data_folder_in_the_workspace_is_not_recorded(user):
    rig = Rig(user.project, user.project / "sessions/saved")
    changes = await rig.run("mkdir -p sessions; touch sessions/log; echo c > b.txt")
    assert [change.path for change in changes] == ["b.txt"]


async def test_the_diff_shows_the_net_effect_on_files_that_are_not_ignored(rig):
    sh("echo out > .gitignore; chmod 644 src/a.txt")
    first = await rig.run("echo c > b.txt; touch passing; echo built > out")
    script = r"printf d > b.txt; rm passing; printf '\0' > bin; echo n > new; chmod 700 src/a.txt"
    assert await rig.history.diff(first + await rig.run(script)) == (
        "--- a/b.txt\n+++ b/b.txt\n@@ -1 +1 @@\n-b\n+d\n\\ No newline at end of file\n"
        "Binary files /dev/null and b/bin differ\n"
        "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+n\n"
        "src/a.txt changed from mode 644 to mode 700\n"
    )


async def test_a_huge_diff_is_cut(rig):
    diff = await rig.history.diff(await rig.run("seq 400000 > big"))
    assert "bytes cut" in diff
    assert len(diff) < 1_000_100


async def test_a_source_comes_back_as_new_and_a_builds_output_as_old(rig):
    sh("echo '*.o' > .gitignore; echo old > b.o; touch -d 2001-01-01 b.o b.txt")
    was = Path("b.o").stat().st_mtime_ns, Path("b.txt").stat().st_mtime_ns
    await rig.take_back(await rig.run("echo c > b.txt; echo new > b.o"))
    assert Path("b.o").stat().st_mtime_ns == was[0]
    assert Path("b.txt").stat().st_mtime_ns > was[1]


async def test_erased_or_damaged_copies_are_never_restored(rig, folder):
    changes = await rig.run("echo c > b.txt")
    (folder / changes[0].before.blob).write_text("rot")
    with pytest.raises(SaysoError, match="damaged"):
        await rig.take_back(changes)
    shutil.rmtree(folder)
    assert await rig.take_back(changes) == Moved((), ("b.txt",))
    assert Path("b.txt").read_text() == "c\n"


async def test_with_nowhere_to_save_a_file_the_write_fails(rig, folder):
    folder.parent.touch()
    await rig.run("echo c > b.txt")
    assert Path("b.txt").read_text() == "b\n"
    with pytest.raises(SaysoError, match=r"Could not save the files first.*sessions"):
        await rig.compare(tuple)


async def test_a_deleted_file_that_was_not_saved_never_gets_anothers_bytes(rig):
    saved = FileState(rig.history.store.save(b"old"), 0o100644)
    changes = [FileChange("a", saved, None), FileChange("b", FileState(None, 0o100644), None)]
    assert await rig.take_back(changes) == Moved(("a",), ("b",))
    assert not Path("b").exists()


async def test_hard_links_stay_one_file(rig):
    os.link("b.txt", "twin")
    await rig.take_back(await rig.run("echo more >> twin"))
    assert (Path("twin").samefile("b.txt"), Path("b.txt").read_text()) == (True, "b\n")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
async def test_another_users_files_stay_theirs(rig):
    sh("chown -R 1234:5678 src")
    await rig.take_back(await rig.run("rm -r src"))
    assert {(s.st_uid, s.st_gid) for s in map(os.stat, ("src", "src/a.txt"))} == {(1234, 5678)}
