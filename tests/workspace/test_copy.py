import errno
import os
import random
import re
import shutil
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import anyio
import msgspec
import pytest

from sayso.events import FileChange, SaysoError
from sayso.privacy import Privacy, scan
from sayso.privacy.view import View
from sayso.tree import Stamp
from sayso.workspace.copy import Changes, WorkspaceCopy, mirror, tree
from sayso.workspace.history.store import Store
from support.history import Moved, Rig

TEXT = "".join(f"{n}\n" for n in range(1, 10))
COMMIT = "git add -A; git -c user.name=Ada -c user.email=ada@acme commit -qm"


def sh(script, folder="."):
    env = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["/bin/sh", "-ec", script], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="replace")


def contents(top):
    def state(path):
        if path.is_symlink():
            return str(path.readlink())
        return (path.read_bytes(), path.stat().st_mode) if path.is_file() else None

    found = {str(path.relative_to(top)): path for path in top.rglob("*")}
    return {name: state(path) for name, path in found.items() if name.split("/")[0] != ".git"}


def assert_fresh_repository(copy):
    script = "git fsck --strict --unreachable 2>&1; git status -sb; git log --all --format=%an"
    assert sh(script, copy.folder) == "## main\nsayso\n"


def all_that_git_holds(copy):
    return sh("git cat-file --batch-all-objects --batch; cat .git/index .git/info/*", copy.folder)


@pytest.fixture
def root(user):
    Path("src").mkdir()
    Path("empty").mkdir()
    Path("src/a.txt").write_text(TEXT)
    Path("b.txt").write_text("b\n")
    Path("link").symlink_to("b.txt")
    Path(".gitignore").write_text("build/\n*.log\n")
    return user.project


@pytest.fixture
def privacy(root):
    return Privacy(str(root))


@pytest.fixture
def rig(user, root):
    return Rig(root, user.data / "sessions/files")


@pytest.fixture
def store(user):
    return Store(user.data / "sessions/files")


@pytest.fixture
def large(monkeypatch):
    """Files count as large from 101 bytes on."""
    for module in (tree, mirror):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 100)


@pytest.fixture
def copy(user, root, privacy, store, monkeypatch):
    # Or every file here would be so new that each refresh copied it again.
    monkeypatch.setattr(Stamp, "is_settled", lambda *_: True)
    with closing(WorkspaceCopy(View(privacy), user.data / "copy", store)) as copy:
        yield copy


@pytest.fixture
def attempt(copy, rig):
    async def run(engine, person=""):
        await copy.refresh()
        sh(engine, copy.folder)
        sh(person)
        changes = await copy.changes()
        return changes, await rig.bring_in(changes.edits)

    return run


async def test_the_copy_has_the_same_files_and_a_clean_repository(copy, root):
    sh("""mkdir -p src.d/x/y; touch 'a [1].txt' src.d/x/y/z src-
          printf 'a\\r\\n' > crlf; echo '* text eol=lf' > .gitattributes; chmod 755 b.txt
          seq 9000 > long; touch -d 2001-01-01 src/a.txt""")
    await copy.refresh()
    assert contents(copy.folder) == contents(root)
    original, copied = (top.joinpath("src/a.txt").stat() for top in (root, copy.folder))
    assert (copied.st_mtime_ns, copied.st_nlink) == (original.st_mtime_ns, 1)
    assert sh("git diff-files; touch crlf; git diff", copy.folder) == ""
    assert_fresh_repository(copy)
    assert await copy.changes() == Changes((), ())
    assert sh("echo c > b.txt; git diff", copy.folder).endswith("-b\n+c\n")


async def test_an_empty_workspace_is_copied_with_no_git_installed(copy, user):
    sh("rm -r * .gitignore")
    (user.bin / "git").unlink()
    await copy.refresh()
    assert_fresh_repository(copy)


async def test_private_files_are_not_copied_under_any_name(copy, root, privacy, user):
    guarded = [str(root / "kube.yaml"), str(user.home / ".ssh")]
    privacy.adopt([(str(root), ["/vault/"])], lambda: guarded)
    before = contents(root)
    sh("""mkdir vault ../home/.ssh; touch .env vault/x kube.yaml src/tls.key ../home/.ssh/work plain
          ln -s .env soft; ln .env hard; ln vault/x hard2; ln ../home/.ssh/work hard3
          ln -s vault way; ln -s ../home/.ssh/work out; ln -s plain .env.local; mkfifo pipe""")
    await copy.refresh()
    assert contents(copy.folder) == before


