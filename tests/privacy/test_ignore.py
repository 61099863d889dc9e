import os
import subprocess

import pytest

from sayso.privacy.ignore import ignored_in, walk


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def walked(root):
    return sorted(path for path, _ in walk(root))


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("build/\n*.log\n", "!keep.log\n"),
        ("\ufeffbuild\r\n/a.py\r\n", "/a.py\n"),
        ("*\n!*/\n!*.py\n", ""),
        ("build/*\n!build/keep.log\n", "build/\n"),
        ("build/**\n!build/keep.log\n", ""),
        ("build/\n", "!build/\n"),
        ("*\n!build/\n!*.py\n", ""),
        ("/*\n!/sub/\na.py/\n", "**/deep/\n"),
        ("build/\n!build/keep.log\n", "*\n"),
        ("bad\\\n!\n[z-a]\n*.log\n", ""),
    ],
)
def test_ignores_what_git_ignores(user, outer, inner):
    root = user.project
    names = ["a.py", "x.log", "keep.log", "build/keep.log", "build/b.py", "build/deep/c.py"]
    make(root, *names, *(f"sub/{name}" for name in names))
    (root / ".gitignore").write_bytes(outer.encode())
    (root / "sub/.gitignore").write_text(inner)
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True)
    assert walked(root) == sorted(listed.split())
    assert all(ignored_in(root)(name) != (name in listed.split()) for name in names)


def test_skips_dependencies_and_caches(user):
    make(user.project, "any/pyvenv.cfg", "any/x.py", "node_modules/x", "a/__pycache__/x", ".git/x")
    make(user.project, "venv/real.py", "lib/site-packages/x.py", "c/conda-meta/x", "c/y", ".hg/x")
    assert walked(user.project) == ["venv/real.py"]


def test_lists_links_without_following_them_and_leaves_pipes_out(user):
    make(user.home, "secret")
    (user.project / "out").symlink_to(user.home)
    (user.project / "loop").symlink_to("loop")
    os.mkfifo(user.project / ".gitignore")
    assert walked(user.project) == ["loop", "out"]


@pytest.mark.parametrize("in_work_tree", [False, True])
def test_the_rules_above_the_workspace_apply(user, in_work_tree):
    def git(*words):
        return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words])

    git("init", "-q")
    (user.project / ".git/info/exclude").write_text("*.tmp\n")
    top = user.project
    if in_work_tree:
        git("commit", "-qm", "First", "--allow-empty")
        git("worktree", "add", "-q", top := user.home / "tree")
    root = top / "libs/pkg"
    make(root, "a.py", "a.log", "keep.log", "a.tmp", "out/x", "deep/out/x")
    (top.parent / ".gitignore").write_text("*.py\n")
    (top / ".gitignore").write_text("*.log\n/libs/pkg/out/\n")
    (top / "libs/.gitignore").write_text("!keep.log\n")
    assert walked(root) == ["a.py", "deep/out/x", "keep.log"]


def test_a_workspace_that_its_repository_ignores_still_has_files(user):
    make(user.project, ".git/HEAD", "code/a.py")
    (user.project / ".gitignore").write_text("*\n")
    assert walked(user.project / "code") == ["a.py"]


def test_an_empty_git_folder_does_not_cut_off_the_rules_above(user):
    make(user.project, ".git/HEAD", "code/a.py", "code/a.log")
    (user.project / ".gitignore").write_text("*.log\n")
    (user.project / "code/.git").mkdir()
    assert walked(user.project / "code") == ["a.py"]
