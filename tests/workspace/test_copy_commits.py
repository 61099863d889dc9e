"""The commits in a copy are read without trusting its repository."""

import os
import subprocess
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from sayso.events import SaysoError
from sayso.privacy import Privacy
from sayso.privacy.view import View
from sayso.workspace.copy import WorkspaceCopy, commits
from sayso.workspace.history.store import Store

ONE = "echo 2 > a; git commit -qam One"
LOOSE = "f=.git/objects/$(git rev-parse HEAD:a | sed 's,..,&/,'); mv $f ../moved"


@pytest.fixture
async def copy(user):
    Path("a").write_text("1\n")
    view, store = View(Privacy(str(user.project))), Store(user.data / "files")
    with closing(WorkspaceCopy(view, user.data / "copy", store)) as copy:
        await copy.refresh()
        yield copy


def sh(copy, script):
    env = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["/bin/sh", "-ec", script], cwd=copy.folder, env=env, check=True)


@pytest.mark.parametrize(
    ("script", "line", "aside"),
    [
        ("echo 2 > a; git add a", [], []),
        ("echo 2 > a; git stash -q", [], []),
        ("rm -rf .git", [], []),
        (f"{ONE}; git reset -q HEAD~", [], []),
        (f"{ONE}; git rm -q a; git commit -qm Two", ["One", "Two"], []),
        (f"git switch -qc x/y; {ONE}; git pack-refs --all", ["One"], []),
        (f"git switch -q --detach; {ONE}", ["One"], []),
        ("echo 2 > a; git commit -qam One --amend", ["One"], []),
        (f"git switch -qc x; {ONE}; git switch -q main", [], ["One"]),
        (
            f"git switch -qc x; {ONE}; git switch -q main; git merge -q --no-ff -m M x",
            ["M"],
            ["One"],
        ),
    ],
)
async def test_commits_are_found_with_no_process(copy, monkeypatch, script, line, aside):
    sh(copy, script)
    monkeypatch.setattr(subprocess.Popen, "__init__", None)
    made = await copy.commits()
    assert ([each.message for each in made.line], made.aside) == (line, aside)


async def test_a_file_can_become_a_folder(copy):
    sh(copy, "rm a; mkdir a; echo 2 > a/b; chmod +x a/b; git add -A; git commit -qm One")
    made = await copy.commits()
    assert made.line[0].files == {"a": None, "a/b": ("100755", b"2\n")}
    assert made.originals == {"a": ("100644", b"1\n"), "a/b": None}


async def test_a_message_cannot_move_the_cursor(copy):
    sh(copy, r"""git commit -q --allow-empty -m "$(printf 'a\033[2Jb')" """)
    assert (await copy.commits()).line[0].message == r"a\x1b[2Jb"


@pytest.mark.parametrize(
    "script",
    [
        "git gc -q",
        f"{LOOSE}; ln -s $PWD/../moved $f",
        f"{LOOSE}; mkfifo $f",
        f"{LOOSE}; echo junk > $f",
        f"{LOOSE}; cp ../forged $f",
    ],
)
async def test_an_object_that_is_not_what_its_name_says_is_refused(copy, script):
    (copy.folder.parent / "forged").write_bytes(zlib.compress(b"blob 2\0003\n"))
    sh(copy, f"{ONE}; {script}")
    with pytest.raises(SaysoError, match="packed or damaged"):
        await copy.commits()


@pytest.mark.parametrize(("limit", "to"), [("COMMITS", 1), ("FILES", 1), ("BYTES", 5_000)])
async def test_there_are_limits(copy, monkeypatch, limit, to):
    sh(copy, f"{ONE}; head -c 10000 /dev/zero > a; git commit -qam Two")
    monkeypatch.setattr(commits, f"MAX_{limit}", to)
    with pytest.raises(SaysoError, match="too many, or they are too large"):
        await copy.commits()