async def test_no_history_or_settings_are_copied_at_any_depth(copy, root):
    sh(f"git init -qb acme; {COMMIT} acme; cd src; git init -qb acme; {COMMIT} acme")
    sh("""git clone -q --bare . mirror; echo 'url = acme' > .gitmodules; mkdir src/.hg settings
          ln -s settings .claude; ln -s .git/HEAD head
          for f in src/.hg/branch settings/x src/.mcp.json .sayso.toml; do echo acme > $f; done""")
    await copy.refresh()
    assert set(contents(copy.folder)) == {
        ".gitignore",
        "b.txt",
        "empty",
        "link",
        "src",
        "src/a.txt",
    }
    assert "acme" not in all_that_git_holds(copy) + sh("cat .git/config", copy.folder)
    assert_fresh_repository(copy)


async def test_what_only_the_persons_repository_ignores_stays_out(copy):
    sh("git init -q; touch 'my [x] notes'")
    await copy.refresh()
    sh("echo 'my*' > .git/info/exclude")
    await copy.refresh()
    assert "notes" not in sh("git ls-files", copy.folder)
    assert not (copy.folder / "my [x] notes").exists()
    assert_fresh_repository(copy)


@pytest.mark.parametrize("links", [False, True])
async def test_dependencies_are_lent_and_what_is_ignored_is_left_out(copy, root, links):
    sh("""mkdir -p .venv src/node_modules/x __pycache__ build; touch .venv/pyvenv.cfg
          touch .venv/CACHEDIR.TAG build/1 small.log""")
    await copy.refresh(link_dependencies=not links)
    await copy.refresh(link_dependencies=links)
    assert copy.dependencies == (".venv", "src/node_modules")
    for name in copy.dependencies:
        lent = copy.folder / name
        assert lent.readlink() == root / name if links else not list(lent.iterdir())
    names = {"small.log", "build", "build/1", "__pycache__"}
    assert names & set(contents(copy.folder)) == set()
    assert_fresh_repository(copy)
    assert await copy.changes() == Changes((), ())
    sh("rm -r .venv", copy.folder)
    assert await copy.changes() == Changes((), ())


async def test_what_is_made_in_place_of_an_ignored_file_replaces_nothing(attempt):
    sh("mkdir -p build/sub; touch build/1 build/2; echo person > build/sub/old; seq 99 > big.log")
    changes, result = await attempt(
        "mkdir -p build/sub; for f in big.log build/new build/sub/old; do echo engine > $f; done"
    )
    assert {change.path: change.before for change in changes.edits} == dict.fromkeys(
        ["big.log", "build/new", "build/sub/old"]
    )
    assert result == Moved(("build/new",), ("big.log", "build/sub/old"))
    assert sh("cat build/new build/sub/old") == "engine\nperson\n"


@pytest.mark.real
@pytest.mark.parametrize(
    "engine",
    [
        f"echo c > b.txt; {COMMIT} own; git checkout -qb other; git gc -q",
        "rm -r src .git; ln -s {home} src; ln -s {home} .git",
        "rm -r .git/objects/pack b.txt; ln -s {home} .git/objects/pack; ln -s {home}/x b.txt",
        "rm b.txt .gitignore .git/index; mkfifo b.txt .gitignore .git/index",
        "git config core.fsmonitor 'touch {home}/ran'; rm .git/objects/pack/*.idx",
        "mkdir -p new/deep; touch new/deep/x; chmod 000 new/deep new src b.txt .git .",
        "mkdir -p $(printf 'd/%.0s' $(seq 1100))",
    ],
)
async def test_a_refresh_clears_whatever_an_engine_left(copy, root, user, engine):
    await copy.refresh()
    sh(engine.replace("{home}", str(user.home)), copy.folder)
    await copy.changes()
    await copy.refresh()
    assert contents(copy.folder) == contents(root)
    assert_fresh_repository(copy)
    assert contents(user.home) == {}


