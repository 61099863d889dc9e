import subprocess
import sys
import tempfile

import pytest

BUGGY = "def double(n):\n    return n + 2\n"
FIXED = "def double(n):\n    return n * 2\n"
TEST = """\
import unittest
from calc import double

class Doubling(unittest.TestCase):
    def test_it(self):
        self.assertEqual(double({0}), {0} * 2)
"""


class Repository:
    def __init__(self, root):
        self.root = root
        self.git("init", "-q")

    def git(self, *args):
        who = "-c", "user.name=A", "-c", "user.email=a@example.com"
        argv = ["git", *who, *map(str, args)]
        done = subprocess.run(argv, cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)

    def commit(self, files, subject="Work"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-qm", subject)
        return self.git("rev-parse", "HEAD")

    def with_a_bug(self, more=None, source="calc.py", subject="Tidy up"):
        """Returns the commit that fixes it."""
        self.commit({source: BUGGY, "test_calc.py": TEST.format(2), **(more or {})})
        return self.commit({source: FIXED, "test_calc.py": TEST.format(3)}, subject)


@pytest.fixture
def scratch(user, monkeypatch):
    """The folder in which the copies are made."""
    (folder := user.home.parent / "scratch").mkdir()
    user.env["TMPDIR"] = str(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def repo(user, scratch):
    """An empty repository, on a machine whose Python has no pytest."""
    (user.bin / "python3").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    (user.bin / "python3").chmod(0o755)
    return Repository(user.project)
