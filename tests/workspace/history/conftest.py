from pathlib import Path

import pytest

from support.history import Rig


@pytest.fixture
def folder(user):
    return user.data / "sessions/saved"


@pytest.fixture
def rig(user, folder):
    Path("src").mkdir()
    Path("empty").mkdir()
    Path("src/a.txt").write_text("".join(f"{n}\n" for n in range(1, 10)))
    Path("b.txt").write_text("b\n")
    Path("link").symlink_to("b.txt")
    return Rig(user.project, folder)