async def test_a_link_in_place_of_the_copy_is_not_followed(copy, root, user):
    await copy.refresh()
    shutil.rmtree(copy.folder)
    copy.folder.symlink_to(user.home)
    with pytest.raises(SaysoError, match="Could not collect"):
        await copy.changes()
    await copy.refresh()
    assert (contents(copy.folder), contents(user.home)) == (contents(root), {})


async def test_a_file_that_became_private_leaves_no_trace(copy, root, privacy):
    sh("echo hunter2 > src/customers; echo hunter3 > b.txt")
    await copy.refresh()
    privacy.adopt([(str(root), ["customers"])], tuple)
    sh("echo more >> src/customers", copy.folder)
    assert await copy.changes() == Changes((), ("src/customers",))
    sh("echo b > b.txt")
    await copy.refresh()
    held = all_that_git_holds(copy) + str(contents(copy.folder))
    assert "hunter" not in held
    assert "customers" not in held
    assert_fresh_repository(copy)


async def test_only_what_changed_is_copied_again(copy, root):
    await copy.refresh()
    before = Stamp.of((copy.folder / "src/a.txt").stat())
    sh("echo longer > b.txt; rm link; rmdir empty; touch empty")
    await copy.refresh()
    assert Stamp.of((copy.folder / "src/a.txt").stat()) == before
    assert contents(copy.folder) == contents(root)
    assert_fresh_repository(copy)


async def test_edits_that_keep_size_and_time_are_seen(copy, root, monkeypatch):
    def overwrite(path, text):
        status = path.stat()
        path.write_text(text)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    monkeypatch.setattr(Stamp, "is_settled", lambda *_: False)
    await copy.refresh()
    overwrite(copy.folder / "b.txt", "c\n")
    assert [change.path for change in (await copy.changes()).edits] == ["b.txt"]
    of = Stamp.of  # As on a disk with a coarse clock.
    monkeypatch.setattr(Stamp, "of", lambda status: of(status)._replace(ctime_ns=0))
    await copy.refresh()
    overwrite(root / "b.txt", "d\n")
    await copy.refresh()
    assert (copy.folder / "b.txt").read_text() == "d\n"


async def test_a_crashed_processes_copy_is_replaced_and_close_removes_it(copy, root, user):
    (copy.folder / "src").mkdir(parents=True)
    sh("touch .env src/a.txt .git", copy.folder)
    await copy.refresh()
    assert contents(copy.folder) == contents(root)
    copy.close()
    assert list(user.data.iterdir()) == []


async def test_a_home_inside_the_workspace_is_not_copied(root, privacy, store):
    with closing(WorkspaceCopy(View(privacy), root / "home", store)) as copy:
        await copy.refresh()
        assert not (copy.folder / "home").exists()


async def test_a_cancelled_refresh_stops_and_the_next_one_finishes(copy, root, monkeypatch):
    write = tree.Tree.write

    def write_and_cancel(*args):
        write(*args)
        anyio.from_thread.run_sync(scope.cancel)

    with monkeypatch.context() as patch, anyio.CancelScope() as scope:
        patch.setattr(tree.Tree, "write", write_and_cancel)
        await copy.refresh()
    assert scope.cancelled_caught
    assert contents(copy.folder) != contents(root)
    with pytest.raises(SaysoError, match="not finished"):
        await copy.changes()
    await copy.refresh()
    assert contents(copy.folder) == contents(root)
    assert_fresh_repository(copy)


