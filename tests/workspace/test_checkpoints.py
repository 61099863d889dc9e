import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from sayso.events import FileChange, SaysoError
from sayso.workspace import snapshots
from sayso.workspace.changes import net, swapped
from sayso.workspace.checkpoints import Checkpoints, Reverted

TEXT = "".join(f"{n}\n" for n in range(1, 10))


@pytest.fixture
def root(user):
    (user.project / "src").mkdir()
    (user.project / "empty").mkdir()
    (user.project / "src/a.txt").write_text(TEXT)
    (user.project / "b.txt").write_text("b\n")
    (user.project / "link").symlink_to("b.txt")
    return user.project


@pytest.fixture
def folder(user):
    return user.data / "sessions/blobs"


@pytest.fixture
def checkpoints(root, folder):
    with closing(Checkpoints(root, folder)) as checkpoints:
        yield checkpoints


def sh(script):
    subprocess.run(["/bin/sh", "-ec", script], check=True, env={"PATH": os.defpath})


async def change(checkpoints, script, paths=None):
    mark = await checkpoints.mark(paths)
    sh(script)
    return await checkpoints.changes_since(mark)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def tree(root):
    def state(path):
        if path.is_symlink():
            return path.readlink()
        return path.is_dir() or path.read_bytes(), path.stat().st_mode

    return {path: state(path) for path in root.rglob("*")}


@pytest.mark.parametrize(
    "script",
    [
        "echo c > b.txt",
        r"printf '\0\377\r\n' > b.txt",
        "chmod 755 b.txt",
        "rm -r src b.txt empty",
        "chmod 700 src; echo c > b.txt",
        "mkdir -p new/deep; touch new/deep/x empty/y",
        "rm link; ln -s nowhere link",
        "rm link; echo plain > link",
        "rm b.txt; mkdir b.txt; echo in > b.txt/x",
        "rm -r src; echo file > src",
        "mv src moved; ln -s moved src",
        "echo src/ > .gitignore; echo more >> src/a.txt",
        pytest.param(
            r"""echo x > "$(printf 'caf\351\nx')" """,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="names must be UTF-8"),
        ),
    ],
)
async def test_another_process_can_revert_changes_and_bring_them_back(
    checkpoints, root, folder, script
):
    before = tree(root)
    changes = await change(checkpoints, script)
    after = tree(root)
    checkpoints.close()
    stored = msgspec.json.decode(msgspec.json.encode(changes), type=tuple[FileChange, ...])
    with closing(Checkpoints(root, folder)) as later:
        assert (await later.diff(stored)).encode()
        assert await later.revert(stored) == Reverted(tuple(c.path for c in net(changes)), ())
        assert tree(root) == before
        assert (await later.revert(swapped(stored))).kept == ()
        assert tree(root) == after


async def test_a_file_comes_back_in_place_of_empty_folders(checkpoints, root):
    before = tree(root)
    await checkpoints.revert(await change(checkpoints, "rm b.txt; mkdir -p b.txt/x"))
    assert tree(root) == before


async def test_only_changed_files_are_saved_and_privately(checkpoints, user, folder):
    assert await change(checkpoints, "touch b.txt") == ()
    assert list(user.data.rglob("*")) == [folder.parent]
    await change(checkpoints, "echo c > b.txt")
    assert folder.stat().st_mode & 0o777 == 0o700
    saved = {(path.read_text(), path.stat().st_mode & 0o777) for path in folder.iterdir()}
    assert saved == {("b\n", 0o600), ("c\n", 0o600)}


async def test_a_persons_edits_between_and_after_changes_survive(checkpoints, root):
    path = root / "src/a.txt"
    first = await change(checkpoints, "echo engine >> src/a.txt")
    edit(path, "2\n", "between\n")
    second = await change(checkpoints, "echo again >> src/a.txt")
    edit(path, "5\n", "after\n")
    path.chmod(0o600)
    assert await checkpoints.revert(first + second) == Reverted(("src/a.txt",), ())
    assert path.read_text() == TEXT.replace("2\n", "between\n").replace("5\n", "after\n")
    assert path.stat().st_mode & 0o777 == 0o600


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
async def test_what_a_person_changed_since_is_kept(checkpoints, user, engine, person, kept):
    changes = await change(checkpoints, engine)
    sh(person)
    theirs = tree(user.project)
    assert await checkpoints.revert(changes) == Reverted((), (kept,))
    assert (tree(user.project), tree(user.home)) == (theirs, {})


@pytest.mark.parametrize("person", ["echo person > b.txt", "mkdir b.txt; touch b.txt/x"])
async def test_a_deleted_file_whose_name_is_taken_comes_back_beside_it(checkpoints, root, person):
    changes = await change(checkpoints, "rm b.txt")
    sh(person)
    theirs = tree(root)
    assert await checkpoints.revert(changes) == Reverted((), ("b.txt", "b.txt.orig"))
    assert (root / "b.txt.orig").read_text() == "b\n"
    assert theirs.items() < tree(root).items()


