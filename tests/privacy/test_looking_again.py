"""A look lists only the folders that have changed, and finds all that a first look would."""

import errno
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sayso import inotify
from sayso.privacy import Privacy, scan
from sayso.tree import Stamp

pytestmark = pytest.mark.real

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")


def sh(script):
    subprocess.run(["/bin/sh", "-ec", script], env={"PATH": os.defpath}, check=True)


def names(paths):
    return sorted(os.path.relpath(path) for path in paths)


@pytest.fixture(params=["stamps", "watches", "watches from the third", "three watches"])
def privacy(request, user, monkeypatch):
    few = {"stamps": 10**9, "watches from the third": 2}.get(request.param, 0)
    monkeypatch.setattr(scan, "FEW_FOLDERS", few)
    if request.param == "three watches":
        add, granted = inotify.Inotify.add, iter(range(3))

        def add_while_allowed(*args):
            if next(granted, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return add(*args)

        monkeypatch.setattr(inotify.Inotify, "add", add_while_allowed)
    sh("mkdir -p a/b/c d/e; touch a/b/c/notes d/plan")
    privacy = Privacy(str(user.project))
    assert privacy.look().private == []
    return privacy


@pytest.fixture
def listed(monkeypatch):
    folders, listing = [], scan.listing
    monkeypatch.setattr(scan, "listing", lambda *args: folders.append(args[1]) or listing(*args))
    return folders


@pytest.mark.parametrize(
    ("change", "private"),
    [
        ("touch a/b/c/.env", "a/b/c/.env"),
        ("mkdir -p d/e/f/g; touch d/e/f/g/tls.key", "d/e/f/g/tls.key"),
        ("mv a/b/c/notes d/e/notes.pem", "d/e/notes.pem"),
        ("mv a/b a/.ssh", "a/.ssh"),
        ("mkfifo d/e/pipe", "d/e/pipe"),
        ("ln -s ../a/b/c/notes d/.env", "a/b/c/notes d/.env"),
        ("mv a ../home; mkdir -p a/b/c; touch a/b/c/.env", "a/b/c/.env"),
        ("top=$PWD; mv $top $top.old; mkdir -p $top/a/b/c; touch $top/a/b/c/.env", "a/b/c/.env"),
        ("touch d/pyvenv.cfg d/CACHEDIR.TAG d/e/.env", "d/e/.env"),
        ("mkdir d/node_modules; touch d/node_modules/.env", ""),
    ],
)
def test_what_has_become_private_is_found(privacy, change, private):
    sh(change)
    os.chdir(privacy.root)
    assert names(privacy.look().private) == private.split()


def test_a_folder_that_is_made_again_while_the_old_one_is_open_is_followed(privacy):
    held = os.open("d/e", os.O_RDONLY)
    sh("rmdir d/e; mkdir d/e")
    privacy.look()
    sh("touch d/e/.env")
    found = privacy.look().private
    os.close(held)
    assert names(found) == ["d/e/.env"]


def test_new_patterns_and_files_kept_back_count_at_once(privacy):
    privacy.adopt([(str(privacy.root), ["/a/b/"])], tuple)
    assert names(privacy.look().private) == ["a/b"]
    sh("touch a/b/c/.env")
    privacy.adopt([], tuple)
    assert names(privacy.look().private) == ["a/b/c/.env"]
    with privacy.keeping_back(["d/plan"]):
        assert set(names(privacy.look().private)) == {"a/b/c/.env", "d/plan"}
    assert names(privacy.look().private) == ["a/b/c/.env"]


def test_protected_names_and_repositories_come_and_go(privacy):
    sh("mkdir a/b/.git; touch a/b/.git/HEAD d/.MCP.json")
    assert names(privacy.look().protected) == ["a/b/.git", "d/.MCP.json"]
    assert privacy.root / "a/b" in privacy.repositories
    sh("rm -r a")
    assert names(privacy.look().protected) == ["d/.MCP.json"]
    assert privacy.root / "a/b" not in privacy.repositories


def test_a_folder_is_private_for_as_long_as_it_cannot_be_listed(privacy, monkeypatch):
    listing = scan.listing

    def failing(top, folder):
        if folder == "d/new/":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return listing(top, folder)

    sh("mkdir d/new; touch d/new/.env")
    with monkeypatch.context() as patch:
        patch.setattr(scan, "listing", failing)
        assert names(privacy.look().private) == ["d/new"]
    assert names(privacy.look().private) == ["d/new/.env"]


def test_only_a_changed_folder_is_listed_again(privacy, listed, monkeypatch):
    monkeypatch.setattr(Stamp, "is_settled", lambda *_: True)
    privacy.look()
    listed.clear()
    sh("echo more > d/plan; touch a/b/new; touch -d 2001-01-01 a/b")
    privacy.look()
    privacy.adopt([(str(privacy.root), ["plan"])], tuple)
    assert (names(privacy.look().private), listed) == (["d/plan"], ["a/b/"])


@on_linux
def test_nothing_is_missed_when_the_kernels_queue_overflows(privacy):
    privacy.look()
    name, other = Path("d/plan"), Path("d/moved")
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        name, other = name.rename(other), name
    sh("touch a/b/c/.env")
    assert names(privacy.look().private) == ["a/b/c/.env"]


@on_linux
def test_a_network_file_system_is_not_left_to_the_kernel(user, monkeypatch):
    mounts = user.home / "mounts"
    mounts.write_text("/dev/sda / ext4 rw 0 0\n")
    monkeypatch.setattr(scan, "_MOUNTS", mounts)
    monkeypatch.setattr(scan, "FEW_FOLDERS", 0)
    monkeypatch.setattr(inotify.Inotify, "read", lambda _: [])  # Another machine writes.
    sh("mkdir -p 'my share/deep'")
    privacy = Privacy(str(user.project))
    privacy.look()
    with mounts.open("a") as file:
        file.write(f"server:/ {privacy.root}/my\\040share nfs4 rw 0 0\n")
    privacy.look()
    sh("touch 'my share/deep/.env'")
    assert names(privacy.look().private) == ["my share/deep/.env"]


@pytest.mark.parametrize("seed", range(4))
def test_after_any_changes_a_look_agrees_with_asking_about_each_path(privacy, seed):
    pick, root = random.Random(seed), privacy.root
    parts = ["a", "b", "d", "Vault", ".env", "x.csv", "x.csv.orig", "ok.csv", ".claude", ".aws"]
    privacy.adopt([(str(root), ["vault/", "*.csv", "!ok.csv"]), (f"{root}/a", ["/b/d"])], tuple)

    def anywhere():
        folders = [root, *sorted(path for path in root.rglob("*") if path.is_dir())]
        return pick.choice(folders) / pick.choice(parts)

    def move(path):
        path.rename(anywhere())

    for _ in range(60):
        for _ in range(pick.randint(1, 4)):
            with suppress(OSError):
                pick.choice([Path.mkdir, Path.mkdir, Path.touch, move, shutil.rmtree])(anywhere())
        found, expected = privacy.look(), scan.survey(root, privacy.is_listed)
        assert names(found.private) == names(expected.private)
        assert names(found.protected) == names(expected.protected)