async def test_a_full_disk_is_a_clear_error_and_gets_its_room_back(copy, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", full)
        with pytest.raises(SaysoError, match=r"Could not copy the workspace.*No space"):
            await copy.refresh()
    assert not copy.folder.exists()
    await copy.refresh()
    assert_fresh_repository(copy)


@pytest.mark.parametrize(
    "engine",
    [
        f"echo c > b.txt; {COMMIT} own",
        r"printf '\0\377' > b.txt; chmod 755 src/a.txt",
        "rm -r src b.txt empty",
        "mkdir -p new/deep hollow; touch new/deep/x empty/y",
        "rm link; ln -s src/a.txt link; ln -s ../b.txt src/up",
        "rm link; echo plain > link",
        "rm b.txt; mkdir b.txt; echo in > b.txt/x",
        "rm -r src; echo file > src",
        "mv src moved; ln -s moved src",
        "mkdir -p build/x src/build/y; echo made > src/build/y/report.md; touch build/z run.log",
        "echo dist/ >> .gitignore; mkdir dist; touch dist/x",
        r"""echo x > "$(printf 'caf\303\251\nx')" """,
    ],
)
async def test_another_process_can_merge_the_edits_and_undo_them(copy, root, user, engine):
    before = contents(root)
    await copy.refresh()
    sh(engine, copy.folder)
    changes, after = await copy.changes(), contents(copy.folder)
    copy.close()
    assert (changes.left, contents(root)) == ((), before)
    edits = msgspec.json.decode(msgspec.json.encode(changes.edits), type=tuple[FileChange, ...])
    later = Rig(root, user.data / "sessions/files")
    assert await later.history.diff(edits, shows_ignored=True)
    assert ((await later.bring_in(edits)).kept, contents(root)) == ((), after)
    assert ((await later.take_back(edits)).kept, contents(root)) == ((), before)


async def test_a_persons_edit_to_other_lines_survives(attempt, root, rig):
    changes, result = await attempt("echo 10 >> src/a.txt", "sed -i 1d src/a.txt; chmod 600 src/*")
    assert (await rig.history.diff(changes.edits)).endswith(" 9\n+10\n")
    assert result == Moved(("src/a.txt",), ())
    assert contents(root)["src/a.txt"] == (f"{TEXT[2:]}10\n".encode(), stat.S_IFREG | 0o600)


@pytest.mark.parametrize(
    ("engine", "person", "kept"),
    [
        ("echo engine > b.txt", "echo person > b.txt", "b.txt"),
        ("echo engine > b.txt", "rm b.txt", "b.txt"),
        ("rm b.txt", "echo person > b.txt", "b.txt"),
        ("echo engine > new", "echo person > new", "new"),
        ("echo engine > b.txt", "rm b.txt; ln -s ../home/x b.txt", "b.txt"),
        ("echo engine > src/new", "rm -r src; ln -s ../home src", "src/new"),
        ("echo engine > src/new", "rm -r src; touch src", "src/new"),
    ],
)
async def test_a_conflict_keeps_the_persons_version_and_holds_back_nothing_else(
    attempt, user, engine, person, kept
):
    sh("echo unrelated > old")
    _, result = await attempt(f"{engine}; rm old; echo fresh > other", person)
    assert result == Moved(("old", "other"), (kept,))
    assert "engine" not in str(contents(user.project))
    assert contents(user.home) == {}


@pytest.mark.parametrize(
    ("engine", "taken"),
    [
        ("mv src/a.txt new; sed -i s/5/five/ new", "new"),
        ("gzip < src/a.txt > new; rm src/a.txt", "new"),
        ("cat src/a.txt >> b.txt; rm src/a.txt", "b.txt"),
    ],
)
async def test_a_file_stays_if_its_content_cannot_go_where_it_was_moved(attempt, engine, taken):
    _, result = await attempt(engine, f"echo person >> {taken}")
    assert result == Moved((), (taken, "src/a.txt"))
    assert Path("src/a.txt").read_text() == TEXT


async def test_a_change_of_case_removes_nothing_where_both_names_are_one_file(attempt):
    _, result = await attempt("mv b.txt B.txt", "test -e B.txt || ln b.txt B.txt")
    assert (result.kept, Path("b.txt").read_text()) == (("b.txt",), "b\n")


@pytest.mark.parametrize("written", [b"a\nc\n", b"\xef\xbb\xbfa\r\nb\r\nc\n", b"a\nb\n"])
async def test_line_ends_and_bom_are_merged_as_the_engine_wrote_them(copy, rig, written):
    Path("b.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n")
    await copy.refresh()
    (copy.folder / "b.txt").write_bytes(written)
    await rig.bring_in((await copy.changes()).edits)
    assert Path("b.txt").read_bytes() == written


@pytest.mark.usefixtures("large")
async def test_large_files_are_merged_and_the_old_ones_known_by_which_file_they_were(copy, store):
    sh("for f in changed gone touched; do seq 99 > $f; done")
    await copy.refresh()
    sh("seq 300000 > new; sed -i s/7/x/ changed; rm gone; touch touched", copy.folder)
    changes = await copy.changes()
    store.drop_spares()
    edits = {change.path: change for change in changes.edits}
    assert ([*edits], changes.left) == (["changed", "gone", "new"], ())
    assert (edits["new"].before, edits["gone"].after) == (None, None)
    for name in ("changed", "new"):
        assert store.read(edits[name].after.blob) == (copy.folder / name).read_bytes()
    for name in ("changed", "gone"):
        before, status = edits[name].before, Path(name).stat()
        assert (before.blob, before.inode) == (None, status.st_ino)
        assert (before.size, before.mtime_ns) == (status.st_size, status.st_mtime_ns)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    ("engine", "merged", "left"),
    [
        ("seq 60 > a; seq 50 > c; echo x > z", "c z", "a"),
        ("seq 99 > b.txt", "", "b.txt"),
        ("mv large moved", "", "large moved"),
    ],
)
async def test_the_smallest_files_are_merged_up_to_the_limit(copy, engine, merged, left):
    sh("seq 99 > large")
    await copy.refresh()
    sh(engine, copy.folder)
    changes = await copy.changes(limit=200)
    assert [change.path for change in changes.edits] == merged.split()
    assert changes.left == tuple(left.split())


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
async def test_a_merged_file_is_swapped_in_whole_and_keeps_its_owner_and_mode(attempt):
    sh("chown 1234:5678 b.txt; chmod 2750 b.txt")
    with Path("b.txt").open() as opened:
        await attempt("echo c > b.txt; touch new; chmod 4755 new")
        assert (opened.read(), Path("b.txt").read_text()) == ("b\n", "c\n")
    assert sh("stat -c '%u:%g %a' b.txt new") == "1234:5678 2750\n0:0 755\n"