async def test_a_change_that_names_a_path_outside_is_not_written(checkpoints, user):
    (deleted,) = await change(checkpoints, "rm b.txt")
    for name in ("../home/x", str(user.home / "x"), "./..%2Fhome%2Fx"):
        outside = msgspec.structs.replace(deleted, path=name)
        assert await checkpoints.revert([outside]) == Reverted((), (name,))
    assert tree(user.home) == {}


async def test_files_that_stop_being_ignored_are_not_taken_for_new(checkpoints, root):
    sh("echo src/ > .gitignore")
    before = tree(root)
    await checkpoints.revert(await change(checkpoints, "rm .gitignore"))
    assert tree(root) == before


async def test_named_paths_are_tracked_wherever_they_are_in_the_workspace(checkpoints, root, user):
    paths = [root / ".git/hooks/x", Path("link"), user.home / "out"]
    script = "mkdir -p .git/hooks; for f in .git/hooks/x link ../home/out other; do echo > $f; done"
    changes = await change(checkpoints, script, paths)
    assert [c.path for c in net(changes)] == [".git/hooks/x", "b.txt"]
    await checkpoints.revert(changes)
    assert not (root / ".git").exists()


async def test_marks_may_overlap(checkpoints):
    outer = await checkpoints.mark()
    first = await change(checkpoints, "echo c > b.txt")
    second = await change(checkpoints, "echo d > b.txt", [Path("b.txt")])
    assert await checkpoints.changes_since(outer) == net(first + second) != second


async def test_an_edit_that_keeps_size_and_time_is_seen(checkpoints, monkeypatch):
    real = snapshots.stamp_of
    now = real("b.txt")
    monkeypatch.setattr(snapshots, "stamp_of", lambda p: now if p.endswith("b.txt") else real(p))
    assert [c.path for c in await change(checkpoints, "echo c > b.txt")] == ["b.txt"]


async def test_settled_files_are_not_read_again(checkpoints, monkeypatch):
    monkeypatch.setattr(snapshots, "TICK_NS", -(10**12))
    mark, read, real = await checkpoints.mark(), [], snapshots.content_of
    monkeypatch.setattr(
        snapshots, "content_of", lambda p, s: read.append(Path(p).name) or real(p, s)
    )
    sh("echo longer > b.txt")
    await checkpoints.changes_since(mark)
    assert read == ["b.txt"]


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_SCAN_BYTES"])
async def test_files_written_past_a_limit_are_named_and_kept(checkpoints, monkeypatch, limit):
    monkeypatch.setattr(snapshots, limit, 10)
    changes = await change(checkpoints, "echo more >> src/a.txt; echo c > b.txt")
    assert "a/src/a.txt and b/src/a.txt differ (too large" in await checkpoints.diff(changes)
    assert await checkpoints.revert(changes) == Reverted(("b.txt",), ("src/a.txt",))


async def test_a_data_folder_in_the_workspace_is_not_tracked(root):
    with closing(Checkpoints(root, root / "sessions/blobs")) as checkpoints:
        changes = await change(checkpoints, "touch sessions/log; echo c > b.txt")
        assert [c.path for c in changes] == ["b.txt"]
        assert await change(checkpoints, "echo x > sessions/log", [Path("sessions/log")]) == ()


async def test_the_diff_shows_the_net_effect(checkpoints):
    first = await change(checkpoints, "echo c > b.txt; touch passing")
    script = r"printf d > b.txt; rm passing; printf '\0' > bin; echo n > new; chmod 700 src/a.txt"
    sh("chmod 644 src/a.txt")
    assert await checkpoints.diff(first + await change(checkpoints, script)) == (
        "--- a/b.txt\n+++ b/b.txt\n@@ -1 +1 @@\n-b\n+d\n\\ No newline at end of file\n"
        "Binary files /dev/null and b/bin differ\n"
        "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+n\n"
        "src/a.txt changed from mode 644 to mode 700\n"
    )


async def test_a_huge_diff_is_cut(checkpoints, root):
    mark = await checkpoints.mark()
    (root / "big").write_text(("x" * 99 + "\n") * 20_000)
    diff = await checkpoints.diff(await checkpoints.changes_since(mark))
    assert "bytes cut" in diff
    assert len(diff) < 1_000_100


async def test_erased_or_damaged_copies_are_never_restored(checkpoints, root, folder):
    changes = await change(checkpoints, "echo c > b.txt")
    (folder / changes[0].before.blob).write_text("rot")
    with pytest.raises(SaysoError, match="damaged"):
        await checkpoints.revert(changes)
    shutil.rmtree(folder)
    assert await checkpoints.revert(changes) == Reverted((), ("b.txt",))
    assert (root / "b.txt").read_text() == "c\n"


async def test_an_unusable_data_folder_is_a_clear_error(checkpoints, folder):
    folder.parent.touch()
    with pytest.raises(SaysoError, match=r"Could not take a checkpoint.*sessions"):
        await checkpoints.mark()