@pytest.mark.parametrize(
    ("engine", "left"),
    [
        ("touch .env src/tls.key .sayso.toml", ".env .sayso.toml src/tls.key"),
        ("mkdir .claude; touch .claude/x; git init -q src", ".claude/ src/.git/"),
        ("mkdir .git/hooks; git config a.b c", ".git/config .git/hooks/"),
        ("touch src/.env; mkdir src/v; touch src/v/pyvenv.cfg", "src/.env src/v/"),
        ("mkdir -p node_modules/x __pycache__; touch __pycache__/x", "node_modules/"),
        ("rm b.txt; mkfifo b.txt", "b.txt"),
        ("mv large .env; mv b.txt b.key", ".env b.key b.txt large"),
        ("ln -s .env a; ln -s ../home b; ln -s .git/config c; ln -s out/x d", "a b c d"),
        ("rm -r src; ln -s /nowhere src; ln -s empty/../.. up; ln -s src/x in", "in src up"),
    ],
)
@pytest.mark.usefixtures("large")
async def test_what_is_not_merged_is_named(attempt, root, engine, left):
    sh("seq 99 > large; mkdir build; ln -s ../home out")
    before = contents(root)
    changes, _ = await attempt(engine)
    assert (changes, contents(root)) == (Changes((), tuple(left.split())), before)


@pytest.mark.parametrize("seed", range(8))
async def test_no_mix_of_edits_loses_a_line_of_the_persons(copy, root, rig, seed):
    pick, names = random.Random(seed), [f"src/{n}" for n in range(5)]

    def edit(top, who):
        path = top / pick.choice(names)
        if path.exists() and pick.random() < 0.2:
            path.unlink()
            return
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        lines.insert(pick.randint(0, len(lines)), f"{who} {pick.random()}\n")
        path.write_text("".join(lines))

    def read(top):
        return {name: (top / name).read_text() for name in names if (top / name).exists()}

    for name in names[:3]:
        Path(name).write_text("".join(f"{name} {n}\n" for n in range(6)))
    for _ in range(4):
        await copy.refresh()
        base = read(root)
        assert read(copy.folder) == base
        for top, who in [(root, "person")] * 3 + [(copy.folder, "engine")] * 3:
            edit(top, who)
        persons, engines = read(root), read(copy.folder)
        result = await rig.bring_in((await copy.changes()).edits)
        for name in names:
            old, mine, theirs, now = (
                each.get(name) for each in (base, persons, engines, read(root))
            )
            if name in result.kept or theirs == old:
                assert now == mine
            elif mine == old:
                assert now == theirs
            else:
                a, b, c, merged = (set((t or "").splitlines()) for t in (old, mine, theirs, now))
                assert merged == (b & c) | (b - a) | (c - a)
        assert not result.kept or any(base.get(n) != persons.get(n) for n in result.kept)
    await copy.refresh()
    assert_fresh_repository(copy)


async def test_a_copy_that_a_crash_left_is_removed_and_a_live_one_is_not(
    user, root, copy, privacy, store
):
    await copy.refresh()
    (stale := user.data / "stale/workspace/folder").mkdir(parents=True)
    homes = [copy.folder.parent, stale.parents[1]]
    with closing(WorkspaceCopy(View(privacy), user.data / "new", store, homes)) as new:
        await new.refresh()
    assert [home.exists() for home in homes] == [True, False]


TOKEN = "ghp_" + "a1" * 18


async def test_secrets_are_masked_in_the_copy_and_put_back_in_its_edits(root, copy, store):
    source = f"a = '{TOKEN}'\r\nb = 1\r\n".encode()
    files = {
        "edited.py": source,
        "touched.py": source,
        "wide.txt": source.decode().encode("utf-16"),
    }
    for name, data in {**files, "a.txt": b"Tr0ub4dor-3", "z.txt": b"x://a:Tr0ub4dor-3@db"}.items():
        (root / name).write_bytes(data)
    await copy.refresh()
    seen = b"".join((copy.folder / name).read_bytes() for name in (*files, "a.txt"))
    seen += subprocess.check_output(
        ["/usr/bin/git", "cat-file", "--batch", "--batch-all-objects"], cwd=copy.folder
    )
    assert not re.search(b"ghp_|Tr0ub4dor", seen.replace(b"\0", b""))
    for name, new in {"edited.py": b"b = 2", "touched.py": b"b = 1"}.items():
        (path := copy.folder / name).write_bytes(path.read_bytes().replace(b"b = 1", new))
    (copy.folder / "wide.txt").write_text("sayso_masked_" + "a" * 16)
    changes = await copy.changes()
    [edit] = changes.edits
    assert (edit.path, changes.left) == ("edited.py", ("wide.txt",))
    assert store.read(edit.before.blob) == source
    assert store.read(edit.after.blob) == source.replace(b"b = 1", b"b = 2")


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_text_too_large_to_mask_is_left_out_if_it_holds_a_secret(copy, encoding):
    Path("clean").write_text(9 * TEXT, encoding)
    Path("dump").write_text(9 * TEXT + "postgres://app:s3cr3t-pw-91@db/app\n", encoding)
    await copy.refresh()
    assert {"clean", "dump"} & set(contents(copy.folder)) == {"clean"}
    assert await copy.changes() == Changes((), ())


async def test_a_tree_large_enough_to_be_watched_is_still_followed(copy, root, monkeypatch):
    monkeypatch.setattr(scan, "FEW_FOLDERS", 1)
    sh("mkdir -p a/b c; echo 1 | tee a/b/x a/b/y c/z; ln c/z ../twin")
    for person, engine in [
        ("", ""),
        ("", ""),
        ("echo 2 >> a/b/x; chmod 755 a/b/y", "echo 3 >> src/a.txt"),
        ("echo 4 >> ../twin", "rm a/b/y"),
        ("mv a/b a/old; mkdir a/b; echo 5 > a/b/x", "mv src s; mkdir src; touch src/a.txt"),
        ("echo 6 >> a/b/x; echo 7 >> a/old/x", "rm -r a"),
        ("", ""),
    ]:
        sh(person)
        await copy.refresh()
        assert contents(copy.folder) == contents(root)
        sh(engine, copy.folder)
    sh("echo y >> .gitignore")
    await copy.refresh()
    assert "a/old/y" not in contents(copy.folder)
